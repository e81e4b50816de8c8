//! The proxy's `/metrics`.

use std::sync::atomic::{AtomicU64, Ordering};

use shardmill_rpc::metrics::Metrics;

/// What became of a `mapReduce`. In shadow mode each is forwarded, and may also be compared.
#[derive(Clone, Copy)]
pub enum CommandOutcome {
    Ran,
    Failed,
    Forwarded,
    ShadowSame,
    ShadowDifferent,
    ShadowSkipped,
}

const OUTCOMES: [&str; 6] =
    ["ran", "failed", "forwarded", "shadow_same", "shadow_different", "shadow_skipped"];

#[derive(Default)]
pub struct OutcomeCounts([AtomicU64; OUTCOMES.len()]);

impl OutcomeCounts {
    pub fn count(&self, outcome: CommandOutcome) {
        self.0[outcome as usize].fetch_add(1, Ordering::Relaxed);
    }

    pub fn metrics(&self, connections: usize) -> Metrics {
        let mut metrics = Metrics::default();
        metrics.add("proxy_connections", "Connected clients.", connections as u64);
        let counts = self.0.iter().map(|count| count.load(Ordering::Relaxed));
        let counts = OUTCOMES.map(String::from).into_iter().zip(counts);
        metrics.add_by("proxy_map_reduces_total", "outcome", "mapReduce commands.", counts);
        metrics
    }
}
