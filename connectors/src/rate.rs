//! How a sink is kept to its job's output rate.

use async_trait::async_trait;
use shardmill_common::Result;

/// A sink that loads a server asks this before each batch that it writes.
#[async_trait]
pub trait RateLimiter: Send + Sync {
    /// Waits until some of `wanted` documents may be written, and returns how many: at least one,
    /// and at most `wanted`.
    async fn admit(&self, wanted: usize) -> Result<usize>;
}

/// Admits everything at once.
pub struct Unlimited;

#[async_trait]
impl RateLimiter for Unlimited {
    async fn admit(&self, wanted: usize) -> Result<usize> {
        Ok(wanted)
    }
}
