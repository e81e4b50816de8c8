//! The coordinator's state in MongoDB: who leads, and what has been decided about each job.
//!
//! ```text
//! shardmill.leader  { _id: "leader", version: 1, holder, epoch, expires }
//! shardmill.jobs    { _id: id, epoch, submitted, fingerprint,
//!                     settings, layout: {epoch, parts}, uncombined: [node], publishing,   until it ends
//!                     brakes: {is_paused, rates},
//!                     ended, receipt }                                              from then on
//! shardmill.plans   { _id: {job, epoch, part}, bytes }                              a layout as BSON, in parts
//! ```
//!
//! A new leader first gives every unfinished job its own epoch, and every decision names the
//! epoch, so a deposed leader can decide nothing.

use std::{sync::Arc, time::Duration};

use bson::{Binary, DateTime, Document, doc, spec::BinarySubtype};
use prost::Message;
use serde::Deserialize;
use shardmill_common::{
    Failure, MIB, Result, ids::JobId, job::Job, settings::Settings, uri::MongoUri,
};
use shardmill_connectors::mongo::{Clients, Connection, Reader, number, retrying};
use shardmill_proto::Receipt;

use crate::core::{Brakes, Decision, Ended, KEPT_RECEIPTS, Layout, Saved};

const LEADER: &str = "shardmill.leader";
const JOBS: &str = "shardmill.jobs";
const PLANS: &str = "shardmill.plans";
/// The format of all three collections. A store of another version is never changed.
const VERSION: i32 = 1;
/// How long a standby waits for a leader that has died.
const LEASE_MS: i32 = 6000;
const PART_BYTES: usize = 8 * MIB;

#[derive(Clone)]
pub struct Store {
    connection: Connection,
    /// Stands for this process.
    holder: String,
}

#[derive(Deserialize)]
struct StoredJob {
    #[serde(rename = "_id")]
    id: String,
    submitted: DateTime,
    fingerprint: String,
    #[serde(default)]
    settings: Vec<(String, String)>,
    layout: Option<Parts>,
    #[serde(default)]
    uncombined: Vec<usize>,
    #[serde(default)]
    publishing: bool,
    brakes: Option<Brakes>,
    receipt: Option<Binary>,
}

#[derive(Deserialize)]
struct Parts {
    epoch: u32,
    parts: u32,
}

pub fn binary(bytes: Vec<u8>) -> Binary {
    Binary { subtype: BinarySubtype::Generic, bytes }
}

pub fn decode_receipt(stored: &Binary) -> Result<Receipt> {
    Receipt::decode(&stored.bytes[..])
        .map_err(|error| Failure::data(format!("a stored receipt is corrupt: {error}")))
}

fn deposed() -> Failure {
    Failure::unavailable("another coordinator has taken over")
}

impl Store {
    /// It does not wait for the server.
    pub async fn open(clients: &Clients, uri: &str) -> Result<Self> {
        let mut uri =
            MongoUri::parse(uri).map_err(|problem| Failure::settings(problem).during("--state"))?;
        if !uri.collection.is_empty() {
            return Err(Failure::settings(
                "--state names a database, as in mongodb://host/shardmill, and no collection",
            ));
        }
        if uri.database.is_empty() {
            uri.database = "shardmill".into();
        }
        // An election must not undo a decision, whatever the URI says.
        Ok(Self {
            connection: clients.database(&uri).await?.with_majority_writes(),
            holder: JobId::random().to_string(),
        })
    }

    /// Takes the leader's lease if it is free, and returns the new epoch.
    pub async fn try_to_lead(&self) -> Result<Option<u32>> {
        let is_ours = doc! {"$eq": [{"$ifNull": ["$version", VERSION]}, VERSION]};
        let is_free = doc! {"$and": [is_ours, {"$or": [{"$lt": ["$expires", "$$NOW"]}, {"$eq": ["$holder", &self.holder]}]}]};
        let term = doc! {
            "version": VERSION, "holder": &self.holder,
            "epoch": {"$add": [{"$ifNull": ["$epoch", 0]}, 1]}, "expires": {"$add": ["$$NOW", LEASE_MS]},
        };
        let take_if_free = doc! {
            "findAndModify": LEADER, "query": {"_id": "leader"}, "upsert": true, "new": true,
            "update": [{"$replaceWith": {"$cond": [is_free, {"$mergeObjects": ["$$ROOT", term]}, "$$ROOT"]}}],
        };
        let reply = self.connection.write(take_if_free).await?;
        let leader = reply.get_document("value")?;
        if number(leader, "version") != VERSION as u64 {
            return Err(Failure::settings(
                "a newer release of Shardmill wrote this store; use that release",
            ));
        }
        Ok((leader.get_str("holder")? == self.holder).then(|| number(leader, "epoch") as u32))
    }

    /// Returns whether the term goes on.
    pub async fn renew(&self, epoch: u32) -> Result<bool> {
        self.extend_lease(epoch, LEASE_MS).await
    }

    /// Lets a standby take over at once.
    pub async fn resign(&self, epoch: u32) -> Result<()> {
        self.extend_lease(epoch, -1).await.map(drop)
    }

    async fn extend_lease(&self, epoch: u32, milliseconds: i32) -> Result<bool> {
        let change = [doc! {"$set": {"expires": {"$add": ["$$NOW", milliseconds]}}}];
        self.update(LEADER, doc! {"q": {"_id": "leader", "epoch": epoch}, "u": &change[..]}).await
    }

    /// Takes over every unfinished job, and reads them and the latest receipts.
    pub async fn load(&self, epoch: u32) -> Result<(Vec<(JobId, Saved)>, Vec<Ended>)> {
        let index =
            doc! {"createIndexes": JOBS, "indexes": [{"key": {"ended": 1}, "name": "ended"}]};
        retrying(|| self.connection.write(index.clone())).await?;
        let unfinished = doc! {"ended": null, "epoch": {"$lte": epoch}};
        self.update(JOBS, doc! {"q": unfinished, "u": {"$set": {"epoch": epoch}}, "multi": true})
            .await?;

        let mut running = Vec::new();
        for stored in self.find_jobs(doc! {"filter": {"ended": null, "epoch": epoch}}).await? {
            let saved = self.restore(&stored).await;
            running.push((
                stored.id.parse()?,
                saved.map_err(|failure| failure.during(format_args!("job {}", stored.id)))?,
            ));
        }
        let latest = doc! {"filter": {"ended": {"$ne": null}}, "sort": {"ended": -1}, "limit": KEPT_RECEIPTS as i64};
        let ended = |StoredJob { id, fingerprint, receipt, .. }| {
            Ok(Ended {
                id: id.parse()?,
                fingerprint,
                receipt: decode_receipt(&receipt.unwrap_or(binary(Vec::new())))?,
            })
        };
        Ok((
            running,
            self.find_jobs(latest).await?.into_iter().rev().map(ended).collect::<Result<_>>()?,
        ))
    }

    async fn restore(&self, stored: &StoredJob) -> Result<Saved> {
        let mut layout = None;
        if let Some(Parts { epoch, parts }) = stored.layout {
            let mut bytes = Vec::new();
            for part in 0..parts {
                let found = self
                    .find(
                        PLANS,
                        doc! {"filter": {"_id": {"job": &stored.id, "epoch": epoch, "part": part}}},
                    )
                    .await?;
                bytes.extend_from_slice(
                    found.first().ok_or_else(deposed)?.get_binary_generic("bytes")?,
                );
            }
            layout = Some(bson::deserialize_from_slice(&bytes)?);
        }
        Ok(Saved {
            job: Arc::new(Job::parse(&Settings::from_pairs(stored.settings.clone())?)?),
            submitted: Duration::from_millis(stored.submitted.timestamp_millis().unsigned_abs()),
            layout,
            uncombined: stored.uncombined.clone(),
            was_publishing: stored.publishing,
            brakes: stored.brakes,
        })
    }

    pub async fn accept(&self, epoch: u32, id: JobId, job: &Job, settings: Settings) -> Result<()> {
        let own = doc! {"_id": id.to_string()};
        let settings: Vec<_> =
            settings.into_pairs().map(|(name, value)| vec![name, value]).collect();
        let fields = doc! {"epoch": epoch, "submitted": DateTime::now(), "fingerprint": job.fingerprint(), "settings": settings};
        self.update(JOBS, doc! {"q": &own, "u": {"$setOnInsert": fields}, "upsert": true}).await?;
        // A leader that was elected before this write may have missed it.
        if !self.renew(epoch).await? {
            let withdraw = doc! {"q": {"_id": id.to_string(), "epoch": epoch}, "limit": 1};
            self.connection.write(doc! {"delete": JOBS, "deletes": [withdraw]}).await?;
            return Err(deposed());
        }
        Ok(())
    }

    /// Fails if another leader has taken the job.
    pub async fn persist(&self, epoch: u32, job: JobId, decision: &Decision) -> Result<()> {
        let job = job.to_string();
        let change = match decision {
            Decision::LayOut(layout) => {
                doc! {"$set": {"layout": self.write_layout(epoch, &job, layout).await?}}
            }
            Decision::Uncombine(node) => doc! {"$addToSet": {"uncombined": *node as i64}},
            Decision::Brakes(brakes) => doc! {"$set": {"brakes": bson::serialize_to_bson(brakes)?}},
            Decision::Publish => doc! {"$set": {"publishing": true}},
            Decision::End(receipt) => doc! {
                "$set": {"ended": DateTime::now(), "receipt": binary(receipt.encode_to_vec())},
                // The settings hold the job's logins.
                "$unset": {"settings": 1, "layout": 1, "uncombined": 1, "publishing": 1, "brakes": 1},
            },
        };
        if !self.update(JOBS, doc! {"q": {"_id": &job, "epoch": epoch}, "u": change}).await? {
            return Err(deposed());
        }
        if matches!(decision, Decision::End(_)) {
            let delete = doc! {"delete": PLANS, "deletes": [{"q": {"_id.job": job}, "limit": 0}]};
            retrying(|| self.connection.write(delete.clone())).await?;
        }
        Ok(())
    }

    async fn write_layout(&self, epoch: u32, job: &str, layout: &Layout) -> Result<Document> {
        let (bytes, mut parts) = (bson::serialize_to_vec(layout).map_err(Failure::internal)?, 0);
        for part in bytes.chunks(PART_BYTES) {
            let id = doc! {"job": job, "epoch": epoch, "part": parts};
            self.update(
                PLANS,
                doc! {"q": {"_id": id}, "u": {"bytes": binary(part.into())}, "upsert": true},
            )
            .await?;
            parts += 1;
        }
        Ok(doc! {"epoch": epoch, "parts": parts})
    }

    /// Returns whether the statement, which must be safe to repeat, matched anything.
    async fn update(&self, collection: &str, statement: Document) -> Result<bool> {
        let command = doc! {"update": collection, "updates": [statement]};
        Ok(number(&retrying(|| self.connection.write(command.clone())).await?, "n") > 0)
    }

    async fn find_jobs(&self, options: Document) -> Result<Vec<StoredJob>> {
        self.find(JOBS, options)
            .await?
            .into_iter()
            .map(|job| Ok(bson::deserialize_from_document(job)?))
            .collect()
    }

    async fn find(&self, collection: &str, options: Document) -> Result<Vec<Document>> {
        let command: Document = doc! {"find": collection}.into_iter().chain(options).collect();
        let reader = Reader::primary(&self.connection);
        Ok(retrying(|| reader.all(command.clone())).await?)
    }
}
