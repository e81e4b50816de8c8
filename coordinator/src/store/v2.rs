//! Version 2 of the state store, and its conversions to and from the live types. It is frozen.
//!
//! It names no kind of store. Each `spec` is the BSON of a [`Spec`], which its connector must be
//! able to read in every later release. Ids are positions in the lists of the job or of its plan.

use std::{net::IpAddr, sync::Arc};

use bson::{Binary, DateTime, Document, spec::BinarySubtype};
use serde::{Deserialize, Serialize};
use shardmill_common::{
    Spec,
    host::Host,
    ids::{InputId, LocationId, SplitId},
    job::Rates,
    plan::{CodeContext, Location, Plan, PlannedInput, PreferredRoute, Route, Routes, Scan, Split},
};

use crate::core::{FeedLayout, Layout, MapLayout, StageLayout, ThrottleSettings};

pub const VERSION: i32 = 2;

/// A job that has not ended.
#[derive(Clone, Serialize, Deserialize)]
pub struct JobV2 {
    #[serde(rename = "_id")]
    pub id: String,
    pub version: i32,
    pub epoch: u32,
    pub submitted: DateTime,
    pub fingerprint: String,
    pub settings: Vec<(String, String)>,
    pub layout: Option<LayoutPartsV2>,
    pub throttle: Option<ThrottleV2>,
    /// Stages.
    pub uncombined: Vec<usize>,
    /// Locations.
    pub abandoned_scans: Vec<usize>,
    pub publishing: bool,
}

#[derive(Deserialize)]
pub struct EndedJobV2 {
    #[serde(rename = "_id")]
    pub id: String,
    #[serde(default)]
    pub fingerprint: String,
    /// An encoded `shardmill.v1.Receipt`.
    pub receipt: Binary,
}

/// Names the documents whose bytes, joined, are a [`LayoutV2`].
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct LayoutPartsV2 {
    pub epoch: u32,
    pub parts: u32,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct ThrottleV2 {
    pub is_paused: bool,
    pub input_rate: u64,
    pub output_rate: u64,
}

#[derive(Serialize, Deserialize)]
pub struct LayoutV2 {
    plan: PlanV2,
    stages: Vec<StageLayoutV2>,
}

#[derive(Serialize, Deserialize)]
struct StageLayoutV2 {
    /// The map tasks of each feed.
    feeds: Vec<Vec<MapLayoutV2>>,
    reducers: Option<u32>,
    broadcast: Option<usize>,
}

#[derive(Serialize, Deserialize)]
struct MapLayoutV2 {
    location: usize,
    splits: Vec<usize>,
    scan: Option<usize>,
}

#[derive(Serialize, Deserialize)]
struct PlanV2 {
    inputs: Vec<PlannedInputV2>,
    locations: Vec<LocationV2>,
    splits: Vec<SplitV2>,
    collation: Option<Document>,
    stored_code: Document,
    documents: u64,
    method: String,
    warnings: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct PlannedInputV2 {
    spec: Binary,
    limits_readers: bool,
}

#[derive(Serialize, Deserialize)]
struct LocationV2 {
    input: usize,
    name: Option<String>,
    hosts: Vec<HostV2>,
    obstacle: Option<String>,
    preferred_routes: Vec<PreferredRouteV2>,
    spare_routes: Vec<RouteV2>,
    scans: Vec<ScanV2>,
}

#[derive(Serialize, Deserialize)]
struct SplitV2 {
    location: usize,
    bytes: u64,
    spec: Binary,
}

#[derive(Serialize, Deserialize)]
struct ScanV2 {
    bytes: u64,
    spec: Binary,
}

#[derive(Serialize, Deserialize)]
struct PreferredRouteV2 {
    host: Option<HostV2>,
    route: RouteV2,
}

#[derive(Serialize, Deserialize)]
struct RouteV2 {
    gateway: Option<String>,
    /// The default route has none.
    spec: Option<Binary>,
}

#[derive(Serialize, Deserialize)]
struct HostV2 {
    name: String,
    addresses: Vec<IpAddr>,
}

impl From<ThrottleSettings> for ThrottleV2 {
    fn from(ThrottleSettings { is_paused, rates }: ThrottleSettings) -> Self {
        Self { is_paused, input_rate: rates.input, output_rate: rates.output }
    }
}

impl From<ThrottleV2> for ThrottleSettings {
    fn from(ThrottleV2 { is_paused, input_rate, output_rate }: ThrottleV2) -> Self {
        Self { is_paused, rates: Rates { input: input_rate, output: output_rate } }
    }
}

impl From<&Layout> for LayoutV2 {
    fn from(Layout { plan, stages }: &Layout) -> Self {
        Self { plan: plan.as_ref().into(), stages: convert_all(stages) }
    }
}

impl From<LayoutV2> for Layout {
    fn from(LayoutV2 { plan, stages }: LayoutV2) -> Self {
        Self { plan: Arc::new(plan.into()), stages: convert_all(stages) }
    }
}

impl From<&StageLayout> for StageLayoutV2 {
    fn from(StageLayout { feeds, reducers, broadcast }: &StageLayout) -> Self {
        let feeds = feeds.iter().map(|feed| convert_all(&feed.maps)).collect();
        Self { feeds, reducers: *reducers, broadcast: *broadcast }
    }
}

impl From<StageLayoutV2> for StageLayout {
    fn from(StageLayoutV2 { feeds, reducers, broadcast }: StageLayoutV2) -> Self {
        let feeds = feeds.into_iter().map(|maps| FeedLayout { maps: convert_all(maps) }).collect();
        Self { feeds, reducers, broadcast }
    }
}

impl From<&MapLayout> for MapLayoutV2 {
    fn from(MapLayout { location, splits, scan }: &MapLayout) -> Self {
        let splits = splits.iter().map(|split| split.0).collect();
        Self { location: location.0, splits, scan: *scan }
    }
}

impl From<MapLayoutV2> for MapLayout {
    fn from(MapLayoutV2 { location, splits, scan }: MapLayoutV2) -> Self {
        let splits = splits.into_iter().map(SplitId).collect();
        Self { location: LocationId(location), splits, scan }
    }
}

impl From<&Plan> for PlanV2 {
    fn from(plan: &Plan) -> Self {
        // With no `..`, a field that is added to the plan cannot be left out by accident.
        // Only an incremental job has a baseline, and its plans are not stored.
        let Plan { inputs, locations, splits, context, documents, method, warnings, baseline: _ } =
            plan;
        let CodeContext { collation, stored } = context.as_ref().clone();
        Self {
            inputs: convert_all(inputs),
            locations: convert_all(locations),
            splits: convert_all(splits),
            collation,
            stored_code: stored,
            documents: *documents,
            method: method.clone(),
            warnings: warnings.clone(),
        }
    }
}

impl From<PlanV2> for Plan {
    fn from(plan: PlanV2) -> Self {
        Self {
            inputs: convert_all(plan.inputs),
            locations: convert_all(plan.locations),
            splits: convert_all(plan.splits),
            context: Arc::new(CodeContext { collation: plan.collation, stored: plan.stored_code }),
            documents: plan.documents,
            method: plan.method,
            warnings: plan.warnings,
            baseline: None,
        }
    }
}

impl From<&PlannedInput> for PlannedInputV2 {
    fn from(PlannedInput { spec, limits_readers }: &PlannedInput) -> Self {
        Self { spec: to_binary(spec), limits_readers: *limits_readers }
    }
}

impl From<PlannedInputV2> for PlannedInput {
    fn from(PlannedInputV2 { spec, limits_readers }: PlannedInputV2) -> Self {
        Self { spec: Spec::from_bytes(&spec.bytes), limits_readers }
    }
}

impl From<&Location> for LocationV2 {
    fn from(Location { input, name, hosts, obstacle, routes, scans }: &Location) -> Self {
        Self {
            input: input.0,
            name: name.clone(),
            hosts: convert_all(hosts),
            obstacle: obstacle.clone(),
            preferred_routes: convert_all(&routes.preferred),
            spare_routes: convert_all(&routes.spares),
            scans: convert_all(scans),
        }
    }
}

impl From<LocationV2> for Location {
    fn from(location: LocationV2) -> Self {
        Self {
            input: InputId(location.input),
            name: location.name,
            hosts: convert_all(location.hosts),
            obstacle: location.obstacle,
            routes: Routes {
                preferred: convert_all(location.preferred_routes),
                spares: convert_all(location.spare_routes),
            },
            scans: convert_all(location.scans),
        }
    }
}

impl From<&Split> for SplitV2 {
    fn from(Split { location, bytes, spec }: &Split) -> Self {
        Self { location: location.0, bytes: *bytes, spec: to_binary(spec) }
    }
}

impl From<SplitV2> for Split {
    fn from(SplitV2 { location, bytes, spec }: SplitV2) -> Self {
        Self { location: LocationId(location), bytes, spec: Spec::from_bytes(&spec.bytes) }
    }
}

impl From<&Scan> for ScanV2 {
    fn from(Scan { bytes, spec }: &Scan) -> Self {
        Self { bytes: *bytes, spec: to_binary(spec) }
    }
}

impl From<ScanV2> for Scan {
    fn from(ScanV2 { bytes, spec }: ScanV2) -> Self {
        Self { bytes, spec: Spec::from_bytes(&spec.bytes) }
    }
}

impl From<&PreferredRoute> for PreferredRouteV2 {
    fn from(PreferredRoute { host, route }: &PreferredRoute) -> Self {
        Self { host: host.as_ref().map(Into::into), route: route.into() }
    }
}

impl From<PreferredRouteV2> for PreferredRoute {
    fn from(PreferredRouteV2 { host, route }: PreferredRouteV2) -> Self {
        Self { host: host.map(Into::into), route: route.into() }
    }
}

impl From<&Route> for RouteV2 {
    fn from(route: &Route) -> Self {
        match route {
            Route::Default => Self { gateway: None, spec: None },
            Route::Chosen { gateway, spec } => {
                Self { gateway: gateway.clone(), spec: Some(to_binary(spec)) }
            }
        }
    }
}

impl From<RouteV2> for Route {
    fn from(RouteV2 { gateway, spec }: RouteV2) -> Self {
        match spec {
            None => Self::Default,
            Some(spec) => Self::Chosen { gateway, spec: Spec::from_bytes(&spec.bytes) },
        }
    }
}

impl From<&Host> for HostV2 {
    fn from(Host { name, addresses }: &Host) -> Self {
        Self { name: name.clone(), addresses: addresses.iter().copied().collect() }
    }
}

impl From<HostV2> for Host {
    fn from(HostV2 { name, addresses }: HostV2) -> Self {
        Self { name, addresses: addresses.into_iter().collect() }
    }
}

fn to_binary(spec: &Spec) -> Binary {
    Binary { subtype: BinarySubtype::Generic, bytes: spec.as_bytes().into() }
}

fn convert_all<Item, List>(items: impl IntoIterator<Item: Into<Item>>) -> List
where
    List: FromIterator<Item> + IntoIterator<Item = Item>,
{
    items.into_iter().map(Into::into).collect()
}
