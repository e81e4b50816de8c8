//! How an operator slows a job down or holds it still.
//!
//! A rate applies to the whole job, however many workers it has. So readers and writers ask before
//! each batch, and are told how many documents they may take and how long to wait first.

use std::time::Duration;

use shardmill_common::job::Rates;
use shardmill_proto::Admission;

/// A second's documents are admitted in this many parts, so that the load is even.
const PARTS_A_SECOND: u64 = 20;
/// Nothing is promised further ahead, so a new rate takes hold within about this long.
const LONGEST_PROMISE: Duration = Duration::from_millis(500);
/// How much unused time may be made up for. It covers the round trip of a lone reader.
const CREDIT: Duration = Duration::from_millis(100);
/// A job goes on at this rate beside a lagging server, which may never catch up.
const RATE_WHILE_LAGGING: u64 = 100;
/// A task keeps its batch size, and must still get on if its rate is lifted.
const LEAST_BATCH_DOCUMENTS: u64 = 100;

/// What operators have set. It outlives a coordinator.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ThrottleSettings {
    pub is_paused: bool,
    pub rates: Rates,
}

#[derive(Clone, Copy, Debug)]
pub enum ThrottleCommand {
    Pause,
    Resume,
    /// `None` leaves a rate as it is.
    SetRates {
        input: Option<u64>,
        output: Option<u64>,
    },
}

/// Which of a job's two rates some documents count against.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Traffic {
    Input,
    Output,
}

pub struct Throttle {
    settings: ThrottleSettings,
    input: Pacer,
    output: Pacer,
    /// The server that writes are slowed for.
    lagging: Option<String>,
}

impl Throttle {
    pub fn new(settings: ThrottleSettings) -> Self {
        Self { settings, input: Pacer::default(), output: Pacer::default(), lagging: None }
    }

    pub fn settings(&self) -> ThrottleSettings {
        self.settings
    }

    pub fn is_paused(&self) -> bool {
        self.settings.is_paused
    }

    pub fn lagging(&self) -> Option<&str> {
        self.lagging.as_deref()
    }

    pub fn set_lagging(&mut self, server: Option<String>) {
        self.lagging = server;
    }

    pub fn apply(&mut self, command: ThrottleCommand) {
        match command {
            ThrottleCommand::Pause => self.settings.is_paused = true,
            ThrottleCommand::Resume => self.settings.is_paused = false,
            ThrottleCommand::SetRates { input, output } => {
                let rates = &mut self.settings.rates;
                rates.input = input.unwrap_or(rates.input);
                rates.output = output.unwrap_or(rates.output);
            }
        }
    }

    /// A reader is a few batches ahead of the rate, so they must be small beside it.
    pub fn max_batch_documents(&self) -> Option<u32> {
        let rate = self.settings.rates.input;
        if rate == 0 {
            return None;
        }
        let documents = (rate / PARTS_A_SECOND).max(LEAST_BATCH_DOCUMENTS);
        Some(documents.try_into().unwrap_or(u32::MAX))
    }

    /// How many of `wanted` documents may be read, or written, and when.
    pub fn admit(&mut self, now: Duration, traffic: Traffic, wanted: u64) -> Admission {
        let rate = self.rate(traffic);
        if rate == 0 || wanted == 0 {
            return Admission { documents: wanted, wait_microseconds: 0, is_limited: rate > 0 };
        }
        match traffic {
            Traffic::Input => self.input.admit(now, rate, wanted),
            Traffic::Output => self.output.admit(now, rate, wanted),
        }
    }

    /// 0 is no limit.
    fn rate(&self, traffic: Traffic) -> u64 {
        let Rates { input, output } = self.settings.rates;
        match traffic {
            Traffic::Input => input,
            Traffic::Output if self.lagging.is_none() => output,
            Traffic::Output if output == 0 => RATE_WHILE_LAGGING,
            Traffic::Output => output.min(RATE_WHILE_LAGGING),
        }
    }
}

/// Spreads documents evenly over time, whoever asks.
#[derive(Default)]
struct Pacer {
    /// When all that has been admitted will have been paid for.
    free_at: Duration,
}

impl Pacer {
    /// `rate` must not be 0.
    fn admit(&mut self, now: Duration, rate: u64, wanted: u64) -> Admission {
        let admission = |documents, wait: Duration| Admission {
            documents,
            wait_microseconds: wait.as_micros() as u64,
            is_limited: true,
        };
        if self.free_at > now + LONGEST_PROMISE {
            return admission(0, LONGEST_PROMISE / 2);
        }
        let documents = wanted.min(rate.div_ceil(PARTS_A_SECOND));
        let cost = Duration::from_nanos(documents.saturating_mul(1_000_000_000) / rate);
        self.free_at = self.free_at.max(now.saturating_sub(CREDIT)) + cost;
        admission(documents, self.free_at.saturating_sub(now))
    }
}
