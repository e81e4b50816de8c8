//! When one job must give up a slot to another. Handing out free slots fairly is not enough, since
//! a task may run for hours.
//!
//! The attempt that is stopped loses its work. So a job gives way only where both gain by that in
//! the long run, and loses its youngest attempt first.

use std::time::Duration;

/// Most tasks end by themselves sooner than is worth stopping one.
const WAIT_WITH_NO_SLOT: Duration = Duration::from_millis(400);
const WAIT_WITH_SOME: Duration = Duration::from_secs(10);
/// A job that has given way starts nothing for this long, so the slot is still there for the
/// other's next stage.
pub const STANDS_BACK_FOR: Duration = Duration::from_secs(1);
/// A job gives up its last slot only so often before one of its tasks has finished.
const MAX_LAST_SLOTS: u32 = 8;

#[derive(Clone, Copy, Debug, Default)]
pub struct SlotShare {
    pub slots: u64,
    /// Its tasks mostly sleep, so it loses little speed with fewer of them.
    pub has_rate: bool,
    /// How long it has had a task ready, and started none.
    pub waited: Duration,
    pub last_slots_given_up: u32,
}

impl SlotShare {
    pub fn is_starved(&self) -> bool {
        self.waited >= if self.slots == 0 { WAIT_WITH_NO_SLOT } else { WAIT_WITH_SOME }
    }

    pub fn must_give_way_to(&self, starved: &Self) -> bool {
        let gives_its_last =
            self.has_rate && !starved.has_rate && self.last_slots_given_up < MAX_LAST_SLOTS;
        self.slots >= starved.slots + 2 || (self.slots == 1 && starved.slots == 0 && gives_its_last)
    }
}
