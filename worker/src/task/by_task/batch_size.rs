//! How many documents to put in the next transaction.
//!
//! A large batch costs less for each document. A small one is less likely to conflict, and holds
//! its locks for less time.

use std::time::Duration;

use shardmill_common::MIB;

const QUICK: Duration = Duration::from_secs(1);
const SMALL_BYTES: usize = MIB;

pub struct BatchSize {
    documents: usize,
    most: usize,
    has_conflicted: bool,
    /// What a commit takes however small its batch is, as when a majority is far away.
    latency: Duration,
}

impl BatchSize {
    /// It starts at one, so that a job which is simply wrong fails before it has written much.
    pub fn up_to(most: usize) -> Self {
        Self { documents: 1, most, has_conflicted: false, latency: Duration::ZERO }
    }

    pub fn documents(&self) -> usize {
        self.documents
    }

    /// `took` is the time of the commit alone.
    pub fn note_latency(&mut self, documents: usize, took: Duration) {
        if documents == 1 || took < self.latency {
            self.latency = took;
        }
    }

    /// `took` is the time of the whole batch.
    pub fn note_commit(&mut self, took: Duration, bytes: usize) {
        let took = took.saturating_sub(self.latency);
        if took > 2 * QUICK || bytes > 4 * SMALL_BYTES {
            self.documents = self.documents.div_ceil(2);
        } else if took < QUICK && bytes < SMALL_BYTES {
            let more =
                if self.has_conflicted { self.documents.div_ceil(4) } else { 3 * self.documents };
            self.documents = self.most.min(self.documents + more);
        }
    }

    /// `tried` may be fewer than were asked for.
    pub fn note_conflict(&mut self, tried: usize) {
        self.has_conflicted = true;
        self.documents = tried.div_ceil(2);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_grows_fast_until_a_conflict_and_stays_within_its_bounds() {
        let mut size = BatchSize::up_to(100);
        let after_a_commit = |size: &mut BatchSize, seconds| {
            size.note_commit(Duration::from_secs(seconds), 0);
            size.documents()
        };
        assert_eq!([0; 4].map(|seconds| after_a_commit(&mut size, seconds)), [4, 16, 64, 100]);
        size.note_conflict(80);
        assert_eq!([0, 1, 3].map(|seconds| after_a_commit(&mut size, seconds)), [50, 50, 25]);
        size.note_conflict(1);
        assert_eq!(after_a_commit(&mut size, 3), 1);
    }

    #[test]
    fn slow_commits_do_not_keep_it_small_but_slow_job_code_does() {
        let sizes = |mapping: Duration, commit: Duration| {
            let mut size = BatchSize::up_to(100);
            [(); 4].map(|()| {
                let documents = size.documents();
                size.note_latency(documents, commit);
                size.note_commit(mapping * documents as u32 + commit, 0);
                size.documents()
            })
        };
        assert_eq!(sizes(Duration::ZERO, 3 * QUICK), [4, 16, 64, 100]);
        assert_eq!(sizes(3 * QUICK, Duration::ZERO), [1; 4]);
    }
}
