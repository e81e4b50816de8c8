//! What an incremental job does next. It runs in *rounds*, each of which is like a job of its own.
//!
//! ```text
//!                ┌── no usable state ──► Build
//!   start ──► Refresh ◄────────────────────┘
//!                └── current ──► the end or, if it follows its input, another Refresh
//! ```
//!
//! A build is always followed by a refresh, which takes in what changed while it ran. No round is
//! stored: the target's own state says where to go on, so a new leader just starts with a refresh.

use std::time::Duration;

use shardmill_common::{Failure, job::Incremental};

use super::commit::Ending;

/// If a state is outdated as soon as it is built, building again will not help for long.
const MAX_BUILDS_IN_A_ROW: u32 = 3;
/// With the pauses between them, this outlasts a database that is down for half an hour.
const MAX_FAILURES_IN_A_ROW: u32 = 64;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RoundKind {
    Refresh,
    Build,
}

#[derive(Debug)]
pub struct Rounds {
    mode: Incremental,
    pub present: RoundKind,
    /// When the present one is due, and then when it began.
    start: Duration,
    /// The one to follow, and when. It is known once the present one has an ending.
    next: Option<(RoundKind, Duration)>,
    needs_build: bool,
    builds_in_a_row: u32,
    failures_in_a_row: u32,
    /// The present round may be past stopping, so the next one ends the job.
    pub is_cancelled: bool,

    /// When the last refresh that succeeded began.
    pub current_to: Option<Duration>,
    pub state_bytes: u64,
    pub builds: u64,
    pub refreshes: u64,
}

impl Rounds {
    pub fn new(mode: Incremental) -> Self {
        Self {
            mode,
            present: RoundKind::Refresh,
            start: Duration::ZERO,
            next: None,
            needs_build: false,
            builds_in_a_row: 0,
            failures_in_a_row: 0,
            is_cancelled: false,
            current_to: None,
            state_bytes: 0,
            builds: 0,
            refreshes: 0,
        }
    }

    pub fn follows(&self) -> bool {
        self.mode != Incremental::Refresh
    }

    pub fn has_next(&self) -> bool {
        self.next.is_some()
    }

    pub fn is_due(&self, now: Duration) -> bool {
        now >= self.start
    }

    pub fn begin(&mut self, now: Duration) {
        self.start = now;
    }

    /// The present refresh has found that it cannot be done. It fails if no build should be tried.
    pub fn ask_for_build(&mut self, cause: Option<&str>) -> Result<(), Failure> {
        if self.builds_in_a_row == MAX_BUILDS_IN_A_ROW {
            let cause = cause.unwrap_or("its state was removed");
            return Err(Failure::data(format!(
                "the target was built {MAX_BUILDS_IN_A_ROW} times, and could not be refreshed \
                 afterwards, because {cause}"
            )));
        }
        self.needs_build = true;
        Ok(())
    }

    /// Decides what follows the present round. Returns whether anything does.
    pub fn end(&mut self, ending: &Ending, now: Duration) -> bool {
        let needs_build = std::mem::take(&mut self.needs_build);
        self.next = match (ending, self.present) {
            (Ending::Succeeded, RoundKind::Refresh) if needs_build => Some((RoundKind::Build, now)),
            (Ending::Succeeded, RoundKind::Refresh) => self.after_refresh(),
            (Ending::Succeeded, RoundKind::Build) => {
                self.builds += 1;
                self.builds_in_a_row += 1;
                Some((RoundKind::Refresh, now))
            }
            (Ending::Failed(failure), _) if self.outlasts(failure) => {
                let pause = FIRST_PAUSE.saturating_mul(1 << self.failures_in_a_row.min(16));
                self.failures_in_a_row += 1;
                Some((RoundKind::Refresh, now + pause.min(LONGEST_PAUSE)))
            }
            _ => None,
        };
        self.has_next()
    }

    /// Makes the next round the present one.
    pub fn turn(&mut self) {
        if let Some((round, due)) = self.next.take() {
            (self.present, self.start) = (round, due);
        }
    }

    fn after_refresh(&mut self) -> Option<(RoundKind, Duration)> {
        self.refreshes += 1;
        self.current_to = Some(self.start);
        (self.builds_in_a_row, self.failures_in_a_row) = (0, 0);
        match self.mode {
            Incremental::Refresh => None,
            Incremental::Follow { interval } => Some((RoundKind::Refresh, self.start + interval)),
        }
    }

    /// A job that has never worked more likely has a wrong address than a passing fault.
    fn outlasts(&self, failure: &Failure) -> bool {
        self.follows()
            && self.refreshes > 0
            && failure.kind.may_pass()
            && self.failures_in_a_row < MAX_FAILURES_IN_A_ROW
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn next_after(rounds: &mut Rounds, ending: &Ending) -> Option<RoundKind> {
        rounds.end(ending, SECOND).then(|| {
            rounds.turn();
            rounds.present
        })
    }

    #[test]
    fn a_build_is_followed_by_a_refresh_and_is_not_repeated_for_ever() {
        let mut rounds = Rounds::new(Incremental::Refresh);
        while rounds.ask_for_build(Some("of the oplog")).is_ok() {
            assert_eq!(next_after(&mut rounds, &Ending::Succeeded), Some(RoundKind::Build));
            assert_eq!(next_after(&mut rounds, &Ending::Succeeded), Some(RoundKind::Refresh));
        }
        assert_eq!((rounds.builds, rounds.current_to), (MAX_BUILDS_IN_A_ROW.into(), None));
    }

    #[test]
    fn a_follower_outlasts_only_passing_faults_and_only_so_many() {
        let down = Ending::Failed(Failure::unavailable("no primary"));
        let mut rounds = Rounds::new(Incremental::Follow { interval: 5 * SECOND });
        assert_eq!(next_after(&mut rounds, &down), None);

        rounds.begin(SECOND);
        assert_eq!(next_after(&mut rounds, &Ending::Succeeded), Some(RoundKind::Refresh));
        assert!(!rounds.is_due(5 * SECOND) && rounds.is_due(6 * SECOND));
        assert_eq!(next_after(&mut rounds, &Ending::Failed(Failure::job_code("threw"))), None);
        let outlasted = std::iter::from_fn(|| next_after(&mut rounds, &down)).count();
        assert_eq!(outlasted, MAX_FAILURES_IN_A_ROW as usize);
    }
}
