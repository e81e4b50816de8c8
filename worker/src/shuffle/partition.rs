//! Which reducer a key goes to.

/// The table uses a hash's lowest and highest bits, so a partition is chosen by the 32 from here.
const FIRST_BIT: u32 = 24;

pub enum Partitioning {
    Hash {
        partitions: u32,
    },
    Range {
        partitions: u32,
        /// The encoded keys at which the partitions after the first begin. If there are too few,
        /// the last partitions are empty.
        cuts: Vec<Vec<u8>>,
    },
}

impl Partitioning {
    /// For pairs that only their own task will read.
    pub const SINGLE: Self = Self::Hash { partitions: 1 };

    /// A hash that leads to the partition of `leader`, and is otherwise like `own`.
    pub(super) fn hash_beside(leader: u64, own: u64) -> u64 {
        let choosing = u64::from(u32::MAX) << FIRST_BIT;
        (leader & choosing) | (own & !choosing)
    }

    pub(super) fn partitions(&self) -> u32 {
        match self {
            Self::Hash { partitions } | Self::Range { partitions, .. } => *partitions,
        }
    }

    #[inline]
    pub(super) fn partition_of(&self, hash: u64, encoded: &[u8]) -> u32 {
        match self {
            Self::Hash { partitions } => {
                let middle = u64::from((hash >> FIRST_BIT) as u32);
                ((middle * u64::from(*partitions)) >> 32) as u32
            }
            Self::Range { cuts, .. } => cuts.partition_point(|cut| &cut[..] <= encoded) as u32,
        }
    }
}
