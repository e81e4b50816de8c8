//! Plans a read of one collection: looks at it, cuts it, finds where each piece is local, and
//! offers collection scans where they cost the servers less.

mod by_filter;
mod by_index;
mod clip;
mod cost;
mod cut;
mod cuts;
mod facts;
mod filter;
mod index;
mod key_scan;
mod neighbours;
mod ranges;
mod sample;
mod scans;

use std::collections::BTreeSet;

use shardmill_common::{
    MIB, Result, Spec,
    ids::LocationId,
    plan::{Plan, PlannedInput, Split},
};

pub(crate) use self::index::is_hashed;
use self::{cuts::Cuts, facts::InputFacts, filter::QueryPlan, scans::ScanPlanner};
use crate::{
    catalog::CollectionKind,
    clients::Clients,
    connection::Deployment,
    input::MongoInput,
    locality::{self, Prober, Topology},
    planned::PlannedCollection,
    route::Mongos,
};

/// Large enough that round trips vanish, small enough that read-ahead costs a slot little memory.
const BATCH_BYTES: u64 = 2 * MIB as u64;
const MAX_BATCH_DOCUMENTS: u64 = 100_000;

pub async fn plan(clients: &Clients, input: &MongoInput) -> Result<Plan> {
    let facts = InputFacts::gather(clients, input).await?;
    let query_plan = QueryPlan::ask(&facts).await?;
    let mut cuts = cut::cut(&facts, &query_plan).await?;

    let is_direct = input.direct && cuts.follows_chunks() && facts.placement().is_some();
    if input.direct && !is_direct {
        let reason = "it needs splits cut along the shard key, and MongoDB 7.0 or later";
        cuts.warnings.push(format!("read_from_shards was not used: {reason}"));
    }
    let (mut topology, location_of_split) = locate(clients, &facts, &cuts, is_direct).await?;

    let mut plan =
        Plan { documents: cuts.documents, method: cuts.method.clone(), ..Plan::default() };
    plan.warnings.append(&mut cuts.warnings);
    plan.warnings.append(&mut topology.warnings);
    let planned = describe(&facts, &cuts, &query_plan, &topology.routers);
    plan.inputs.push(PlannedInput { spec: Spec::new(&planned)?, limits_readers: true });

    let mut splits_of_site = vec![Vec::new(); topology.sites.len()];
    for (split, location) in cuts.splits.iter().zip(location_of_split) {
        plan.splits.push(Split { location, bytes: split.bytes, spec: Spec::new(&split.spec)? });
        splits_of_site[location.0].push(split);
    }
    let scan_planner = ScanPlanner::new(clients, &facts, &cuts).await;
    for (site, splits) in topology.sites.iter().zip(splits_of_site) {
        let mut location = site.to_location(&topology.routers)?;
        if let Some(planner) = &scan_planner {
            location.scans = planner.scans(site, &splits).await?;
        }
        plan.locations.push(location);
    }
    Ok(plan)
}

/// The sites that store the splits, and each split's place among them.
async fn locate(
    clients: &Clients,
    facts: &InputFacts<'_>,
    cuts: &Cuts,
    is_direct: bool,
) -> Result<(Topology, Vec<LocationId>)> {
    let connection = &facts.reader.connection;
    let prober = Prober { clients, input: facts.input, connection, stored: &facts.stored };
    let all_in_one = vec![LocationId(0); cuts.splits.len()];
    if facts.deployment != Deployment::Sharded {
        return Ok((locality::without_mongos(&prober, &facts.deployment).await, all_in_one));
    }
    let Some(cluster) = &facts.cluster else {
        return Ok((locality::without_config(&prober).await, all_in_one));
    };

    let only_shard = facts.only_shard();
    let shard_of_split: Vec<_> = cuts.splits.iter().map(|it| it.shard().or(only_shard)).collect();
    let shards = Vec::from_iter(BTreeSet::from_iter(shard_of_split.iter().copied()));
    let location = |shard| LocationId(shards.partition_point(|other| other < shard));
    let topology = locality::of_shards(&prober, cluster, &shards, is_direct).await?;
    Ok((topology, shard_of_split.iter().map(location).collect()))
}

fn describe(
    facts: &InputFacts,
    cuts: &Cuts,
    query_plan: &QueryPlan,
    routers: &[Mongos],
) -> PlannedCollection {
    let InputFacts { input, collection, stored, .. } = facts;
    let behind_mongos = facts.deployment == Deployment::Sharded;
    let versions = facts.sharding.iter().flat_map(|sharding| sharding.versions.values());
    let batch_documents = (BATCH_BYTES / cuts.document_bytes.max(1)).clamp(1, MAX_BATCH_DOCUMENTS);
    PlannedCollection {
        namespace: input.uri.namespace(),
        hosts: input.uri.hosts().into(),
        routers: routers.into(),
        stored_in: stored.name.clone(),
        uuid: stored.uuid.clone(),
        names_uuid: collection.kind == CollectionKind::Plain,
        hint: cuts.along.as_ref().map(|along| along.index.hint.clone()),
        collation: cuts.collation.as_ref().or(facts.chosen_collation()).cloned(),
        own_collation: collection.collation().cloned(),
        batch_documents: batch_documents as u32,
        filter_scans: query_plan.scans_collection && !input.query.is_empty(),
        cluster_time: facts.cluster_time.clone(),
        behind_mongos,
        sharded: facts.is_sharded,
        config_login: facts.config_login,
        reads_others: facts.reads_others,
        is_clustered: collection.is_clustered(),
        placement: facts.placement().cloned(),
        newest_version: versions.max_by_key(|version| version.newest_chunk).cloned(),
        elections: facts.elections.clone(),
    }
}
