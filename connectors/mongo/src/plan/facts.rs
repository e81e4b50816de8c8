//! What is known about an input before it is cut.

use bson::{Document, doc};
use mongodb::options::ReadPreference;
use shardmill_common::{Failure, Result};

use crate::{
    catalog::{self, CollectionInfo, CollectionKind, ShardSize},
    clients::Clients,
    cluster::{Cluster, Sharding},
    connection::{Connection, Deployment},
    error::DbResult,
    input::MongoInput,
    planned::ChunkPlacement,
    reader::Reader,
    route::MongoRoute,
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
    /// `None` unless the deployment is sharded, and the login may read its config database.
    pub cluster: Option<Cluster>,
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
        let stored = catalog::storage_of(&connection, &collection).await?;

        let cluster = match deployment {
            Deployment::Sharded => Cluster::open_for(clients, input, &MongoRoute::Uri).await?,
            _ => None,
        };
        let namespace = connection.namespace(&stored.name);
        let sharding = match &cluster {
            Some(cluster) => cluster.sharding(&namespace, stored.uuid.as_ref()).await?,
            None => None,
        };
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
            cluster,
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
    if let Some(level) = connection.read_level.as_deref()
        && !["local", "majority"].contains(&level)
    {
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
        reader.concern =
            doc! {"level": "local", "afterClusterTime": time.get_timestamp("clusterTime")?};
        reader.cluster_time = Some(bson::deserialize_from_document(time.clone())?);
    }
    Ok(reader)
}
