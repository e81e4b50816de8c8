//! Holds the results of jobs that have no output URI, until their client fetches them. A job's failed
//! records wait here too, until they are staged.
//!
//! Each job has one temporary file without a name, so not even a killed coordinator leaves any
//! behind. Every attempt appends to it, and publishing chooses the attempts that count.

use std::{
    cmp::Reverse,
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

/// Clones share the spools.
#[derive(Clone, Default)]
pub struct ResultSpools(Arc<Mutex<HashMap<JobId, JobSpool>>>);

struct JobSpool {
    file: Arc<File>,
    length: u64,
    /// What each attempt delivered, including attempts that did not finish.
    deliveries: HashMap<AttemptId, Vec<SpoolExtent>>,
    published: Option<PublishedResults>,
}

struct PublishedResults {
    at: Instant,
    /// Those whose deliveries make up the result, in order.
    attempts: Vec<AttemptId>,
}

/// Whole documents in a spool's file, which stays open for as long as this lives.
#[derive(Clone)]
pub struct SpoolExtent {
    file: Arc<File>,
    offset: u64,
    length: usize,
}

impl SpoolExtent {
    /// Blocks on the disk.
    pub fn read(&self) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.length];
        self.file.read_exact_at(&mut bytes, self.offset)?;
        Ok(bytes)
    }
}

impl ResultSpools {
    /// Makes the job an empty spool.
    pub fn open(&self, job: JobId) -> Result<()> {
        let file = Arc::new(tempfile::tempfile()?);
        let spool = JobSpool { file, length: 0, deliveries: HashMap::new(), published: None };
        self.lock().insert(job, spool);
        Ok(())
    }

    /// Blocks on the disk.
    pub fn append(&self, attempt: AttemptId, documents: &[u8]) -> Result<()> {
        let extent = self.reserve(attempt, documents.len())?;
        let disk = rustix::fs::fstatvfs(&*extent.file).map_err(std::io::Error::from)?;
        check_room(extent.offset + extent.length as u64, disk.f_bavail * disk.f_frsize)?;
        Ok(extent.file.write_all_at(documents, extent.offset)?)
    }

    fn reserve(&self, attempt: AttemptId, length: usize) -> Result<SpoolExtent> {
        let mut spools = self.lock();
        let spool = match spools.get_mut(&attempt.job) {
            Some(spool) if spool.published.is_none() => spool,
            _ => return Err(Failure::stopped()),
        };
        let extent = SpoolExtent { file: spool.file.clone(), offset: spool.length, length };
        spool.length += length as u64;
        spool.deliveries.entry(attempt).or_default().push(extent.clone());
        Ok(extent)
    }

    /// Makes what `attempts` have delivered the job's result.
    pub fn publish(&self, job: JobId, attempts: Vec<AttemptId>) {
        if let Some(spool) = self.lock().get_mut(&job) {
            spool.published = Some(PublishedResults { at: Instant::now(), attempts });
        }
    }

    /// The job's result in order, if it has been published and is still kept.
    pub fn published(&self, job: JobId) -> Option<Vec<SpoolExtent>> {
        let attempts = self.lock().get(&job)?.published.as_ref()?.attempts.clone();
        Some(self.delivered(job, &attempts))
    }

    pub fn delivered(&self, job: JobId, attempts: &[AttemptId]) -> Vec<SpoolExtent> {
        let spools = self.lock();
        let of_attempt = |attempt| spools.get(&job)?.deliveries.get(attempt);
        attempts.iter().filter_map(of_attempt).flatten().cloned().collect()
    }

    pub fn discard(&self, job: JobId) {
        self.lock().remove(&job);
    }

    pub fn discard_unpublished(&self, job: JobId) {
        let mut spools = self.lock();
        if spools.get(&job).is_some_and(|spool| spool.published.is_none()) {
            spools.remove(&job);
        }
    }

    /// Keeps only the latest results, and those only for a while.
    pub fn discard_old(&self) {
        let mut spools = self.lock();
        let mut newest_first = Vec::new();
        for (&job, spool) in spools.iter() {
            if let Some(publication) = &spool.published {
                newest_first.push((job, publication.at));
            }
        }
        newest_first.sort_unstable_by_key(|&(_, at)| Reverse(at));
        for (rank, (job, at)) in newest_first.into_iter().enumerate() {
            if rank >= KEPT_JOBS || at.elapsed() >= KEPT_FOR {
                spools.remove(&job);
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<JobId, JobSpool>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A job may take at most half of the room that it finds, so that no number of them fills the disk.
fn check_room(spool_bytes: u64, free_bytes: u64) -> Result<()> {
    if spool_bytes <= free_bytes {
        return Ok(());
    }
    Err(Failure::data("the results would take over half of the coordinator's free disk")
        .advise("write them to a collection or a folder with --output"))
}
