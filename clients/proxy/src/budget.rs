//! Bounds the memory of the large messages that all connections hold at once.
//!
//! A message is charged as it arrives, so a client that only announces one takes nothing.

use shardmill_common::MIB;
use tokio::sync::{Mutex, MutexGuard, Semaphore, SemaphorePermit};

const SHARED_BYTES: usize = 128 * MIB;
/// Each connection may hold this much without asking, so usual requests never wait.
const FREE_BYTES: usize = 64 * 1024;

pub struct MessageBudget {
    bytes: Semaphore,
    /// Lets one message go beyond the budget. Otherwise messages that have half arrived could
    /// hold all of it, and wait for each other.
    overdraft: Mutex<()>,
}

/// What one message has taken. Dropping it gives that back.
pub struct MessageAllowance<'a> {
    budget: &'a MessageBudget,
    used_bytes: usize,
    permits: Vec<SemaphorePermit<'a>>,
    overdraft: Option<MutexGuard<'a, ()>>,
}

impl Default for MessageBudget {
    fn default() -> Self {
        Self { bytes: Semaphore::new(SHARED_BYTES), overdraft: Mutex::default() }
    }
}

impl MessageBudget {
    pub fn allowance(&self) -> MessageAllowance<'_> {
        MessageAllowance { budget: self, used_bytes: 0, permits: Vec::new(), overdraft: None }
    }
}

impl MessageAllowance<'_> {
    /// Waits until there is room for `bytes` more.
    pub async fn grow(&mut self, bytes: usize) {
        self.used_bytes += bytes;
        if self.used_bytes <= FREE_BYTES || self.overdraft.is_some() {
            return;
        }
        tokio::select! {
            biased;
            Ok(permit) = self.budget.bytes.acquire_many(bytes as u32) => self.permits.push(permit),
            overdraft = self.budget.overdraft.lock() => self.overdraft = Some(overdraft),
        }
    }
}
