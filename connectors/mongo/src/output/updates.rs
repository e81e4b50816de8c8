//! Mode `update`, in which each result is a statement of the `update` command.

use bson::{Document, RawArrayBuf, RawDocument, RawDocumentBuf, doc, raw::cstr, rawdoc};
use shardmill_common::{Result, json};

use super::{
    encode::update_statement, rules::WriteRules, shard_key_updates::ShardKeyRules, staging,
    statements, target::Target,
};
use crate::{
    connection::{WriteError, write_errors},
    error::{DbError, DbResult},
    reader::Reader,
};

const REHEARSED_AT_ONCE: usize = 1000;

pub fn command(
    rules: &WriteRules,
    results: &[&RawDocument],
    is_ordered: bool,
) -> Result<RawDocumentBuf> {
    let updates = results.iter().map(|result| update_statement(result));
    let mut command = rawdoc! {
        "update": rules.target.as_str(),
        "ordered": is_ordered,
        "updates": updates.collect::<Result<RawArrayBuf>>()?,
    };
    if let Some(uuid) = &rules.target_uuid {
        command.append(cstr!("collectionUUID"), uuid.as_raw_binary());
    }
    Ok(command)
}

pub struct RefusedUpdate {
    /// Its place in its command.
    pub index: usize,
    /// It may have changed some documents first.
    pub is_multi: bool,
    pub error: DbError,
}

pub fn first_refused(reply: &Document, results: &[&RawDocument]) -> Option<RefusedUpdate> {
    let WriteError { index, mut error } = write_errors(reply).next()?;
    let mut is_multi = true;
    if let Some(Ok(statement)) = results.get(index).map(|result| update_statement(result)) {
        let shown = json::brief(statement.into());
        error.failure = error.failure.during(format_args!("the update {shown} was refused"));
        is_multi = statement.get_bool("multi").unwrap_or(true);
    }
    Some(RefusedUpdate { index, is_multi, error })
}

/// Has the server parse every update in `staging`, by aiming it at a collection that does not
/// exist. `shard_key` is the target's.
pub async fn rehearse(
    target: &Target,
    shard_key: Option<&Document>,
    staging: &str,
) -> DbResult<()> {
    let connection = &target.connection;
    let rules = match shard_key {
        Some(key) => Some(ShardKeyRules::of(target, key).await?),
        None => None,
    };
    let reader = Reader::primary(connection);
    let mut cursor = reader.open(doc! {"find": staging}, None).await?;
    while let Some(batch) = cursor.next().await? {
        let results = batch.documents()?.collect::<Result<Vec<_>>>()?;
        for results in statements::batches(&results, REHEARSED_AT_ONCE) {
            let command = rehearsal(&staging::trial_name(staging), results)?;
            let reply = connection.write_raw(command, None).await?;
            if let Some(refused) = first_refused(&reply, results) {
                return Err(refused.error);
            }
        }
        if let Some(rules) = &rules {
            for result in results {
                rules.check(update_statement(result)?).await?;
            }
        }
    }
    Ok(())
}

/// The updates without their options, so that none is an upsert.
fn rehearsal(collection: &str, results: &[&RawDocument]) -> DbResult<RawDocumentBuf> {
    let mut updates = RawArrayBuf::new();
    for result in results {
        let statement = update_statement(result)?;
        let query = statement.get_document("q")?.to_owned();
        let change = statement.get_document("u")?.to_owned();
        updates.push(rawdoc! {"q": query, "u": change});
    }
    Ok(rawdoc! {"update": collection, "ordered": false, "updates": updates})
}
