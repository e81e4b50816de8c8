//! The files of a GridFS bucket as an input.

mod cutter;

use bson::{
    Binary, Bson, Document, RawArrayBuf, RawDocumentBuf, doc, raw::cstr, spec::BinarySubtype,
};
use cutter::{Cutter, Window};
use shardmill_common::{
    Failure, MAX_DOCUMENT_BYTES, MIB, Result,
    job::{GridFsInput, Records},
    json,
    plan::{Location, MAX_SPLITS, Part, Plan, Source, Split},
};
use tokio::sync::mpsc;

use super::{catalog, clients::Clients, connection::number, reader::Reader};
use crate::Batch;

const BATCH_BYTES: u64 = MIB as u64;

pub async fn plan(clients: &Clients, input: &GridFsInput) -> Result<Plan> {
    let GridFsInput { bucket, records, whole_file } = input;
    Cutter::new(records, *whole_file, true).map_err(Failure::settings)?;
    let (connection, files) =
        (clients.for_reading(bucket).await?, format!("{}.files", bucket.uri.collection));
    catalog::describe_input(&connection, &files).await?;
    let find = doc! {
        "find": files, "filter": &bucket.query, "projection": {"length": 1}, "sort": &bucket.sort,
        "skip": bucket.skip as i64, "limit": bucket.limit as i64,
    };
    // Only a line break can be recognised without having read all that comes before it.
    let step = bucket
        .split_bytes
        .filter(|_| *records == Records::Lines && !whole_file)
        .unwrap_or(u64::MAX);
    let (reader, mut splits) = (Reader::preferred(&connection).await?, Vec::new());
    let mut cursor = reader.open(find, None).await?;
    while let Some(batch) = cursor.next().await? {
        for file in batch.documents()? {
            let file = Document::try_from(file?)?;
            let (id, length) = (file.get("_id").unwrap_or(&Bson::Null), number(&file, "length"));
            if splits.len() as u64 + length / step >= MAX_SPLITS {
                let advice =
                    "raise mongo.input.split_size, or select fewer files with mongo.input.query";
                return Err(Failure::settings(format!(
                    "the bucket makes over {MAX_SPLITS} splits"
                ))
                .advise(advice));
            }
            for start in (0..length.max(1)).step_by(step as usize) {
                let end = start.saturating_add(step).min(length);
                splits.push(Split::of(
                    Part::GridFile { id: id.clone(), length, start, end },
                    end - start,
                ));
            }
        }
    }
    Ok(Plan {
        sources: vec![Source::Files],
        splits,
        locations: vec![Location::nowhere("the chunks of a GridFS file may lie on any shard")],
        method: "between the records of GridFS files".into(),
        ..Plan::default()
    })
}

pub async fn scan(
    clients: &Clients,
    input: &GridFsInput,
    splits: &[Split],
    batches: &mpsc::Sender<Batch>,
) -> Result<()> {
    let reader = Reader::preferred(&clients.for_reading(&input.bucket).await?).await?;
    for part in splits.iter().flat_map(|split| &split.parts) {
        let Part::GridFile { id, length, start, end } = part else {
            return Err(Failure::internal("a GridFS file was planned as something else"));
        };
        let find = doc! {"find": format!("{}.files", input.bucket.uri.collection), "filter": {"_id": {"$eq": id}}};
        let file = reader.all(find).await?.pop().filter(|file| number(file, "length") == *length);
        let name =
            json::brief_owned(file.as_ref().and_then(|file| file.get("filename")).unwrap_or(id));
        let reading = async {
            let file =
                file.ok_or_else(|| Failure::data("it was deleted or changed during the job"))?;
            read(&reader, input, &file, Window::new(*start, *end, *length), batches).await
        };
        reading.await.map_err(|failure| {
            failure.during(format_args!("the file {name} of {}", input.bucket.uri))
        })?;
    }
    Ok(())
}

async fn read(
    reader: &Reader,
    input: &GridFsInput,
    file: &Document,
    mut window: Window,
    batches: &mpsc::Sender<Batch>,
) -> Result<()> {
    let (length, chunk_bytes) = (number(file, "length"), number(file, "chunkSize").max(1));
    let (mut next, count) = (window.start / chunk_bytes, length.div_ceil(chunk_bytes));
    let chunks_at_once = (BATCH_BYTES / chunk_bytes).max(1) as u32;
    let find = doc! {
        "find": format!("{}.chunks", input.bucket.uri.collection), "sort": {"n": 1}, "batchSize": chunks_at_once,
        "filter": {"files_id": {"$eq": file.get("_id")}, "n": {"$gte": next as i64, "$lt": count as i64}},
    };
    let damaged = |chunk: u64| {
        Failure::data(format!(
            "chunk {chunk}, at byte {}, is missing or of the wrong size",
            chunk * chunk_bytes
        ))
    };
    let mut cutter = Cutter::new(&input.records, input.whole_file, window.start == 0)
        .map_err(Failure::settings)?;
    let mut out = Out::new(file, &input.records, batches)?;
    let mut cursor = reader.open(find, Some(chunks_at_once)).await?;
    while !window.is_past()
        && let Some(batch) = cursor.next().await?
    {
        let chunks = batch.documents()?.collect::<Result<Vec<_>>>()?;
        for chunk in chunks {
            let (chunk, offset) = (Document::try_from(chunk)?, next * chunk_bytes);
            let data = chunk
                .get("data")
                .and_then(catalog::as_binary)
                .map(|data| data.bytes)
                .unwrap_or_default();
            if number(&chunk, "n") != next || data.len() as u64 != chunk_bytes.min(length - offset)
            {
                return Err(damaged(next));
            }
            next += 1;
            let records = cutter.push(window.part_of(offset, &data));
            out.send(
                records
                    .map_err(|problem| Failure::data(format!("near byte {offset}: {problem}")))?,
            )
            .await?;
        }
    }
    if !window.is_past() && next < count {
        return Err(damaged(next));
    }
    if window.has_records() {
        let last = cutter.finish(window.is_past());
        out.send(last.map_err(|problem| Failure::data(format!("at its end: {problem}")))?).await?;
    }
    out.flush().await
}

/// Makes documents of a file's records.
struct Out<'a> {
    /// The fields that follow the record.
    about: RawDocumentBuf,
    is_binary: bool,
    batch: RawArrayBuf,
    batches: &'a mpsc::Sender<Batch>,
}

impl<'a> Out<'a> {
    fn new(file: &Document, records: &Records, batches: &'a mpsc::Sender<Batch>) -> Result<Self> {
        let mut about = doc! {"filename": file.get("filename")};
        about
            .extend(file.get("metadata").map(|metadata| ("metadata".to_owned(), metadata.clone())));
        Ok(Self {
            about: about.try_into()?,
            is_binary: *records == Records::Bytes,
            batch: RawArrayBuf::new(),
            batches,
        })
    }

    async fn send(&mut self, records: Vec<Vec<u8>>) -> Result<()> {
        for bytes in records {
            if bytes.len() > MAX_DOCUMENT_BYTES {
                return Err(Failure::data(cutter::TOO_LONG));
            }
            let mut document = RawDocumentBuf::new();
            match self.is_binary {
                true => document
                    .append(cstr!("data"), Binary { subtype: BinarySubtype::Generic, bytes }),
                false => document
                    .append(cstr!("line"), String::from_utf8(bytes).map_err(Failure::internal)?),
            }
            self.about.iter().flatten().for_each(|(name, value)| document.append(name, value));
            self.batch.push(&document);
            if self.batch.as_bytes().len() as u64 >= BATCH_BYTES {
                self.flush().await?;
            }
        }
        Ok(())
    }

    async fn flush(&mut self) -> Result<()> {
        self.batches
            .send(std::mem::take(&mut self.batch).into())
            .await
            .map_err(|_| Failure::stopped())
    }
}
