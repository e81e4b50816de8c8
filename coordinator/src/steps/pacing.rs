//! Keeps a job's writes to what its throttle allows, and tells the throttle when replicas lag.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use shardmill_common::{Result, ids::JobId, job::Job};
use shardmill_connectors::{RateLimiter, ReplicationWatch};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::context::{CoreLink, StepContext};
use crate::core::Event;

const PROBE_LAG_EVERY: Duration = Duration::from_millis(500);

/// Gives publishing its share of the job's output rate.
pub struct PublishLimiter {
    pub core: Arc<dyn CoreLink>,
    pub job: JobId,
}

#[async_trait]
impl RateLimiter for PublishLimiter {
    async fn admit(&self, wanted: usize) -> Result<usize> {
        // Once the term has ended, the next leader is waiting for the target's lease.
        while let Some(admission) = self.core.admit_output(self.job, wanted as u64) {
            if admission.wait_microseconds > 0 {
                sleep(Duration::from_micros(admission.wait_microseconds)).await;
            }
            if admission.documents > 0 {
                return Ok(wanted.min(admission.documents as usize));
            }
        }
        Ok(wanted)
    }
}

/// Tells the core whenever a replica of one of the job's targets starts or stops lagging.
pub async fn watch_lag(context: StepContext, id: JobId, job: Arc<Job>, stop: CancellationToken) {
    let Some(max_lag) = job.options.max_lag else { return };
    let Some(watch) = ReplicationWatch::open(&context.connectors, &job, &job.label(id)).await
    else {
        return;
    };
    let mut was_behind = false;
    let mut reported = None;
    loop {
        let behind = watch.worst().await.filter(|lag| lag.behind > max_lag);
        let is_behind = behind.is_some();
        // After a quiet spell, the first write makes every replica look late for a moment.
        let lagging = if was_behind { behind.map(|lag| lag.member) } else { None };
        was_behind = is_behind;
        if lagging != reported {
            context.core.report(Event::Lag(id, lagging.clone()));
            reported = lagging;
        }
        if stop.run_until_cancelled(sleep(PROBE_LAG_EVERY)).await.is_none() {
            return;
        }
    }
}
