//! A plan as `explain` shows it.

use shardmill_common::{
    job::Job,
    plan::{Place, Plan},
    protocol::Registration,
};
use shardmill_connectors::mongo::Target;
use shardmill_proto::{Explanation, LocalHost, SplitGroup};

pub fn explain(job: &Job, plan: &Plan, target: Option<&Target>, workers: &[Registration]) -> Explanation {
    let host = |Place { host, route }: &Place| LocalHost {
        host: host.name.clone(),
        mongos: route.router().map(Into::into),
        workers: workers.iter().filter(|worker| worker.host.is(host) && worker.lacks(job).is_none()).count() as u32,
    };
    let mut groups: Vec<_> = plan
        .locations
        .iter()
        .map(|location| SplitGroup {
            shard: location.shard.clone(),
            hosts: location.places.iter().map(host).collect(),
            not_local: location.obstacle.clone(),
            ..SplitGroup::default()
        })
        .collect();
    for split in &plan.splits {
        groups[split.location].splits += 1;
        groups[split.location].estimated_bytes += split.bytes;
    }
    Explanation {
        input: job.input.to_string(),
        method: plan.method.clone(),
        splits: plan.splits.len() as u64,
        groups,
        output: target.map_or_else(|| "returned to the client".into(), Target::describe),
        warnings: plan.warnings.iter().chain(target.iter().flat_map(|target| &target.warnings)).cloned().collect(),
    }
}
