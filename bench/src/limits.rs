//! How Shardmill behaves at its extremes: the smallest job, more data, more slots, and shuffles far beyond its memory.

use std::{path::PathBuf, time::Instant};

use bson::{Document, doc};
use shardmill_common::{Failure, Result};
use shardmill_sandbox::{Launcher, Mill, Servers, host};
use tokio::process::Command;

use crate::{
    contenders::{connect, output_of},
    data::DATABASE,
    meter,
};

const SUM: &str = "function reduce(key, values) { return Array.sum(values); }";
const SIZES: [i32; 4] = [100, 10_000, 200_000, 2_000_000];

pub async fn measure() -> Result<String> {
    let launcher = Launcher::new()?;
    let mut servers = Servers::new(&launcher);
    servers.cache_gigabytes = 2.0;
    let server = servers.standalone("standalone", &host(0)).await?;
    let database = connect(&server).await?;
    for size in SIZES {
        let documents = (0..size).map(|n| doc! {"_id": n, "n": n, "text": format!("{n:040}")});
        database
            .collection::<Document>(&format!("of{size}"))
            .insert_many(documents)
            .await
            .map_err(Failure::refused)?;
    }
    let (mut lines, [tiny, small, medium, large]) =
        (vec!["| Measure | Result |\n|---|---|".to_owned()], SIZES);
    let mut note = |what: &str, result: String| lines.push(format!("| {what} | {result} |"));
    let count = format!("function map() {{ emit(this.n % 1000, 1); }} {SUM}");

    let rig = Rig::start(&server, 2).await?;
    note("An idle worker", format!("{:.0} MiB", meter::peak_mebibytes(&[rig.worker])));
    note(
        "A job over 100 documents",
        format!("{:.0} ms", 1000.0 * rig.median(9, &count, tiny, tiny.into()).await?.0),
    );
    for size in [medium, large] {
        note(
            &format!("Counting {size} documents"),
            describe(rig.median(3, &count, size, size.into()).await?),
        );
    }
    let heavy = format!(
        "function map() {{ for (var i = 0; i < 1000; i++); emit(this.n % 1000, 1); }} {SUM}"
    );
    let one = Rig::start(&server, 1).await?.median(3, &heavy, medium, medium.into()).await?.0;
    let two = rig.median(3, &heavy, medium, medium.into()).await?.0;
    note(
        "A CPU-bound map, one slot and two",
        format!("{one:.1} s and {two:.1} s: {:.2} times", one / two),
    );

    let wide = "var noise = ''; while (noise.length < 1e6) noise += Math.random().toString(36).slice(2);
        function map() { for (var i = 0; i < 250; i++) emit((this.n + i) % 5000, noise.substr(Math.random() * 9e5, 1000)); }
        function reduce(key, texts) { return texts.reduce((total, text) => total + text.length, 0); }";
    note(
        "A shuffle of 2.5 GB",
        describe(rig.run(wide, small, 2_500_000_000, &["shardmill.combine=never"]).await?),
    );
    let hot = "function map() { for (var i = 0; i < 1000; i++) emit('hot', {n: 1}); }
        function reduce(key, values) { return {n: values.reduce((total, value) => total + value.n, 0)}; }
        function finalize(key, value) { return value.n; }";
    note("One key with 10 million values", describe(rig.run(hot, small, 10_000_000, &[]).await?));
    Ok(lines.join("\n"))
}

fn describe((seconds, mebibytes): (f64, f64)) -> String {
    format!("{seconds:.2} s, peak {mebibytes:.0} MiB")
}

/// A coordinator and one worker of 256 MiB, beside a standalone.
struct Rig {
    _launcher: Launcher,
    binary: PathBuf,
    coordinator: String,
    worker: u32,
    server: String,
}

impl Rig {
    async fn start(server: &str, slots: u32) -> Result<Self> {
        let (launcher, binary) =
            (Launcher::new()?, std::env::current_exe()?.with_file_name("shardmill"));
        let mut mill = Mill::start(&launcher, &binary, &[]).await?;
        mill.add_worker(
            &launcher,
            &host(0),
            &["--slots", &slots.to_string(), "--memory", "256MiB"],
        )
        .await?;
        Ok(Self {
            _launcher: launcher,
            binary,
            worker: mill.workers[0].id,
            coordinator: mill.url,
            server: server.into(),
        })
    }

    async fn median(&self, runs: usize, script: &str, size: i32, total: i64) -> Result<(f64, f64)> {
        let mut all = Vec::new();
        for _ in 0..runs {
            all.push(self.run(script, size, total, &[]).await?);
        }
        all.sort_by(|a, b| a.0.total_cmp(&b.0));
        Ok(all[runs / 2])
    }

    /// The seconds and the worker's peak memory for a job whose values must add up to `total`.
    async fn run(
        &self,
        script: &str,
        size: i32,
        total: i64,
        settings: &[&str],
    ) -> Result<(f64, f64)> {
        let input = format!("mongodb://{}/{DATABASE}.of{size}", self.server);
        let mut command = Command::new(&self.binary);
        command.args(["run", "--coordinator", &self.coordinator, "--input", &input]);
        command.args(
            [&*format!("shardmill.script={script}")]
                .iter()
                .chain(settings)
                .flat_map(|setting| ["-D", setting]),
        );
        meter::forget_peaks(&[self.worker]);
        let started = Instant::now();
        let results = output_of(&mut command).await?;
        let figures = (started.elapsed().as_secs_f64(), meter::peak_mebibytes(&[self.worker]));
        let value = |line| {
            shardmill_common::json::parse_relaxed(line)
                .ok()?
                .get("value")?
                .to_string()
                .parse::<f64>()
                .ok()
        };
        match results.lines().map(value).sum::<Option<f64>>() {
            Some(found) if found == total as f64 => Ok(figures),
            found => Err(Failure::data(format!("the results add up to {found:?}, not {total}"))),
        }
    }
}
