//! Decides when a scan should borrow one more of its worker's idle slots.
//!
//! Another thread costs a runtime to load, a sorted run to merge, and keys that are combined twice.
//! It pays only while mapping, rather than reading, is what holds the scan back.

use std::time::Duration;

/// How often a scan is looked at.
pub const LOOK_EVERY: Duration = Duration::from_millis(10);
/// A batch that waits at one look may only have arrived early.
const LOOKS_BEFORE_A_LOAN: u32 = 3;
/// A slot is idle for a moment between two tasks of another job, and would be recalled at once.
const LOOKS_AFTER_A_RECALL: u32 = 25;
/// Each loan leaves a sorted run, so this bounds the last merge.
const LOANS_PER_SLOT: usize = 8;

/// A scan and its worker, at one look.
#[derive(Clone, Copy)]
pub struct ScanLoad {
    /// A batch has been read, and no thread is there to take it.
    pub has_backlog: bool,
    /// One of the scan's threads has yet to ask for its first batch.
    pub is_loading: bool,
    /// Of the whole worker, whatever task they work for.
    pub busy_slots: usize,
}

pub struct Borrowing {
    /// No slot is borrowed while this many are busy.
    useful_slots: usize,
    loans_left: usize,
    looks_needed: u32,
    /// How many looks in a row have found that another thread would help.
    looks: u32,
}

impl Borrowing {
    /// Code in the worker's process only computes, so it gains nothing from more threads than
    /// cores. Code in other processes may be waiting for something, and can use every slot.
    pub fn new(slots: usize, cores: usize, runs_in_worker: bool) -> Self {
        Self {
            useful_slots: if runs_in_worker { slots.min(cores) } else { slots },
            loans_left: slots * LOANS_PER_SLOT,
            looks_needed: LOOKS_BEFORE_A_LOAN,
            looks: 0,
        }
    }

    /// Takes one look, and says whether to borrow a slot now.
    pub fn should_borrow(&mut self, load: ScanLoad) -> bool {
        let would_help =
            load.has_backlog && !load.is_loading && load.busy_slots < self.useful_slots;
        self.looks = if would_help && self.loans_left > 0 { self.looks + 1 } else { 0 };
        if self.looks < self.looks_needed {
            return false;
        }
        self.loans_left -= 1;
        self.looks_needed = LOOKS_BEFORE_A_LOAN;
        self.looks = 0;
        true
    }

    pub fn note_recall(&mut self) {
        self.looks_needed = LOOKS_AFTER_A_RECALL;
        self.looks = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BEHIND: ScanLoad = ScanLoad { has_backlog: true, is_loading: false, busy_slots: 1 };

    fn looks_until_a_loan(borrowing: &mut Borrowing, load: ScanLoad) -> Option<u32> {
        (1..1000).find(|_| borrowing.should_borrow(load))
    }

    /// How many slots are busy in the end, if the scan never catches up.
    fn slots_used(mut borrowing: Borrowing) -> usize {
        let mut load = BEHIND;
        while looks_until_a_loan(&mut borrowing, load).is_some() {
            load.busy_slots += 1;
        }
        load.busy_slots
    }

    #[test]
    fn code_in_this_process_stops_at_the_cores_and_other_code_at_the_slots() {
        assert_eq!(slots_used(Borrowing::new(8, 2, true)), 2);
        assert_eq!(slots_used(Borrowing::new(8, 2, false)), 8);
        assert_eq!(slots_used(Borrowing::new(4, 16, true)), 4);
        assert_eq!(slots_used(Borrowing::new(1, 16, false)), 1);
    }

    #[test]
    fn a_scan_that_keeps_up_with_its_reader_borrows_nothing() {
        let mut borrowing = Borrowing::new(8, 8, true);
        for look in 0..100 {
            assert!(!borrowing.should_borrow(ScanLoad { has_backlog: look % 2 == 0, ..BEHIND }));
        }
    }

    #[test]
    fn a_thread_that_is_loading_gets_its_chance_before_the_next() {
        let loading = ScanLoad { is_loading: true, ..BEHIND };
        assert_eq!(looks_until_a_loan(&mut Borrowing::new(8, 8, false), loading), None);
    }

    #[test]
    fn a_recalled_slot_is_borrowed_again_later_and_only_so_often() {
        let mut borrowing = Borrowing::new(2, 2, true);
        assert_eq!(looks_until_a_loan(&mut borrowing, BEHIND), Some(LOOKS_BEFORE_A_LOAN));
        for _ in 1..2 * LOANS_PER_SLOT {
            borrowing.note_recall();
            assert_eq!(looks_until_a_loan(&mut borrowing, BEHIND), Some(LOOKS_AFTER_A_RECALL));
        }
        borrowing.note_recall();
        assert_eq!(looks_until_a_loan(&mut borrowing, BEHIND), None);
    }
}
