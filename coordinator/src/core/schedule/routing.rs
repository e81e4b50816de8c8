//! Chooses the route by which a worker reads or writes for a task.
//!
//! A connector ranks its routes. This only passes over those that have failed.

use shardmill_common::{
    ids::{TaskId, WorkerId},
    plan::{Route, Routes},
};

use super::{exclusions::Exclusions, retries::Retries};

/// After this many failures, a read stops relying on one particular server. One failure is not
/// enough, since any other route reads over the network.
const FAILURES_BEFORE_REROUTING: u64 = 2;

pub struct RouteChooser<'a> {
    pub routes: &'a Routes,
    /// The route that the worker takes while nothing fails.
    pub usual: Route,
    pub worker: WorkerId,
    pub exclusions: &'a Exclusions,
    pub retries: &'a Retries,
}

impl RouteChooser<'_> {
    pub fn for_reading(&self, task: TaskId) -> Route {
        match self.retries.safer_route(task) {
            Some(Route::Default) => self.reachable(&Route::Default),
            // Any other route would be inexact again.
            Some(safer) => safer.clone(),
            None if self.retries.failures(task) >= FAILURES_BEFORE_REROUTING => {
                self.reachable(&Route::Default)
            }
            None => self.reachable(&self.usual),
        }
    }

    pub fn for_writing(&self, task: TaskId) -> Route {
        let has_failed = self.retries.failures(task) > 0;
        self.reachable(if has_failed { &Route::Default } else { &self.usual })
    }

    /// `wanted`, unless the worker could not reach it lately. Then the default route, or a spare.
    fn reachable(&self, wanted: &Route) -> Route {
        let mut candidates = [wanted, &Route::Default].into_iter().chain(&self.routes.spares);
        let open = candidates.find(|route| !self.exclusions.is_closed(self.worker, route));
        open.cloned().unwrap_or(Route::Default)
    }
}
