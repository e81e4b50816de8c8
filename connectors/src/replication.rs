//! Watches the replicas of all of a job's targets.

use futures_util::future::join_all;
use shardmill_common::job::Job;

use crate::{
    registry::Connectors,
    sink::{Lag, LagProbe},
};

pub struct ReplicationWatch {
    /// One for each deployment.
    probes: Vec<Box<dyn LagProbe>>,
}

impl ReplicationWatch {
    /// `None` if no target has replicas whose lag can be seen.
    pub async fn open(connectors: &Connectors, job: &Job, job_label: &str) -> Option<Self> {
        let sinks: Vec<_> =
            job.outputs().filter_map(|output| connectors.sink(output, job_label).ok()).collect();
        let opened = join_all(sinks.iter().map(|sink| sink.lag_probe())).await;
        let mut probes: Vec<Box<dyn LagProbe>> = Vec::new();
        for probe in opened.into_iter().flatten() {
            if probes.iter().all(|known| known.deployment() != probe.deployment()) {
                probes.push(probe);
            }
        }
        if probes.is_empty() { None } else { Some(Self { probes }) }
    }

    /// The replica that is furthest behind, if any answers.
    pub async fn worst(&self) -> Option<Lag> {
        let lags = join_all(self.probes.iter().map(|probe| probe.worst())).await;
        lags.into_iter().flatten().max()
    }
}
