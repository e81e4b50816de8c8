//! An object as something to read or to write, for code that blocks.

use std::{
    io::{self, Read, Seek, SeekFrom, Write},
    sync::Arc,
};

use bytes::{Buf, Bytes};
use object_store::{GetOptions, ObjectStore, buffered::BufWriter, path::Path as ObjectPath};
use shardmill_common::MIB;
use tokio::{io::AsyncWriteExt, runtime::Handle};

use crate::storage::contract::FileVersion;

/// A read after a seek may want little. Each request that follows on asks for four times as much.
const FIRST_REQUEST_BYTES: u64 = 64 * 1024;
const LARGEST_REQUEST_BYTES: u64 = 4 * MIB as u64;
/// An upload has at most 10,000 parts, so this allows an object of 156 GiB.
const UPLOADED_PART_BYTES: usize = 16 * MIB;

pub fn wait<T, E: Into<io::Error>>(request: impl Future<Output = Result<T, E>>) -> io::Result<T> {
    Handle::current().block_on(request).map_err(Into::into)
}

pub struct ObjectReader {
    store: Arc<dyn ObjectStore>,
    key: ObjectPath,
    version: FileVersion,
    position: u64,
    /// The bytes from `position` on that have been fetched.
    ahead: Bytes,
    request_bytes: u64,
}

impl ObjectReader {
    pub fn new(store: Arc<dyn ObjectStore>, key: ObjectPath, version: FileVersion) -> Self {
        let (position, ahead) = (0, Bytes::new());
        Self { store, key, version, position, ahead, request_bytes: FIRST_REQUEST_BYTES }
    }
}

impl Read for ObjectReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.ahead.is_empty() && self.position < self.version.bytes {
            let wanted = self.request_bytes.max(buffer.len() as u64);
            let range = self.position..self.version.bytes.min(self.position + wanted);
            let if_match = self.version.tag.clone();
            let options =
                GetOptions { range: Some(range.into()), if_match, ..GetOptions::default() };
            self.ahead =
                wait(async { self.store.get_opts(&self.key, options).await?.bytes().await })?;
            self.request_bytes = LARGEST_REQUEST_BYTES.min(4 * self.request_bytes);
        }
        let length = buffer.len().min(self.ahead.len());
        self.ahead.copy_to_slice(&mut buffer[..length]);
        self.position += length as u64;
        Ok(length)
    }
}

impl Seek for ObjectReader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => position,
            SeekFrom::Current(step) => self.position.saturating_add_signed(step),
            SeekFrom::End(step) => self.version.bytes.saturating_add_signed(step),
        };
        let step = position.checked_sub(self.position).unwrap_or(u64::MAX);
        self.ahead.advance(step.min(self.ahead.len() as u64) as usize);
        if step > FIRST_REQUEST_BYTES {
            self.request_bytes = FIRST_REQUEST_BYTES;
        }
        self.position = position;
        Ok(position)
    }
}

/// It must be finished or aborted.
pub struct ObjectWriter {
    upload: BufWriter,
    runtime: Handle,
}

impl ObjectWriter {
    pub fn new(store: Arc<dyn ObjectStore>, key: ObjectPath) -> Self {
        let upload = BufWriter::with_capacity(store, key, UPLOADED_PART_BYTES);
        Self { upload: upload.with_max_concurrency(1), runtime: Handle::current() }
    }

    pub fn finish(mut self) -> io::Result<()> {
        wait(self.upload.shutdown())
    }

    pub fn abort(mut self) {
        // If this fails, what was uploaded stays unseen until the bucket's rules remove it.
        wait(self.upload.abort()).ok();
    }
}

impl Write for ObjectWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.runtime.block_on(self.upload.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
