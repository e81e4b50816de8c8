//! Repeats a request that failed for a passing cause.

use std::time::{Duration, Instant};

use shardmill_common::{Failure, FailureKind, Result};

/// A request that times out takes long, so it is tried this often however long that takes.
const MIN_TRIES: u32 = 4;
pub const MAX_TRIES: u32 = 100;
const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// For work that its task will try again.
pub const BRIEFLY: Duration = Duration::from_secs(10);
/// For work that nothing else will. A node takes about this long to restart.
pub const PATIENTLY: Duration = Duration::from_secs(60);

pub struct RetryPauses {
    patience: Duration,
    first_failure: Option<Instant>,
    failures: u32,
}

impl RetryPauses {
    pub fn new(patience: Duration) -> Self {
        Self { patience, first_failure: None, failures: 0 }
    }

    /// Waits until the next try is due, or gives `failure` back if there is to be none.
    pub async fn after(&mut self, failure: Failure) -> Result<()> {
        let waited = self.first_failure.get_or_insert_with(Instant::now).elapsed();
        self.failures += 1;
        let is_spent =
            self.failures >= MAX_TRIES || (self.failures >= MIN_TRIES && waited > self.patience);
        if failure.kind != FailureKind::Unavailable || is_spent {
            return Err(failure);
        }
        let pause = FIRST_PAUSE * (1 << self.failures.min(10));
        tokio::time::sleep(pause.min(LONGEST_PAUSE).mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        Ok(())
    }
}

/// `request` is told how often it has failed, which is less than [`MAX_TRIES`].
pub async fn retrying<T, F: Future<Output = Result<T>>>(
    patience: Duration,
    mut request: impl FnMut(u32) -> F,
) -> Result<T> {
    let mut backoff = RetryPauses::new(patience);
    loop {
        match request(backoff.failures).await {
            Ok(answer) => return Ok(answer),
            Err(failure) => backoff.after(failure).await?,
        }
    }
}
