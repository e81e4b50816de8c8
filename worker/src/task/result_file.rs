//! Writes a task's part of the result to a file, exactly as it will be staged. Even generated `_id`s
//! are fixed here, so that copying the file twice writes the same documents.

use std::sync::atomic::Ordering::Relaxed;

use bson::{RawBson, RawBsonRef, RawDocument, RawDocumentBuf, oid::ObjectId, raw::cstr, rawdoc};
use shardmill_common::{
    Failure, MAX_DOCUMENT_BYTES, MIB, Result,
    datum::{self, Datum},
    ids::TaskId,
    job::{Mode, Shape},
    json,
    text::shortened,
    update::Update,
};
use shardmill_connectors::mongo;
use xxhash_rust::xxh3::xxh3_64;

use super::Task;
use crate::shuffle::BlockWriter;

/// Each block becomes one insert.
const BLOCK_BYTES: usize = MIB / 2;
const PREVIEWED: u64 = 10;

pub struct Sealer<'a> {
    task: &'a Task,
    writer: BlockWriter,
    checksum: u64,
    count: u64,
    bytes: u64,
}

impl<'a> Sealer<'a> {
    pub fn new(task: &'a Task) -> Result<Self> {
        Ok(Self {
            task,
            writer: BlockWriter::new(task.workshop.scratch.new_file()?, BLOCK_BYTES),
            checksum: 0,
            count: 0,
            bytes: 0,
        })
    }

    /// Adds the result that the job's mode and shape make of a key and its value, if they make one.
    pub fn add_pair(&mut self, key: Datum, value: Datum) -> Result<()> {
        match (self.task.job.mode(), self.task.job.shape, value.value()?) {
            (Some(Mode::Update), _, RawBsonRef::Null) | (_, Shape::Fields, RawBsonRef::Null) => {
                Ok(())
            }
            (Some(Mode::Update), _, RawBsonRef::Document(update)) => {
                let by_id = rawdoc! {"_id": {"$eq": RawBson::from(key.value()?)}};
                self.add_update(Update::parse(
                    update.get("query")?.unwrap_or((&*by_id).into()),
                    update,
                )?)
            }
            (Some(mode @ (Mode::Set | Mode::Update)), _, other)
                if other.as_document().is_none() =>
            {
                Err(Failure::data(format!(
                    "mode {} needs a document of fields, but the key {key} has the value {value}",
                    mode.word()
                )))
            }
            (mode, Shape::Fields, RawBsonRef::Document(fields)) if mode != Some(Mode::Set) => {
                self.add_fields(key.value()?, fields)
            }
            _ => self.add(key.value()?, |out| {
                key.write_field("_id", out);
                value.write_field("value", out);
            }),
        }
    }

    /// As in mongo-hadoop, a null key is none, and an `_id` among the fields beats the key everywhere but in files.
    fn add_fields(&mut self, key: RawBsonRef, fields: &RawDocument) -> Result<()> {
        let (key, own) = (Some(key).filter(|key| *key != RawBsonRef::Null), fields.get("_id")?);
        let is_for_files = self.task.job.output.is_some() && self.task.job.target().is_none();
        let mut document = RawDocumentBuf::new();
        if let Some(id) = if is_for_files { key.or(own) } else { own.or(key) } {
            document.append(cstr!("_id"), id);
        }
        fields
            .iter()
            .flatten()
            .filter(|(name, _)| name.as_str() != "_id")
            .for_each(|(name, it)| document.append(name, it));
        self.add_document(&document)
    }

    fn add_update(&mut self, update: Update) -> Result<()> {
        if self.count < PREVIEWED {
            preview(self.task, &update.clone().into_statement());
        }
        // Publishing goes by `_id`, so each task's updates keep their order.
        const STAGE_SHIFT: u32 = 52;
        const TASK_SHIFT: u32 = 32;
        let TaskId { stage, index } = self.task.attempt.task;
        let place = RawBsonRef::Int64(
            ((stage as i64) << STAGE_SHIFT) + ((index as i64) << TASK_SHIFT) + self.count as i64,
        );
        self.add(place, |out| {
            datum::write_field("_id", place, out);
            mongo::write_staged_update(update, out);
        })
    }

    /// Adds a document as it is, but with an `_id` if it is to be stored and has none.
    pub fn add_document(&mut self, document: &RawDocument) -> Result<()> {
        let (mode, own_id) = (self.task.job.mode(), document.get("_id")?);
        if mode == Some(Mode::Update) {
            return self.add_update(Update::parse(own_id.unwrap_or(RawBsonRef::Null), document)?);
        }
        let id = own_id.unwrap_or_else(|| ObjectId::new().into());
        if mode == Some(Mode::Set) && own_id.is_none() {
            return Err(Failure::data(format!(
                "mode set needs an _id, and {} has none",
                json::identify(document)
            )));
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
        if self.task.job.target().is_some() {
            mongo::check_id(id)?;
        }
        let (bytes, hash) = self.writer.append(|out| {
            let start = out.len();
            datum::write_document(out, write_fields);
            if self.count < PREVIEWED && self.task.job.mode() != Some(Mode::Update) {
                RawDocument::from_bytes(&out[start..])
                    .into_iter()
                    .for_each(|result| preview(self.task, result));
            }
            (out.len() - start, xxh3_64(&out[start..]))
        })?;
        if bytes > MAX_DOCUMENT_BYTES {
            let key = json::brief(id);
            return Err(Failure::data(format!(
                "the result with key {key} is {bytes} bytes, over BSON's limit of 16 MiB"
            )));
        }
        (self.checksum, self.count) = (self.checksum.wrapping_add(hash), self.count + 1);
        self.bytes += bytes as u64;
        self.task.progress.output.fetch_add(1, Relaxed);
        Ok(())
    }

    /// Puts the file in place, and returns its checksum.
    pub fn finish(mut self) -> Result<i64> {
        self.task.progress.note(|insight| insight.sealed_bytes = self.bytes);
        let segment = self.writer.cut()?;
        self.writer.finish(&[segment], &self.task.workshop.scratch.output_of(self.task.attempt))?;
        Ok(self.checksum as i64)
    }
}

fn preview(task: &Task, result: &RawDocument) {
    /// Making JSON of a larger one would cost more than a preview is worth.
    const MAX_BYTES: usize = 64 * 1024;
    let line = if result.as_bytes().len() <= MAX_BYTES { json::line(result).ok() } else { None };
    let line = line.map_or_else(
        || format!("(a result of {} bytes)", result.as_bytes().len()),
        |it| shortened(&it, 400),
    );
    task.progress.note(|insight| insight.preview.push(line));
}
