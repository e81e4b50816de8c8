//! Takes one table through the steps of publishing.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use shardmill_common::{Failure, Result, Spec};
use shardmill_connectors::{Committer, PartlyPublished, Published, StagedOutput};
use uuid::Uuid;

use super::{
    journal::{self, EntryState, RecordedDecision},
    publish::TablePublication,
    staging::StagingArea,
    target::{TargetTable, signature},
    verify::verify,
};
use crate::{cluster::ClusterSession, endpoint::Contacts, error, schema::TableSchema};

/// What workers need in order to stage results.
#[derive(Serialize, Deserialize)]
pub struct StagingSpec {
    pub contacts: Contacts,
    pub schema: TableSchema,
    pub id: bson::Uuid,
}

pub struct TableCommitter {
    publication: TablePublication,
    target: TargetTable,
    /// It comes before the job's first read, so whatever the application writes later wins.
    write_time: i64,
    /// `None` before the first `prepare`, and once it may be the decision's.
    staging: Option<StagingArea>,
    has_entry: bool,
}

impl TableCommitter {
    pub async fn new(publication: TablePublication, target: TargetTable) -> Result<Self> {
        let write_time = server_time(&publication.cluster).await?;
        Ok(Self { publication, target, write_time, staging: None, has_entry: false })
    }

    fn staging(&self) -> Result<&StagingArea> {
        self.staging.as_ref().ok_or_else(|| Failure::internal("staging was not prepared"))
    }

    async fn remove_staging(&mut self) -> Result<()> {
        match self.staging.take() {
            Some(staging) => staging.remove().await,
            None => Ok(()),
        }
    }
}

/// In microseconds. A node's clock is likelier than ours to agree with the application's writes.
async fn server_time(cluster: &ClusterSession) -> Result<i64> {
    let rows: Vec<(i64,)> =
        cluster.rows("SELECT toUnixTimestamp(now()) FROM system.local", ()).await?;
    let (milliseconds,) = rows.first().ok_or_else(|| error::of_reply("it has no time"))?;
    // Two jobs that start together should not have the same.
    Ok(milliseconds * 1000 + fastrand::i64(0..1000))
}

#[async_trait]
impl Committer for TableCommitter {
    fn name(&self) -> String {
        self.publication.output.place.to_string()
    }

    fn describe(&self) -> String {
        let level = self.publication.output.level.word();
        format!(
            "merged into {} at {level}, row by row, once every result has been checked",
            self.name()
        )
    }

    async fn prepare(&mut self) -> Result<Spec> {
        let TablePublication { cluster, entry, run, .. } = self.publication.clone();
        journal::create(&cluster, &self.target.schema.table).await?;
        if run.may_run_again() {
            self.has_entry = true;
            self.write_time = entry.keep_write_time(&run.job.to_string(), self.write_time).await?;
        }
        self.remove_staging().await?;
        let id = Uuid::new_v4();
        let schema = self.target.schema.clone();
        self.staging = Some(StagingArea::new(cluster.clone(), &schema.table, id));
        let id = bson::Uuid::from_bytes(id.into_bytes());
        Ok(Spec::new(&StagingSpec { contacts: cluster.contacts(), schema, id })?)
    }

    /// Other jobs need not wait, since timestamps put their writes in order.
    async fn lease(&mut self) -> Result<Option<Published>> {
        if !self.has_entry {
            return Ok(None);
        }
        match self.publication.entry.state().await? {
            EntryState::Undecided => Ok(None),
            EntryState::Published(record) => Ok(Some(record)),
            EntryState::Publishing(decision) => {
                self.publication.finish(&decision).await.map_err(|partly| partly.failure)?;
                Ok(Some(decision.record))
            }
        }
    }

    async fn verify(&mut self, documents: u64) -> Result<()> {
        verify(&self.target, self.staging()?, documents).await
    }

    async fn publish(
        &mut self,
        staged: StagedOutput,
        record: &Published,
    ) -> Result<Option<PartlyPublished>> {
        let decision = RecordedDecision {
            staging: self.staging()?.id,
            write_time: self.write_time,
            columns: self.target.schema.columns.iter().map(signature).collect(),
            results: staged.documents,
            record: record.clone(),
        };
        self.has_entry = true;
        let staging = self.staging.take();
        match self.publication.entry.decide(&decision).await {
            Ok(true) => Ok(self.publication.publish(&self.target, &decision).await.err()),
            Ok(false) => {
                self.staging = staging;
                Err(Failure::unavailable("another run of the job has begun to publish")
                    .advise("run it again, to get the receipt of that one"))
            }
            // The decision may have been stored.
            Err(failure) => Ok(Some(self.publication.stopped(0, failure))),
        }
    }

    async fn close(mut self: Box<Self>) -> Vec<String> {
        if let Err(failure) = self.remove_staging().await {
            return vec![format!("staged results were left to expire in seven days: {failure}")];
        }
        if self.has_entry {
            self.publication.entry.forget(self.publication.run.name.is_some()).await.ok();
        }
        Vec::new()
    }

    async fn hand_over(mut self: Box<Self>) {
        self.remove_staging().await.ok();
    }
}
