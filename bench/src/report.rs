//! The figures, as Markdown tables.

use crate::contenders::Contender;

#[derive(Clone, Copy)]
pub struct Figures {
    pub seconds: f64,
    pub database_cpu_seconds: f64,
    pub worker_cpu_seconds: f64,
    pub worker_mebibytes: f64,
}

/// The median run of one job by one contender.
pub struct MedianRun {
    pub job: &'static str,
    pub contender: Contender,
    pub figures: Figures,
}

/// The geometric mean, over `jobs`, of the time of `slower` over that of `faster`.
struct TimeRatio<'a> {
    slower: Contender,
    faster: Contender,
    jobs: &'a [&'a str],
}

const SIMPLE_JOBS: &[&str] = &["words", "years", "users", "years_hashed"];
const REALISTIC_JOBS: &[&str] = &["sections", "latest"];
const HEADLINES: [TimeRatio; 10] = [
    TimeRatio { slower: Contender::MapReduce, faster: Contender::Js, jobs: SIMPLE_JOBS },
    TimeRatio { slower: Contender::MapReduce, faster: Contender::JsDirect, jobs: SIMPLE_JOBS },
    TimeRatio { slower: Contender::MapReduce, faster: Contender::Js, jobs: REALISTIC_JOBS },
    TimeRatio { slower: Contender::MapReduce, faster: Contender::JsDirect, jobs: REALISTIC_JOBS },
    TimeRatio { slower: Contender::MapReduce, faster: Contender::JsDirect, jobs: &["merge"] },
    TimeRatio { slower: Contender::JsPlain, faster: Contender::Js, jobs: SIMPLE_JOBS },
    TimeRatio { slower: Contender::SparkConnector, faster: Contender::Js, jobs: SIMPLE_JOBS },
    TimeRatio { slower: Contender::Spark, faster: Contender::Python, jobs: &["words"] },
    TimeRatio { slower: Contender::Pig, faster: Contender::Native, jobs: &["words"] },
    TimeRatio { slower: Contender::Native, faster: Contender::Baseline, jobs: SIMPLE_JOBS },
];

impl TimeRatio<'_> {
    /// `None` unless both contenders ran all of the jobs.
    fn value(&self, timings: &[MedianRun]) -> Option<f64> {
        let seconds = |job, contender| {
            let found = timings.iter().find(|it| it.job == job && it.contender == contender);
            Some(found?.figures.seconds)
        };
        let mut product = 1.0;
        for &job in self.jobs {
            product *= seconds(job, self.slower)? / seconds(job, self.faster)?;
        }
        Some(product.powf(1.0 / self.jobs.len() as f64))
    }
}

pub fn tables(timings: &[MedianRun]) -> String {
    format!("{}\n\n{}", every_figure(timings), headlines(timings))
}

fn every_figure(timings: &[MedianRun]) -> String {
    let mut lines = vec![
        "| Job | Run by | Seconds | Times as fast as mapReduce | Database CPU, s | Worker CPU, s \
         | Worker peak, MiB |"
            .to_owned(),
        "|---|---|--:|--:|--:|--:|--:|".to_owned(),
    ];
    for &MedianRun { job, contender, figures } in timings {
        let speed_up = TimeRatio { slower: Contender::MapReduce, faster: contender, jobs: &[job] };
        let speed_up = speed_up.value(timings).map(|ratio| format!("{ratio:.1}"));
        let worker_cells = if contender.is_shardmill() {
            format!("{:.2} | {:.0}", figures.worker_cpu_seconds, figures.worker_mebibytes)
        } else {
            "|".into()
        };
        lines.push(format!(
            "| {job} | {} | {:.2} | {} | {:.1} | {worker_cells} |",
            contender.title(),
            figures.seconds,
            speed_up.unwrap_or_default(),
            figures.database_cpu_seconds,
        ));
    }
    lines.join("\n")
}

fn headlines(timings: &[MedianRun]) -> String {
    let mut lines = vec![
        "| Time of | Over that of | Jobs | Geometric mean |".to_owned(),
        "|---|---|---|--:|".to_owned(),
    ];
    for ratio in HEADLINES {
        if let Some(mean) = ratio.value(timings) {
            lines.push(format!(
                "| {} | {} | {} | {mean:.2} |",
                ratio.slower.title(),
                ratio.faster.title(),
                ratio.jobs.join(", ")
            ));
        }
    }
    lines.join("\n")
}
