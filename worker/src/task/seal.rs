//! Writes a task's part of the result to a file, exactly as it will be staged. Even generated `_id`s
//! are fixed here, so that copying the file twice writes the same documents.

use std::sync::atomic::Ordering::Relaxed;

use bson::{RawBsonRef, RawDocument, oid::ObjectId};
use shardmill_common::{
    Failure, MAX_DOCUMENT_BYTES, MIB, Result,
    datum::{self, Datum},
    job::Mode,
    json,
};
use shardmill_connectors::mongo;
use xxhash_rust::xxh3::xxh3_64;

use super::Task;
use crate::shuffle::BlockWriter;

/// Each block becomes one insert.
const BLOCK_BYTES: usize = MIB / 2;

pub struct Sealer<'a> {
    task: &'a Task,
    writer: BlockWriter,
    checksum: u64,
}

impl<'a> Sealer<'a> {
    pub fn new(task: &'a Task) -> Result<Self> {
        Ok(Self { task, writer: BlockWriter::new(task.workshop.scratch.new_file()?, BLOCK_BYTES), checksum: 0 })
    }

    /// Adds `{_id: key, value}`.
    pub fn add_pair(&mut self, key: Datum, value: Datum) -> Result<()> {
        let is_set = self.task.job.mode() == Some(Mode::Set);
        if is_set && value.value()?.as_document().is_none() {
            return Err(Failure::data(format!(
                "mode set needs a document of fields, but the key {key} has the value {value}"
            )));
        }
        self.add(key.value()?, |out| {
            key.write_field("_id", out);
            value.write_field("value", out);
        })
    }

    /// Adds a document as it is, but with an `_id` if it is to be stored and has none.
    pub fn add_document(&mut self, document: &RawDocument) -> Result<()> {
        let (mode, own_id) = (self.task.job.mode(), document.get("_id")?);
        let id = own_id.unwrap_or_else(|| ObjectId::new().into());
        if mode == Some(Mode::Set) && own_id.is_none() {
            return Err(Failure::data(format!("mode set needs an _id, and {} has none", json::identify(document))));
        }
        self.add(id, |out| {
            if mode == Some(Mode::Set) {
                datum::write_field("_id", id, out);
                return datum::write_field("value", document.into(), out);
            }
            if mode.is_some() && own_id.is_none() {
                datum::write_field("_id", id, out);
            }
            let bytes = document.as_bytes();
            out.extend_from_slice(&bytes[size_of::<i32>()..bytes.len() - 1]);
        })
    }

    fn add(&mut self, id: RawBsonRef, write_fields: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
        if self.task.job.output.is_some() {
            mongo::check_id(id)?;
        }
        let (bytes, hash) = self.writer.append(|out| {
            let start = out.len();
            datum::write_document(out, write_fields);
            (out.len() - start, xxh3_64(&out[start..]))
        })?;
        if bytes > MAX_DOCUMENT_BYTES {
            let key = json::brief(id);
            return Err(Failure::data(format!(
                "the result with key {key} is {bytes} bytes, over BSON's limit of 16 MiB"
            )));
        }
        self.checksum = self.checksum.wrapping_add(hash);
        self.task.progress.output.fetch_add(1, Relaxed);
        Ok(())
    }

    /// Puts the file in place, and returns its checksum.
    pub fn finish(mut self) -> Result<i64> {
        let segment = self.writer.cut()?;
        self.writer.finish(&[segment], &self.task.workshop.scratch.output_of(self.task.attempt))?;
        Ok(self.checksum as i64)
    }
}
