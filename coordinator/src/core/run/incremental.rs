//! Takes an incremental job from one of its [rounds](crate::core::rounds) to the next.

use std::time::Duration;

use super::Run;
use crate::core::{
    commit::{Commit, CommitPhase, CommitStart, Ending},
    context::EventContext,
    graph::TaskGraph,
    report,
    rounds::{RoundKind, Rounds},
};

impl Run {
    pub(super) fn round(&self) -> Option<RoundKind> {
        self.rounds.as_ref().map(|rounds| rounds.present)
    }

    pub(super) fn has_next_round(&self) -> bool {
        self.rounds.as_ref().is_some_and(Rounds::has_next)
    }

    /// Replaces a round that is over, and begins one that is due.
    pub(super) fn advance_rounds(&mut self, context: &mut EventContext) {
        if self.has_next_round() && self.is_closed_and_released(context.now) {
            self.turn(context);
        }
        if let Some(rounds) = &mut self.rounds
            && matches!(self.commit.phase(), CommitPhase::Resting)
        {
            if rounds.is_cancelled {
                self.commit.cancel();
            } else if rounds.is_due(context.now) && !self.throttle.is_paused() {
                rounds.begin(context.now);
                self.commit.plan();
            }
            self.settle(context);
        }
    }

    pub(super) fn refreshed(&mut self, state_bytes: u64) {
        if let Some(rounds) = &mut self.rounds {
            rounds.state_bytes = state_bytes;
        }
        self.commit.end_refresh();
    }

    pub(super) fn ask_for_build(&mut self, cause: Option<&str>) {
        if let Some(Err(failure)) = self.rounds.as_mut().map(|rounds| rounds.ask_for_build(cause)) {
            return self.commit.fail(failure);
        }
        if let Some(cause) = cause {
            self.warnings.add(format!("the target had to be rebuilt, because {cause}"));
        }
        self.commit.end_refresh();
    }

    /// Returns whether another round follows.
    pub(super) fn end_round(&mut self, ending: &Ending, now: Duration) -> bool {
        let goes_on = self.rounds.as_mut().is_some_and(|rounds| rounds.end(ending, now));
        if let (true, Ending::Failed(failure)) = (goes_on, ending) {
            let warning = "a refresh failed, and was tried again later";
            self.warnings.add_with_first_cause(warning, &failure.message);
        }
        goes_on
    }

    fn turn(&mut self, context: &EventContext) {
        if self.round() == Some(RoundKind::Build) {
            self.last_build = Some(report::detail(&self.view(context.now)));
        }
        self.earlier_rounds = report::rounds_so_far(&self.view(context.now));
        self.rounds.iter_mut().for_each(Rounds::turn);
        let is_refresh = self.round() == Some(RoundKind::Refresh);
        self.commit = Commit::new(&self.job, CommitStart::Round { is_refresh });
        self.graph = TaskGraph::default();
        self.scheduler.start_over(context.pool);
        self.throttle.set_lagging(None);
        self.history.start_over(context.now);
        self.has_reduce = self.job.stages.iter().map(|stage| stage.reduce.has_reduce()).collect();
        self.release_deadline = Duration::MAX;
    }
}
