//! A job's receipt. Counts come only from each task's current attempt or output, so work that was
//! repeated counts once.

use std::collections::BTreeMap;

use std::time::Duration;

use shardmill_common::{
    ids::LocationId,
    job::{MAX_LISTED_SKIPS, Method, Mode},
    plan::Location,
    protocol::{Counts, Locality, Skipped, Summary, TaskKind, WriteCounts},
    text,
};
use shardmill_proto::{
    DocumentWrites, Freshness, Phase, Receipt, SkippedDocument,
    receipt::{Published, State},
};

use super::{
    earlier_rounds::EarlierRounds,
    history::{ReceiptPhase, seconds},
    view::JobView,
};
use crate::core::{
    commit::{CommitPhase, Ending},
    graph::{ScheduledTask, TaskGraph, TaskSet, TaskSetKind},
    pool::WorkerPool,
};

const USUAL_RECALL: Duration = Duration::from_secs(3);

/// Each task may have counters of its own, and a receipt must stay small.
const MAX_COUNTERS: usize = 1000;

pub fn running_receipt(view: &JobView, pool: &WorkerPool) -> Receipt {
    Receipt { waiting: awaited(view, pool), ..receipt_so_far(view) }
}

pub fn final_receipt(view: &JobView, ending: &Ending) -> Receipt {
    let mut receipt = receipt_so_far(view);
    receipt.set_published(Published::None);
    match ending {
        Ending::Succeeded => {
            receipt.set_state(State::Succeeded);
            receipt.set_published(Published::All);
            receipt.published_documents = receipt.output_documents;
        }
        Ending::PublishedEarlier(earlier) => {
            receipt = Receipt { has_results: false, ..Receipt::clone(earlier) };
            let warning = "nothing ran: an earlier run of this job made the result, so nothing was computed again";
            receipt.warnings.push(warning.into());
        }
        Ending::Failed(failure) | Ending::PartlyPublished { failure, .. } => {
            receipt.set_state(State::Failed);
            receipt.error = Some(failure.message.clone());
            receipt.error_kind = Some(failure.kind.word().into());
            if let Some(diagnosis) = &failure.diagnosis {
                receipt.error_code = Some(diagnosis.code);
                receipt.error_stack.clone_from(&diagnosis.stack);
            }
        }
        Ending::Cancelled => receipt.set_state(State::Cancelled),
    }
    if let Ending::PartlyPublished { documents, .. } = ending {
        receipt.set_published(Published::Partial);
        receipt.published_documents = *documents;
    }
    if receipt.published() == Published::None && may_have_applied(view) {
        receipt.set_published(Published::Partial);
        receipt.published_documents = receipt.output_documents;
    }
    receipt
}

/// Those of an incremental job, once its present round is over.
pub fn rounds_so_far(view: &JobView) -> EarlierRounds {
    let built = if view.is_refreshing() { view.earlier_rounds.built } else { Some(view.now) };
    EarlierRounds { receipt: receipt_so_far(view), built }
}

fn receipt_so_far(view: &JobView) -> Receipt {
    let mut receipt = receipt_of_round(view);
    let Some(rounds) = view.rounds else { return receipt };
    view.earlier_rounds.add_totals_to(&mut receipt);
    if view.is_refreshing() {
        view.earlier_rounds.add_last_build_to(&mut receipt, view.history.submitted, view.now);
    }
    receipt.incremental = Some(Freshness {
        follows: rounds.follows(),
        current_to: rounds.current_to.map_or(0.0, seconds),
        lag_seconds: rounds.current_to.map_or(0.0, |time| seconds(view.now - time)),
        state_bytes: rounds.state_bytes,
        builds: rounds.builds,
        refreshes: rounds.refreshes,
    });
    receipt
}

/// An ordinary job is one round.
fn receipt_of_round(view: &JobView) -> Receipt {
    let JobView { job, graph, .. } = view;
    let counts = counts(graph);
    let reading = SplitCounts::of(view);
    let rates = view.throttle.settings().rates;
    let outputs: Vec<_> = job.outputs().map(|output| output.shown.as_str()).collect();
    let skipped =
        graph.skipped().take(job.options.max_failed_documents.min(MAX_LISTED_SKIPS) as usize);
    let to_document =
        |Skipped { id, error }: &Skipped| SkippedDocument { id: id.clone(), error: error.clone() };
    Receipt {
        job_id: job.label(view.id),
        name: job.options.title.clone(),
        owner: job.options.owner.clone(),
        user: job.options.user.clone(),
        application: job.options.application.clone(),
        state: state(view).into(),
        input_rate: rates.input,
        output_rate: rates.output,
        submitted_at: seconds(view.history.submitted),
        input: job.describe_inputs(),
        output: if outputs.is_empty() { None } else { Some(outputs.join(", ")) },
        has_results: job.has_results(),
        input_documents: counts.input,
        compiled_documents: compiled_documents(graph),
        emitted: counts.emitted,
        output_documents: counts.output,
        splits: view.plan().splits.len() as u64,
        finished_splits: reading.finished,
        local_splits: reading.local,
        not_local: reading.not_local,
        retries: graph.retries(),
        speculative: graph.backups(),
        skipped: skipped.map(to_document).collect(),
        skipped_documents: graph.skips(),
        failed_output: job.failed_output.as_ref().map(|output| output.shown.clone()),
        commits_by_task: job.options.commits_by_task,
        writes: writes_of_tasks(graph).or(view.history.writes).map(document_writes),
        counters: totals(graph, |summary| &summary.counters),
        phases: phases(view, counts),
        seconds: seconds(view.now - view.history.submitted),
        warnings: warnings(view),
        ..Receipt::default()
    }
}

/// Whether the target may have changed, though the job has not succeeded.
fn may_have_applied(view: &JobView) -> bool {
    let has_run_a_round = view.rounds.is_some_and(|rounds| rounds.builds + rounds.refreshes > 0);
    let is_in_a_refresh = view.is_refreshing() && !view.history.hosts.is_empty();
    view.commit.may_have_applied() || has_run_a_round || is_in_a_refresh
}

fn state(view: &JobView) -> State {
    if view.throttle.is_paused() {
        State::Paused
    } else if !view.history.hosts.is_empty()
        || view.commit.is_publishing()
        || view.earlier_rounds.has_any()
    {
        State::Running
    } else {
        State::Queued
    }
}

fn writes_of_tasks(graph: &TaskGraph) -> Option<WriteCounts> {
    graph.summaries().filter_map(|summary| summary.writes).reduce(|a, b| a + b)
}

fn document_writes(writes: WriteCounts) -> DocumentWrites {
    let WriteCounts { matched, modified, inserted, retried, .. } = writes;
    DocumentWrites {
        matched,
        modified,
        unchanged: matched.saturating_sub(modified),
        inserted,
        retried,
    }
}

fn compiled_documents(graph: &TaskGraph) -> u64 {
    let readers = graph.sets().iter().filter(|set| set.reads_input()).flat_map(TaskSet::tasks);
    readers.filter_map(ScheduledTask::output).map(|output| output.summary.compiled_documents).sum()
}

/// Input counts only what was read from splits, and output only what leaves the job.
fn counts(graph: &TaskGraph) -> Counts {
    let mut total = Counts::default();
    for set in graph.sets() {
        for counts in set.tasks().iter().map(ScheduledTask::counts) {
            total.emitted = total.emitted.saturating_add(counts.emitted);
            if set.reads_input() {
                total.input = total.input.saturating_add(counts.input);
            }
            if set.definition.is_final || set.definition.kind == TaskSetKind::Refresh {
                total.output = total.output.saturating_add(counts.output);
            }
        }
    }
    total
}

fn totals(graph: &TaskGraph, amounts: fn(&Summary) -> &[(String, i64)]) -> BTreeMap<String, i64> {
    let mut totals = BTreeMap::new();
    for (name, amount) in graph.summaries().flat_map(amounts) {
        if totals.len() < MAX_COUNTERS || totals.contains_key(name) {
            let total: &mut i64 = totals.entry(name.clone()).or_default();
            *total = total.saturating_add(*amount);
        }
    }
    totals
}

fn warnings(view: &JobView) -> Vec<String> {
    let mut warnings = view.warnings.all().to_vec();
    for (warning, documents) in totals(view.graph, |summary| &summary.warnings) {
        warnings.push(match documents {
            0 => warning,
            _ => format!("{warning} ({documents} of the input)"),
        });
    }
    if view.job.outputs().any(|output| output.mode == Mode::Set) {
        warnings.extend(writes_of_tasks(view.graph).and_then(|it| it.warning_of_unmatched()));
    }
    warnings.extend(view.graph.sets().iter().filter_map(|set| keyless_side(view, set)));
    warnings
}

/// Some null keys are usual in a join. Nothing but null suggests a misspelt field.
fn keyless_side(view: &JobView, set: &TaskSet) -> Option<String> {
    let stage = &view.job.stages[set.definition.stage];
    let Method::Join(join) = &stage.method else { return None };
    let (TaskKind::JoinSide { side } | TaskKind::Probe { side, .. }) = set.definition.task_kind
    else {
        return None;
    };
    let summaries = || set.tasks().iter().filter_map(|task| Some(&task.output()?.summary));
    let has_only_nulls = summaries().all(|summary| summary.null_keys == summary.counts.emitted)
        && summaries().any(|summary| summary.null_keys > 0);
    if !(set.has_run() && has_only_nulls) {
        return None;
    }
    Some(format!(
        "stage {}: every key of side {} is null or missing, so it matches nothing; check the \
         field's name",
        stage.name, join.sides[side].name
    ))
}

fn phases(view: &JobView, counts: Counts) -> Vec<Phase> {
    let starts = &view.history.phases;
    let mut phases = Vec::new();
    for (index, start) in starts.iter().enumerate() {
        let end = starts.get(index + 1).map_or(view.now, |next| next.time);
        let phase = match start.phase {
            ReceiptPhase::Plan => Phase { name: "plan".into(), ..Phase::default() },
            ReceiptPhase::Map => map_phase(view, counts),
            ReceiptPhase::Reduce => reduce_phase(view),
            ReceiptPhase::Publish => Phase { name: "publish".into(), ..Phase::default() },
        };
        phases.push(Phase { seconds: seconds(end - start.time), ..phase });
    }
    phases
}

/// In documents, of which there is only an estimate until all have been read.
fn map_phase(view: &JobView, counts: Counts) -> Phase {
    let total = if view.graph.has_read_all_splits() { counts.input } else { view.plan().documents };
    Phase { name: "map".into(), done: counts.input, total, ..Phase::default() }
}

/// In tasks. One that makes results is done once they are in staging.
fn reduce_phase(view: &JobView) -> Phase {
    let mut phase = Phase { name: "reduce".into(), ..Phase::default() };
    for (id, set) in view.graph.sets().iter_enumerated().filter(|(_, set)| set.reads_outputs()) {
        let done = if set.definition.is_final {
            view.graph.task_ids_of(id).filter(|&task| view.commit.is_written(task)).count()
        } else {
            set.finished()
        };
        phase.done += done as u64;
        phase.total += set.tasks().len() as u64;
    }
    phase
}

/// What keeps the job from getting on, if it is not just work. It completes "waiting …".
fn awaited(view: &JobView, pool: &WorkerPool) -> Option<String> {
    let phase = view.commit.phase();
    if view.throttle.is_paused() {
        return Some("to be resumed".into());
    }
    if let Some(server) = view.throttle.lagging()
        && matches!(phase, CommitPhase::Writing | CommitPhase::Publishing)
        && counts(view.graph).output > 0
    {
        return Some(format!("for {server} to catch up, and writing slowly meanwhile"));
    }
    match phase {
        // Looking takes a moment. Only another run can make it take longer.
        CommitPhase::Recalling { .. } if view.now > view.history.submitted + USUAL_RECALL => {
            Some("for an earlier run of this job to end, or to be finished".into())
        }
        CommitPhase::Writing if view.commit.awaits_lease() => {
            Some("for the lease on the target, which another job may hold".into())
        }
        CommitPhase::Writing => awaited_worker(view, pool),
        _ => None,
    }
}

fn awaited_worker(view: &JobView, pool: &WorkerPool) -> Option<String> {
    if view.scheduler.workers().next().is_none() {
        return Some(match pool.registrations().find_map(|worker| worker.lacks(view.job)) {
            Some(lacking) => format!("for a worker that has {lacking}"),
            None => {
                "for a worker, since none is connected; start one with `shardmill worker`".into()
            }
        });
    }
    let is_starved = view.slots_held == 0
        && view.graph.sets().iter().any(TaskSet::has_waiting_task)
        && !view.scheduler.workers().any(|worker| pool.is_free(worker));
    is_starved.then(|| "for a slot, since other jobs hold them all".into())
}

/// How many splits have been read, how many of them locally, and why the others were not. A scan
/// counts as its share of its location's splits.
#[derive(Default)]
struct SplitCounts {
    finished: u64,
    local: u64,
    not_local: Vec<String>,
}

impl SplitCounts {
    fn of(view: &JobView) -> Self {
        let mut splits: BTreeMap<(LocationId, Locality), u64> = BTreeMap::new();
        for task in view.graph.tasks() {
            if let Some(layout) = task.layout().filter(|layout| !layout.splits.is_empty())
                && let Some(output) = task.output()
            {
                let count = splits.entry((layout.location, output.locality)).or_default();
                *count += layout.splits.len() as u64;
            }
        }

        let mut counts = Self::default();
        for ((location, locality), count) in splits {
            let location = &view.plan().locations[location];
            counts.finished += count;
            let Some(reason) = why_not_local(locality, location) else {
                counts.local += count;
                continue;
            };
            let splits = text::count(count, "split");
            counts.not_local.push(match &location.name {
                Some(name) => format!("{splits} of {name}: {reason}"),
                None => format!("{splits}: {reason}"),
            });
        }
        counts
    }
}

fn why_not_local(locality: Locality, location: &Location) -> Option<String> {
    let hosts: Vec<_> = location.hosts.iter().map(|host| host.name.as_str()).collect();
    let hosts = hosts.join(" or ");
    Some(match locality {
        Locality::Local => return None,
        Locality::NoHost => location.obstacle.clone().unwrap_or_default(),
        Locality::NoWorker => format!("no worker that could take the job was running on {hosts}"),
        Locality::WorkersBusy => {
            format!("the workers on {hosts} were busy for longer than shardmill.locality.wait")
        }
        Locality::Rerouted => "the usual route failed, so another was used".into(),
        Locality::DataMoved => "a chunk moved during the job".into(),
    })
}
