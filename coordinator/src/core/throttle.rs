//! How an operator slows a job down or holds it still.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use shardmill_common::{job::Rates, protocol::ToWorker};
use shardmill_proto::Admission;

use super::{
    Decision, Turn,
    run::{Phase, Run},
    stage::State,
};

/// A second's documents are admitted in this many parts, so that the load is even.
const PARTS_A_SECOND: u64 = 20;
/// Nothing is promised further ahead, so a new rate takes hold within about this long.
const LONGEST_PROMISE: Duration = Duration::from_millis(500);
/// How much unused time may be made up for. It covers the round trip of a lone reader.
const CREDIT: Duration = Duration::from_millis(100);
/// A job goes on at this rate beside a lagging secondary, which may never catch up.
const RATE_WHILE_LAGGING: u64 = 100;

/// What operators have set. It outlives a coordinator.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Brakes {
    pub is_paused: bool,
    pub rates: Rates,
}

#[derive(Clone, Copy, Debug)]
pub enum Order {
    Pause,
    Resume,
    /// `None` leaves a rate as it is.
    Rates {
        input: Option<u64>,
        output: Option<u64>,
    },
}

/// Spreads documents evenly over time, whoever asks.
#[derive(Default)]
pub struct Pacer {
    /// When all that has been admitted will have been paid for.
    free_at: Duration,
}

impl Pacer {
    /// `rate` must not be 0.
    pub fn admit(&mut self, now: Duration, rate: u64, wanted: u64) -> (u64, Duration) {
        if self.free_at > now + LONGEST_PROMISE {
            return (0, LONGEST_PROMISE / 2);
        }
        let documents = wanted.min(rate.div_ceil(PARTS_A_SECOND));
        self.free_at = self.free_at.max(now.saturating_sub(CREDIT))
            + Duration::from_nanos(documents * 1_000_000_000 / rate);
        (documents, self.free_at.saturating_sub(now))
    }
}

impl Run {
    /// Why an order cannot be followed, if it cannot.
    pub fn objection(&self, order: Order) -> Option<&'static str> {
        /// Each order is a decision to store, and their queue needs a bound.
        const MAX_UNPERSISTED: u32 = 16;
        match order {
            _ if matches!(self.phase, Phase::Closing { .. }) => Some("has ended"),
            _ if self.unpersisted >= MAX_UNPERSISTED => {
                Some("is waiting for the state store; try again")
            }
            Order::Pause
                if self.is_publishing()
                    || self.timeline.iter().any(|(phase, _)| *phase == "publish") =>
            {
                Some("is publishing, and cannot be paused; lower its output rate instead")
            }
            _ => None,
        }
    }

    pub fn follow(&mut self, order: Order, turn: &mut Turn) {
        if self.objection(order).is_some() {
            return;
        }
        let Brakes { is_paused, rates } = &mut self.brakes;
        match order {
            Order::Pause | Order::Resume => *is_paused = matches!(order, Order::Pause),
            Order::Rates { input, output } => {
                *rates = Rates {
                    input: input.unwrap_or(rates.input),
                    output: output.unwrap_or(rates.output),
                };
            }
        }
        self.persist(Decision::Brakes(self.brakes), turn);
        if self.brakes.is_paused {
            self.stop_attempts(turn);
        }
    }

    /// An attempt that merely waited would keep its cursor and its slot.
    fn stop_attempts(&mut self, turn: &mut Turn) {
        for id in self.task_ids() {
            let (attempt, state) = match self.task_mut(id).state() {
                State::Running(attempt) => (attempt.clone(), State::Waiting),
                State::Copying(output, copy) => (copy.clone(), State::Done(output.clone())),
                _ => continue,
            };
            turn.send(attempt.worker, ToWorker::Abort(attempt.id));
            self.change(id, state, turn);
        }
    }

    pub fn note_lag(&mut self, member: Option<String>) {
        if let Some(member) = &member {
            self.warn(format!(
                "writes were slowed while {member} lagged by more than shardmill.output.max_lag"
            ));
        }
        self.lagging = member;
    }

    /// How many of `wanted` documents may be read, or written, and when.
    pub fn admit(&mut self, now: Duration, is_output: bool, wanted: u64) -> Admission {
        let rate = match (is_output, self.brakes.rates) {
            (false, rates) => rates.input,
            (true, Rates { output, .. })
                if self.lagging.is_none() || (1..RATE_WHILE_LAGGING).contains(&output) =>
            {
                output
            }
            (true, _) => RATE_WHILE_LAGGING,
        };
        let (documents, wait) = match (rate, wanted) {
            (0, _) | (_, 0) => (wanted, Duration::ZERO),
            _ => self.pacers[usize::from(is_output)].admit(now, rate, wanted),
        };
        Admission { documents, wait_microseconds: wait.as_micros() as u64, is_limited: rate > 0 }
    }
}
