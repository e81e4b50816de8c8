//! Version 1 of the journal's entries. It is frozen.
//!
//! Entries outlive processes, and releases that share a database share its journal. So every name
//! and type below counts, and a change needs a new version beside this one. Only a field that
//! a reader can do without may be added. An entry with no version is of this one.

use bson::{Binary, Bson, DateTime, Document, spec::BinarySubtype};
use serde::{Deserialize, Deserializer, Serialize, de::DeserializeOwned};
use shardmill_common::{Failure, Result, job::Mode};
use shardmill_connectors::Published;

use crate::{
    connection::as_f64,
    output::{
        decision::PublishDecision, rules::WriteRules, staging::StagingCollection, target::JOURNAL,
    },
};

pub const COLLECTION: &str = JOURNAL;
pub const VERSION: i32 = 1;

/// The lease on a target. It is deleted on release, unless it still has a decision.
#[derive(Serialize, Deserialize)]
pub struct JournalLeaseV1 {
    /// The target's name within its database.
    #[serde(rename = "_id")]
    pub target: String,
    pub version: Option<i32>,
    /// The label of the job that took it last.
    pub run: Option<String>,
    /// How many times it has been taken.
    pub epoch: Option<i32>,
    pub holder: Option<String>,
    pub expires: Option<DateTime>,
    pub decision: Option<JournalDecisionV1>,
    /// How many of the decision's results have been published.
    #[serde(default, deserialize_with = "any_number")]
    pub offset: Option<i64>,
    /// Without transactions: the end of the updates that are under way.
    #[serde(default, deserialize_with = "any_number")]
    pub writing: Option<i64>,
    /// The session of the holder's transactions, which a successor ends.
    pub session: Option<Document>,
    /// The cluster has refused a transaction, so the decision is carried out with none.
    #[serde(default, rename = "withoutTransactions")]
    pub is_without_transactions: bool,
}

/// The claim of a job. It is deleted on release, unless the job has a name and has published.
#[derive(Serialize, Deserialize)]
pub struct JournalClaimV1 {
    #[serde(rename = "_id")]
    pub id: ClaimIdV1,
    pub version: Option<i32>,
    /// The id of the job that took it last, and the term of that job's coordinator.
    pub job: Option<String>,
    pub term: Option<i32>,
    pub holder: Option<String>,
    pub expires: Option<DateTime>,
    pub published: Option<JournalRecordV1>,
}

#[derive(Serialize, Deserialize)]
pub struct ClaimIdV1 {
    /// The job's label.
    pub run: String,
    pub target: String,
}

/// See [`PublishDecision`].
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JournalDecisionV1 {
    run: String,
    mode: JournalModeV1,
    staging: JournalStagingV1,
    documents: u64,
    target: String,
    target_uuid: Option<Binary>,
    routing_fields: Vec<String>,
    is_collated: bool,
    batch_documents: u64,
    #[serde(default)]
    is_ordered: bool,
    #[serde(default)]
    bypasses_validation: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    keeps_number_types: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    indexes: Vec<Document>,
    record: Option<JournalRecordV1>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum JournalModeV1 {
    Merge,
    Replace,
    Insert,
    Reduce,
    Set,
    Update,
}

#[derive(Serialize, Deserialize)]
struct JournalStagingV1 {
    collection: String,
    uuid: Binary,
}

/// See [`Published`].
#[derive(Serialize, Deserialize)]
pub struct JournalRecordV1 {
    fingerprint: String,
    receipt: Binary,
}

/// An operator may have set it by hand, and shells differ in what type they give a number.
fn any_number<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<i64>, D::Error> {
    Ok(as_f64(&Bson::deserialize(deserializer)?).map(|number| number as i64))
}

/// Reads an entry whose version has been checked.
pub fn read<T: DeserializeOwned>(entry: Document) -> Result<T> {
    bson::deserialize_from_document(entry)
        .map_err(|error| Failure::data(format!("an entry of {COLLECTION} is malformed: {error}")))
}

impl From<PublishDecision> for JournalDecisionV1 {
    fn from(decision: PublishDecision) -> Self {
        let StagingCollection { name, uuid } = decision.staging;
        Self {
            run: decision.run,
            mode: decision.rules.mode.into(),
            staging: JournalStagingV1 { collection: name, uuid },
            documents: decision.documents,
            target: decision.rules.target,
            target_uuid: decision.rules.target_uuid,
            routing_fields: decision.rules.routing_fields,
            is_collated: decision.rules.is_collated,
            batch_documents: decision.rules.batch_documents as u64,
            is_ordered: decision.rules.is_ordered,
            bypasses_validation: decision.rules.bypasses_validation,
            keeps_number_types: decision.rules.keeps_number_types,
            indexes: decision.new_indexes,
            record: decision.record.map(Into::into),
        }
    }
}

impl From<JournalDecisionV1> for PublishDecision {
    fn from(stored: JournalDecisionV1) -> Self {
        let JournalStagingV1 { collection, uuid } = stored.staging;
        Self {
            run: stored.run,
            staging: StagingCollection { name: collection, uuid },
            documents: stored.documents,
            rules: WriteRules {
                mode: stored.mode.into(),
                target: stored.target,
                target_uuid: stored.target_uuid,
                routing_fields: stored.routing_fields,
                is_collated: stored.is_collated,
                batch_documents: stored.batch_documents as usize,
                is_ordered: stored.is_ordered,
                bypasses_validation: stored.bypasses_validation,
                keeps_number_types: stored.keeps_number_types,
            },
            new_indexes: stored.indexes,
            record: stored.record.map(Into::into),
        }
    }
}

impl From<Mode> for JournalModeV1 {
    fn from(mode: Mode) -> Self {
        match mode {
            Mode::Merge => Self::Merge,
            Mode::Replace => Self::Replace,
            Mode::Insert => Self::Insert,
            Mode::Reduce => Self::Reduce,
            Mode::Set => Self::Set,
            Mode::Update => Self::Update,
        }
    }
}

impl From<JournalModeV1> for Mode {
    fn from(stored: JournalModeV1) -> Self {
        match stored {
            JournalModeV1::Merge => Self::Merge,
            JournalModeV1::Replace => Self::Replace,
            JournalModeV1::Insert => Self::Insert,
            JournalModeV1::Reduce => Self::Reduce,
            JournalModeV1::Set => Self::Set,
            JournalModeV1::Update => Self::Update,
        }
    }
}

impl From<Published> for JournalRecordV1 {
    fn from(Published { fingerprint, receipt }: Published) -> Self {
        Self { fingerprint, receipt: Binary { subtype: BinarySubtype::Generic, bytes: receipt } }
    }
}

impl From<JournalRecordV1> for Published {
    fn from(JournalRecordV1 { fingerprint, receipt }: JournalRecordV1) -> Self {
        Self { fingerprint, receipt: receipt.bytes }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The claims of two named jobs, and the lease of the one that was killed while publishing.
    const RELEASED: &str = include_str!("../../../../../tests/released/journal-v1.json");

    fn assert_nothing_is_lost<T: Serialize + DeserializeOwned>(entry: &Document) {
        super::super::version::check(entry, "target").unwrap();
        let again = bson::serialize_to_document(&read::<T>(entry.clone()).unwrap()).unwrap();
        for (name, value) in entry {
            assert_eq!(again.get(name), Some(value), "{name}");
        }
    }

    #[test]
    fn released_entries_are_read_whole() {
        let list = shardmill_common::json::parse_value(RELEASED).unwrap();
        let entries = list.as_array().unwrap().iter().map(|entry| entry.as_document().unwrap());
        let (leases, claims): (Vec<_>, Vec<_>) = entries.partition(|it| it.get_str("_id").is_ok());
        assert_eq!([leases.len(), claims.len()], [1, 2]);
        assert!(leases[0].contains_key("decision"));
        assert_nothing_is_lost::<JournalLeaseV1>(leases[0]);
        for claim in claims {
            assert_nothing_is_lost::<JournalClaimV1>(claim);
        }
    }
}
