//! What every step of committing needs: the collection, a connection to it, and who is asking.

use shardmill_common::Result;
use shardmill_connectors::JobRun;
use tokio::sync::OnceCell;

use super::{definition::TargetDefinition, privileges, settings::MongoOutput};
use crate::{
    clients::Clients,
    clock::ServerClock,
    connection::{Connection, Deployment},
    error::{DbResult, retrying},
    route::Mongos,
};

/// The collection in the target's database that has the leases and claims.
pub const JOURNAL: &str = "shardmill.journal";
/// Enough to outlast the loss of the URI's own routers, without a connection to every one.
const SPARE_ROUTERS: usize = 3;

pub struct Target {
    pub connection: Connection,
    pub deployment: Deployment,
    pub output: MongoOutput,
    pub run: JobRun,
    /// Whether the login may use `collMod`.
    pub may_modify_collections: bool,
    clock: OnceCell<ServerClock>,
}

impl Target {
    /// Connects, and checks that the login may write. `routers` belong to the target's cluster, and
    /// keep the job going if those of its URI stop.
    pub async fn connect(
        clients: &Clients,
        output: &MongoOutput,
        run: &JobRun,
        routers: &[Mongos],
    ) -> Result<Self> {
        let spares = routers.iter().take(SPARE_ROUTERS).map(|router| router.address.as_str());
        let connection = clients.database(&output.uri.with_spare_hosts(spares)).await?;
        let deployment = connection.deployment().await?;
        Ok(Self {
            may_modify_collections: privileges::check(&connection, output).await?,
            connection,
            deployment,
            output: output.clone(),
            run: run.clone(),
            clock: OnceCell::new(),
        })
    }

    /// The clock by which the journal's entries run out. The first call writes to the journal.
    pub async fn clock(&self) -> DbResult<ServerClock> {
        let read = || retrying(|| ServerClock::read(&self.connection, JOURNAL));
        self.clock.get_or_try_init(read).await.copied()
    }

    pub fn collection(&self) -> &str {
        &self.output.uri.collection
    }

    pub fn namespace(&self) -> String {
        self.output.uri.namespace()
    }

    /// Names this run, and no other run of the job, in the journal and in the name of its staging.
    pub fn holder(&self) -> String {
        match self.run.term {
            0 => self.run.job.to_string(),
            term => format!("{}-{term}", self.run.job),
        }
    }

    /// `None` if the collection does not exist.
    pub async fn read_definition(&self) -> DbResult<Option<TargetDefinition>> {
        TargetDefinition::read(&self.connection, &self.deployment, self.collection()).await
    }
}
