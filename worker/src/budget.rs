//! Divides `--memory` among the slots, and each slot's share among its uses.

use bytesize::ByteSize;
use shardmill_common::{Failure, MIB, Result};

/// Read-ahead and write buffers take about a quarter of this, whatever the share.
const LEAST_PER_SLOT: u64 = 32 * MIB as u64;
const DEFAULT_PER_SLOT: u64 = 128 * MIB as u64;
const DEFAULT_TOTAL: u64 = 512 * MIB as u64;

#[derive(Clone, Copy, Debug)]
pub struct MemoryBudget {
    pub slots: u32,
    pub total_bytes: u64,
}

impl MemoryBudget {
    /// Takes `--slots` and `--memory`, and chooses whichever is absent to suit the other.
    pub fn new(slots: Option<u32>, memory: Option<ByteSize>, cores: usize) -> Result<Self> {
        let memory = memory.map(|memory| memory.as_u64());
        let slots = match (slots, memory) {
            (Some(slots), _) => u64::from(slots),
            (None, Some(memory)) => (memory / LEAST_PER_SLOT).clamp(1, cores as u64),
            (None, None) => cores as u64,
        };
        let total_bytes = memory.unwrap_or((slots * DEFAULT_PER_SLOT).max(DEFAULT_TOTAL));
        if total_bytes < slots * LEAST_PER_SLOT {
            return Err(Failure::settings(format!(
                "--memory {} is too little for --slots {slots}; each slot needs {}",
                ByteSize(total_bytes),
                ByteSize(LEAST_PER_SLOT),
            )));
        }
        Ok(Self { slots: slots as u32, total_bytes })
    }

    /// For a map's table of keys, or the blocks that a merge has open.
    pub fn sort_bytes(self) -> usize {
        self.percent_of_a_slot(30)
    }

    /// For job code's own objects.
    pub fn heap_bytes(self) -> usize {
        self.percent_of_a_slot(40)
    }

    /// For what one document emits, or the values gathered for one call to reduce.
    pub fn call_bytes(self) -> usize {
        self.percent_of_a_slot(12)
    }

    fn percent_of_a_slot(self, percent: u64) -> usize {
        (self.total_bytes / u64::from(self.slots) / 100 * percent) as usize
    }
}
