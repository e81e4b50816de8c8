//! Version 3 of the journal's entries, which a job that commits by task keeps. It is frozen.
//!
//! The job's plan takes the place of its claim, so that no other kind of run can start under its
//! name. When the job ends, a claim of version 1 takes that place again.

use bson::{Binary, Document, RawDocumentBuf, oid::ObjectId, spec::BinarySubtype};
use serde::{Deserialize, Serialize};
use shardmill_common::{
    Spec,
    protocol::{Counts, WriteCounts},
};
use shardmill_connectors::by_task::SplitProgress;

use super::v1::ClaimIdV1;
use crate::connection::number;

pub const VERSION: i32 = 3;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JournalPlanV3 {
    #[serde(rename = "_id")]
    pub id: ClaimIdV1,
    pub version: i32,
    /// It starts the `_id` of each of the job's other entries.
    pub plan: ObjectId,
    pub fingerprint: String,
    pub target_uuid: Option<Binary>,
    /// The spec of each input.
    pub inputs: Vec<Binary>,
    pub splits: u64,
}

#[derive(Serialize, Deserialize)]
pub struct JournalSplitV3 {
    #[serde(rename = "_id")]
    pub id: SplitIdV3,
    pub version: i32,
    pub input: u64,
    pub location: Option<String>,
    pub bytes: u64,
    pub spec: Binary,
    /// The attempt that took it last, and the session of that attempt's transactions.
    pub holder: Option<String>,
    pub session: Option<Document>,
    pub progress: JournalProgressV3,
}

#[derive(Serialize, Deserialize)]
pub struct SplitIdV3 {
    pub plan: ObjectId,
    pub split: i64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JournalProgressV3 {
    /// A BSON document that the input's connector reads.
    pub position: Option<Binary>,
    pub is_done: bool,
    /// Whether any batch has had a result.
    pub has_written: bool,
    pub batches: u64,
    pub failures: u64,
    /// The id of the run that `counts` are of.
    pub job: Option<String>,
    pub counts: JournalCountsV3,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct JournalCountsV3 {
    input: u64,
    emitted: u64,
    output: u64,
    matched: u64,
    modified: u64,
    inserted: u64,
    retried: u64,
}

/// A record that was skipped.
#[derive(Serialize, Deserialize)]
pub struct JournalFailureV3 {
    #[serde(rename = "_id")]
    pub id: FailureIdV3,
    pub version: i32,
    /// A BSON document, in the form of `shardmill.failed.uri`.
    pub failure: Binary,
}

#[derive(Serialize, Deserialize)]
pub struct FailureIdV3 {
    pub plan: ObjectId,
    pub split: i64,
    pub failure: i64,
}

impl JournalProgressV3 {
    /// As the run `job` sees it.
    pub fn seen_by(&self, job: &str) -> bson::error::Result<SplitProgress> {
        let is_own = self.job.as_deref() == Some(job);
        let JournalCountsV3 { input, emitted, output, matched, modified, inserted, retried } =
            if is_own { self.counts } else { JournalCountsV3::default() };
        let position = self.position.clone().map(|it| RawDocumentBuf::from_bytes(it.bytes));
        Ok(SplitProgress {
            position: position.transpose()?,
            is_done: self.is_done,
            batches: self.batches,
            failures: self.failures,
            counts: Counts { input, emitted, output },
            writes: WriteCounts { results: output, matched, modified, inserted, retried },
        })
    }

    pub fn advanced_to(&self, progress: &SplitProgress, job: &str) -> Self {
        let Counts { input, emitted, output } = progress.counts;
        let WriteCounts { matched, modified, inserted, retried, .. } = progress.writes;
        Self {
            position: progress.position.as_ref().map(|it| binary(it.as_bytes())),
            is_done: progress.is_done,
            has_written: self.has_written || output > 0,
            batches: progress.batches,
            failures: progress.failures,
            job: Some(job.into()),
            counts: JournalCountsV3 {
                input,
                emitted,
                output,
                matched,
                modified,
                inserted,
                retried,
            },
        }
    }
}

pub fn is_plan(entry: &Document) -> bool {
    number(entry, "version") == VERSION as u64 && entry.contains_key("plan")
}

pub fn binary(bytes: &[u8]) -> Binary {
    Binary { subtype: BinarySubtype::Generic, bytes: bytes.into() }
}

pub fn spec(stored: &Binary) -> Spec {
    Spec::from_bytes(&stored.bytes)
}
