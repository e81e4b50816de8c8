//! A job's entry in the journal. It shows that the job is alive, lets one run of it go on at a time,
//! and tells a later run whether the result has been published.

use bson::{Binary, Document, doc};
use serde::{Deserialize, Serialize};
use shardmill_common::{Failure, FailureKind, Result, job::MongoOutput};

use super::{
    journal::{self, Author, COLLECTION, Hold, VERSION},
    lease::Decision,
};
use crate::mongo::{
    connection::Connection,
    error::{DbResult, retrying},
};

/// What a job that has published leaves for a later run of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Published {
    pub fingerprint: String,
    /// A `shardmill.v1.Receipt`.
    pub receipt: Binary,
}

pub struct Claim {
    hold: Hold,
    is_named: bool,
}

fn id(run: &str, target: &str) -> Document {
    doc! {"run": run, "target": target}
}

impl Claim {
    /// Waits for any other run of the job to end or die. One under an earlier coordinator is not waited for.
    pub(super) async fn take(
        connection: &Connection,
        output: &MongoOutput,
        author: &Author,
    ) -> Result<Self> {
        let (id, job) = (id(&author.run(), &output.uri.collection), author.job.to_string());
        let is_superseded =
            doc! {"$and": [{"$eq": ["$job", &job]}, {"$lte": ["$term", author.term]}]};
        let is_free = doc! {"$or": [journal::has_expired(), is_superseded]};
        let fields = doc! {"job": job, "term": author.term};
        let (hold, _) = Hold::take(connection, output, author, id.into(), is_free, fields).await?;
        Ok(Self { hold, is_named: author.name.is_some() })
    }

    /// Confirms the claim, and says whether any run of the job has published.
    pub(super) async fn published(&self) -> Result<Option<Published>> {
        let entry = retrying(|| self.hold.read()).await?.ok_or_else(displaced)?;
        Ok(entry
            .get_document("published")
            .ok()
            .cloned()
            .map(bson::deserialize_from_document)
            .transpose()?)
    }

    /// Only a name can come again once its job has ended. If this fails, a later job does it.
    pub async fn release(self) {
        let Hold { connection, held, .. } = &self.hold;
        if self.is_named {
            journal::release(connection, held.clone(), "published").await.ok();
        } else {
            connection
                .write(doc! {"delete": COLLECTION, "deletes": [{"q": held, "limit": 1}]})
                .await
                .ok();
        }
    }
}

/// Notes that a decision has been carried out, whoever holds its job's claim.
pub async fn record(connection: &Connection, decision: &Decision) -> DbResult<()> {
    let Some(published) = &decision.record else { return Ok(()) };
    let change =
        doc! {"$set": {"version": VERSION, "published": bson::serialize_to_document(published)?}};
    let statement =
        doc! {"q": {"_id": id(&decision.run, &decision.target)}, "u": change, "upsert": true};
    connection.write(doc! {"update": COLLECTION, "updates": [statement]}).await.map(drop)
}

pub fn displaced() -> Failure {
    Failure::new(
        FailureKind::Displaced,
        "the job was out of touch with its target for so long that it was taken for dead",
    )
}
