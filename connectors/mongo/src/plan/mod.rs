//! Plans a read of one collection: looks at it, cuts it, and finds where each piece is local.

mod clip;
mod cut;
mod filter;
mod index;
mod ranges;
mod sample;
mod sweep;

use bson::{Document, doc};
use mongodb::options::ReadPreference;
use shardmill_common::{
    Failure, MIB, Result,
    job::MongoInput,
    plan::{MongoSource, Plan, Route, Source},
};

use super::{
    catalog::{self, Collection, Kind, Share},
    clients::Clients,
    cluster::{Cluster, Sharding},
    connection::{Connection, Deployment},
    error::DbResult,
    locality::Survey,
    reader::Reader,
};

/// Large enough that round trips vanish, small enough that read-ahead costs a slot little memory.
const BATCH_BYTES: u64 = 2 * MIB as u64;

/// What is known about the input before it is cut.
struct Subject<'a> {
    input: &'a MongoInput,
    /// For planning's own reads, which go to the members that the job will read.
    reader: Reader,
    collection: Collection,
    sharding: Option<Sharding>,
    shares: Vec<Share>,
}

impl Subject<'_> {
    fn documents(&self) -> u64 {
        self.shares.iter().map(|share| share.documents).sum()
    }

    fn bytes(&self) -> u64 {
        self.shares.iter().map(|share| share.bytes).sum()
    }

    /// The job's own collation, if it has anything to compare while reading.
    fn chosen_collation(&self) -> Option<&Document> {
        self.input
            .collation
            .as_ref()
            .filter(|_| !self.input.query.is_empty() || !self.input.sort.is_empty())
    }

    /// What the filter compares text by. `None` is the simple collation.
    fn filter_collation(&self) -> Option<&Document> {
        let collation = self.chosen_collation().or(self.collection.collation());
        collation.filter(|collation| collation.get_str("locale").ok() != Some("simple"))
    }

    /// The shard that holds every document, if one does.
    fn only_shard(&self) -> Option<&str> {
        match (&self.sharding, &self.shares[..]) {
            (None, [share]) => share.shard.as_deref(),
            (None, _) => None,
            (Some(Sharding { chunks, .. }), _) => chunks
                .first()
                .map(|first| &*first.shard)
                .filter(|first| chunks.iter().all(|chunk| chunk.shard == *first)),
        }
    }
}

pub async fn plan(clients: &Clients, input: &MongoInput) -> Result<Plan> {
    let connection = clients.for_reading(input).await?;
    let deployment = connection.deployment().await?;
    check_read_concern(&connection, input, &deployment)?;
    let collection = catalog::describe_input(&connection, &input.uri.collection).await?;
    let stored = catalog::storage_of(&connection, &collection).await?;

    let cluster = match deployment {
        Deployment::Sharded => Cluster::open_for(clients, input, &Route::Uri).await?,
        _ => None,
    };
    let sharding = match &cluster {
        Some(cluster) => {
            cluster.sharding(&connection.namespace(&stored.name), stored.uuid.as_ref()).await?
        }
        None => None,
    };
    // Taken after the chunks, so a member that has reached it has every chunk listed as its own.
    let cluster_time = cluster_time(&connection, &deployment).await?;
    let reader = planning_reader(&connection, &deployment, cluster_time.as_ref())?;
    let sized = if matches!(collection.kind, Kind::View { .. }) {
        stored.name.trim_start_matches("system.buckets.")
    } else {
        &collection.name
    };
    let shares = catalog::shares(&reader, sized).await?;
    let subject = Subject { input, reader, collection, sharding, shares };
    let query_plan = cut::explain_query(&subject).await?;
    let mut cuts = cut::cut(&subject, &query_plan).await?;

    let placement = subject.sharding.as_ref().and_then(|sharding| sharding.placement.clone());
    let may_be_sharded = subject.sharding.is_some() || (cluster.is_none() && !stored.is_capped());
    let source = MongoSource {
        names_uuid: subject.collection.kind == Kind::Plain,
        stored_in: stored.name,
        uuid: stored.uuid,
        hint: cuts.hint,
        collation: cuts.collation.or_else(|| subject.chosen_collation().cloned()),
        own_collation: subject.collection.collation().cloned(),
        batch_documents: (BATCH_BYTES / cuts.document_bytes.max(1)).clamp(1, 100_000) as u32,
        filter_scans: query_plan.scans_collection && !input.query.is_empty(),
        cluster_time,
        behind_mongos: deployment == Deployment::Sharded,
        sharded: deployment == Deployment::Sharded && may_be_sharded,
        placement,
    };
    let direct = input.direct && cuts.follows_chunks && source.placement.is_some();
    if input.direct && !direct {
        cuts.warnings.push(
            "read_from_shards was not used: it needs splits cut along the shard key, and MongoDB 7.0 or later".into(),
        );
    }

    let only_shard = subject.only_shard();
    let shards: Vec<_> = cuts.splits.iter().map(|split| split.shard().or(only_shard)).collect();
    let survey = Survey { clients, input, connection: &connection, source: &source };
    let located = survey.locate(&deployment, cluster.as_ref(), &shards, direct).await?;
    let mut splits = cuts.splits;
    splits
        .iter_mut()
        .zip(located.location_of_split)
        .for_each(|(split, location)| split.location = location);
    for sweep in &mut cuts.sweeps {
        sweep.location = splits
            .iter()
            .find(|split| split.shard() == sweep.shard())
            .map_or(0, |split| split.location);
    }
    Ok(Plan {
        sources: vec![Source::Mongo(Box::new(source))],
        inherited: Default::default(),
        splits,
        sweeps: cuts.sweeps,
        locations: located.locations,
        routers: located.routers,
        documents: cuts.documents,
        method: cuts.method,
        warnings: [cuts.warnings, located.warnings].concat(),
    })
}

fn check_read_concern(
    connection: &Connection,
    input: &MongoInput,
    deployment: &Deployment,
) -> Result<()> {
    if let Some(level) =
        connection.read_level.as_deref().filter(|level| !["local", "majority"].contains(level))
    {
        return Err(Failure::settings(format!(
            "mongo.input.uri: readConcernLevel={level} cannot give an exact scan; \
             use local or majority, or mongo.input.consistency=snapshot"
        )));
    }
    if input.snapshot && *deployment == Deployment::Standalone {
        return Err(Failure::settings(format!(
            "mongo.input.consistency=snapshot needs a replica set or a sharded cluster, and {} is a standalone",
            connection.server
        )));
    }
    Ok(())
}

/// A signed time that follows every write acknowledged so far.
async fn cluster_time(
    connection: &Connection,
    deployment: &Deployment,
) -> DbResult<Option<Document>> {
    let command = match deployment {
        Deployment::Standalone => return Ok(None),
        Deployment::ReplicaSet { .. } => doc! {"ping": 1},
        // A mongos knows nothing of writes made through another. This makes it hear from every shard.
        Deployment::Sharded => doc! {"dbStats": 1},
    };
    Ok(connection.ask(command).await?.get_document("$clusterTime").ok().cloned())
}

fn planning_reader(
    connection: &Connection,
    deployment: &Deployment,
    cluster_time: Option<&Document>,
) -> DbResult<Reader> {
    let (preference, is_mongos) =
        (connection.read_preference.clone(), *deployment == Deployment::Sharded);
    let mut reader = Reader { preference, is_mongos, ..Reader::primary(connection) };
    if let Some(time) = cluster_time.filter(|_| reader.preference != ReadPreference::Primary) {
        reader.concern =
            doc! {"level": "local", "afterClusterTime": time.get_timestamp("clusterTime")?};
        reader.cluster_time = Some(bson::deserialize_from_document(time.clone())?);
    }
    Ok(reader)
}
