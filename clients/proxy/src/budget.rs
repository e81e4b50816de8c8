//! Bounds the memory of the large messages that all connections hold at once.
//!
//! A message is charged as it arrives, so a client that only announces one takes nothing.

use shardmill_common::MIB;
use tokio::sync::{Mutex, MutexGuard, Semaphore, SemaphorePermit};

const SHARED_BYTES: usize = 128 * MIB;
/// Each connection may hold this much without asking, so usual requests never wait.
const FREE_BYTES: usize = 64 * 1024;
/// A decoded command takes tens of times its size, and is kept until its job ends.
const DECODED_BYTES: usize = 6 * MIB;
const FREE_DECODED_BYTES: usize = 16 * 1024;

pub struct MessageBudget {
    decoded_bytes: Semaphore,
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
        Self {
            decoded_bytes: Semaphore::new(DECODED_BYTES),
            bytes: Semaphore::new(SHARED_BYTES),
            overdraft: Mutex::default(),
        }
    }
}

impl MessageBudget {
    pub fn allowance(&self) -> MessageAllowance<'_> {
        MessageAllowance { budget: self, used_bytes: 0, permits: Vec::new(), overdraft: None }
    }

    /// Waits until a command of this size may be decoded, and kept for as long as the permit is.
    pub async fn room_to_decode(&self, bytes: usize) -> Option<SemaphorePermit<'_>> {
        let charged = bytes.saturating_sub(FREE_DECODED_BYTES).min(DECODED_BYTES);
        self.decoded_bytes.acquire_many(charged as u32).await.ok()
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
