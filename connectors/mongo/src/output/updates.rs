//! Mode `update`. Staging holds `{_id: place in the order, update: binary}`, since a stored document
//! cannot be relied on to keep a query's operators as they are.

use bson::{
    RawArrayBuf, RawBinaryRef, RawDocument, RawDocumentBuf, doc, raw::cstr, rawdoc,
    spec::BinarySubtype,
};
use shardmill_common::{Result, datum, json, update::Update};

use super::{lease::Decision, staging, statements};
use crate::mongo::{
    connection::{Connection, write_errors},
    error::{DbError, DbResult},
    reader::Reader,
};

/// Appends the fields of a staged update, other than `_id`.
pub fn write_staged_update(update: Update, out: &mut Vec<u8>) {
    let statement = update.into_statement();
    let bytes = RawBinaryRef { subtype: BinarySubtype::Generic, bytes: statement.as_bytes() };
    datum::write_field("update", bytes.into(), out);
}

fn statement(staged: &RawDocument) -> Result<&RawDocument> {
    Ok(RawDocument::from_bytes(staged.get_binary("update")?.bytes)?)
}

pub fn command(
    decision: &Decision,
    staged: &[&RawDocument],
    is_ordered: bool,
) -> Result<RawDocumentBuf> {
    let updates = staged.iter().map(|staged| statement(staged)).collect::<Result<RawArrayBuf>>()?;
    let mut command =
        rawdoc! {"update": decision.target.as_str(), "ordered": is_ordered, "updates": updates};
    decision
        .target_uuid
        .iter()
        .for_each(|uuid| command.append(cstr!("collectionUUID"), uuid.as_raw_binary()));
    Ok(command)
}

/// The first update that the server refused.
pub struct Refusal {
    pub index: usize,
    /// It may have changed some documents first.
    pub is_multi: bool,
    pub error: DbError,
}

pub fn refusal(reply: &bson::Document, staged: &[&RawDocument]) -> Option<Refusal> {
    let (index, mut error) = write_errors(reply).next()?;
    let refused = staged.get(index).and_then(|staged| statement(staged).ok());
    if let Some(refused) = refused {
        error.failure = error
            .failure
            .during(format_args!("the update {} was refused", json::brief(refused.into())));
    }
    Some(Refusal {
        index,
        is_multi: refused.is_none_or(|it| it.get_bool("multi").unwrap_or(true)),
        error,
    })
}

/// Has the server parse every update, by aiming it at a collection that does not exist.
pub async fn rehearse(connection: &Connection, staged: &str) -> DbResult<()> {
    const BATCH_UPDATES: usize = 1000;
    let reader = Reader::primary(connection);
    let mut cursor = reader.open(doc! {"find": staged}, None).await?;
    while let Some(batch) = cursor.next().await? {
        let documents = batch.documents()?.collect::<Result<Vec<_>>>()?;
        for documents in statements::batches(&documents, BATCH_UPDATES) {
            let mut updates = RawArrayBuf::new();
            for document in documents {
                let [query, change] = ["q", "u"]
                    .map(|part| Ok::<_, DbError>(statement(document)?.get_document(part)?));
                updates.push(rawdoc! {"q": query?.to_owned(), "u": change?.to_owned()});
            }
            let update = rawdoc! {"update": staging::trial_name(staged), "ordered": false, "updates": updates};
            refusal(&connection.write_raw(update, None).await?, documents)
                .map_or(Ok(()), |it| Err(it.error))?;
        }
    }
    Ok(())
}
