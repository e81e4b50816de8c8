//! One leader's reads and writes of jobs. Every write is fenced by its epoch.

use bson::{Binary, Bson, DateTime, Document, doc, spec::BinarySubtype};
use prost::Message;
use shardmill_common::{Failure, MIB, Result, ids::JobId, job::Job, settings::Settings};
use shardmill_proto::Receipt;
use tracing::warn;

use super::{
    database::StateDatabase,
    lease::LeaderLease,
    restore::{self, RestoredJob},
    v2::{self, JobV2, LayoutPartsV2, LayoutV2, ThrottleV2},
};
use crate::{
    core::{Decision, EndedJob, KEPT_RECEIPTS, Layout, SavedJob},
    registries::Registries,
};

const JOBS: &str = "shardmill.jobs";
const PLANS: &str = "shardmill.plans";
/// A layout may be larger than a document can be.
const PART_BYTES: usize = 8 * MIB;

#[derive(Clone)]
pub struct JobStore {
    lease: LeaderLease,
}

/// What a term starts from.
#[derive(Default)]
pub struct LoadedJobs {
    pub unfinished: Vec<(JobId, SavedJob)>,
    /// The latest, oldest first.
    pub ended: Vec<EndedJob>,
}

impl JobStore {
    pub fn new(lease: LeaderLease) -> Self {
        Self { lease }
    }

    pub fn lease(&self) -> &LeaderLease {
        &self.lease
    }

    pub fn epoch(&self) -> u32 {
        self.lease.epoch
    }

    fn database(&self) -> &StateDatabase {
        &self.lease.database
    }

    /// Takes over every unfinished job. One that cannot be read ends as failed.
    pub async fn load(&self, registries: &Registries) -> Result<LoadedJobs> {
        let index = doc! {"key": {"ended": 1}, "name": "ended"};
        self.database().write(doc! {"createIndexes": JOBS, "indexes": [index]}).await?;
        let take_over = doc! {
            "q": {"ended": null, "epoch": {"$lte": self.epoch()}},
            "u": {"$set": {"epoch": self.epoch()}},
            "multi": true,
        };
        self.database().update(JOBS, take_over).await?;

        let mut unfinished = Vec::new();
        let taken_over = doc! {"filter": {"ended": null, "epoch": self.epoch()}};
        for document in self.database().find(JOBS, taken_over).await? {
            let layout = self.read_layout(&document).await?;
            match restore::unfinished_job(&document, &layout, registries) {
                Ok(restored) => {
                    if restored.is_outdated {
                        self.rewrite(&restored).await?;
                    }
                    unfinished.push((restored.id, restored.saved));
                }
                Err(failure) => self.end_unreadable(&document, failure).await?,
            }
        }
        Ok(LoadedJobs { unfinished, ended: self.load_ended().await? })
    }

    async fn load_ended(&self) -> Result<Vec<EndedJob>> {
        let latest = doc! {
            "filter": {"ended": {"$ne": null}},
            "sort": {"ended": -1},
            "limit": KEPT_RECEIPTS as i64,
        };
        let mut ended = Vec::new();
        for document in self.database().find(JOBS, latest).await?.iter().rev() {
            match restore::ended_job(document) {
                Ok(job) => ended.push(job),
                // It may well have succeeded, so no receipt is made up for it.
                Err(failure) => {
                    warn!(job = %id_of(document), %failure, "a stored receipt cannot be read");
                }
            }
        }
        Ok(ended)
    }

    /// Stores a job in the current version, in place of its older form.
    async fn rewrite(&self, restored: &RestoredJob) -> Result<()> {
        // The old layout has an earlier epoch, so it stays whole until nothing refers to it.
        let layout = match &restored.saved.layout {
            Some(layout) => Some(self.write_layout(restored.id, layout).await?),
            None => None,
        };
        let job = JobV2 { layout, ..restored.stored.clone() };
        self.change(&job.id.as_str().into(), bson::serialize_to_document(&job)?).await
    }

    async fn end_unreadable(&self, document: &Document, failure: Failure) -> Result<()> {
        let id = id_of(document);
        let receipt = restore::receipt_of_unreadable(document, &failure);
        warn!(job = receipt.job_id, error = receipt.error, "a stored job cannot be read");
        self.end(id, &receipt).await
    }

    /// Stores a new job. After an error the store may have it all the same.
    pub async fn accept(&self, id: JobId, job: &Job, settings: Settings) -> Result<()> {
        let stored = JobV2 {
            id: id.to_string(),
            version: v2::VERSION,
            epoch: self.epoch(),
            submitted: DateTime::now(),
            fingerprint: job.fingerprint.clone(),
            settings: settings.into_pairs().collect(),
            layout: None,
            throttle: None,
            uncombined: Vec::new(),
            abandoned_scans: Vec::new(),
            publishing: false,
        };
        let insert = doc! {
            "q": {"_id": &stored.id},
            "u": {"$setOnInsert": bson::serialize_to_document(&stored)?},
            "upsert": true,
        };
        self.database().update(JOBS, insert).await?;
        // A leader that was elected before this write may have missed it.
        if !self.lease.renew().await? {
            self.database().delete(JOBS, doc! {"_id": &stored.id, "epoch": self.epoch()}).await?;
            return Err(deposed());
        }
        Ok(())
    }

    /// Fails if another leader has taken the job.
    pub async fn persist(&self, job: JobId, decision: &Decision) -> Result<()> {
        let id = Bson::from(job.to_string());
        let change = match decision {
            Decision::LayOut(layout) => {
                let parts = self.write_layout(job, layout).await?;
                doc! {"$set": {"layout": bson::serialize_to_bson(&parts)?}}
            }
            Decision::Uncombine(stage) => doc! {"$addToSet": {"uncombined": stage.0 as i64}},
            Decision::AbandonScans(location) => {
                doc! {"$addToSet": {"abandoned_scans": location.0 as i64}}
            }
            Decision::Throttle(settings) => {
                doc! {"$set": {"throttle": bson::serialize_to_bson(&ThrottleV2::from(*settings))?}}
            }
            Decision::Publish => doc! {"$set": {"publishing": true}},
            Decision::End(receipt) => return self.end(&id, receipt).await,
        };
        self.change(&id, change).await
    }

    /// Keeps the job's receipt, and forgets the rest. Its settings hold its logins.
    async fn end(&self, id: &Bson, receipt: &Receipt) -> Result<()> {
        let ended = doc! {
            "version": {"$literal": v2::VERSION},
            "epoch": true,
            "submitted": true,
            "fingerprint": true,
            "ended": DateTime::now(),
            "receipt": binary(receipt.encode_to_vec()),
        };
        self.change(id, vec![doc! {"$project": ended}]).await?;
        self.database().delete(PLANS, doc! {"_id.job": id}).await
    }

    /// `update` is a replacement, a document of operators or a pipeline.
    async fn change(&self, id: &Bson, update: impl Into<Bson>) -> Result<()> {
        let statement = doc! {"q": {"_id": id, "epoch": self.epoch()}, "u": update.into()};
        if self.database().update(JOBS, statement).await? { Ok(()) } else { Err(deposed()) }
    }

    async fn write_layout(&self, job: JobId, layout: &Layout) -> Result<LayoutPartsV2> {
        let bytes = bson::serialize_to_vec(&LayoutV2::from(layout)).map_err(Failure::internal)?;
        let mut parts = 0;
        for part in bytes.chunks(PART_BYTES) {
            let upsert = doc! {
                "q": {"_id": part_id(&job.to_string(), self.epoch(), parts)},
                "u": {"bytes": binary(part.into())},
                "upsert": true,
            };
            self.database().update(PLANS, upsert).await?;
            parts += 1;
        }
        Ok(LayoutPartsV2 { epoch: self.epoch(), parts })
    }

    /// As much as there is of a job's layout. Only the database can make this fail: whether the
    /// bytes are whole shows when they are decoded.
    async fn read_layout(&self, job: &Document) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let (Ok(id), Some(layout)) = (job.get_str("_id"), restore::layout_parts(job)) else {
            return Ok(bytes);
        };
        let first = part_id(id, layout.epoch, 0);
        let end = part_id(id, layout.epoch, layout.parts);
        let in_order = doc! {"filter": {"_id": {"$gte": first, "$lt": end}}, "sort": {"_id": 1}};
        for part in self.database().find(PLANS, in_order).await? {
            if let Ok(part) = part.get_binary_generic("bytes") {
                bytes.extend_from_slice(part);
            }
        }
        Ok(bytes)
    }
}

fn id_of(job: &Document) -> &Bson {
    job.get("_id").unwrap_or(&Bson::Null)
}

fn part_id(job: &str, epoch: u32, part: u32) -> Document {
    doc! {"job": job, "epoch": epoch, "part": part}
}

fn binary(bytes: Vec<u8>) -> Binary {
    Binary { subtype: BinarySubtype::Generic, bytes }
}

fn deposed() -> Failure {
    Failure::unavailable("another coordinator has taken over")
}
