//! Reads the records of a GridFS file, and checks that none of its chunks is missing.

use bson::{Binary, Document, RawArrayBuf, RawDocumentBuf, doc, raw::cstr, spec::BinarySubtype};
use shardmill_common::{Failure, MAX_DOCUMENT_BYTES, MIB, Result, batch::Batch, json};
use tokio::sync::mpsc;

use super::cutter::{self, Cutter, SplitWindow};
use crate::{
    catalog::as_binary,
    connection::number,
    input::{GridFsInput, GridFsRecords},
    planned::GridFsSplit,
    reader::Reader,
};

const BATCH_BYTES: u64 = MIB as u64;

pub async fn read_split(
    reader: &Reader,
    input: &GridFsInput,
    split: &GridFsSplit,
    batches: &mpsc::Sender<Batch>,
) -> Result<()> {
    let find = doc! {"find": input.files(), "filter": {"_id": {"$eq": &split.id}}};
    let file = reader.all(find).await?.pop().filter(|file| number(file, "length") == split.length);
    let outcome = match &file {
        Some(file) => read_file(reader, input, file, split, batches).await,
        None => Err(Failure::data("it was deleted or changed during the job")),
    };
    outcome.map_err(|failure| {
        let name = file.as_ref().and_then(|file| file.get("filename")).unwrap_or(&split.id);
        failure.during(format_args!("the file {} of {}", json::brief_owned(name), input.bucket.uri))
    })
}

async fn read_file(
    reader: &Reader,
    input: &GridFsInput,
    file: &Document,
    split: &GridFsSplit,
    batches: &mpsc::Sender<Batch>,
) -> Result<()> {
    let chunk_bytes = number(file, "chunkSize").max(1);
    let chunk_count = split.length.div_ceil(chunk_bytes);
    let chunks_at_once = (BATCH_BYTES / chunk_bytes).max(1) as u32;
    let mut next_chunk = split.start / chunk_bytes;
    let find = doc! {
        "find": input.chunks(),
        "filter": {
            "files_id": {"$eq": file.get("_id")},
            "n": {"$gte": next_chunk as i64, "$lt": chunk_count as i64},
        },
        "sort": {"n": 1},
        "batchSize": chunks_at_once,
    };
    let damaged = |chunk: u64| {
        let offset = chunk * chunk_bytes;
        Failure::data(format!("chunk {chunk}, at byte {offset}, is missing or of the wrong size"))
    };

    let mut window = SplitWindow::new(split.start, split.end, split.length);
    let mut cutter = Cutter::new(&input.records, input.whole_file, split.start == 0)
        .map_err(Failure::settings)?;
    let mut sender = RecordSender::new(file, &input.records, batches)?;
    let mut cursor = reader.open(find, Some(chunks_at_once)).await?;
    while !window.is_past()
        && let Some(batch) = cursor.next().await?
    {
        let chunks = batch.documents()?.collect::<Result<Vec<_>>>()?;
        for chunk in chunks {
            let chunk = Document::try_from(chunk)?;
            let data = chunk.get("data").and_then(as_binary).map_or(Vec::new(), |it| it.bytes);
            let offset = next_chunk * chunk_bytes;
            let expected_bytes = chunk_bytes.min(split.length.saturating_sub(offset));
            if number(&chunk, "n") != next_chunk || data.len() as u64 != expected_bytes {
                return Err(damaged(next_chunk));
            }
            next_chunk += 1;
            let records = cutter
                .push(window.part_of(offset, &data))
                .map_err(|problem| Failure::data(format!("near byte {offset}: {problem}")))?;
            sender.send(records).await?;
        }
    }
    if !window.is_past() && next_chunk < chunk_count {
        return Err(damaged(next_chunk));
    }
    if window.has_records() {
        let records = cutter
            .finish(window.is_past())
            .map_err(|problem| Failure::data(format!("at its end: {problem}")))?;
        sender.send(records).await?;
    }
    sender.flush().await
}

/// Makes documents of a file's records, and sends them in batches.
struct RecordSender<'a> {
    /// The fields that follow the record.
    file_fields: RawDocumentBuf,
    is_binary: bool,
    batch: RawArrayBuf,
    batches: &'a mpsc::Sender<Batch>,
}

impl<'a> RecordSender<'a> {
    fn new(
        file: &Document,
        records: &GridFsRecords,
        batches: &'a mpsc::Sender<Batch>,
    ) -> Result<Self> {
        let mut file_fields = doc! {"filename": file.get("filename")};
        if let Some(metadata) = file.get("metadata") {
            file_fields.insert("metadata", metadata);
        }
        Ok(Self {
            file_fields: file_fields.try_into()?,
            is_binary: *records == GridFsRecords::Bytes,
            batch: RawArrayBuf::new(),
            batches,
        })
    }

    async fn send(&mut self, records: Vec<Vec<u8>>) -> Result<()> {
        for record in records {
            let document = self.document_of(record)?;
            self.batch.push(&document);
            if self.batch.as_bytes().len() as u64 >= BATCH_BYTES {
                self.flush().await?;
            }
        }
        Ok(())
    }

    fn document_of(&self, bytes: Vec<u8>) -> Result<RawDocumentBuf> {
        if bytes.len() > MAX_DOCUMENT_BYTES {
            return Err(Failure::data(cutter::TOO_LONG));
        }
        let mut document = RawDocumentBuf::new();
        if self.is_binary {
            document.append(cstr!("data"), Binary { subtype: BinarySubtype::Generic, bytes });
        } else {
            document.append(cstr!("line"), String::from_utf8(bytes).map_err(Failure::internal)?);
        }
        for field in &self.file_fields {
            let (name, value) = field?;
            document.append(name, value);
        }
        Ok(document)
    }

    async fn flush(&mut self) -> Result<()> {
        let batch = std::mem::take(&mut self.batch);
        self.batches.send(batch.into()).await.map_err(|_| Failure::stopped())
    }
}
