//! The MongoDB that jobs read and write: two shards, each on a host of its own with a mongos.

use bson::{Document, doc};
use futures_util::TryStreamExt;
use mongodb::{Client, Database};
use shardmill_common::{Failure, Result};
use shardmill_sandbox::{Launcher, Member, Servers, Sharded};

pub const DATABASE: &str = "bench";
/// The collection that every job leaves its result in.
pub const OUTPUT: &str = "out";

pub struct Testbed<'a> {
    pub servers: Servers<'a>,
    pub cluster: Sharded,
    /// Multiplies the number of documents.
    pub scale: f64,
    /// Through the first mongos.
    database: Database,
}

impl<'a> Testbed<'a> {
    pub async fn start(launcher: &'a Launcher, scale: f64) -> Result<Self> {
        let mut servers = Servers::new(launcher);
        // Enough for all the data.
        servers.cache_gigabytes = scale.max(1.0) * 2.0;
        let cluster = servers.sharded(&[vec![Member::on(0)], vec![Member::on(1)]]).await?;
        let database = connect(&cluster.routers[0]).await?;
        Ok(Self { servers, cluster, scale, database })
    }

    /// Call this after loading, or a checkpoint of the load would fall into the first runs.
    pub async fn checkpoint(&self) -> Result<()> {
        self.admin_command(doc! {"fsync": 1}).await
    }

    pub fn server_ids(&self) -> Vec<u32> {
        self.servers.launcher.processes(|all| all.iter().map(|process| process.id).collect())
    }

    pub fn database_uri(&self) -> String {
        format!("mongodb://{}/{DATABASE}", self.cluster.routers[0])
    }

    pub fn uri(&self, collection: &str) -> String {
        format!("{}.{collection}", self.database_uri())
    }

    pub async fn command(&self, command: Document) -> Result<()> {
        self.database.run_command(command).await.map_err(Failure::refused)?;
        Ok(())
    }

    pub async fn admin_command(&self, command: Document) -> Result<()> {
        self.servers.command(&self.cluster.routers[0], "admin", command).await?;
        Ok(())
    }

    /// Runs `pipeline` on the server, and leaves its result in [`OUTPUT`].
    pub async fn aggregate(
        &self,
        collection: &str,
        pipeline: &[Document],
        merges: bool,
    ) -> Result<()> {
        let merge = doc! {"$merge": {"into": OUTPUT, "whenMatched": "replace"}};
        let pipeline = [
            pipeline,
            &[if merges {
                merge
            } else {
                doc! {"$out": OUTPUT}
            }],
        ]
        .concat();
        self.command(doc! {"aggregate": collection, "pipeline": pipeline, "cursor": {}}).await
    }

    /// Gives [`OUTPUT`] the keys of `answer`, each with another value.
    pub async fn fill_output(&self, answer: &[Document]) -> Result<()> {
        let stale = answer.iter().map(|result| doc! {"_id": result.get("_id"), "value": -1});
        let output = self.database.collection::<Document>(OUTPUT);
        output.insert_many(stale).ordered(false).await.map_err(Failure::refused)?;
        Ok(())
    }

    /// Reads [`OUTPUT`], and drops it.
    pub async fn take_output(&self) -> Result<Vec<Document>> {
        let output = self.database.collection(OUTPUT);
        let cursor = output.find(doc! {}).await.map_err(Failure::refused)?;
        let documents = cursor.try_collect().await.map_err(Failure::refused)?;
        output.drop().await.map_err(Failure::refused)?;
        Ok(documents)
    }
}

/// [`DATABASE`] on one server.
pub async fn connect(address: &str) -> Result<Database> {
    let client = Client::with_uri_str(format!("mongodb://{address}/?directConnection=true")).await;
    Ok(client.map_err(Failure::unavailable)?.database(DATABASE))
}
