//! Holds the results of jobs that have no output URI, until their client fetches them.
//!
//! Each job has one temporary file without a name, so not even a killed coordinator leaves any behind.

use std::{
    collections::HashMap,
    fs::File,
    os::unix::fs::FileExt,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use shardmill_common::{
    Failure, Result,
    ids::{AttemptId, JobId},
};

pub const KEPT_FOR: Duration = Duration::from_secs(15 * 60);
/// Each holds a file descriptor.
const KEPT_JOBS: usize = 200;

#[derive(Clone, Default)]
pub struct Results(Arc<Mutex<HashMap<JobId, Spool>>>);

struct Spool {
    file: Arc<File>,
    length: u64,
    /// What each attempt delivered, including attempts that did not finish.
    deliveries: HashMap<AttemptId, Vec<Extent>>,
    /// When the job succeeded, and the attempts that make up its result.
    published: Option<(Instant, Vec<AttemptId>)>,
}

/// Whole documents in a spool file.
#[derive(Clone)]
pub struct Extent {
    file: Arc<File>,
    offset: u64,
    length: usize,
}

impl Extent {
    pub fn read(&self) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.length];
        self.file.read_exact_at(&mut bytes, self.offset)?;
        Ok(bytes)
    }
}

impl Results {
    pub fn expect(&self, job: JobId) -> Result<()> {
        let file = Arc::new(tempfile::tempfile()?);
        self.lock()
            .insert(job, Spool { file, length: 0, deliveries: HashMap::new(), published: None });
        Ok(())
    }

    /// Blocks on the disk.
    pub fn append(&self, attempt: AttemptId, documents: &[u8]) -> Result<()> {
        let extent = {
            let mut spools = self.lock();
            let spool = spools
                .get_mut(&attempt.job)
                .filter(|spool| spool.published.is_none())
                .ok_or_else(Failure::stopped)?;
            let extent =
                Extent { file: spool.file.clone(), offset: spool.length, length: documents.len() };
            spool.length += documents.len() as u64;
            spool.deliveries.entry(attempt).or_default().push(extent.clone());
            extent
        };
        Ok(extent.file.write_all_at(documents, extent.offset)?)
    }

    pub fn publish(&self, job: JobId, copies: Vec<AttemptId>) {
        if let Some(spool) = self.lock().get_mut(&job) {
            spool.published = Some((Instant::now(), copies));
        }
    }

    pub fn published(&self, job: JobId) -> Option<Vec<Extent>> {
        let spools = self.lock();
        let spool = spools.get(&job)?;
        let (_, copies) = spool.published.as_ref()?;
        Some(
            copies
                .iter()
                .filter_map(|copy| spool.deliveries.get(copy))
                .flatten()
                .cloned()
                .collect(),
        )
    }

    pub fn discard(&self, job: JobId) {
        self.lock().remove(&job);
    }

    pub fn discard_unpublished(&self, job: JobId) {
        self.lock().retain(|id, spool| *id != job || spool.published.is_some());
    }

    pub fn discard_old(&self) {
        let mut spools = self.lock();
        let age = |spool: &Spool| spool.published.as_ref().map(|(at, _)| *at);
        let mut published: Vec<_> = spools.values().filter_map(age).collect();
        published.sort_unstable_by(|a, b| b.cmp(a));
        let first_too_many = published.get(KEPT_JOBS).copied();
        spools.retain(|_, spool| {
            age(spool).is_none_or(|at| at.elapsed() < KEPT_FOR && Some(at) > first_too_many)
        });
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<JobId, Spool>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
