//! Everything that can be learnt about a result before the target is touched.

use bson::{Document, RawDocument, doc};
use shardmill_common::{Failure, Result, job::Mode, json};

use super::{
    definition::TargetDefinition,
    staging,
    statements::{self, CAUSE_OF_DUPLICATES},
    target::Target,
    unique::UniqueIndex,
    updates,
};
use crate::{
    connection::{Connection, number},
    error::DbResult,
    reader::Reader,
};

const CHECKED_AT_ONCE: usize = 500;

/// Checks that the collection `staging` holds exactly `documents` results, and that the target can
/// take them all. `definition` is `None` if the target does not exist.
pub async fn verify(
    target: &Target,
    definition: Option<&TargetDefinition>,
    staging: &str,
    documents: u64,
) -> DbResult<()> {
    let connection = &target.connection;
    let mode = target.output.mode;
    check_count(connection, staging, documents).await?;
    if mode == Mode::Update {
        return updates::rehearse(connection, staging).await;
    }
    let Some(definition) = definition else { return Ok(()) };

    let checks = ResultChecks { target, connection, definition, staging };
    checks.shard_key().await?;
    match mode {
        Mode::Replace => checks.ids_across_shards().await,
        Mode::Insert => {
            checks.ids_are_new().await?;
            checks.unique_indexes(staging).await
        }
        Mode::Merge | Mode::Reduce => checks.unique_indexes(staging).await,
        Mode::Set | Mode::Update => checks.changed_documents().await,
    }
}

async fn check_count(connection: &Connection, staging: &str, expected: u64) -> DbResult<()> {
    let row = connection.first(staging, vec![doc! {"$count": "n"}]).await?;
    let counted = row.map_or(0, |row| number(&row, "n"));
    if counted == expected {
        return Ok(());
    }
    let problem = format!("the job made {expected} results, but staging holds {counted}");
    Err(Failure::data(problem).advise(CAUSE_OF_DUPLICATES).into())
}

/// The checks against a target that exists. Each fails by naming the first result that breaks it.
struct ResultChecks<'a> {
    target: &'a Target,
    connection: &'a Connection,
    definition: &'a TargetDefinition,
    staging: &'a str,
}

/// What to do with each batch of a collection's documents.
enum BatchCheck<'a> {
    IdsAreNew,
    Unique(&'a UniqueIndex<'a>),
    /// Copy the documents that the batch would change to this collection, and change them there.
    TryChanges {
        trial: &'a str,
    },
}

impl ResultChecks<'_> {
    async fn shard_key(&self) -> DbResult<()> {
        for field in self.definition.routing_fields() {
            if self.target.output.mode == Mode::Set {
                let rule = format!("mode set cannot change the shard key field {field}");
                self.refuse_any(self.staging, sets_field(&field), &rule).await?;
            } else {
                let rule = format!("its shard key field {field} is missing, or is an array");
                self.refuse_any(self.staging, cannot_be_routed_by(&field), &rule).await?;
            }
        }
        Ok(())
    }

    /// Staging that is sharded on another key keeps `_id` unique only within each shard.
    async fn ids_across_shards(&self) -> DbResult<()> {
        if self.definition.routing_fields().is_empty() {
            return Ok(());
        }
        let repeated = vec![
            doc! {"$group": {"_id": "$_id", "n": {"$sum": 1}}},
            doc! {"$match": {"n": {"$gt": 1}}},
        ];
        self.refuse_first(self.staging, repeated, "two results have that _id").await
    }

    async fn ids_are_new(&self) -> DbResult<()> {
        self.in_batches(self.staging, &doc! {}, BatchCheck::IdsAreNew).await
    }

    /// Looks for a document of the target that shares a unique key with one of `collection`, but
    /// not its `_id`.
    ///
    /// It counts even if it is about to change, because the batches may come in the wrong order.
    async fn unique_indexes(&self, collection: &str) -> DbResult<()> {
        for index in self.definition.unique_indexes() {
            let index = UniqueIndex::parse(&index)?;
            self.in_batches(collection, &index.covered, BatchCheck::Unique(&index)).await?;
        }
        Ok(())
    }

    /// Applies the changes of mode `set` to copies of their documents, so that the server judges
    /// the outcome.
    async fn changed_documents(&self) -> DbResult<()> {
        if self.validator().is_none() && self.definition.unique_indexes().is_empty() {
            return Ok(());
        }
        let trial = staging::trial_name(self.staging);
        let verdict = self.change_copies(&trial).await;
        staging::discard(self.connection, &trial).await?;
        verdict
    }

    async fn change_copies(&self, trial: &str) -> DbResult<()> {
        let definition = self.definition;
        staging::create_like(self.connection, trial, Some(definition), Mode::Set, None).await?;
        staging::add_indexes(self.connection, trial, &definition.unique_indexes()).await?;
        self.in_batches(self.staging, &doc! {}, BatchCheck::TryChanges { trial }).await?;
        if let Some(validator) = self.validator() {
            let shown = json::brief_owned(validator);
            let rule = format!("the document would fail its validator, {shown}");
            self.refuse_any(trial, doc! {"$nor": [validator]}, &rule).await?;
        }
        self.unique_indexes(trial).await
    }

    /// The validator that would refuse this job's writes, if any would.
    fn validator(&self) -> Option<&Document> {
        self.definition.enforced_validator().filter(|_| !self.target.output.bypasses_validation)
    }

    /// Makes `check` of the documents of `collection` that match `filter`.
    async fn in_batches(
        &self,
        collection: &str,
        filter: &Document,
        check: BatchCheck<'_>,
    ) -> DbResult<()> {
        let reader = Reader::primary(self.connection);
        let mut cursor = reader.open(doc! {"find": collection, "filter": filter}, None).await?;
        while let Some(batch) = cursor.next().await? {
            let results = batch.documents()?.collect::<Result<Vec<_>>>()?;
            for results in statements::batches(&results, CHECKED_AT_ONCE) {
                match check {
                    BatchCheck::IdsAreNew => self.refuse_known_ids(results).await?,
                    BatchCheck::Unique(index) => self.refuse_collisions(index, results).await?,
                    BatchCheck::TryChanges { trial } => self.try_changes(trial, results).await?,
                }
            }
        }
        Ok(())
    }

    async fn refuse_known_ids(&self, results: &[&RawDocument]) -> DbResult<()> {
        let known =
            vec![doc! {"$match": statements::with_ids_of(results)?}, doc! {"$project": {"_id": 1}}];
        let rule = "it already has that _id, and mongo.output.mode is insert";
        self.refuse_first(self.target.collection(), known, rule).await
    }

    async fn refuse_collisions(
        &self,
        index: &UniqueIndex<'_>,
        results: &[&RawDocument],
    ) -> DbResult<()> {
        // One query clears most batches. Only one that it does not is searched result by result.
        if index.find_collision(self.target, results).await?.is_none() {
            return Ok(());
        }
        for &result in results {
            if let Some(other) = index.find_collision(self.target, &[result]).await? {
                let rule = format!(
                    "the document with _id {} has the same value in the unique index {}",
                    json::brief_owned(other.get("_id")),
                    index.name
                );
                return Err(self.refusal(&json::brief(statements::id_of(result)?), &rule).into());
            }
        }
        Ok(())
    }

    async fn try_changes(&self, trial: &str, changes: &[&RawDocument]) -> DbResult<()> {
        let mut affected = statements::with_ids_of(changes)?;
        if let Some(validator) = self.validator()
            && self.definition.exempts_invalid_documents()
        {
            affected = doc! {"$and": [affected, validator]};
        }
        let copy = doc! {
            "aggregate": self.target.collection(),
            "pipeline": [{"$match": affected}, {"$merge": {"into": trial}}],
            "cursor": {},
        };
        self.connection.write(copy).await?;
        let change = statements::set_fields(trial, None, changes)?;
        let reply = self.connection.write_raw(change, None).await?;
        statements::check_reply(&reply, changes, &self.target.namespace())
    }

    /// Fails if any document of `collection` matches `filter`.
    async fn refuse_any(&self, collection: &str, filter: Document, rule: &str) -> DbResult<()> {
        self.refuse_first(collection, vec![doc! {"$match": filter}], rule).await
    }

    /// Fails if `pipeline` gives anything, and names its `_id`.
    async fn refuse_first(
        &self,
        collection: &str,
        pipeline: Vec<Document>,
        rule: &str,
    ) -> DbResult<()> {
        let offender = self.connection.first(collection, pipeline).await?;
        match offender.as_ref().and_then(|offender| offender.get("_id")) {
            Some(key) => Err(self.refusal(&json::brief_owned(key), rule).into()),
            None => Ok(()),
        }
    }

    fn refusal(&self, key: &str, rule: &str) -> Failure {
        Failure::data(rule).during(statements::cannot_take(&self.target.namespace(), key))
    }
}

/// Matches the results of mode `set` that would change `field`, or the document around it.
fn sets_field(field: &str) -> Document {
    let root = field.split('.').next().unwrap_or(field);
    let names = doc! {"$map": {"input": {"$objectToArray": "$value"}, "in": "$$this.k"}};
    let touched = doc! {"$setIntersection": [names, {"$literal": [field, root]}]};
    doc! {"$expr": {"$ne": [touched, []]}}
}

fn cannot_be_routed_by(field: &str) -> Document {
    doc! {"$expr": {"$in": [{"$type": format!("${field}")}, ["missing", "array"]]}}
}
