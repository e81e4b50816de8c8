//! What users are told about a job.

use std::{collections::BTreeMap, time::Duration};

use shardmill_common::{
    job::Method,
    plan::Location,
    protocol::{Duty, Locality, Skipped, Summary},
    text,
};
use shardmill_proto::{
    self as proto, Receipt, SkippedDocument,
    receipt::{Published, State},
};

use super::{
    pool::Pool,
    run::{Awaited, Ending, Phase, Run},
    stage::{Stage, Task},
};

/// Each task may have counters of its own, and a receipt must stay small.
const MAX_COUNTERS: usize = 1000;

impl Run {
    pub fn receipt(&self, now: Duration, pool: &Pool) -> Receipt {
        match &self.phase {
            Phase::Closing { ending, .. } if self.has_ended(now) => self.final_receipt(ending, now),
            _ => Receipt { waiting: self.obstacle(pool), ..self.receipt_so_far(now) },
        }
    }

    pub fn final_receipt(&self, ending: &Ending, now: Duration) -> Receipt {
        let mut receipt = self.receipt_so_far(now);
        let (state, published, documents, failure) = match ending {
            Ending::Succeeded => (State::Succeeded, Published::All, receipt.output_documents, None),
            Ending::PublishedEarlier(earlier) => {
                let mut receipt = Receipt { has_results: false, ..Receipt::clone(earlier) };
                receipt.warnings.push(
                    "an earlier run of this job made the result, so nothing was computed again"
                        .into(),
                );
                return receipt;
            }
            Ending::Failed(failure) => (State::Failed, Published::None, 0, Some(failure)),
            Ending::PartlyPublished { documents, failure } => {
                (State::Failed, Published::Partial, *documents, Some(failure))
            }
            Ending::Cancelled => (State::Cancelled, Published::None, 0, None),
        };
        (receipt.state, receipt.published, receipt.published_documents) =
            (state.into(), published.into(), documents);
        receipt.error = failure.map(|failure| failure.message.clone());
        receipt.error_kind = failure.map(|failure| failure.kind.word().into());
        receipt
    }

    fn receipt_so_far(&self, now: Duration) -> Receipt {
        let counts = self.counts();
        let (finished_splits, local_splits, not_local) = self.locality();
        let outputs: Vec<_> = self.job.outputs().map(ToString::to_string).collect();
        let has_begun = self.attempts > 0 || !self.holders.is_empty() || self.is_publishing();
        let skipped = |Skipped { id, error }: &Skipped| SkippedDocument {
            id: id.clone(),
            error: error.clone(),
        };
        let counted = self.totals(|summary| &summary.warnings).into_iter();
        let counted =
            counted.map(|(warning, documents)| format!("{warning} ({documents} of the input)"));
        let keyless = self.stages.iter().filter_map(|stage| self.keyless_side(stage));
        Receipt {
            job_id: self.job.label(self.id),
            state: match (self.brakes.is_paused, has_begun) {
                (true, _) => State::Paused,
                (false, true) => State::Running,
                (false, false) => State::Queued,
            }
            .into(),
            input_rate: self.brakes.rates.input,
            output_rate: self.brakes.rates.output,
            submitted_at: seconds(self.submitted),
            finished_splits,
            input: self.job.describe_inputs(),
            output: Some(outputs.join(", ")).filter(|_| !outputs.is_empty()),
            has_results: self.job.has_results(),
            input_documents: counts.input,
            emitted: counts.emitted,
            output_documents: counts.output,
            splits: self.plan.as_ref().map_or(0, |plan| plan.splits.len() as u64),
            local_splits,
            not_local,
            retries: self.retries,
            speculative: self.speculative,
            skipped: self
                .skipped()
                .take(self.job.max_failed_documents as usize)
                .map(skipped)
                .collect(),
            name: self.job.title.clone(),
            counters: self.totals(|summary| &summary.counters),
            phases: self.phases(now),
            seconds: seconds(now - self.submitted),
            warnings: self.warnings.iter().cloned().chain(counted).chain(keyless).collect(),
            ..Receipt::default()
        }
    }

    /// Some null keys are usual in a join. Nothing but null suggests a misspelt field.
    fn keyless_side(&self, stage: &Stage) -> Option<String> {
        let node = &self.nodes[stage.node];
        let (Method::Join(join), Duty::Side(side) | Duty::Probe(side, _)) =
            (&node.method, &stage.duty)
        else {
            return None;
        };
        let summaries =
            || stage.tasks.iter().filter_map(|task| Some(&task.state().output()?.summary));
        let has_only_nulls = summaries().all(|it| it.null_keys == it.counts.emitted)
            && summaries().any(|it| it.null_keys > 0);
        (stage.has_run() && has_only_nulls).then(|| {
            let (stage, side) = (&node.name, &join.sides[*side].name);
            format!("stage {stage}: every key of side {side} is null or missing, so it matches nothing; check the field's name")
        })
    }

    pub fn skipped(&self) -> impl Iterator<Item = &Skipped> {
        let tasks = self.stages.iter().flat_map(|stage| &stage.tasks);
        tasks.filter_map(|task| task.state().output()).flat_map(|output| &output.summary.skipped)
    }

    fn totals(&self, amounts: fn(&Summary) -> &[(String, i64)]) -> BTreeMap<String, i64> {
        let outputs = self
            .stages
            .iter()
            .flat_map(|stage| &stage.tasks)
            .filter_map(|task| task.state().output());
        let mut totals = BTreeMap::new();
        for (name, amount) in outputs.flat_map(|output| amounts(&output.summary)) {
            if totals.len() < MAX_COUNTERS || totals.contains_key(name) {
                let total: &mut i64 = totals.entry(name.clone()).or_default();
                *total = total.saturating_add(*amount);
            }
        }
        totals
    }

    fn reading_tasks(&self) -> impl Iterator<Item = &Task> {
        self.stages.iter().filter(|stage| stage.reads_splits()).flat_map(|stage| &stage.tasks)
    }

    /// How many splits were read, how many of them locally, and why the others were not.
    fn locality(&self) -> (u64, u64, Vec<String>) {
        let Some(plan) = &self.plan else { return (0, 0, Vec::new()) };
        let mut splits: BTreeMap<(usize, Locality), u64> = BTreeMap::new();
        for (task, output) in
            self.reading_tasks().filter_map(|task| Some((task, task.state().output()?)))
        {
            *splits.entry((task.queue, output.locality)).or_default() += task.splits.len() as u64;
        }
        let local = splits
            .iter()
            .filter(|((_, locality), _)| *locality == Locality::Local)
            .map(|(_, count)| count)
            .sum();
        let explain = |((location, locality), count): ((usize, Locality), u64)| {
            let location = &plan.locations[location];
            let of_shard =
                location.shard.as_ref().map(|shard| format!(" of {shard}")).unwrap_or_default();
            Some(format!(
                "{}{of_shard}: {}",
                text::count(count, "split"),
                why_not_local(locality, location)?
            ))
        };
        (splits.values().sum(), local, splits.into_iter().filter_map(explain).collect())
    }

    fn phases(&self, now: Duration) -> Vec<proto::Phase> {
        let ends = self.timeline.iter().skip(1).map(|&(_, next)| next).chain([now]);
        let phase = |(&(name, start), end): (&(&str, Duration), Duration)| {
            let (done, total) = match name {
                "map" => {
                    let (done, estimate) =
                        (self.counts().input, self.plan.as_ref().map_or(0, |plan| plan.documents));
                    let is_over = self.reading_tasks().all(|task| task.state().output().is_some());
                    (done, if is_over { done } else { estimate })
                }
                "reduce" => self.later_stages().fold((0, 0), |(done, total), stage| {
                    (
                        done + (stage.finished() + stage.lost().len()) as u64,
                        total + stage.tasks.len() as u64,
                    )
                }),
                _ => (0, 0),
            };
            proto::Phase { name: name.into(), seconds: seconds(end - start), done, total }
        };
        self.timeline.iter().zip(ends).map(phase).collect()
    }

    /// What keeps the job from getting on, if it is not just work.
    fn obstacle(&self, pool: &Pool) -> Option<String> {
        let is_writing = self.counts().output > 0;
        match self.phase {
            _ if self.brakes.is_paused => return Some("to be resumed".into()),
            Phase::Working | Phase::Publishing if self.lagging.is_some() && is_writing => {
                return self.lagging.as_ref().map(|member| {
                    format!("for {member} to catch up, and writing slowly meanwhile")
                });
            }
            Phase::Recalling { .. } => {
                return Some("for an earlier run of this job to end, or to be finished".into());
            }
            Phase::Working => {}
            _ => return None,
        }
        if self.lease == Awaited::Asked {
            return Some("for the lease on the target, which another job may hold".into());
        }
        if self.capable.is_empty() {
            return Some(
                match pool.iter().find_map(|(_, worker)| worker.registration.lacks(&self.job)) {
                    Some(lacking) => format!("for a worker that has {lacking}"),
                    None => {
                        "for a worker, since none is connected; start one with `shardmill worker`"
                            .into()
                    }
                },
            );
        }
        let is_starved = self.slots_held == 0 && self.stages.iter().any(Stage::has_waiting_task);
        (is_starved && self.free_worker(pool, |_| true).is_none())
            .then(|| "for a slot, since other jobs hold them all".into())
    }
}

fn why_not_local(locality: Locality, location: &Location) -> Option<String> {
    let hosts = location
        .places
        .iter()
        .map(|place| place.host.name.as_str())
        .collect::<Vec<_>>()
        .join(" or ");
    Some(match locality {
        Locality::Local => return None,
        Locality::NoPlace => location.obstacle.clone().unwrap_or_default(),
        Locality::NoWorker => format!("no worker that could take the job was running on {hosts}"),
        Locality::WorkersBusy => {
            format!("the workers on {hosts} were busy for longer than shardmill.locality.wait")
        }
        Locality::Rerouted => "the usual route failed, so another was used".into(),
        Locality::ChunkMoved => "a chunk moved during the job".into(),
    })
}

fn seconds(duration: Duration) -> f64 {
    duration.as_millis() as f64 / 1000.0
}
