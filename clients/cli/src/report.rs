//! Receipts, plans and lists, as text for people.

use std::io::Write;

use bytesize::ByteSize;
use indicatif::HumanCount;
use serde::Serialize;
use shardmill_common::text::count;
use shardmill_proto::{Explanation, Receipt, StageOutline, WorkerStatus, receipt::Published};

pub fn print<T: Serialize + ?Sized>(as_json: bool, value: &T, as_text: impl Fn(&T) -> String) {
    if as_json { print_json(value) } else { print_line(&as_text(value)) }
}

pub fn print_json(value: &(impl Serialize + ?Sized)) {
    print_line(&serde_json::json!(value).to_string());
}

/// `println!` would panic if the reader has gone.
pub fn print_line(line: &str) {
    writeln!(std::io::stdout(), "{line}").ok();
}

pub fn receipt(receipt: &Receipt) -> String {
    let mut lines = Vec::new();
    if !receipt.job_id.is_empty() {
        lines.push(format!(
            "job {} {}, {:.2} s",
            called(receipt),
            receipt.state().word(),
            receipt.seconds
        ));
    }
    let mut rows = Vec::new();
    let mut row = |label: &str, text: String| rows.push(vec![format!("  {label}"), text]);
    if receipt.splits > 0 || receipt.published() == Published::All {
        let [read, emitted, written] =
            [receipt.input_documents, receipt.emitted, receipt.output_documents].map(HumanCount);
        row("documents", format!("{read} in, {emitted} emitted, {written} out"));
        let share = (100 * receipt.local_splits).checked_div(receipt.splits).unwrap_or(100);
        row(
            "local",
            format!("{} of {} ({share}%)", receipt.local_splits, count(receipt.splits, "split")),
        );
        receipt.not_local.iter().for_each(|reason| row("not local", reason.clone()));
        let phases: Vec<_> = receipt
            .phases
            .iter()
            .map(|phase| format!("{} {:.2} s", phase.name, phase.seconds))
            .collect();
        row("time", phases.join(", "));
    }
    for (rate, verb) in [(receipt.input_rate, "read"), (receipt.output_rate, "written")] {
        (rate > 0).then(|| row("limit", format!("{} documents {verb} a second", HumanCount(rate))));
    }
    if receipt.retries > 0 {
        row("retries", receipt.retries.to_string());
    }
    if receipt.speculative > 0 {
        row("backups", format!("of {}", count(receipt.speculative, "slow task")));
    }
    receipt.counters.iter().for_each(|(name, total)| row("counter", format!("{name} {total}")));
    receipt.status.iter().for_each(|status| row("status", status.clone()));
    receipt.skipped.iter().for_each(|skipped| row("skipped", skipped.error.clone()));
    if let Some(output) = receipt.output.as_ref().filter(|_| receipt.state().has_ended()) {
        row(
            "target",
            match receipt.published() {
                Published::All => format!("{output} has the result"),
                Published::Partial => format!(
                    "{output} has at least {}",
                    count(receipt.published_documents, "result")
                ),
                Published::None => format!("{output} is unchanged"),
            },
        );
    }
    receipt.waiting.iter().for_each(|reason| row("waiting", reason.clone()));
    lines.extend(table(rows));
    lines.extend(receipt.warnings.iter().map(|warning| format!("warning: {warning}")));
    lines.extend(receipt.error.iter().map(|error| format!("error: {error}")));
    harmless(&lines.join("\n"))
}

fn called(job: &Receipt) -> String {
    job.name.as_ref().map_or_else(|| job.job_id.clone(), |name| format!("{} ({name})", job.job_id))
}

/// Text from job code or its data, without the characters that would give orders to a terminal.
pub fn harmless(text: &str) -> String {
    text.replace(|letter: char| letter.is_control() && !"\n\t".contains(letter), "\u{fffd}")
}

pub fn explanation(plan: &Explanation) -> String {
    let mut lines = vec![
        format!("input   {}", plan.input),
        format!("splits  {}, cut {}", plan.splits, plan.method),
        match plan.estimated_documents {
            0 => format!("reads   about {}", ByteSize(plan.estimated_bytes)),
            count => format!(
                "reads   about {} in {} documents",
                ByteSize(plan.estimated_bytes),
                HumanCount(count)
            ),
        },
        format!("output  {}", plan.output.replace('\n', "\n        ")),
        String::new(),
    ];
    lines.extend(plan.stages.iter().flat_map(stage));
    let mut rows = vec![header("SHARD SPLITS SIZE HOST MONGOS WORKERS")];
    let or_dash = |text: &Option<String>| text.clone().unwrap_or_else(|| "-".into());
    for group in &plan.groups {
        let mut lead = vec![
            or_dash(&group.shard),
            group.splits.to_string(),
            ByteSize(group.estimated_bytes).to_string(),
        ];
        for host in &group.hosts {
            let lead = std::mem::replace(&mut lead, vec![String::new(); 3]);
            rows.push(
                [lead, vec![host.host.clone(), or_dash(&host.mongos), host.workers.to_string()]]
                    .concat(),
            );
        }
        if let Some(reason) = &group.not_local {
            rows.push([lead, vec![format!("none: {reason}")]].concat());
        }
    }
    lines.extend(table(rows));
    lines.extend(plan.shortcuts.iter().map(|shortcut| format!("shortcut: {shortcut}")));
    lines.extend(plan.suggestions.iter().map(|suggestion| format!("suggestion: {suggestion}")));
    lines.extend(plan.warnings.iter().map(|warning| format!("warning: {warning}")));
    lines.join("\n")
}

/// A stage as a box, with an arrow for each thing that it reads or writes.
fn stage(stage: &StageOutline) -> Vec<String> {
    let mut lines = vec![format!("┌ {}: {}", stage.name, stage.work)];
    lines.extend(stage.inputs.iter().map(|input| format!("│ ◄── {input}")));
    lines.extend(stage.from.iter().map(|earlier| format!("│ ◄── stage {earlier}")));
    lines.extend(stage.lookups.iter().map(|earlier| format!("│ ◄┄┄ stage {earlier}, to look up")));
    lines.push(format!("└ ──► {}\n", stage.output.as_deref().unwrap_or("later stages")));
    lines
}

pub fn jobs(jobs: &[Receipt]) -> String {
    let row = |job: &Receipt| {
        let [read, written] =
            [job.input_documents, job.output_documents].map(|count| HumanCount(count).to_string());
        vec![
            called(job),
            job.state().word(),
            read,
            written,
            format!("{:.1}", job.seconds),
            job.input.clone(),
        ]
    };
    table(
        [header("JOB STATE IN OUT SECONDS INPUT")]
            .into_iter()
            .chain(jobs.iter().map(row))
            .collect(),
    )
    .join("\n")
}

pub fn workers(workers: &[WorkerStatus]) -> String {
    let row = |worker: &WorkerStatus| {
        let draining = if worker.draining { ", draining" } else { "" };
        let (busy, memory) = (
            format!("{} of {}{draining}", worker.busy_slots, worker.slots),
            ByteSize(worker.memory_bytes).to_string(),
        );
        let python = worker.python.clone().unwrap_or_default();
        vec![
            worker.worker_id.to_string(),
            worker.host.clone(),
            worker.address.clone(),
            busy,
            memory,
            python,
            worker.labels.join(","),
        ]
    };
    table(
        [header("WORKER HOST ADDRESS BUSY MEMORY PYTHON LABELS")]
            .into_iter()
            .chain(workers.iter().map(row))
            .collect(),
    )
    .join("\n")
}

fn header(titles: &str) -> Vec<String> {
    titles.split(' ').map(Into::into).collect()
}

/// Lines up columns. A row's last cell may be any length.
fn table(rows: Vec<Vec<String>>) -> Vec<String> {
    let width = |column: usize| {
        rows.iter()
            .filter(|row| column + 1 < row.len())
            .map(|row| row[column].chars().count())
            .max()
    };
    let widths: Vec<_> = (0..).map_while(width).chain([0]).collect();
    let line = |row: &Vec<String>| {
        row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}  ")).collect::<String>()
    };
    rows.iter().map(|row| line(row).trim_end().to_owned()).collect()
}
