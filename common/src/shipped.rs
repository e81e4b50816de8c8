//! Files that are too large to travel in a job's settings, such as jars.
//!
//! A client gives each to the coordinator, and each worker fetches it from there once.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

/// The most that one file may have.
pub const MAX_FILE_BYTES: u64 = 2 << 30;
/// The most that the coordinator, or a worker, keeps of all jobs' files.
const MAX_KEPT_BYTES: u64 = 8 << 30;
/// The coordinator holds each open.
pub const MAX_KEPT_FILES: usize = 500;
pub const CHUNK_BYTES: usize = crate::MIB;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ShippedFile {
    /// Its path in the working folder of job code.
    pub name: String,
    /// The SHA-256 of its content, in hexadecimal.
    pub hash: String,
}

/// Files by their hashes. Past the limits above, it drops those that were used longest ago.
pub struct KeptFiles<File>(VecDeque<KeptFile<File>>);

struct KeptFile<File> {
    hash: String,
    bytes: u64,
    file: File,
}

impl<File> Default for KeptFiles<File> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<File> KeptFiles<File> {
    /// It counts as a use.
    pub fn get(&mut self, hash: &str) -> Option<&File> {
        let position = self.0.iter().position(|it| it.hash == hash)?;
        let found = self.0.remove(position)?;
        self.0.push_back(found);
        self.0.back().map(|it| &it.file)
    }

    pub fn add(&mut self, hash: String, bytes: u64, file: File) {
        self.0.retain(|it| it.hash != hash);
        self.0.push_back(KeptFile { hash, bytes, file });
        while self.0.len() > MAX_KEPT_FILES
            || self.0.iter().map(|it| it.bytes).sum::<u64>() > MAX_KEPT_BYTES
        {
            self.0.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_that_was_used_longest_ago_makes_room() {
        let mut files = KeptFiles::default();
        for name in ["a", "b", "a"] {
            files.add(name.into(), MAX_KEPT_BYTES / 2, name);
        }
        assert_eq!(files.get("b"), Some(&"b"));
        files.add("c".into(), 1, "c");
        assert_eq!(["a", "b", "c"].map(|name| files.get(name).is_some()), [false, true, true]);
    }
}
