//! The workers and routes that have failed a job lately, which it does without for a while.

use std::{collections::BTreeMap, time::Duration};

use shardmill_common::{ids::WorkerId, plan::Route};

/// Long enough to get work done elsewhere, and short enough that a mended host soon reads locally
/// again.
const EXCLUDED_FOR: Duration = Duration::from_secs(60);
/// One failure may be anyone's.
const STRIKES_TO_EXCLUDE: u32 = 2;

#[derive(Default)]
pub struct Exclusions {
    strikes: BTreeMap<WorkerId, u32>,
    /// Each with the time at which it gets another chance.
    workers: BTreeMap<WorkerId, Duration>,
    routes: BTreeMap<WorkerId, Vec<ClosedRoute>>,
}

struct ClosedRoute {
    route: Route,
    until: Duration,
}

impl Exclusions {
    pub fn is_excluded(&self, worker: WorkerId) -> bool {
        self.workers.contains_key(&worker)
    }

    /// Holds a failure against a worker. Returns whether it has had enough to be excluded.
    pub fn strike(&mut self, worker: WorkerId) -> bool {
        let strikes = self.strikes.entry(worker).or_default();
        *strikes += 1;
        *strikes >= STRIKES_TO_EXCLUDE
    }

    pub fn exclude(&mut self, worker: WorkerId, now: Duration) {
        self.workers.insert(worker, now + EXCLUDED_FOR);
    }

    /// Whether a worker has lately failed to reach this route, or another through its gateway.
    pub fn is_closed(&self, worker: WorkerId, route: &Route) -> bool {
        let leads_there = |closed: &ClosedRoute| match route.gateway() {
            Some(gateway) => closed.route.gateway() == Some(gateway),
            None => closed.route == *route,
        };
        self.routes.get(&worker).is_some_and(|routes| routes.iter().any(leads_there))
    }

    pub fn close(&mut self, worker: WorkerId, route: &Route, now: Duration) {
        let closed = ClosedRoute { route: route.clone(), until: now + EXCLUDED_FOR };
        self.routes.entry(worker).or_default().push(closed);
    }

    /// Ends the exclusions that have lasted long enough. Returns the workers that this frees.
    pub fn expire(&mut self, now: Duration) -> Vec<WorkerId> {
        for routes in self.routes.values_mut() {
            routes.retain(|closed| now < closed.until);
        }
        self.workers.extract_if(.., |_, until| *until <= now).map(|(worker, _)| worker).collect()
    }

    /// Ends every worker's exclusion, and returns those workers.
    pub fn readmit_all(&mut self) -> Vec<WorkerId> {
        std::mem::take(&mut self.workers).into_keys().collect()
    }
}
