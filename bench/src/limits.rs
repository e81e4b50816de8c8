//! How Shardmill behaves at its extremes: the smallest job, more data, more slots, and shuffles far
//! beyond its memory. One worker runs beside a standalone.

use std::{fmt, time::Instant};

use bson::doc;
use shardmill_common::{Failure, Result, json};
use shardmill_sandbox::{Launcher, Servers, host};

use crate::{
    meter, results,
    shardmill::{Shardmill, WorkerSize},
    testbed::{DATABASE, connect},
};

const TINY: i32 = 100;
const SMALL: i32 = 10_000;
const MEDIUM: i32 = 200_000;
const LARGE: i32 = 2_000_000;

/// Small, so that the large jobs must spill.
const WORKER: WorkerSize = WorkerSize { memory: "256MiB", ..WorkerSize::SHIPPED };

const COUNT: &str = "
    function map() { emit(this.n % 1000, 1); }
    function reduce(key, values) { return Array.sum(values); }";
const SLOW_COUNT: &str = "
    function map() { for (var i = 0; i < 1000; i++); emit(this.n % 1000, 1); }
    function reduce(key, values) { return Array.sum(values); }";
const WIDE_SHUFFLE: &str = "
    var noise = '';
    while (noise.length < 1e6) noise += Math.random().toString(36).slice(2);
    function map() {
        for (var i = 0; i < 250; i++)
            emit((this.n + i) % 5000, noise.substr(Math.random() * 9e5, 1000));
    }
    function reduce(key, texts) { return texts.reduce((total, text) => total + text.length, 0); }";
const HOT_KEY: &str = "
    function map() { for (var i = 0; i < 1000; i++) emit('hot', {n: 1}); }
    function reduce(key, values) {
        return {n: values.reduce((total, value) => total + value.n, 0)};
    }
    function finalize(key, value) { return value.n; }";

pub async fn measure() -> Result<String> {
    let launcher = Launcher::new()?;
    let mut servers = Servers::new(&launcher);
    servers.cache_gigabytes = 2.0;
    let server = servers.standalone("standalone", &host(0)).await?;
    load(&server).await?;

    let mut lines = vec!["| Measure | Result |".to_owned(), "|---|---|".to_owned()];
    let mut note = |what: &str, result: String| lines.push(format!("| {what} | {result} |"));
    let rig = Rig::start(&server, WORKER).await?;
    let idle_mebibytes = meter::peak_mebibytes(&rig.shardmill.worker_ids());
    note("An idle worker", format!("{idle_mebibytes:.0} MiB"));

    let tiny = rig.median(9, &LimitJob::counting(COUNT, TINY)).await?;
    note("A job over 100 documents", format!("{:.0} ms", 1000.0 * tiny.seconds));
    for documents in [MEDIUM, LARGE] {
        let cost = rig.median(3, &LimitJob::counting(COUNT, documents)).await?;
        note(&format!("Counting {documents} documents"), cost.to_string());
    }

    let slow = LimitJob::counting(SLOW_COUNT, MEDIUM);
    let one_slot = WorkerSize { slots: 1, ..WORKER };
    let one = Rig::start(&server, one_slot).await?.median(3, &slow).await?.seconds;
    let two = rig.median(3, &slow).await?.seconds;
    let speed_up = format!("{one:.1} s and {two:.1} s: {:.2} times", one / two);
    note("A CPU-bound map, one slot and two", speed_up);

    let wide = LimitJob { script: WIDE_SHUFFLE, documents: SMALL, total: 2.5e9, combine: "never" };
    note("A shuffle of 2.5 GB", rig.run(&wide).await?.to_string());
    let hot = LimitJob { script: HOT_KEY, documents: SMALL, total: 1e7, combine: "auto" };
    note("One key with 10 million values", rig.run(&hot).await?.to_string());
    Ok(lines.join("\n"))
}

/// A collection of each size, named as in `of100`.
async fn load(server: &str) -> Result<()> {
    let database = connect(server).await?;
    for size in [TINY, SMALL, MEDIUM, LARGE] {
        let documents = (0..size).map(|n| doc! {"_id": n, "n": n, "text": format!("{n:040}")});
        let collection = database.collection::<bson::Document>(&format!("of{size}"));
        collection.insert_many(documents).await.map_err(Failure::refused)?;
    }
    Ok(())
}

/// A job over the collection that has this many `documents`.
struct LimitJob {
    script: &'static str,
    documents: i32,
    /// What the values of its results must add up to.
    total: f64,
    combine: &'static str,
}

impl LimitJob {
    fn counting(script: &'static str, documents: i32) -> Self {
        Self { script, documents, total: documents.into(), combine: "auto" }
    }
}

#[derive(Clone, Copy)]
struct JobCost {
    seconds: f64,
    peak_mebibytes: f64,
}

impl fmt::Display for JobCost {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:.2} s, peak {:.0} MiB", self.seconds, self.peak_mebibytes)
    }
}

struct Rig<'a> {
    shardmill: Shardmill,
    server: &'a str,
}

impl<'a> Rig<'a> {
    async fn start(server: &'a str, size: WorkerSize) -> Result<Self> {
        Ok(Self { shardmill: Shardmill::start(&[&host(0)], size).await?, server })
    }

    async fn median(&self, runs: usize, job: &LimitJob) -> Result<JobCost> {
        let mut costs = Vec::new();
        for _ in 0..runs {
            costs.push(self.run(job).await?);
        }
        Ok(results::median(&costs, |cost| cost.seconds))
    }

    async fn run(&self, job: &LimitJob) -> Result<JobCost> {
        let input = format!("mongodb://{}/{DATABASE}.of{}", self.server, job.documents);
        let settings = [
            format!("shardmill.script={}", job.script),
            format!("shardmill.combine={}", job.combine),
        ];
        let workers = self.shardmill.worker_ids();
        meter::forget_peaks(&workers);
        let started = Instant::now();
        let output = self.shardmill.run_inline(&input, &settings).await?;
        let cost = JobCost {
            seconds: started.elapsed().as_secs_f64(),
            peak_mebibytes: meter::peak_mebibytes(&workers),
        };

        let value = |line| results::number(json::parse_relaxed(line).ok()?.get("value")?);
        let found: Option<f64> = output.lines().map(value).sum();
        if found != Some(job.total) {
            let total = job.total;
            return Err(Failure::data(format!("the results add up to {found:?}, not {total}")));
        }
        Ok(cost)
    }
}
