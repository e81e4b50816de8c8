//! Sends a file in chunks, and receives one, under the hash of its content.

use std::{
    fs::File,
    io::{self, Write},
    os::unix::fs::FileExt,
    path::Path,
    sync::Arc,
};

use sha2::{Digest, Sha256};
use shardmill_common::{
    Failure, Result,
    shipped::{CHUNK_BYTES, MAX_FILE_BYTES},
};
use shardmill_proto::FileChunk;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Streaming;

use crate::status::to_failure;

/// It blocks.
pub fn hash_of(path: &Path) -> Result<String> {
    let mut hash = Sha256::new();
    let read = File::open(path).and_then(|file| {
        each_chunk(&file, |chunk| {
            hash.update(chunk);
            true
        })
    });
    read.map_err(|error| Failure::settings(format!("{}: {error}", path.display())))?;
    Ok(hex::encode(hash.finalize()))
}

/// The stream ends early if the file cannot be read, which the receiver's hash then shows.
pub fn chunks(file: Arc<File>) -> ReceiverStream<FileChunk> {
    let (sender, chunks) = mpsc::channel(1);
    tokio::task::spawn_blocking(move || {
        each_chunk(&file, |data| sender.blocking_send(FileChunk { data: data.into() }).is_ok())
    });
    ReceiverStream::new(chunks)
}

/// Writes all of `chunks` to `file`, and returns their hash. `on_chunk` may end it.
pub async fn receive(
    mut chunks: Streaming<FileChunk>,
    mut file: &File,
    on_chunk: impl Fn() -> Result<()>,
) -> Result<String> {
    let mut hash = Sha256::new();
    let mut bytes = 0;
    while let Some(FileChunk { data }) = chunks.message().await.map_err(to_failure)? {
        bytes += data.len() as u64;
        if bytes > MAX_FILE_BYTES {
            return Err(Failure::settings("a job's file may have at most 2 GiB"));
        }
        hash.update(&data);
        file.write_all(&data)?;
        on_chunk()?;
    }
    Ok(hex::encode(hash.finalize()))
}

/// For as long as `take` returns true.
fn each_chunk(file: &File, mut take: impl FnMut(Vec<u8>) -> bool) -> io::Result<()> {
    let mut offset = 0;
    loop {
        let mut chunk = vec![0; CHUNK_BYTES];
        let length = file.read_at(&mut chunk, offset)?;
        chunk.truncate(length);
        if length == 0 || !take(chunk) {
            return Ok(());
        }
        offset += length as u64;
    }
}
