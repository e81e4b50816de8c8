//! Everything that can be learnt about a result before the target is touched.

use bson::{Bson, Document, RawDocument, doc};
use shardmill_common::{
    Failure, Result,
    job::{Mode, MongoOutput},
    json,
    plan::Staging,
};

use super::{
    definition::Definition,
    publish, staging,
    statements::{self, id_of},
    updates,
};
use crate::mongo::{
    connection::{Connection, number},
    error::DbResult,
    reader::Reader,
};

const BATCH_DOCUMENTS: usize = 500;

pub async fn verify(
    connection: &Connection,
    output: &MongoOutput,
    staging: &Staging,
    target: Option<&Definition>,
    documents: u64,
) -> DbResult<()> {
    let staged = &staging.collection;
    let counted = connection
        .first(staged, vec![doc! {"$count": "n"}])
        .await?
        .map_or(0, |row| number(&row, "n"));
    if counted != documents {
        return Err(Failure::data(format!(
            "the job made {documents} results, but staging holds {counted}; \
             two results have the same _id, or the same value in a unique index"
        ))
        .into());
    }
    if output.mode == Mode::Update {
        return updates::rehearse(connection, staged).await;
    }
    let Some(target) = target else { return Ok(()) };
    let checks = Checks { connection, target, namespace: output.uri.namespace() };
    checks.shard_key(staged, output.mode).await?;
    match output.mode {
        Mode::Replace => checks.ids_across_shards(staged).await,
        Mode::Insert => {
            checks.ids_are_new(staged).await?;
            checks.unique_indexes(staged).await
        }
        Mode::Merge | Mode::Reduce => checks.unique_indexes(staged).await,
        Mode::Set | Mode::Update => checks.try_updates(staged, output.bypasses_validation).await,
    }
}

struct Checks<'a> {
    connection: &'a Connection,
    target: &'a Definition,
    namespace: String,
}

impl Checks<'_> {
    /// Fails, naming the key, if there is an `offender`.
    fn refuse(&self, offender: Option<&Document>, rule: impl std::fmt::Display) -> DbResult<()> {
        let Some(key) = offender.and_then(|offender| offender.get("_id")) else { return Ok(()) };
        let key = json::brief_owned(key);
        Err(Failure::data(format!(
            "{} cannot take the result with key {key}: {rule}",
            self.namespace
        ))
        .into())
    }

    /// Calls `check` with the documents of `collection` that match `filter`, a batch at a time.
    async fn each_batch<F: Future<Output = DbResult<()>>>(
        &self,
        collection: &str,
        filter: Document,
        check: impl Fn(Vec<bson::RawDocumentBuf>) -> F,
    ) -> DbResult<()> {
        let reader = Reader::primary(self.connection);
        let mut cursor = reader.open(doc! {"find": collection, "filter": filter}, None).await?;
        while let Some(batch) = cursor.next().await? {
            let documents = batch.documents()?.collect::<Result<Vec<_>>>()?;
            for documents in statements::batches(&documents, BATCH_DOCUMENTS) {
                check(documents.iter().map(|&document| document.to_owned()).collect()).await?;
            }
        }
        Ok(())
    }

    async fn shard_key(&self, staged: &str, mode: Mode) -> DbResult<()> {
        for field in self.target.routing_fields() {
            let (test, rule) = if mode == Mode::Set {
                let root = field.split('.').next().unwrap_or(&field);
                let names =
                    doc! {"$map": {"input": {"$objectToArray": "$value"}, "in": "$$this.k"}};
                let touches = doc! {"$setIntersection": [names, {"$literal": [&field, root]}]};
                (
                    doc! {"$expr": {"$ne": [touches, []]}},
                    format!("mode set cannot change the shard key field {field}"),
                )
            } else {
                let is_unusable =
                    doc! {"$expr": {"$in": [{"$type": format!("${field}")}, ["missing", "array"]]}};
                (is_unusable, format!("its shard key field {field} is missing, or is an array"))
            };
            self.refuse(
                self.connection.first(staged, vec![doc! {"$match": test}]).await?.as_ref(),
                rule,
            )?;
        }
        Ok(())
    }

    /// Staging that is sharded on another key keeps `_id` unique only within each shard.
    async fn ids_across_shards(&self, staged: &str) -> DbResult<()> {
        if self.target.routing_fields().is_empty() {
            return Ok(());
        }
        let repeated = vec![
            doc! {"$group": {"_id": "$_id", "n": {"$sum": 1}}},
            doc! {"$match": {"n": {"$gt": 1}}},
        ];
        self.refuse(
            self.connection.first(staged, repeated).await?.as_ref(),
            "two results have that _id",
        )
    }

    async fn ids_are_new(&self, staged: &str) -> DbResult<()> {
        self.each_batch(staged, doc! {}, |documents| async move {
            let find = vec![
                doc! {"$match": statements::with_ids_of(&borrowed(&documents))?},
                doc! {"$project": {"_id": 1}},
            ];
            let found = self.connection.first(&self.target.collection.name, find).await?;
            self.refuse(found.as_ref(), "it already has that _id, and mongo.output.mode is insert")
        })
        .await
    }

    /// Looks for a document of the target that shares a unique key with one of `collection`, but not its `_id`.
    ///
    /// It counts even if it is itself about to change, because the batches may come in the wrong order.
    async fn unique_indexes(&self, collection: &str) -> DbResult<()> {
        for index in self.target.unique_indexes() {
            let (name, key) = (index.get_str("name")?, index.get_document("key")?);
            let mut indexed =
                index.get_document("partialFilterExpression").cloned().unwrap_or_default();
            if index.get_bool("sparse").unwrap_or(false) {
                indexed = doc! {"$or": key.keys().map(|field| doc! {field: {"$exists": true}}).collect::<Vec<_>>()};
            }
            let simple = doc! {"locale": "simple"};
            let (collation, indexed) =
                (index.get_document("collation").unwrap_or(&simple), &indexed);
            let holder = |clauses: Vec<Document>| async move {
                let filter = doc! {"$and": [indexed, {"$or": clauses}]};
                let find = doc! {"find": &self.target.collection.name, "filter": filter, "collation": collation, "limit": 1};
                DbResult::Ok(Reader::primary(self.connection).all(find).await?.pop())
            };
            self.each_batch(collection, indexed.clone(), |documents| async move {
                let clauses =
                    documents.iter().map(|document| collides_with(document, key)).collect::<Result<Vec<_>>>()?;
                if holder(clauses.clone()).await?.is_none() {
                    return Ok(());
                }
                for (document, clause) in documents.iter().zip(clauses) {
                    if let Some(holder) = holder(vec![clause]).await? {
                        let holder = json::brief_owned(holder.get("_id"));
                        let rule =
                            format!("the document with _id {holder} has the same value in the unique index {name}");
                        self.refuse(Some(&doc! {"_id": Bson::try_from(id_of(document)?)?}), rule)?;
                    }
                }
                Ok(())
            })
            .await?;
        }
        Ok(())
    }

    /// Applies the updates of mode `set` to copies of their documents, so that the server judges the outcome.
    async fn try_updates(&self, staged: &str, bypasses_validation: bool) -> DbResult<()> {
        let options = &self.target.collection.options;
        let is_lax = bypasses_validation
            || matches!(options.get_str("validationLevel"), Ok("off"))
            || matches!(options.get_str("validationAction"), Ok("warn"));
        let validator = options.get_document("validator").ok().filter(|_| !is_lax);
        if validator.is_none() && self.target.unique_indexes().next().is_none() {
            return Ok(());
        }
        let (connection, trial) = (self.connection, &staging::trial_name(staged));
        let trying = async {
            staging::create_like(connection, trial, Some(self.target), Mode::Set, None).await?;
            staging::add_indexes(connection, trial, self.target.unique_indexes()).await?;
            self.each_batch(staged, doc! {}, |changes| async move {
                let changes = borrowed(&changes);
                let mut affected = statements::with_ids_of(&changes)?;
                // At this level, a document that already fails the validator may be changed freely.
                if let (Some(validator), Ok("moderate")) = (validator, options.get_str("validationLevel")) {
                    affected = doc! {"$and": [affected, validator]};
                }
                let copy = vec![doc! {"$match": affected}, doc! {"$merge": {"into": trial}}];
                connection
                    .write(doc! {"aggregate": &self.target.collection.name, "pipeline": copy, "cursor": {}})
                    .await?;
                let reply = connection.write_raw(publish::set_fields(trial, None, &changes)?, None).await?;
                statements::refusals(&reply, &changes, &self.namespace).next().map_or(Ok(()), Err)
            })
            .await?;
            if let Some(validator) = validator {
                let invalid =
                    connection.first(trial, vec![doc! {"$match": {"$nor": [validator]}}]).await?;
                self.refuse(
                    invalid.as_ref(),
                    format_args!(
                        "the document would fail its validator, {}",
                        json::brief_owned(validator)
                    ),
                )?;
            }
            self.unique_indexes(trial).await
        };
        let verdict = trying.await;
        staging::discard(connection, trial).await?;
        verdict
    }
}

fn borrowed(documents: &[bson::RawDocumentBuf]) -> Vec<&RawDocument> {
    documents.iter().map(AsRef::as_ref).collect()
}

/// The filter for other documents that have an index entry in common with `document`.
fn collides_with(document: &RawDocument, key: &Document) -> Result<Document> {
    let parsed = Bson::Document(document.try_into()?);
    let mut clauses = vec![doc! {"_id": {"$ne": Bson::try_from(id_of(document)?)?}}];
    for field in key.keys() {
        let entries = index_entries(&parsed, &field.split('.').collect::<Vec<_>>());
        clauses.push(doc! {"$or": entries.into_iter().map(|entry| doc! {field: {"$eq": entry}}).collect::<Vec<_>>()});
    }
    Ok(doc! {"$and": clauses})
}

/// What an index holds for `path`: an entry for each element of an array, and null where there is nothing.
fn index_entries<'a>(value: &'a Bson, path: &[&str]) -> Vec<&'a Bson> {
    match (value, path) {
        (Bson::Array(elements), []) if !elements.is_empty() => elements.iter().collect(),
        (Bson::Array(elements), _) if !elements.is_empty() => {
            elements.iter().flat_map(|element| index_entries(element, path)).collect()
        }
        (_, []) => vec![value],
        (Bson::Document(fields), [name, rest @ ..]) => {
            index_entries(fields.get(name).unwrap_or(&Bson::Null), rest)
        }
        _ => vec![&Bson::Null],
    }
}
