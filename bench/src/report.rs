//! The figures, as Markdown tables.

use crate::contenders::Contender;

#[derive(Clone, Copy)]
pub struct Figures {
    pub seconds: f64,
    pub database_cpu_seconds: f64,
    pub worker_cpu_seconds: f64,
    pub worker_mebibytes: f64,
}

impl Figures {
    /// The run whose time is the median. There must be one.
    pub fn median(mut runs: Vec<Self>) -> Self {
        runs.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
        runs[runs.len() / 2]
    }
}

pub struct Row {
    pub job: &'static str,
    pub contender: Contender,
    pub figures: Figures,
}

pub fn tables(rows: &[Row]) -> String {
    let mut lines = vec![
        "| Job | Run by | Seconds | Times as fast as mapReduce | Database CPU, s | Worker CPU, s | Worker peak, MiB |"
            .to_owned(),
        "|---|---|--:|--:|--:|--:|--:|".to_owned(),
    ];
    for &Row { job, contender, figures } in rows {
        let Figures { seconds, database_cpu_seconds, worker_cpu_seconds, worker_mebibytes } =
            figures;
        let speed_up =
            ratio(rows, &[job], Contender::MapReduce, contender).map(|ratio| format!("{ratio:.1}"));
        let worker = if contender.is_shardmill() {
            format!("{worker_cpu_seconds:.1} | {worker_mebibytes:.0}")
        } else {
            "|".into()
        };
        let (title, speed_up) = (contender.title(), speed_up.unwrap_or_default());
        lines.push(format!(
            "| {job} | {title} | {seconds:.2} | {speed_up} | {database_cpu_seconds:.1} | {worker} |"
        ));
    }

    let (ranged, all) = (["words", "years", "users"], ["words", "years", "users", "years_hashed"]);
    lines.extend(
        ["", "| Time of | Over that of | Jobs | Geometric mean |", "|---|---|---|--:|"]
            .map(Into::into),
    );
    for (slower, faster, jobs) in [
        (Contender::MapReduce, Contender::Js, &ranged[..]),
        (Contender::MapReduce, Contender::JsDirect, &all),
        (Contender::Spark, Contender::Python, &["words"]),
        (Contender::Pig, Contender::Native, &["words"]),
        (Contender::Native, Contender::Floor, &ranged),
        (Contender::Native, Contender::Floor, &all),
    ] {
        let line = |mean| {
            format!("| {} | {} | {} | {mean:.2} |", slower.title(), faster.title(), jobs.join(", "))
        };
        lines.extend(ratio(rows, jobs, slower, faster).map(line));
    }
    lines.join("\n")
}

/// The geometric mean, over `jobs`, of the time of `slower` over that of `faster`, if all of them were run.
fn ratio(rows: &[Row], jobs: &[&str], slower: Contender, faster: Contender) -> Option<f64> {
    let seconds = |job, contender| {
        rows.iter()
            .find(|row| row.job == job && row.contender == contender)
            .map(|row| row.figures.seconds)
    };
    let product: Option<f64> =
        jobs.iter().map(|&job| Some(seconds(job, slower)? / seconds(job, faster)?)).product();
    product.map(|product| product.powf(1.0 / jobs.len() as f64))
}
