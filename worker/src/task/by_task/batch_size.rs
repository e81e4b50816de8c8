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
}

impl BatchSize {
    /// It starts at one, so that a job which is simply wrong fails before it has written much.
    pub fn up_to(most: usize) -> Self {
        Self { documents: 1, most, has_conflicted: false }
    }

    pub fn documents(&self) -> usize {
        self.documents
    }

    pub fn note_commit(&mut self, took: Duration, bytes: usize) {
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
}
