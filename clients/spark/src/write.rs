//! Writing a table as a job writes its target. The driver's process holds staging and the lease, and publishes.
//! Each task seals its rows in a file, and copies that to staging only once Spark has let it commit.

use std::{
    fs::File,
    io::{BufReader, BufWriter, Read, Seek, Write},
};

use arrow_ipc::{reader::StreamReader, writer::StreamWriter};
use arrow_schema::Schema;
use bson::{Binary, Bson, Document, RawDocumentBuf, doc, oid::ObjectId, spec::BinarySubtype};
use serde::{Deserialize, Serialize};
use serde_json::json;
use shardmill_common::{
    Failure, MAX_DOCUMENT_BYTES, MIB, Result,
    ids::JobId,
    job::{Job, Mode, MongoOutput},
    json,
    plan::{Plan, Staging},
    settings::keys,
};
use shardmill_connectors::mongo::{self, Author, Brake, Published, Stager, Target};
use tokio::task::block_in_place;
use tokio_util::sync::CancellationToken;

use crate::{
    Table,
    documents::document,
    ids::{IdType, is_text_id},
    pack, read_line, reply,
    schema::{Column, arrow_fields},
    unpack,
};

const INSERT_BYTES: usize = MIB;

/// What a task needs to stage.
#[derive(Serialize, Deserialize)]
struct Ticket {
    output: MongoOutput,
    staging: Staging,
    ids: IdType,
}

fn output(table: &Table, overwrites: bool) -> Result<MongoOutput> {
    let mut settings = table.settings.clone();
    settings.set(keys::OUTPUT.name, table.settings.given(&keys::INPUT).unwrap_or_default())?;
    if overwrites || settings.given(&keys::OUTPUT_MODE).is_none() {
        settings.set(
            keys::OUTPUT_MODE.name,
            if overwrites { Mode::Replace } else { Mode::Insert }.word(),
        )?;
    }
    if overwrites && settings.is_changed(&keys::QUERY) {
        return Err(Failure::settings(
            "overwriting would also drop the documents that mongo.input.query leaves out",
        ));
    }
    match Job::parse(&settings)?.target() {
        Some(output) if matches!(output.mode, Mode::Reduce | Mode::Update) => {
            Err(Failure::settings("from Spark, the mode is merge, replace, insert or set"))
        }
        Some(output) => Ok(output.clone()),
        None => {
            Err(Failure::settings("only a collection can be written; Spark writes files by itself"))
        }
    }
}

/// Replies with a ticket, waits to be told how many documents were staged, and publishes. Hanging up abandons them.
pub async fn publish(table: &Table, overwrites: bool) -> Result<()> {
    let (columns, output, clients) =
        (table.columns()?, output(table, overwrites)?, &table.connectors.clients);
    let ids = if columns.iter().any(is_text_id) {
        IdType::of(clients, &output).await?
    } else {
        IdType::Text
    };
    ids.applied(columns, output.mode)?;
    let (job, stop) = (JobId::random(), CancellationToken::new());
    let author = Author { job, term: 0, name: None, output: 0, stop, brake: Brake::default() };
    let mut target = Target::open(clients, &output, author, &Plan::default(), &[]).await?;
    let publishing = async {
        reply(&pack(&Ticket { staging: target.prepare().await?, output, ids })?.into())?;
        let Some(documents) = read_line()? else { return Ok(()) };
        target.lease().await?;
        target.verify(documents.trim().parse().map_err(Failure::internal)?).await?;
        // Only a job with a name leaves a record.
        let receipt = Binary { subtype: BinarySubtype::Generic, bytes: Vec::new() };
        let partial = target.publish(Published { fingerprint: String::new(), receipt }).await?;
        partial.map_or(Ok(()), |partial| Err(partial.failure))
    };
    let published = publishing.await;
    let warnings = target.close().await;
    published.and_then(|()| reply(&json!(warnings)))
}

/// Replies with an Arrow stream that has only the schema. Then takes the rows, and a line that says to copy them.
pub async fn stage(table: &Table, ticket: &str) -> Result<()> {
    let Ticket { output, staging, ids } = unpack(ticket)?;
    let columns = ids.applied(table.columns()?, output.mode)?;
    let (mut sealed, count) = block_in_place(|| seal(&columns, output.mode))?;
    if read_line()?.is_none() {
        return Ok(());
    }
    let stager = Stager::new(&table.connectors.clients, &output, None, staging, false).await?;
    let (mut documents, mut bytes) = (Vec::new(), 0);
    for number in 1..=count {
        let document = RawDocumentBuf::from_reader(sealed.by_ref())?;
        bytes += document.as_bytes().len();
        documents.push(document);
        if bytes >= INSERT_BYTES || number == count {
            stager.insert(&documents.iter().map(AsRef::as_ref).collect::<Vec<_>>()).await?;
            (documents, bytes) = (Vec::new(), 0);
        }
    }
    reply(&count.into())
}

fn seal(columns: &[Column], mode: Mode) -> Result<(BufReader<File>, u64)> {
    let announcing = StreamWriter::try_new(std::io::stdout(), &Schema::new(arrow_fields(columns)));
    announcing.and_then(StreamWriter::into_inner).map_err(Failure::unavailable)?.flush()?;
    let (mut file, mut count) = (BufWriter::new(tempfile::tempfile()?), 0);
    for batch in
        StreamReader::try_new(std::io::stdin().lock(), None).map_err(Failure::unavailable)?
    {
        let batch = batch.map_err(Failure::unavailable)?;
        for row in 0..batch.num_rows() {
            let fields = document(batch.columns(), columns, row);
            let fields = fields
                .map_err(|problem| Failure::data(format!("cannot write the column {problem}")))?;
            file.write_all(staged(fields, mode)?.as_bytes())?;
            count += 1;
        }
    }
    let mut file = file.into_inner().map_err(|error| error.into_error())?;
    file.rewind()?;
    Ok((BufReader::new(file), count))
}

/// A row as staging holds it.
fn staged(mut fields: Document, mode: Mode) -> Result<RawDocumentBuf> {
    let id = fields.remove("_id").filter(|id| *id != Bson::Null);
    let document = match (id, mode) {
        (None, Mode::Set) => return Err(Failure::data("mode set needs an _id in every row")),
        (Some(id), Mode::Set) => doc! {"_id": id, "value": fields},
        (id, _) => [("_id".to_owned(), id.unwrap_or_else(|| ObjectId::new().into()))]
            .into_iter()
            .chain(fields)
            .collect(),
    };
    let raw = RawDocumentBuf::try_from(&document)?;
    raw.get("_id")?.map(mongo::check_id).transpose()?;
    if raw.as_bytes().len() > MAX_DOCUMENT_BYTES {
        return Err(Failure::data(format!(
            "{} is over BSON's limit of 16 MiB",
            json::identify(&raw)
        )));
    }
    Ok(raw)
}
