//! Bounds a worker's writes to staging, which take no slot.
//!
//! A worker runs as many as it has slots, and one job may have half of those. A write keeps two
//! requests in flight, so more would only contend for the same staging. And a job whose writes are
//! slowed by its rate leaves room for other jobs.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use shardmill_common::{Failure, Result, ids::JobId};
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};

pub struct WriteLimits {
    of_worker: Arc<Semaphore>,
    /// For each job that has a write running or waiting.
    of_jobs: Mutex<HashMap<JobId, Weak<Semaphore>>>,
    per_job: usize,
}

pub struct WritePermit {
    _of_job: OwnedSemaphorePermit,
    _of_worker: OwnedSemaphorePermit,
}

impl WriteLimits {
    pub fn new(slots: usize) -> Self {
        let of_worker = Arc::new(Semaphore::new(slots));
        Self { of_worker, of_jobs: Mutex::default(), per_job: slots.div_ceil(2) }
    }

    pub async fn acquire(&self, job: JobId) -> Result<WritePermit> {
        let of_job = self.of_job(job).await.acquire_owned().await.map_err(Failure::internal)?;
        let of_worker = self.of_worker.clone().acquire_owned().await.map_err(Failure::internal)?;
        Ok(WritePermit { _of_job: of_job, _of_worker: of_worker })
    }

    async fn of_job(&self, job: JobId) -> Arc<Semaphore> {
        let mut of_jobs = self.of_jobs.lock().await;
        of_jobs.retain(|_, limit| limit.strong_count() > 0);
        if let Some(limit) = of_jobs.get(&job).and_then(Weak::upgrade) {
            return limit;
        }
        let limit = Arc::new(Semaphore::new(self.per_job));
        of_jobs.insert(job, Arc::downgrade(&limit));
        limit
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn one_job_leaves_room_for_another() {
        let limits = WriteLimits::new(2);
        let try_for = |job| limits.acquire(JobId(job)).now_or_never();
        let first = try_for(1).unwrap();
        assert!(try_for(1).is_none());
        let _second = try_for(2).unwrap();
        assert!(try_for(3).is_none());
        drop(first);
        assert!(try_for(1).is_some());
    }
}
