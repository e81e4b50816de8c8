//! How a job's inputs are cut into splits, and where and how each can be read.
//!
//! This is all that the scheduler knows of a store: sizes, hosts and routes. The rest is in
//! [`Spec`]s, which it hands back to the connector that made them.

use std::{collections::BTreeMap, sync::Arc};

use bson::Document;
use serde::{Deserialize, Serialize};

use crate::{
    Spec,
    host::Host,
    ids::{IdVec, InputId, LocationId, SplitId},
};

/// Beyond this, splits grow past `mongo.input.split_size` so that a plan stays small.
pub const MAX_SPLITS: u64 = 1_000_000;

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub inputs: IdVec<InputId, PlannedInput>,
    pub locations: IdVec<LocationId, Location>,
    /// Together they hold every document of the inputs once.
    pub splits: IdVec<SplitId, Split>,
    pub context: Arc<CodeContext>,
    /// An estimate, for progress bars. 0 if there is none.
    pub documents: u64,
    /// How the inputs were cut, in words.
    pub method: String,
    pub warnings: Vec<String>,
    /// Only an incremental job has one.
    pub baseline: Option<Baseline>,
}

/// What an incremental job and its inputs were at planning.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Baseline {
    pub signature: Signature,
    /// For each input, a place in its history that comes before all of the job's reads.
    pub positions: Vec<Position>,
}

/// A hash of each thing that a stored state depends on, by a name for that thing. It is stored.
pub type Signature = BTreeMap<String, String>;

/// A place in the history of an input, which only its connector can read. It is stored.
pub type Position = Document;

impl Plan {
    /// Adds the plan of the job's next input, which numbers its own parts from 0.
    pub fn append(&mut self, mut next: Self) {
        for location in &mut next.locations {
            location.input.0 += self.inputs.len();
        }
        for split in &mut next.splits {
            split.location.0 += self.locations.len();
        }
        if self.method.is_empty() {
            self.method = next.method;
        } else if !self.method.contains(&next.method) {
            self.method += &format!(", and {}", next.method);
        }
        self.inputs.extend(next.inputs);
        self.splits.extend(next.splits);
        self.locations.extend(next.locations);
        self.documents += next.documents;
        self.warnings.extend(next.warnings);
    }
}

#[derive(Clone, Debug, Default)]
pub struct PlannedInput {
    /// What every reader needs to know about the input as it was planned.
    pub spec: Spec,
    /// Whether readers load a server, so that `shardmill.readers_per_shard` limits them.
    pub limits_readers: bool,
}

/// What job code takes from the database that it reads, as it stood at planning.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CodeContext {
    /// How keys compare text.
    pub collation: Option<Document>,
    /// The functions and values that the database stores for job code, by name.
    pub stored: Document,
}

/// A part of an input that can be read, and read again, apart from the others.
#[derive(Clone, Debug)]
pub struct Split {
    pub location: LocationId,
    /// An estimate.
    pub bytes: u64,
    pub spec: Spec,
}

/// A stretch of a location in stored order, which costs its server less to read than splits do.
#[derive(Clone, Debug)]
pub struct Scan {
    /// An estimate.
    pub bytes: u64,
    pub spec: Spec,
}

/// Where some splits are stored, such as a shard.
#[derive(Clone, Debug, Default)]
pub struct Location {
    pub input: InputId,
    pub name: Option<String>,
    /// The hosts on which it can be read without crossing the network.
    pub hosts: Vec<Host>,
    /// Why `hosts` is empty, if it is.
    pub obstacle: Option<String>,
    pub routes: Routes,
    /// Either none, or another way to read exactly the documents of this location's splits.
    ///
    /// A scan need not match any set of splits. So a job uses all of a location's scans, or none.
    pub scans: Vec<Scan>,
}

impl Location {
    /// A location that no host is local to, and why.
    pub fn nowhere(obstacle: impl Into<String>) -> Self {
        Self { obstacle: Some(obstacle.into()), ..Self::default() }
    }

    pub fn is_local_to(&self, host: &Host) -> bool {
        self.hosts.iter().any(|own| own.is(host))
    }
}

/// The ways in which workers can reach a store.
///
/// A worker tries the first of `preferred` that is meant for its host. If there is none, or it
/// fails, the worker uses [`Route::Default`], and if that cannot be reached either, the `spares`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Routes {
    pub preferred: Vec<PreferredRoute>,
    pub spares: Vec<Route>,
}

impl Routes {
    /// The route that a worker on `host` takes while nothing fails.
    pub fn usual_for(&self, host: &Host) -> Route {
        let is_meant =
            |preferred: &&PreferredRoute| preferred.host.as_ref().is_none_or(|own| own.is(host));
        self.preferred.iter().find(is_meant).map_or(Route::Default, |it| it.route.clone())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PreferredRoute {
    /// The host whose workers should take it. `None` stands for every host.
    pub host: Option<Host>,
    pub route: Route,
}

/// Which server a reader or a writer connects to.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Route {
    /// As the job's settings name the store.
    #[default]
    Default,
    /// As the connector has chosen.
    Chosen {
        /// The server that stands between the worker and the store, if one does. Routes with the
        /// same gateway are reachable or unreachable together.
        gateway: Option<String>,
        spec: Spec,
    },
}

impl Route {
    pub fn gateway(&self) -> Option<&str> {
        match self {
            Self::Default => None,
            Self::Chosen { gateway, .. } => gateway.as_deref(),
        }
    }
}

/// Where the results for one destination wait until all of them are there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Staging {
    /// On the coordinator, for the client.
    Coordinator,
    /// In the output's store, at a place that its connector describes.
    Store(Spec),
    /// An earlier run has published this output, so its results are dropped.
    Nowhere,
}

/// Where workers are to write one output's results, and how they get there.
#[derive(Clone, Debug)]
pub struct PreparedOutput {
    pub staging: Staging,
    pub routes: Routes,
}
