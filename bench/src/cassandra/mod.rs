//! Groups the rows of a Cassandra table, in each way that one might.

mod data;
mod drain;
mod locality;

use std::time::Instant;

pub use locality::measure as measure_locality;
use scylla::statement::Consistency;
use shardmill_common::{Failure, Result};
use shardmill_sandbox::{DEPLOYED_SLOTS, Launcher};
use tokio::process::Command;

use self::data::{EventsTable, GROUPING, LEVELS, check};
use crate::{
    meter, results,
    shardmill::{Shardmill, WorkerSize, output_of, seconds_printed_by},
};

#[derive(Clone, Copy, Debug)]
enum GroupingWay {
    Drain,
    Shardmill,
    Dsbulk,
    Spark,
}

pub async fn measure(scale: f64, runs: u32) -> Result<String> {
    let launcher = Launcher::new()?;
    let nodes = [0, 1, 2].map(shardmill_sandbox::CassandraNode::on);
    let events = EventsTable::start(&launcher, &nodes, scale).await?;
    let hosts: Vec<_> = events.cluster.hosts.iter().map(String::as_str).collect();
    let shardmill = Shardmill::start(&hosts, WorkerSize::SHIPPED).await?;
    let servers: Vec<_> = launcher.processes(|all| all.iter().map(|it| it.id).collect());

    let mut lines = vec![
        "| Level | Run by | Seconds | Nodes' CPU, s | Workers' CPU, s |".to_owned(),
        "|---|---|--:|--:|--:|".to_owned(),
    ];
    for level in LEVELS {
        // The nodes' compilers warm up on this.
        time(&events, &shardmill, GroupingWay::Drain, level).await?;
        for way in
            [GroupingWay::Drain, GroupingWay::Shardmill, GroupingWay::Dsbulk, GroupingWay::Spark]
        {
            let cpu = || [&servers, &shardmill.worker_ids()].map(|ids| meter::cpu_seconds(ids));
            let before = cpu();
            let mut times = Vec::new();
            for _ in 0..runs {
                times.push(time(&events, &shardmill, way, level).await?);
            }
            let [nodes, workers] = [0, 1].map(|it| (cpu()[it] - before[it]) / f64::from(runs));
            let seconds = results::median(&times, |seconds| *seconds);
            let line =
                format!("| {} | {way:?} | {seconds:.1} | {nodes:.1} | {workers:.1} |", level.0);
            eprintln!("{line}");
            lines.push(line);
        }
    }

    lines.extend(
        ["", "| Rows in one partition | A worker's peak, MiB |", "|--:|--:|"].map(Into::into),
    );
    for rows in [events.rows / 10, events.rows] {
        let table = events.load_one_partition(rows).await?;
        let fresh = Shardmill::start(&hosts, WorkerSize::SHIPPED).await?;
        check(&fresh.run_inline(&table, &[GROUPING.into()]).await?, rows)?;
        lines.push(format!("| {rows} | {:.0} |", meter::peak_mebibytes(&fresh.worker_ids())));
    }
    Ok(lines.join("\n"))
}

/// Returns the seconds that it took.
async fn time(
    events: &EventsTable,
    shardmill: &Shardmill,
    way: GroupingWay,
    (level, consistency): (&str, Consistency),
) -> Result<f64> {
    let (host, port) = (&events.cluster.hosts[0], events.cluster.port.to_string());
    let started = Instant::now();
    let rows = match way {
        GroupingWay::Drain => {
            let readers = events.cluster.hosts.len() * DEPLOYED_SLOTS as usize;
            drain::count_rows(&events.session, consistency, readers).await?
        }
        GroupingWay::Shardmill => {
            let settings = [GROUPING.into(), format!("cassandra.consistencylevel.read={level}")];
            check(&shardmill.run_inline(&events.uri("events"), &settings).await?, events.rows)?;
            events.rows
        }
        // It cannot group, so it only prints the two columns.
        GroupingWay::Dsbulk => {
            let jar = std::env::var("DSBULK_JAR").map_err(Failure::settings)?;
            let mut java = Command::new("java");
            java.args(["-jar", &jar, "unload", "-h", host, "-port", &port, "-cl", level]);
            java.args(["-query", "SELECT country, amount FROM bench.events", "-header", "false"]);
            java.args(["-maxErrors", "0", "-logDir"]).arg(shardmill.file_root());
            output_of(&mut java).await?.lines().count()
        }
        GroupingWay::Spark => {
            let python = std::env::var("SPARK_3_PYTHON").map_err(Failure::settings)?;
            let script = include_str!("../../spark_cassandra.py");
            let mut spark = Command::new(python);
            spark.args(["-c", script, host, &port, level, &events.rows.to_string()]);
            return seconds_printed_by(&mut spark).await;
        }
    };
    if rows != events.rows {
        return Err(Failure::data(format!("{way:?} read {rows} of {} rows", events.rows)));
    }
    Ok(started.elapsed().as_secs_f64())
}
