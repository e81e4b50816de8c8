//! Publishes a state along with the results that it was built with.
//!
//! The state names the UUID of its target. So if a job dies between the two renames, the next one
//! finds that the old state does not belong to the new target, and builds again.

use async_trait::async_trait;
use bson::doc;
use serde::{Deserialize, Serialize};
use shardmill_common::{
    Failure, Result, Spec,
    job::{Mode, cannot_be_incremental},
    plan::{Baseline, Position, Routes},
};
use shardmill_connectors::{
    Committer, PartlyPublished, Published, StagedOutput, incremental::Checkpoint,
};

use super::v1::{self, CHECKPOINT, CheckpointV1};
use crate::{
    catalog,
    change_stream::CollectionHistory,
    connection::Deployment,
    error::{DbResult, retrying},
    output::{
        committer::MongoCommitter,
        staging::{self, StagingCollection},
    },
};

/// The server's limit for an unsharded collection.
const MAX_NAMESPACE_BYTES: usize = 255;

/// Where workers write a build's result files.
#[derive(Serialize, Deserialize)]
pub struct BuildStaging {
    pub results: StagingCollection,
    pub state: StagingCollection,
}

pub struct BuildCommitter {
    results: Box<MongoCommitter>,
    baseline: Baseline,
    /// `None` before `prepare`, and once the state is in place.
    staging: Option<BuildStaging>,
}

impl BuildCommitter {
    pub fn new(results: MongoCommitter, baseline: Baseline) -> Result<Self> {
        let target = results.target();
        if target.deployment == Deployment::Standalone {
            return Err(cannot_be_incremental(
                "its target is on a standalone server, which has no transactions",
            ));
        }
        let state = target.connection.namespace(&v1::state_name(target.collection()));
        if state.len() > MAX_NAMESPACE_BYTES {
            return Err(cannot_be_incremental(format!("the name {state} would be too long")));
        }
        Ok(Self { results: Box::new(results), baseline, staging: None })
    }

    async fn history_of(&self, collection: &str) -> DbResult<CollectionHistory> {
        let target = self.results.target();
        CollectionHistory::until_now(&target.connection, &target.deployment, collection).await
    }

    /// `staged_at` lies between the last write to the staged results and their rename.
    async fn publish_state(
        &self,
        staging: &BuildStaging,
        partitions: u32,
        staged_at: &Position,
    ) -> DbResult<()> {
        let target = self.results.target();
        let connection = target.connection.clone().with_majority_writes();
        let name = v1::state_name(target.collection());
        // A rename keeps the UUID, so this shows whether an earlier try went through.
        let present = catalog::describe(&connection, &name).await?;
        if present.is_some_and(|it| it.uuid.as_ref() == Some(&staging.state.uuid)) {
            return Ok(());
        }

        let Baseline { signature, positions } = self.baseline.clone();
        let checkpoint = Checkpoint { signature, positions, partitions, added_pages: 0 };
        let uuid = &staging.results.uuid;
        let untouched =
            self.history_of(target.collection()).await?.before_any_write(uuid, staged_at).await?;
        let stored = CheckpointV1::new(checkpoint, uuid.clone(), untouched);
        let upsert = doc! {"q": {"_id": CHECKPOINT}, "u": stored.to_document()?, "upsert": true};
        let StagingCollection { name: staged, uuid } = &staging.state;
        connection
            .write(doc! {"update": staged, "collectionUUID": uuid, "updates": [upsert]})
            .await?;

        let rename = doc! {
            "renameCollection": connection.namespace(staged),
            "to": connection.namespace(&name),
            "collectionUUID": uuid,
            "dropTarget": true,
        };
        connection.on("admin").write(rename).await?;
        Ok(())
    }
}

#[async_trait]
impl Committer for BuildCommitter {
    fn name(&self) -> String {
        self.results.name()
    }

    fn describe(&self) -> String {
        let state = v1::state_name(self.results.target().collection());
        format!(
            "{}\nonce {state} has been built with it, only changed documents are read",
            self.results.describe()
        )
    }

    fn take_warnings(&mut self) -> Vec<String> {
        self.results.take_warnings()
    }

    fn routes(&self) -> Routes {
        self.results.routes()
    }

    async fn prepare(&mut self) -> Result<Spec> {
        let results: StagingCollection = self.results.prepare().await?.decode()?;
        let connection = &self.results.target().connection;
        let name = staging::state_name(&results.name);
        let state =
            retrying(|| staging::create_like(connection, &name, None, Mode::Insert, None)).await?;
        Ok(Spec::new(self.staging.insert(BuildStaging { results, state }))?)
    }

    async fn lease(&mut self) -> Result<Option<Published>> {
        self.results.lease().await
    }

    async fn verify(&mut self, documents: u64) -> Result<()> {
        self.results.verify(documents).await
    }

    async fn publish(
        &mut self,
        staged: StagedOutput,
        record: &Published,
    ) -> Result<Option<PartlyPublished>> {
        let staging =
            self.staging.as_ref().ok_or_else(|| Failure::internal("nothing was staged"))?;
        let staged_at = retrying(|| self.history_of(&staging.results.name)).await?.end()?;
        if let Some(partly) = self.results.publish(staged, record).await? {
            return Ok(Some(partly));
        }
        let publishing = retrying(|| self.publish_state(staging, staged.parts as u32, &staged_at));
        if let Err(error) = publishing.await {
            let failure = error.failure.during("the target was built, but its state was not kept");
            return Ok(Some(PartlyPublished { documents: staged.documents, failure }));
        }
        self.staging = None;
        Ok(None)
    }

    async fn close(self: Box<Self>) -> Vec<String> {
        if let Some(BuildStaging { state, .. }) = &self.staging {
            // If this fails, a later job does it.
            staging::discard(&self.results.target().connection, &state.name).await.ok();
        }
        self.results.close().await
    }

    async fn hand_over(self: Box<Self>) {
        self.results.hand_over().await;
    }
}
