//! Everything that can be learnt about a result before the target is touched.

use bson::{Document, RawDocument, doc};
use shardmill_common::{Failure, Result, job::Mode, json};

use super::{
    apply,
    definition::TargetDefinition,
    indexes, set, staging,
    statements::{self, CAUSE_OF_DUPLICATES},
    target::Target,
    unique::{self, UniqueIndex},
    updates,
};
use crate::{
    catalog,
    codes::DUPLICATE_KEY,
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
        let shard_key = definition.and_then(TargetDefinition::shard_key);
        return updates::rehearse(target, shard_key, staging).await;
    }
    let Some(definition) = definition else { return Ok(()) };

    let key_copy = &staging::key_copy_name(staging);
    let mut new_unique = definition.lacking(&target.output.indexes);
    new_unique.retain(|index| indexes::is_unique(index) && mode != Mode::Replace);
    let checks = ResultChecks { target, connection, definition, staging, new_unique, key_copy };
    let verdict = checks.run().await;
    if !checks.new_unique.is_empty() {
        staging::discard(connection, key_copy).await?;
    }
    verdict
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
    /// The unique indexes that the job is to give the target.
    new_unique: Vec<Document>,
    /// The collection that has those meanwhile, on a copy of the target's keys.
    key_copy: &'a str,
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
    async fn run(&self) -> DbResult<()> {
        self.shard_key().await?;
        self.copy_keys().await?;
        match self.target.output.mode {
            Mode::Replace => self.ids_across_shards().await,
            Mode::Insert => {
                self.ids_are_new().await?;
                self.unique_indexes(self.staging).await
            }
            Mode::Merge | Mode::Reduce => self.unique_indexes(self.staging).await,
            Mode::Set | Mode::Update => self.changed_documents().await,
        }
    }

    /// Fills `key_copy`, and so fails if the target's own documents break a new unique index.
    async fn copy_keys(&self) -> DbResult<()> {
        if self.new_unique.is_empty() {
            return Ok(());
        }
        let Self { connection, key_copy, .. } = *self;
        staging::create_like(connection, key_copy, Some(self.definition), Mode::Set, None).await?;
        let mut pipeline = Vec::from_iter(unique::projection(&self.new_unique));
        pipeline.push(doc! {"$merge": {"into": key_copy}});
        self.copy_from_target(pipeline).await?;
        let new_unique = indexes::without_expiry(self.new_unique.clone());
        let built = indexes::build(connection, key_copy, &new_unique).await;
        built.map_err(|error| {
            error.during(format_args!("{} cannot take a new index", self.target.namespace()))
        })
    }

    async fn copy_from_target(&self, pipeline: Vec<Document>) -> DbResult<()> {
        let copy = doc! {
            "aggregate": self.target.collection(),
            "pipeline": pipeline,
            "readConcern": {"level": "local"},
            "cursor": {},
        };
        self.connection.for_whole_collections().write(copy).await?;
        Ok(())
    }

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
        let mut holders = vec![(self.target.collection(), self.definition.unique_indexes())];
        if !self.new_unique.is_empty() {
            holders.push((self.key_copy, catalog::indexes(self.connection, self.key_copy).await?));
        }
        for (holder, mut listed) in holders {
            listed.retain(indexes::is_unique);
            for index in &listed {
                let index = UniqueIndex::parse(holder, index)?;
                self.in_batches(collection, &index.covered, BatchCheck::Unique(&index)).await?;
            }
        }
        Ok(())
    }

    /// Applies the changes of mode `set` to copies of their documents, so that the server judges
    /// the outcome.
    async fn changed_documents(&self) -> DbResult<()> {
        let has_unique =
            !self.definition.unique_indexes().is_empty() || !self.new_unique.is_empty();
        if self.validator().is_none() && !has_unique {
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
        staging::add_unique_indexes(self.connection, trial, definition, &self.new_unique).await?;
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
        let mut find = doc! {"find": collection, "filter": filter};
        if !filter.is_empty() {
            // For a server that forbids collection scans.
            find.insert("hint", doc! {"_id": 1});
        }
        let mut cursor = reader.open(find, None).await?;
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
        if index.find_collision(self.connection, results).await?.is_none() {
            return Ok(());
        }
        for &result in results {
            if let Some(other) = index.find_collision(self.connection, &[result]).await? {
                let rule = format!(
                    "the document with _id {} has the same value in the unique index {}",
                    json::brief_owned(other.get("_id")),
                    index.name
                );
                let refusal = self.refusal(&json::brief(statements::id_of(result)?), &rule);
                return Err(refusal.with_code(DUPLICATE_KEY).into());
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
        self.copy_from_target(vec![doc! {"$match": affected}, doc! {"$merge": {"into": trial}}])
            .await?;
        let mut converted = Vec::new();
        if self.target.output.keeps_number_types {
            converted = apply::like_stored(self.connection, trial, changes, None).await?;
        }
        let change = set::command(trial, None, &apply::converted_or(&converted, changes))?;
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
    let root = statements::root(field);
    let set = doc! {"$map": {"input": {"$objectToArray": "$value"}, "in": "$$this.k"}};
    let unset = doc! {"$getField": {"input": "$value", "field": {"$literal": "$unset"}}};
    let unset = doc! {"$cond": [{"$isArray": [&unset]}, &unset, [&unset]]};
    let names = doc! {"$concatArrays": [set, unset]};
    let touched = doc! {"$setIntersection": [names, {"$literal": [field, root]}]};
    doc! {"$expr": {"$ne": [touched, []]}}
}

fn cannot_be_routed_by(field: &str) -> Document {
    doc! {"$expr": {"$in": [{"$type": format!("${field}")}, ["missing", "array"]]}}
}
