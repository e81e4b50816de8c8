//! Receipts, plans and lists, as text for people.

use bson::DateTime;
use bytesize::ByteSize;
use indicatif::HumanCount;
use shardmill_common::Failure;
use shardmill_common::text::count;
use shardmill_proto::{
    DocumentWrites, Explanation, Freshness, Receipt, SplitGroup, StageOutline, WorkerStatus,
    receipt::{Published, State},
};

use crate::{print::harmless, table::TextTable};

const SHOWN_IF_KEPT: usize = 5;

/// For a failure that no coordinator has reported.
pub fn note_failure(receipt: &mut Receipt, failure: Failure) {
    receipt.set_state(State::Failed);
    receipt.error_kind = Some(failure.kind.word().into());
    receipt.error = Some(failure.message);
}

pub fn receipt(receipt: &Receipt) -> String {
    let mut lines = Vec::new();
    if !receipt.job_id.is_empty() {
        let state = receipt.state().word();
        lines.push(format!("job {} {state}, {:.2} s", job_title(receipt), receipt.seconds));
    }
    lines.extend(receipt_facts(receipt).lines());
    for warning in &receipt.warnings {
        lines.push(format!("warning: {warning}"));
    }
    if let Some(error) = &receipt.error {
        lines.push(format!("error: {error}"));
    }
    harmless(&lines.join("\n"))
}

fn receipt_facts(receipt: &Receipt) -> TextTable {
    let mut table = TextTable::default();
    let mut fact = |label: &str, text: &str| table.push(vec![format!("  {label}"), text.into()]);

    if let Some(client) = client_of(receipt) {
        fact("client", &client);
    }
    let freshness = receipt.incremental.filter(|it| it.refreshes > 0);
    if receipt.splits > 0 || receipt.published() == Published::All || freshness.is_some() {
        fact("documents", &document_counts(receipt));
        if let Some(writes) = &receipt.writes {
            fact("changes", &write_counts(writes));
        }
        if receipt.splits > 0 || freshness.is_none() {
            fact("local", &local_share(receipt));
        }
        for reason in &receipt.not_local {
            fact("not local", reason);
        }
        fact("time", &phase_times(receipt));
    }
    if let Some(Freshness { current_to, lag_seconds, state_bytes, .. }) = freshness {
        fact("current to", &format!("{}, {lag_seconds:.1} s ago", date(current_to)));
        fact("state", &ByteSize(state_bytes).to_string());
    }
    for (rate, verb) in [(receipt.input_rate, "read"), (receipt.output_rate, "written")] {
        if rate > 0 {
            fact("limit", &format!("{} documents {verb} a second", HumanCount(rate)));
        }
    }
    if receipt.retries > 0 {
        fact("retries", &receipt.retries.to_string());
    }
    if receipt.speculative > 0 {
        fact("backups", &format!("of {}", count(receipt.speculative, "slow task")));
    }
    for (name, total) in &receipt.counters {
        fact("counter", &format!("{name} {total}"));
    }
    if let Some(status) = &receipt.status {
        fact("status", status);
    }
    let is_kept = receipt.failed_output.is_some();
    for skipped in receipt.skipped.iter().take(if is_kept { SHOWN_IF_KEPT } else { usize::MAX }) {
        fact("skipped", &skipped.error);
    }
    if let (Some(place), Published::All) = (&receipt.failed_output, receipt.published()) {
        fact("failed", &format!("{}, in {place}", count(receipt.skipped_documents, "record")));
    }
    if let Some(output) = &receipt.output
        && receipt.state().has_ended()
    {
        fact("target", &format!("{output} {}", target_state(receipt)));
    }
    if let Some(reason) = &receipt.waiting {
        fact("waiting", reason);
    }
    table
}

/// To the second.
fn date(seconds_since_1970: f64) -> String {
    let date = DateTime::from_millis(seconds_since_1970 as i64 * 1000);
    date.try_to_rfc3339_string().unwrap_or_else(|_| "-".into())
}

fn job_title(job: &Receipt) -> String {
    match &job.name {
        Some(name) => format!("{} ({name})", job.job_id),
        None => job.job_id.clone(),
    }
}

fn client_of(job: &Receipt) -> Option<String> {
    let claimed = match (&job.user, &job.application) {
        (Some(user), Some(application)) => Some(format!("{user} ({application})")),
        (user, application) => user.clone().or(application.clone()),
    };
    match (&job.owner, claimed) {
        (Some(owner), Some(claimed)) => Some(format!("{owner}, for {claimed}")),
        (owner, claimed) => owner.clone().or(claimed),
    }
}

fn document_counts(receipt: &Receipt) -> String {
    format!(
        "{} in, {} emitted, {} out",
        HumanCount(receipt.input_documents),
        HumanCount(receipt.emitted),
        HumanCount(receipt.output_documents)
    )
}

fn write_counts(writes: &DocumentWrites) -> String {
    let [matched, modified, unchanged, inserted, retried] =
        [writes.matched, writes.modified, writes.unchanged, writes.inserted, writes.retried]
            .map(HumanCount);
    format!(
        "{matched} matched, {modified} modified, {unchanged} unchanged, {inserted} inserted, {retried} retried"
    )
}

fn local_share(receipt: &Receipt) -> String {
    let percent = (100 * receipt.local_splits).checked_div(receipt.splits).unwrap_or(100);
    format!("{} of {} ({percent}%)", receipt.local_splits, count(receipt.splits, "split"))
}

fn phase_times(receipt: &Receipt) -> String {
    let times = receipt.phases.iter().map(|phase| format!("{} {:.2} s", phase.name, phase.seconds));
    times.collect::<Vec<_>>().join(", ")
}

fn target_state(receipt: &Receipt) -> String {
    match receipt.published() {
        Published::All => "has the result".into(),
        Published::Partial if receipt.incremental.is_some() => {
            "stays as its last build or refresh left it".into()
        }
        Published::Partial if receipt.commits_by_task => "may have part of the result".into(),
        Published::Partial => {
            format!("has at least {}", count(receipt.published_documents, "result"))
        }
        Published::None => "is unchanged".into(),
    }
}

pub fn explanation(plan: &Explanation) -> String {
    let size = ByteSize(plan.estimated_bytes);
    let mut lines = vec![
        format!("input   {}", plan.input),
        format!("splits  {}, cut {}", plan.splits, plan.method),
        match plan.estimated_documents {
            0 => format!("reads   about {size}"),
            documents => format!("reads   about {size} in {} documents", HumanCount(documents)),
        },
        format!("output  {}", plan.output.replace('\n', "\n        ")),
        String::new(),
    ];
    lines.extend(plan.stages.iter().flat_map(stage_box));
    lines.extend(placement(&plan.groups).lines());
    lines.extend(plan.shortcuts.iter().map(|shortcut| format!("shortcut: {shortcut}")));
    lines.extend(plan.suggestions.iter().map(|suggestion| format!("suggestion: {suggestion}")));
    lines.extend(plan.warnings.iter().map(|warning| format!("warning: {warning}")));
    lines.join("\n")
}

/// A stage as a box, with an arrow for each thing that it reads or writes.
fn stage_box(stage: &StageOutline) -> Vec<String> {
    let mut lines = vec![format!("┌ {}: {}", stage.name, stage.work)];
    lines.extend(stage.inputs.iter().map(|input| format!("│ ◄── {input}")));
    lines.extend(stage.from.iter().map(|earlier| format!("│ ◄── stage {earlier}")));
    lines.extend(stage.lookups.iter().map(|earlier| format!("│ ◄┄┄ stage {earlier}, to look up")));
    lines.push(format!("└ ──► {}\n", stage.output.as_deref().unwrap_or("later stages")));
    lines
}

/// A row for each host of each shard. Only a shard's first row names it.
fn placement(groups: &[SplitGroup]) -> TextTable {
    let or_dash = |text: &Option<String>| text.clone().unwrap_or_else(|| "-".into());
    let mut table = TextTable::titled(&["SHARD", "SPLITS", "SIZE", "HOST", "MONGOS", "WORKERS"]);
    for group in groups {
        let mut shard_cells = vec![
            or_dash(&group.shard),
            group.splits.to_string(),
            ByteSize(group.estimated_bytes).to_string(),
        ];
        for host in &group.hosts {
            let mut row = shard_cells.clone();
            row.extend([host.host.clone(), or_dash(&host.mongos), host.workers.to_string()]);
            table.push(row);
            shard_cells.fill(String::new());
        }
        if let Some(reason) = &group.not_local {
            shard_cells.push(format!("none: {reason}"));
            table.push(shard_cells);
        }
    }
    table
}

pub fn jobs(jobs: &[Receipt]) -> String {
    let mut table = TextTable::titled(&[
        "JOB", "NAME", "OWNER", "STATE", "STARTED", "SECONDS", "IN", "OUT", "INPUT", "TARGET",
    ]);
    let or_dash = |text: Option<String>| text.unwrap_or_else(|| "-".into());
    for job in jobs {
        table.push(vec![
            job.job_id.clone(),
            or_dash(job.name.clone()),
            or_dash(client_of(job)),
            job.state().word(),
            date(job.submitted_at),
            format!("{:.1}", job.seconds),
            HumanCount(job.input_documents).to_string(),
            HumanCount(job.output_documents).to_string(),
            job.input.clone(),
            or_dash(job.output.clone()),
        ]);
    }
    harmless(&table.lines().join("\n"))
}

/// What a list of jobs is filtered by.
pub fn searched_text(job: &Receipt) -> String {
    let parts = [
        Some(job_title(job)),
        client_of(job),
        Some(job.state().word()),
        Some(job.input.clone()),
        job.output.clone(),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join(" ")
}

pub fn workers(workers: &[WorkerStatus]) -> String {
    let mut table =
        TextTable::titled(&["WORKER", "HOST", "ADDRESS", "BUSY", "MEMORY", "PYTHON", "LABELS"]);
    for worker in workers {
        let draining = if worker.draining { ", draining" } else { "" };
        table.push(vec![
            worker.worker_id.to_string(),
            worker.host.clone(),
            worker.address.clone(),
            format!("{} of {}{draining}", worker.busy_slots, worker.slots),
            ByteSize(worker.memory_bytes).to_string(),
            worker.python.clone().unwrap_or_default(),
            worker.labels.join(","),
        ]);
    }
    table.lines().join("\n")
}
