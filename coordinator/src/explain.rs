//! A plan as `explain` shows it.

use shardmill_common::{
    job::{Code, Combine, Input, Job},
    json,
    plan::{Place, Plan, Source},
    protocol::Registration,
    script,
};
use shardmill_proto::{Explanation, LocalHost, SplitGroup};

use crate::targets::Targets;

/// With fewer, what a mongos costs is lost among the job's other costs.
const WORTH_READING_DIRECTLY: u64 = 100_000;
/// More names than this are counted, not listed.
const LISTED_FIELDS: usize = 12;
/// Documents a second, a little under what the benchmark's light jobs reach.
const USUAL_SLOT_RATE: u64 = 100_000;
/// The server's default. Reading the real value would take a login on each shard.
const USUAL_SNAPSHOT_SECONDS: u64 = 300;

pub fn explain(
    job: &Job,
    plan: &Plan,
    mut targets: Targets,
    workers: &[Registration],
) -> Explanation {
    let host = |Place { host, route }: &Place| LocalHost {
        host: host.name.clone(),
        mongos: route.router().map(Into::into),
        workers: workers
            .iter()
            .filter(|worker| worker.host.is(host) && worker.lacks(job).is_none())
            .count() as u32,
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
    let estimated_bytes = groups.iter().map(|group| group.estimated_bytes).sum();
    let cautions = cautions(job, plan, &groups, workers);
    Explanation {
        estimated_bytes,
        estimated_documents: plan.documents,
        input: job.describe_inputs(),
        method: plan.method.clone(),
        splits: plan.splits.len() as u64,
        groups,
        shortcuts: shortcuts(job, plan),
        suggestions: direct_route(job, plan).into_iter().collect(),
        output: targets.describe(),
        stages: job.outline(),
        warnings: plan
            .warnings
            .iter()
            .cloned()
            .chain(cautions)
            .chain(targets.take_warnings())
            .collect(),
    }
}

/// What would make the job wait, or be slow, or fail late.
fn cautions(
    job: &Job,
    plan: &Plan,
    groups: &[SplitGroup],
    workers: &[Registration],
) -> Vec<String> {
    let capable = workers.iter().filter(|worker| worker.lacks(job).is_none());
    let (slots, mut cautions) =
        (capable.map(|worker| u64::from(worker.slots)).sum::<u64>(), Vec::new());
    if slots == 0 {
        let lacking = workers.iter().find_map(|worker| worker.lacks(job));
        cautions.push(
            lacking.map_or("no worker is connected".into(), |lacking| {
                format!("no worker has {lacking}")
            }),
        );
    }
    for SplitGroup { shard, hosts, .. } in
        groups.iter().filter(|group| group.hosts.iter().all(|host| host.workers == 0))
    {
        if let (Some(shard), Some(host)) = (shard, hosts.first()) {
            cautions.push(format!(
                "{shard} has no local worker, so it will be read over the network; start one on {}",
                host.host
            ));
        }
    }
    for (input, source) in job.inputs.iter().zip(&plan.sources) {
        if matches!(source, Source::Mongo(source) if source.filter_scans) {
            cautions.push(format!(
                "no index serves the filter on {input}, so every document will be examined"
            ));
        }
    }
    let rate = Some(job.rates.input).filter(|&rate| rate > 0).unwrap_or(u64::MAX);
    let seconds = plan.documents / rate.min(slots.max(1) * USUAL_SLOT_RATE);
    if seconds > USUAL_SNAPSHOT_SECONDS
        && job.inputs.iter().filter_map(Input::collection).any(|input| input.snapshot)
    {
        cautions.push(format!(
            "reading will take about {seconds} s or more, and a snapshot lasts {USUAL_SNAPSHOT_SECONDS} s unless \
             minSnapshotHistoryWindowInSeconds has been raised"
        ));
    }
    cautions
}

fn shortcuts(job: &Job, plan: &Plan) -> Vec<String> {
    let projection = job.inputs.iter().find_map(|input| job.likely_fields(input)).map(|names| {
        let names = match names.len() {
            ..=LISTED_FIELDS => names.join(", "),
            count => format!("fields with one of the script's {count} names"),
        };
        format!("reads only {names}, unless map turns out to need more")
    });
    let is_sum = match &job.code {
        Code::JavaScript { source, .. } => script::has_sum(source),
        Code::Native { reducer, .. } => reducer.as_deref() == Some("sum"),
        Code::Copy | Code::Programs(_) | Code::Python(_) | Code::Pig(_) => false,
    };
    let adds = is_sum && job.shortcuts && job.combine != Combine::Never && job.reducers != Some(0);
    let sum = adds.then(|| "adds numbers as they are emitted, since reduce is a sum".into());
    let sweeps = Some(plan.sweeps.len()).filter(|&count| count > 0).map(|count| {
        format!("scans each shard in stored order, if the job reduces and has no more slots than {count}")
    });
    let pushed = job
        .inputs
        .iter()
        .filter_map(Input::collection)
        .filter(|_| !job.stages.is_empty())
        .filter_map(|input| {
            let [filter, fields] = [&input.query, &input.fields].map(json::brief_owned);
            let is_narrowed = !(input.query.is_empty() && input.fields.is_empty());
            is_narrowed.then(|| {
                format!("reads {} with the filter {filter} and the projection {fields}", input.uri)
            })
        });
    [projection, sum, sweeps].into_iter().flatten().chain(pushed).collect()
}

fn direct_route(job: &Job, plan: &Plan) -> Option<String> {
    let ([Input::Mongo(input)], [Source::Mongo(source)]) = (&job.inputs[..], &plan.sources[..])
    else {
        return None;
    };
    let is_possible =
        source.placement.is_some() && plan.splits.iter().all(|split| !split.chunks.is_empty());
    (is_possible && !input.direct && plan.documents >= WORTH_READING_DIRECTLY).then(|| {
        "mongo.input.split.read_from_shards=true would take mongos out of the path, and stay exact; \
         with auth on, it needs a user on each shard"
            .into()
    })
}
