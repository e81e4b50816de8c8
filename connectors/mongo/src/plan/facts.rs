//! What is known about an input before it is cut.

use bson::{Document, doc};
use mongodb::options::ReadPreference;
use shardmill_common::{Failure, Result};

use crate::{
    catalog::{self, CollectionInfo, CollectionKind, ShardSize, Storage},
    clients::Clients,
    cluster::{Cluster, Sharding},
    connection::{Connection, Deployment},
    elections,
    error::DbResult,
    input::MongoInput,
    planned::Elections,
    planned::{ChunkPlacement, ConfigLogin},
    reader::Reader,
};

/// Where the size of documents is unknown, a batch holds as many as if each were this large.
const ASSUMED_DOCUMENT_BYTES: u64 = 1000;

pub struct InputFacts<'a> {
    pub input: &'a MongoInput,
    /// For planning's own reads, which go to the members that the job will read.
    pub reader: Reader,
    pub deployment: Deployment,
    pub collection: CollectionInfo,
    /// The collection that holds the documents: the input itself, or the one under a view.
    pub stored: CollectionInfo,
    /// The input is a view that also reads other collections.
    pub reads_others: bool,
    /// Whether `stored` is sharded, which is known even without the config database.
    pub is_sharded: bool,
    pub elections: Option<Elections>,
    /// `None` unless the deployment is sharded, and the login may read its config database.
    pub cluster: Option<Cluster>,
    pub config_login: Option<ConfigLogin>,
    pub sharding: Option<Sharding>,
    pub sizes: Vec<ShardSize>,
    /// A signed time that follows every write acknowledged so far. A standalone has none.
    pub cluster_time: Option<Document>,
}

impl<'a> InputFacts<'a> {
    pub async fn gather(clients: &Clients, input: &'a MongoInput) -> Result<Self> {
        let connection = clients.for_reading(input).await?;
        let deployment = connection.deployment().await?;
        check_read_concern(&connection, input, &deployment)?;
        let collection = catalog::describe_input(&connection, &input.uri.collection).await?;
        let Storage { collection: stored, reads_others } =
            catalog::storage_of(&connection, &collection).await?;

        let (cluster, config_login) = match deployment {
            Deployment::Sharded => Cluster::find_login(clients, input).await?.unzip(),
            _ => (None, None),
        };
        let namespace = connection.namespace(&stored.name);
        let sharding = match &cluster {
            Some(cluster) => cluster.sharding(&namespace, stored.uuid.as_ref()).await?,
            None => None,
        };
        let is_sharded = match (&cluster, &deployment) {
            (None, Deployment::Sharded) => catalog::is_sharded(&connection, &stored.name).await?,
            _ => sharding.is_some(),
        };
        let elections = match &cluster {
            Some(cluster) if is_sharded || reads_others => {
                elections::latest(clients, input, cluster).await
            }
            _ => None,
        };
        if input.snapshot && stored.is_capped() {
            check_capped_snapshot(&connection, &stored).await?;
        }
        // Taken after the chunks, so a member that has reached it has every chunk listed as its
        // own.
        let cluster_time = cluster_time(&connection, &deployment).await?;
        let reader = planning_reader(&connection, &deployment, cluster_time.as_ref())?;
        let measured = match collection.kind {
            CollectionKind::View { .. } => stored.name.trim_start_matches("system.buckets."),
            _ => &collection.name,
        };
        let sizes = catalog::sizes(&reader, measured).await?;
        Ok(Self {
            input,
            reader,
            deployment,
            collection,
            stored,
            reads_others,
            is_sharded,
            elections,
            cluster,
            config_login,
            sharding,
            sizes,
            cluster_time,
        })
    }

    pub fn documents(&self) -> u64 {
        self.sizes.iter().map(|size| size.documents).sum()
    }

    pub fn bytes(&self) -> u64 {
        self.sizes.iter().map(|size| size.bytes).sum()
    }

    /// The mean.
    pub fn document_bytes(&self) -> u64 {
        self.bytes().checked_div(self.documents()).unwrap_or(ASSUMED_DOCUMENT_BYTES)
    }

    pub fn placement(&self) -> Option<&ChunkPlacement> {
        self.sharding.as_ref()?.placement.as_ref()
    }

    /// The job's own collation, if it has anything to compare while reading.
    pub fn chosen_collation(&self) -> Option<&Document> {
        let compares = !self.input.query.is_empty() || !self.input.sort.is_empty();
        self.input.collation.as_ref().filter(|_| compares)
    }

    /// What the filter compares text by. `None` is the simple collation.
    pub fn filter_collation(&self) -> Option<&Document> {
        let collation = self.chosen_collation().or(self.collection.collation());
        collation.filter(|collation| collation.get_str("locale").ok() != Some("simple"))
    }

    /// The shard that holds every document, if one does.
    pub fn only_shard(&self) -> Option<&str> {
        match (&self.sharding, &self.sizes[..]) {
            (None, [only]) => only.shard.as_deref(),
            (None, _) => None,
            (Some(Sharding { chunks, .. }), _) => {
                let first = &chunks.first()?.shard;
                chunks.iter().all(|chunk| chunk.shard == *first).then_some(first)
            }
        }
    }
}

fn check_read_concern(
    connection: &Connection,
    input: &MongoInput,
    deployment: &Deployment,
) -> Result<()> {
    let level = connection.read_level.as_str();
    if !["local", "majority"].contains(&level) {
        return Err(Failure::settings(format!(
            "mongo.input.uri: readConcernLevel={level} cannot give an exact scan; use local or \
             majority, or mongo.input.consistency=snapshot"
        )));
    }
    if input.snapshot && *deployment == Deployment::Standalone {
        return Err(Failure::settings(format!(
            "mongo.input.consistency=snapshot needs a replica set or a sharded cluster, and {} is \
             a standalone",
            connection.server
        )));
    }
    Ok(())
}

/// Only some versions of MongoDB can read a capped collection at a snapshot.
async fn check_capped_snapshot(connection: &Connection, capped: &CollectionInfo) -> Result<()> {
    let reader = Reader { concern: doc! {"level": "snapshot"}, ..Reader::primary(connection) };
    match reader.all(doc! {"find": &capped.name, "limit": 1}).await {
        Err(error) if !error.is_transient() && !error.is_denial() => {
            let namespace = connection.namespace(&capped.name);
            Err(Failure::settings(error.failure)
                .during(format_args!("{namespace} is capped, and cannot be read at a snapshot"))
                .advise("use mongo.input.consistency=live"))
        }
        outcome => Ok(outcome.map(drop)?),
    }
}

async fn cluster_time(
    connection: &Connection,
    deployment: &Deployment,
) -> DbResult<Option<Document>> {
    let command = match deployment {
        Deployment::Standalone => return Ok(None),
        Deployment::ReplicaSet { .. } => doc! {"ping": 1},
        // A mongos knows nothing of writes made through another. This has it hear from every shard.
        Deployment::Sharded => doc! {"dbStats": 1},
    };
    Ok(connection.ask(command).await?.get_document("$clusterTime").ok().cloned())
}

fn planning_reader(
    connection: &Connection,
    deployment: &Deployment,
    cluster_time: Option<&Document>,
) -> DbResult<Reader> {
    let mut reader = Reader {
        preference: connection.read_preference.clone(),
        is_mongos: *deployment == Deployment::Sharded,
        ..Reader::primary(connection)
    };
    if let Some(time) = cluster_time
        && reader.preference != ReadPreference::Primary
    {
        reader.read_at("afterClusterTime", time)?;
    }
    Ok(reader)
}
