//! A target's entry in the journal: whose turn it is, and what is being published.

use bson::{Binary, Document, doc};
use mongodb::ClientSession;
use serde::{Deserialize, Serialize};
use shardmill_common::{
    Failure, Result,
    job::{Mode, MongoOutput},
    plan::Staging,
};

use super::{
    Brake,
    claim::Published,
    definition::Definition,
    journal::{self, Author, COLLECTION, Hold},
};
use crate::mongo::{
    connection::{Connection, number, write_errors},
    error::{DbResult, retrying},
};

/// All that any process needs to publish a staged result.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Decision {
    pub run: String,
    pub mode: Mode,
    pub staging: Staging,
    pub documents: u64,
    pub target: String,
    /// `None` if the target does not exist.
    pub target_uuid: Option<Binary>,
    /// The fields of the target's shard key other than `_id`.
    pub routing_fields: Vec<String>,
    pub is_collated: bool,
    pub batch_documents: usize,
    #[serde(default)]
    pub is_ordered: bool,
    #[serde(default)]
    pub bypasses_validation: bool,
    /// What to leave in the job's claim, if it may run again.
    pub record: Option<Published>,
}

impl Decision {
    pub fn new(
        run: String,
        output: &MongoOutput,
        staging: &Staging,
        target: Option<&Definition>,
        documents: u64,
    ) -> Self {
        Self {
            run,
            mode: output.mode,
            staging: staging.clone(),
            documents,
            target: output.uri.collection.clone(),
            target_uuid: target.and_then(|target| target.collection.uuid.clone()),
            routing_fields: target.map(Definition::routing_fields).unwrap_or_default(),
            is_collated: target.is_some_and(|target| target.collection.collation().is_some()),
            batch_documents: output.batch_documents,
            is_ordered: output.is_ordered,
            bypasses_validation: output.bypasses_validation,
            record: None,
        }
    }
}

pub struct Lease {
    hold: Hold,
    pub brake: Brake,
    /// How many results are known to have reached the target.
    pub written: u64,
}

impl Lease {
    /// Waits for the lease on the target. Also returns the decision of a job that died holding it.
    pub async fn take(
        connection: &Connection,
        output: &MongoOutput,
        author: &Author,
    ) -> Result<(Self, Option<Decision>)> {
        let fields = doc! {"run": {"$literal": author.run()}, "epoch": {"$add": [{"$ifNull": ["$epoch", 0]}, 1]}};
        let id = output.uri.collection.as_str().into();
        let (hold, entry) =
            Hold::take(connection, output, author, id, journal::has_expired(), fields).await?;
        let unfinished = entry
            .get_document("decision")
            .ok()
            .cloned()
            .map(bson::deserialize_from_document)
            .transpose()?;
        Ok((Self { hold, brake: author.brake.clone(), written: 0 }, unfinished))
    }

    pub async fn is_held(&self) -> DbResult<bool> {
        Ok(retrying(|| self.hold.read()).await?.is_some())
    }

    pub async fn decide(&mut self, decision: &Decision) -> DbResult<()> {
        self.written = 0;
        let change =
            doc! {"$set": {"decision": bson::serialize_to_document(decision)?, "offset": 0_i64}};
        retrying(|| self.change(doc! {}, change.clone(), None)).await
    }

    /// Reads how many results have been published.
    pub async fn offset(&mut self) -> DbResult<u64> {
        let entry = self.hold.read().await?.ok_or_else(deposed)?;
        let (offset, writing) = (number(&entry, "offset"), number(&entry, "writing"));
        self.written = self.written.max(offset);
        if writing > offset {
            return Err(Failure::data(format!(
                "updates {} to {writing} may or may not have been applied, and with no transactions to tell, they are \
                 not repeated; look at the target, set the journal's offset to the number applied, and unset its `writing`",
                offset + 1
            ))
            .into());
        }
        Ok(offset)
    }

    /// Says, before a write that cannot be repeated, that it may happen. The next [`Self::advance`] settles that.
    pub async fn announce(&self, from: u64, to: u64) -> DbResult<()> {
        retrying(|| {
            self.change(doc! {"offset": from as i64}, doc! {"$set": {"writing": to as i64}}, None)
        })
        .await
    }

    pub async fn advance(
        &self,
        from: u64,
        to: u64,
        transaction: Option<&mut ClientSession>,
    ) -> DbResult<()> {
        let change = doc! {"$set": {"offset": to as i64}, "$unset": {"writing": 1}};
        self.change(doc! {"offset": from as i64}, change, transaction).await
    }

    /// Forgets a decision that has been carried out.
    pub async fn finish(&self) -> DbResult<()> {
        self.change(doc! {}, doc! {"$unset": {"decision": 1, "offset": 1}}, None).await
    }

    /// Takes back a decision of which nothing was published. Returns whether that is certain.
    pub async fn withdraw(&self) -> bool {
        self.change(
            doc! {"offset": {"$in": [0, null]}, "writing": null},
            doc! {"$unset": {"decision": 1, "offset": 1}},
            None,
        )
        .await
        .is_ok()
    }

    /// Removes the entry or, if it still holds a decision, frees it for the next job at once.
    pub async fn release(self) {
        // If this fails, the lease runs out by itself.
        journal::release(&self.hold.connection, self.hold.held.clone(), "decision").await.ok();
    }

    async fn change(
        &self,
        mut filter: Document,
        change: Document,
        transaction: Option<&mut ClientSession>,
    ) -> DbResult<()> {
        filter.extend(self.hold.held.clone());
        let update = doc! {"update": COLLECTION, "updates": [{"q": filter, "u": change}]};
        let reply = self.hold.connection.write_raw(update.try_into()?, transaction).await?;
        match write_errors(&reply).next() {
            Some((_, error)) => Err(error),
            None if number(&reply, "n") == 0 => Err(deposed().into()),
            None => Ok(()),
        }
    }
}

fn deposed() -> Failure {
    Failure::refused(
        "this job was out of touch for too long, and another took over the lease on its target",
    )
}
