//! Finds the updates that a sharded target would refuse because of its shard key.

use bson::{Bson, Document, RawDocument, doc};
use shardmill_common::{Failure, json};

use super::{statements::root, target::Target};
use crate::{catalog::uses_operator, connection::as_f64, error::DbResult, reader::Reader};

/// MongoDB 7.1, the first that can find a single document's shard without its shard key.
const FINDS_SHARDS_WIRE_VERSION: i32 = 22;

pub struct ShardKeyRules<'a> {
    target: &'a Target,
    key: &'a Document,
    /// An upsert, or a change of the shard key, needs all of that key in its query.
    needs_whole_key: bool,
}

impl<'a> ShardKeyRules<'a> {
    pub async fn of(target: &'a Target, key: &'a Document) -> DbResult<Self> {
        let hello = target.connection.ask(doc! {"hello": 1}).await?;
        let needs_whole_key = hello.get_i32("maxWireVersion")? < FINDS_SHARDS_WIRE_VERSION;
        Ok(Self { target, key, needs_whole_key })
    }

    /// `statement` is one of the `update` command.
    pub async fn check(&self, statement: &RawDocument) -> DbResult<()> {
        let Some(rule) = self.broken_rule(&statement.try_into()?).await? else { return Ok(()) };
        let shown = json::brief(statement.into());
        let namespace = self.target.namespace();
        let activity = format!("{namespace} cannot take the update {shown}");
        Err(Failure::data(rule).during(activity).into())
    }

    async fn broken_rule(&self, statement: &Document) -> DbResult<Option<String>> {
        let query = statement.get_document("q")?;
        let is_left_out = |field: &&String| uses_operator(query, &[field, root(field)]).is_none();
        let missing = self.key.keys().find(is_left_out).filter(|_| self.needs_whole_key);
        let limit = match missing {
            Some(field) if statement.get_bool("upsert")? => {
                return Ok(Some(format!(
                    "before MongoDB 7.1, an upsert needs the shard key field {field} in its query"
                )));
            }
            _ if statement.get_bool("multi")? => "an update of several documents cannot",
            Some(_) => "before MongoDB 7.1, only an update with that key in its query can",
            None => return Ok(None),
        };
        for field in self.key.keys() {
            if let Some(changed) = changed_documents(statement.get_document("u")?, field)
                && self.has_any(doc! {"$and": [query, changed]}).await?
            {
                return Ok(Some(format!("it changes the shard key field {field}, which {limit}")));
            }
        }
        Ok(None)
    }

    async fn has_any(&self, filter: Document) -> DbResult<bool> {
        let collection = self.target.collection();
        let find =
            doc! {"find": collection, "filter": filter, "projection": {"_id": 1}, "limit": 1};
        Ok(!Reader::primary(&self.target.connection).all(find).await?.is_empty())
    }
}

/// A filter for the documents whose `field` the `modifiers` are sure to change.
fn changed_documents(modifiers: &Document, field: &str) -> Option<Document> {
    let operand = |operator| modifiers.get_document(operator).ok()?.get(field);
    if let Some(value) = operand("$set") {
        return Some(doc! {field: {"$ne": value}});
    }
    if operand("$unset").or(operand("$rename")).is_some() {
        return Some(doc! {field: {"$ne": Bson::Null}});
    }
    let adds = operand("$inc").is_some_and(|step| as_f64(step) != Some(0.0));
    (adds || operand("$currentDate").is_some()).then(Document::new)
}
