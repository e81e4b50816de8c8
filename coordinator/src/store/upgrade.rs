//! Converts version 1 of the state store.
//!
//! That version spelt out what is now in the specs of the built-in connectors, so this module makes
//! those specs. Its plans get no scans: a task that was to read a sweep lists the splits that hold
//! the same documents, and reads those.

use std::sync::Arc;

use shardmill_common::{
    Failure, Result, Spec,
    host::Host,
    ids::{IdVec, InputId, LocationId, SplitId},
    job::{Format, Job},
    plan::{CodeContext, Location, Plan, PlannedInput, Split},
};
use shardmill_files::{DataFile, FileSplit};
use shardmill_mongo::{
    MongoInput,
    planned::{
        Bounds, Chunk, ChunkPlacement, CollectionSplit, ConfigLogin, GridFsSplit,
        PlannedCollection, SplitPart,
    },
    route::{LocalRoute, MongoRoute, Mongos, read_routes},
};

use super::{
    v1::{
        BoundsV1, ChunkV1, CollectionV1, DataFileV1, FormatV1, HostV1, JobV1, LayoutV1, LocationV1,
        MongosV1, PlanV1, RouteV1, SourceV1, SplitPartV1, SplitV1, StageLayoutV1,
    },
    v2::{self, JobV2, LayoutPartsV2, ThrottleV2},
};
use crate::core::{FeedLayout, Layout, MapLayout, StageLayout};

/// Its `layout` still names parts of version 1.
pub fn job(old: JobV1) -> JobV2 {
    JobV2 {
        id: old.id,
        version: v2::VERSION,
        epoch: old.epoch,
        submitted: old.submitted,
        fingerprint: old.fingerprint,
        settings: old.settings,
        layout: old.layout.map(|old| LayoutPartsV2 { epoch: old.epoch, parts: old.parts }),
        throttle: old.throttle.map(|old| ThrottleV2 {
            is_paused: old.is_paused,
            input_rate: old.rates.input,
            output_rate: old.rates.output,
        }),
        uncombined: old.uncombined,
        abandoned_scans: Vec::new(),
        publishing: old.publishing,
    }
}

pub fn layout(old: LayoutV1, job: &Job) -> Result<Layout> {
    let plan = plan(old.plan, job)?;
    let stages = old.stages.into_iter().map(|old| stage(old, &plan)).collect::<Result<_>>()?;
    Ok(Layout { plan: Arc::new(plan), stages })
}

fn stage(old: StageLayoutV1, plan: &Plan) -> Result<StageLayout> {
    let mut feeds = Vec::new();
    for feed in old.feeds {
        let mut maps = Vec::new();
        for splits in feed.maps {
            let splits: Vec<_> = splits.into_iter().map(SplitId).collect();
            let Some(first) = splits.first().and_then(|&split| plan.splits.get(split)) else {
                return Err(Failure::data("a map task has no split of the plan"));
            };
            maps.push(MapLayout { location: first.location, splits, scan: None });
        }
        feeds.push(FeedLayout { maps });
    }
    Ok(StageLayout { feeds, reducers: old.reducers, broadcast: old.broadcast })
}

fn plan(old: PlanV1, job: &Job) -> Result<Plan> {
    if old.sources.len() != job.inputs.len() {
        return Err(Failure::data("the plan and the job have different numbers of inputs"));
    }
    let known_routers: Vec<_> = old.routers.into_iter().map(Mongos::from).collect();
    let first_collection = job.inputs.iter().find_map(MongoInput::of);
    let hosts_of_routers = first_collection.as_ref().map(|first| first.uri.hosts());

    let mut inputs = IdVec::new();
    let mut routers = IdVec::<InputId, &[Mongos]>::new();
    for (source, input) in old.sources.into_iter().zip(&job.inputs) {
        match (source, MongoInput::of(input)) {
            (SourceV1::Files, None) => {
                inputs.push(PlannedInput::default());
                routers.push(&[]);
            }
            (SourceV1::Mongo(old), Some(input)) => {
                let has_routers = hosts_of_routers == Some(input.uri.hosts());
                let own_routers = if has_routers { &known_routers[..] } else { &[] };
                let spec = Spec::new(&collection(*old, &input, own_routers))?;
                inputs.push(PlannedInput { spec, limits_readers: true });
                routers.push(own_routers);
            }
            _ => return Err(Failure::data("the plan is for another kind of input")),
        }
    }

    let mut locations = IdVec::new();
    for old in old.locations {
        let routers = routers.get(InputId(old.input)).copied().unwrap_or_default();
        locations.push(location(old, routers)?);
    }
    let context = CodeContext { collation: old.context.collation, stored: old.context.stored };
    Ok(Plan {
        inputs,
        locations,
        splits: old.splits.into_iter().map(split).collect::<Result<_>>()?,
        context: Arc::new(context),
        documents: old.documents,
        method: old.method,
        warnings: old.warnings,
        baseline: None,
    })
}

fn collection(old: CollectionV1, input: &MongoInput, routers: &[Mongos]) -> PlannedCollection {
    PlannedCollection {
        namespace: input.uri.namespace(),
        hosts: input.uri.hosts().into(),
        routers: routers.into(),
        stored_in: old.stored_in,
        uuid: old.uuid,
        names_uuid: old.names_uuid,
        hint: old.hint,
        collation: old.collation,
        own_collation: old.own_collation,
        batch_documents: old.batch_documents,
        filter_scans: old.filter_scans,
        cluster_time: old.cluster_time,
        behind_mongos: old.behind_mongos,
        sharded: old.sharded,
        // Without these, no read can be checked afterwards, so each takes snapshots.
        // Version 1 does not say. If this one is refused, the reads take snapshots.
        config_login: Some(ConfigLogin::AuthUri),
        newest_version: None,
        elections: None,
        reads_others: false,
        is_clustered: false,
        placement: old.placement.map(|old| ChunkPlacement {
            generation: old.generation,
            newest_arrival: old.newest_arrival,
        }),
    }
}

fn location(old: LocationV1, routers: &[Mongos]) -> Result<Location> {
    let mut local = Vec::new();
    for place in old.places {
        local.push(LocalRoute { host: place.host.into(), route: place.route.into() });
    }
    Ok(Location {
        input: InputId(old.input),
        name: old.shard,
        routes: read_routes(&local, &old.remote.into(), routers)?,
        hosts: local.into_iter().map(|local| local.host).collect(),
        obstacle: old.obstacle,
        scans: Vec::new(),
    })
}

fn split(old: SplitV1) -> Result<Split> {
    let spec = split_spec(old.parts, old.chunks)?;
    Ok(Split { location: LocationId(old.location), bytes: old.bytes, spec })
}

/// Only a split of a collection has more than one part.
fn split_spec(old_parts: Vec<SplitPartV1>, chunks: Vec<ChunkV1>) -> Result<Spec> {
    let is_one_part = old_parts.len() == 1;
    let mut parts = Vec::new();
    for part in old_parts {
        match part {
            SplitPartV1::File { file, start, end } if is_one_part => {
                return Ok(Spec::new(&FileSplit { file: file.into(), start, end })?);
            }
            SplitPartV1::GridFile { id, length, start, end } if is_one_part => {
                return Ok(Spec::new(&GridFsSplit { id, length, start, end })?);
            }
            SplitPartV1::File { .. } | SplitPartV1::GridFile { .. } => {
                return Err(Failure::data("a split of a file has other parts too"));
            }
            SplitPartV1::Range { bounds, guard } => {
                parts.push(SplitPart::Range { bounds: bounds.into(), guard });
            }
            SplitPartV1::Matching(filter) => parts.push(SplitPart::Matching(filter)),
        }
    }
    let chunks = chunks.into_iter().map(Chunk::from).collect();
    Ok(Spec::new(&CollectionSplit { parts, chunks })?)
}

impl From<ChunkV1> for Chunk {
    fn from(ChunkV1 { bounds, shard }: ChunkV1) -> Self {
        Self { bounds: bounds.into(), shard }
    }
}

impl From<BoundsV1> for Bounds {
    fn from(BoundsV1 { min, max }: BoundsV1) -> Self {
        Self { min, max }
    }
}

impl From<RouteV1> for MongoRoute {
    fn from(old: RouteV1) -> Self {
        match old {
            RouteV1::Uri => Self::Uri,
            RouteV1::Router { address, pin } => Self::Mongos { address, pin },
            RouteV1::Member { address } => Self::Member { address },
            RouteV1::Shard { replica_set, addresses } => Self::Shard { replica_set, addresses },
            RouteV1::Primary => Self::Primary,
        }
    }
}

impl From<MongosV1> for Mongos {
    fn from(MongosV1 { host, address }: MongosV1) -> Self {
        Self { host: host.into(), address }
    }
}

impl From<HostV1> for Host {
    fn from(HostV1 { name, addresses }: HostV1) -> Self {
        Self { name, addresses }
    }
}

impl From<DataFileV1> for DataFile {
    fn from(DataFileV1 { path, format, is_gzipped, bytes, modified }: DataFileV1) -> Self {
        Self { path, format: format.into(), is_gzipped, bytes, modified, tag: None, encoding: None }
    }
}

impl From<FormatV1> for Format {
    fn from(old: FormatV1) -> Self {
        match old {
            FormatV1::Bson => Self::Bson,
            FormatV1::Json => Self::Json,
            FormatV1::JsonArray => Self::JsonArray,
            FormatV1::Csv => Self::Csv,
            FormatV1::Tsv => Self::Tsv,
            FormatV1::Text => Self::Text,
        }
    }
}
