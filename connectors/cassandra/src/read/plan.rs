//! Makes splits of a table's ranges, and a location of each set of replicas.

use std::{collections::BTreeMap, net::IpAddr};

use serde::{Deserialize, Serialize};
use shardmill_common::{
    Result, Spec,
    host::Host,
    plan::{Location, Plan, PreferredRoute, Route, Routes, Split},
    text,
};

use super::{
    input::TableInput,
    ring::{TableSize, TokenRange},
    topology::ReplicatedRange,
};
use crate::settings;

#[derive(Serialize, Deserialize)]
pub struct RangeSplit {
    pub range: TokenRange,
    pub replicas: Vec<IpAddr>,
}

/// The node on a worker's own host.
#[derive(Serialize, Deserialize)]
pub struct NodeRoute {
    pub node: IpAddr,
}

/// A plan with splits, but as yet no input.
pub fn cut(
    input: &TableInput,
    datacenter: &str,
    ranges: &[ReplicatedRange],
    size: TableSize,
) -> Result<Plan> {
    let Some(split_size) = input.split_size else { return uncut(size) };

    let mut plan =
        Plan { warnings: Vec::from_iter(remote_reads(input, ranges)), ..Plan::default() };
    let mut locations = BTreeMap::new();
    for ReplicatedRange { range, replicas, .. } in ranges {
        if !locations.contains_key(replicas) {
            locations.insert(replicas, plan.locations.push_and_get_key(location(replicas)?));
        }
        for range in range.cut(size.pieces(split_size)) {
            plan.splits.push(Split {
                location: locations[replicas],
                // Splits of no size at all would be put into one task.
                bytes: ((size.bytes as f64 * range.share()) as u64).max(1),
                spec: Spec::new(&RangeSplit { range, replicas: replicas.clone() })?,
            });
        }
    }
    plan.method = format!("by token range, to be read at {} in {datacenter}", input.level.word());
    Ok(plan)
}

fn uncut(size: TableSize) -> Result<Plan> {
    let mut plan = Plan { method: "as one range".into(), ..Plan::default() };
    let location = plan.locations.push_and_get_key(Location::nowhere("the input is one split"));
    let spec = Spec::new(&RangeSplit { range: TokenRange::ALL, replicas: Vec::new() })?;
    plan.splits.push(Split { location, bytes: size.bytes, spec });
    Ok(plan)
}

fn location(replicas: &[IpAddr]) -> Result<Location> {
    if replicas.is_empty() {
        return Ok(Location::nowhere("its replicas are in other data centres"));
    }
    let mut hosts = Vec::new();
    let mut preferred = Vec::new();
    for &node in replicas {
        let host = Host { addresses: [node].into(), ..Host::named(&node.to_string()) };
        let route = Route::Chosen { gateway: None, spec: Spec::new(&NodeRoute { node })? };
        preferred.push(PreferredRoute { host: Some(host.clone()), route });
        hosts.push(host);
    }
    let names: Vec<_> = hosts.iter().map(|host| host.name.as_str()).collect();
    Ok(Location {
        name: Some(format!("the ranges on {}", names.join("+"))),
        routes: Routes { preferred, spares: Vec::new() },
        hosts,
        ..Location::default()
    })
}

/// Says what the consistency level does to locality, if anything.
fn remote_reads(input: &TableInput, ranges: &[ReplicatedRange]) -> Option<String> {
    let asked = ranges.iter().map(|it| input.level.replicas(it.replicas.len(), it.copies)).max()?;
    (asked > 1).then(|| {
        format!(
            "at {}, even a local split of {} is also read from {} over the network; {}=LOCAL_ONE \
             avoids that, but can miss writes",
            input.level.word(),
            input.place.table,
            text::count(asked as u64 - 1, "other replica"),
            settings::READ_LEVEL.name,
        )
    })
}
