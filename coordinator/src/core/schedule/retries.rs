//! What has gone wrong for each task, and the bounds on trying again.

use std::{collections::BTreeMap, time::Duration};

use shardmill_common::{Failure, Result, ids::TaskId, plan::Route};

/// The wait after a task's first failure. It doubles with each further one.
const FIRST_BACK_OFF: Duration = Duration::from_millis(500);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(30);
/// Losing a worker, a disk or a gateway is seldom the task's fault, but a task that meets nothing
/// else must end.
const MAX_LOSSES: u64 = 10;
/// A connector has only a few routes, each safer than the last. More than this is a circle.
const MAX_SAFER_ROUTES: u32 = 4;

/// Most tasks never fail, and have no entry.
#[derive(Default)]
pub struct Retries(BTreeMap<TaskId, TaskRetries>);

#[derive(Default)]
struct TaskRetries {
    failures: u64,
    losses: u64,
    /// The route to read by, after another could not be shown to be exact.
    safer_route: Option<Route>,
    safer_routes_taken: u32,
}

impl Retries {
    pub fn failures(&self, task: TaskId) -> u64 {
        self.0.get(&task).map_or(0, |retries| retries.failures)
    }

    pub fn safer_route(&self, task: TaskId) -> Option<&Route> {
        self.0.get(&task)?.safer_route.as_ref()
    }

    /// Returns how long the task should wait, or fails once it has failed `allowed` times.
    pub fn count_failure(
        &mut self,
        task: TaskId,
        allowed: u64,
        cause: &Failure,
    ) -> Result<Duration> {
        let retries = self.0.entry(task).or_default();
        retries.failures += 1;
        let failures = retries.failures;
        if failures >= allowed {
            return Err(cause
                .clone()
                .during(format_args!("a task failed {failures} times, last with")));
        }
        let doublings = (failures - 1).min(16);
        Ok((FIRST_BACK_OFF * (1 << doublings)).min(LONGEST_BACK_OFF))
    }

    /// For work that was lost through no fault of the task's.
    pub fn count_loss(&mut self, task: TaskId, cause: &str) -> Result<()> {
        let retries = self.0.entry(task).or_default();
        retries.losses += 1;
        if retries.losses >= MAX_LOSSES {
            return Err(Failure::unavailable(format!(
                "a task's work was lost {MAX_LOSSES} times, last because {cause}"
            )));
        }
        Ok(())
    }

    pub fn may_take_safer_route(&self, task: TaskId) -> bool {
        self.0.get(&task).is_none_or(|retries| retries.safer_routes_taken < MAX_SAFER_ROUTES)
    }

    pub fn take_safer_route(&mut self, task: TaskId, route: Route) {
        let retries = self.0.entry(task).or_default();
        retries.safer_route = Some(route);
        retries.safer_routes_taken += 1;
    }
}
