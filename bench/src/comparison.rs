//! The main benchmark: each workload, by each contender.

use std::collections::BTreeSet;

use bson::Document;
use shardmill_common::Result;
use shardmill_sandbox::Launcher;

use crate::{
    contenders::{Arena, Contender},
    meter,
    report::{Figures, MedianRun},
    results,
    shardmill::{Shardmill, WorkerSize},
    testbed::Testbed,
    workloads::Workload,
};

pub async fn measure(
    workloads: &[Workload],
    contenders: &[Contender],
    scale: f64,
    runs: u32,
) -> Result<Vec<MedianRun>> {
    let launcher = Launcher::new()?;
    let testbed = Testbed::start(&launcher, scale).await?;
    let datasets: BTreeSet<_> = workloads.iter().map(|workload| workload.dataset).collect();
    for dataset in datasets {
        dataset.load(&testbed).await?;
    }
    testbed.checkpoint().await?;
    let shardmill = Shardmill::start(&testbed.cluster.hosts(), WorkerSize::SHIPPED).await?;
    let arena = Arena { testbed: &testbed, shardmill: &shardmill };

    let mut timings = Vec::new();
    for workload in workloads {
        // This also brings the collection into the cache.
        testbed.aggregate(workload.dataset.name(), &workload.pipeline, false).await?;
        let answer = testbed.take_output().await?;

        let contenders: Vec<_> =
            contenders.iter().copied().filter(|it| it.can_run(workload)).collect();
        // Contenders take turns, so that a slow minute does not fall on one of them.
        let mut runs_of_each = vec![Vec::new(); contenders.len()];
        for _ in 0..runs {
            for (&contender, own_runs) in contenders.iter().zip(&mut runs_of_each) {
                own_runs.push(run_once(&arena, contender, workload, &answer).await?);
            }
        }
        for (&contender, own_runs) in contenders.iter().zip(&runs_of_each) {
            let figures = results::median(own_runs, |figures| figures.seconds);
            timings.push(MedianRun { job: workload.name, contender, figures });
        }
    }
    Ok(timings)
}

async fn run_once(
    arena: &Arena<'_>,
    contender: Contender,
    workload: &Workload,
    answer: &[Document],
) -> Result<Figures> {
    if workload.merges {
        arena.testbed.fill_output(answer).await?;
    }
    let servers = arena.testbed.server_ids();
    let workers = arena.shardmill.worker_ids();
    meter::forget_peaks(&workers);
    let servers_cpu_before = meter::cpu_seconds(&servers);
    let workers_cpu_before = meter::cpu_seconds(&workers);

    let seconds = arena.run(contender, workload, answer).await?;
    let figures = Figures {
        seconds,
        database_cpu_seconds: meter::cpu_seconds(&servers) - servers_cpu_before,
        worker_cpu_seconds: meter::cpu_seconds(&workers) - workers_cpu_before,
        worker_mebibytes: meter::peak_mebibytes(&workers),
    };

    let run = format!("{}, {}", workload.name, contender.title());
    eprintln!("{run}: {seconds:.2} s");
    results::check(&arena.testbed.take_output().await?, answer, &run)?;
    Ok(figures)
}
