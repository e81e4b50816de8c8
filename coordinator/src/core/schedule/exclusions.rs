//! The workers and routes that have failed a job lately, which it does without for a while.

use std::{collections::BTreeMap, time::Duration};

use shardmill_common::{Failure, ids::WorkerId, plan::Route};

use super::{Turn, run::Run};

/// Long enough to get work done elsewhere, and short enough that a mended host soon reads locally again.
const AVOIDED_FOR: Duration = Duration::from_secs(60);
/// One failure may be anyone's.
const STRIKES_TO_SET_ASIDE: u32 = 2;

#[derive(Default)]
pub struct Suspects {
    strikes: BTreeMap<WorkerId, u32>,
    /// Each with the time at which it gets another chance.
    aside: BTreeMap<WorkerId, Duration>,
    closed: BTreeMap<WorkerId, Vec<(Route, Duration)>>,
}

impl Suspects {
    pub fn is_aside(&self, worker: WorkerId) -> bool {
        self.aside.contains_key(&worker)
    }

    pub fn is_closed(&self, worker: WorkerId, route: &Route) -> bool {
        let leads_there = |closed: &Route| {
            closed == route || (route.router().is_some() && closed.router() == route.router())
        };
        self.closed
            .get(&worker)
            .is_some_and(|routes| routes.iter().any(|(closed, _)| leads_there(closed)))
    }

    /// Notes that a worker cannot reach MongoDB by a route.
    pub fn close(&mut self, worker: WorkerId, route: &Route, now: Duration) {
        if !self.is_closed(worker, route) {
            self.closed.entry(worker).or_default().push((route.clone(), now + AVOIDED_FOR));
        }
    }
}

impl Run {
    pub fn strike(&mut self, worker: WorkerId, failure: &Failure, turn: &Turn) {
        let strikes = self.suspects.strikes.entry(worker).or_default();
        *strikes += 1;
        if *strikes >= STRIKES_TO_SET_ASIDE {
            self.set_aside(worker, failure, turn);
        }
    }

    /// Returns whether the job now does without `worker`. It never does without its last one.
    pub fn set_aside(&mut self, worker: WorkerId, failure: &Failure, turn: &Turn) -> bool {
        if self.capable.len() > 1 && self.capable.contains_key(&worker) {
            let host =
                turn.pool.get(worker).map(|worker| worker.host.name.as_str()).unwrap_or_default();
            let warning = format!("the worker on {host} was set aside for a while");
            if !self.warnings.iter().any(|earlier| earlier.starts_with(&warning)) {
                self.warnings.push(format!("{warning}: {failure}"));
            }
            self.suspects.aside.insert(worker, turn.now + AVOIDED_FOR);
            self.pass_over(worker);
        }
        self.suspects.is_aside(worker)
    }

    /// Tries again whatever has been avoided for long enough, and any worker if there is no other.
    pub fn give_second_chances(&mut self, turn: &Turn) {
        let Suspects { aside, closed, .. } = &mut self.suspects;
        closed.values_mut().for_each(|routes| routes.retain(|(_, until)| turn.now < *until));
        let due: Vec<_> = aside
            .extract_if(.., |_, until| *until <= turn.now || self.capable.is_empty())
            .collect();
        due.into_iter().for_each(|(worker, _)| self.consider_worker(worker, turn.pool));
    }
}
