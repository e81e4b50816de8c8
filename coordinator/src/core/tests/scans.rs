//! When locations are scanned, and what a lost or inexact scan costs.

use shardmill_common::Failure;

use super::{
    fixture::{plan, with_scans},
    scenario::Scenario,
};
use crate::core::Event;

fn scanning(hosts: &[&'static str], slots: u32, scans: usize) -> Scenario {
    Scenario::with_plan(hosts, slots, with_scans(plan(&[("a", 6), ("b", 6)]), scans), "")
}

#[test]
fn locations_are_scanned_however_many_slots_their_workers_have() {
    for slots in [1, 2, 4, 8] {
        let mut scenario = scanning(&["a", "b"], slots, 1);
        assert_eq!(scenario.doing(), ["a: scan 0", "b: scan 1"]);
        assert_eq!(scenario.finish_the_rest().input_documents, 120);
    }
}

#[test]
fn splits_are_read_if_scans_would_leave_a_worker_idle() {
    let scenario = scanning(&["c", "d", "e"], 1, 1);
    assert_eq!(scenario.doing().len(), 3);
    assert!(scenario.doing().iter().all(|doing| doing.contains("map")));
}

#[test]
fn a_failed_task_repeats_only_its_own_scan() {
    let mut scenario = scanning(&["a", "b"], 1, 3);
    scenario.finish(&["a: scan 0", "b: scan 3", "b: scan 4", "b: scan 5"]);
    scenario.end("a: scan 1", Err(Failure::unavailable("the cursor was lost")));
    scenario.pass(2000, &[]);
    scenario.finish(&["a: scan 2", "a: scan 1"]);
    let receipt = scenario.finish_the_rest();
    assert_eq!((receipt.input_documents, receipt.retries), (120, 1));
}

/// One scan of `a` is done when the next turns out to be inexact.
fn abandon_the_scans_of_a() -> Scenario {
    let mut scenario = scanning(&["a", "b"], 1, 2);
    scenario.finish(&["a: scan 0"]);
    scenario.end("a: scan 1", Err(Failure::inexact("data moved", None)));
    scenario
}

#[test]
fn an_inexact_scan_has_all_of_its_location_read_by_splits() {
    let mut scenario = abandon_the_scans_of_a();
    scenario.finish(&["a: map 0", "a: map 1", "b: scan 2", "b: scan 3"]);
    assert_eq!(scenario.finish_the_rest().input_documents, 120);
}

#[test]
fn the_next_leader_does_not_go_back_to_abandoned_scans() {
    let mut scenario = abandon_the_scans_of_a();
    scenario.restart(&["a", "b"]);
    scenario.happen(Event::Tick);
    scenario.pass(3000, &[]);
    scenario.finish(&["a: map 0", "a: map 1"]);
    assert_eq!(scenario.finish_the_rest().input_documents, 120);
}
