//! Attempts of one job, packed, since every reducer is told those of every map.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::ids::{AttemptId, JobId, TaskId, TaskSetId};

/// The job's id, and then for each attempt its set, task, epoch and number, as four little-endian
/// `u32`s. Clones share the bytes.
#[derive(Clone)]
pub struct AttemptList(Arc<[u8]>);

impl AttemptList {
    /// They must all be of one job.
    pub fn new(attempts: &[AttemptId]) -> Self {
        let mut bytes =
            Vec::from_iter(attempts.first().into_iter().flat_map(|it| it.job.0.to_le_bytes()));
        for AttemptId { task, epoch, number, .. } in attempts {
            let words = [task.set.0 as u32, task.index as u32, *epoch, *number];
            bytes.extend(words.into_iter().flat_map(u32::to_le_bytes));
        }
        Self(bytes.into())
    }

    pub fn iter(&self) -> impl Iterator<Item = AttemptId> {
        let (job, rest) = self.0.split_first_chunk().unwrap_or((&[0; 8], &[]));
        let job = JobId(u64::from_le_bytes(*job));
        let (words, _) = rest.as_chunks::<4>();
        words.as_chunks::<4>().0.iter().map(move |words| {
            let [set, index, epoch, number] = words.map(u32::from_le_bytes);
            let task = TaskId { set: TaskSetId(set as usize), index: index as usize };
            AttemptId { job, task, epoch, number }
        })
    }
}

impl fmt::Debug for AttemptList {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

impl Serialize for AttemptList {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for AttemptList {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(bson::Binary::deserialize(deserializer)?.bytes.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn attempts_come_back_as_they_went_in() {
        let mut random = fastrand::Rng::with_seed(1);
        for count in 0..20 {
            let job = JobId(random.u64(..));
            let mut attempt = |_| {
                let task =
                    TaskId { set: TaskSetId(random.usize(..99)), index: random.u32(..) as usize };
                AttemptId { job, task, epoch: random.u32(..), number: random.u32(..) }
            };
            let attempts: Vec<_> = (0..count).map(&mut attempt).collect();
            assert_eq!(Vec::from_iter(AttemptList::new(&attempts).iter()), attempts);
        }
    }
}
