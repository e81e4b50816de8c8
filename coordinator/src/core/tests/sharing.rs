//! How jobs share slots.

use shardmill_common::ids::JobId;

use super::{
    fixture::{JOB, job, plan},
    scenario::Scenario,
};
use crate::core::Event;

const OTHER: JobId = JobId(2);

fn beside_a_long_job(slots: u32, settings: &str) -> Scenario {
    let mut scenario = Scenario::with_plan(&["a"], slots, plan(&[("a", 20)]), settings);
    scenario.happen(Event::Submitted(OTHER, job("")));
    scenario
}

fn pass_a_minute(scenario: &mut Scenario) {
    (0..60).for_each(|_| scenario.pass(1000, &[]));
}

fn slots(scenario: &Scenario) -> [usize; 2] {
    [JOB, OTHER].map(|job| scenario.attempts_of(job))
}

#[test]
fn a_new_job_gets_one_slot_at_once_and_its_share_in_time() {
    let mut scenario = beside_a_long_job(5, "");
    assert_eq!(slots(&scenario), [5, 0]);
    scenario.pass(500, &[]);
    assert_eq!(slots(&scenario), [4, 1]);
    pass_a_minute(&mut scenario);
    assert_eq!(slots(&scenario), [3, 2]);
}

#[test]
fn only_a_job_with_a_rate_gives_up_its_last_slot() {
    for (settings, expected) in [("", [1, 0]), ("mongo.input.rate=5", [0, 1])] {
        let mut scenario = beside_a_long_job(1, settings);
        pass_a_minute(&mut scenario);
        assert_eq!(slots(&scenario), expected);
    }
}

#[test]
fn a_job_keeps_to_its_cap() {
    let mut scenario = beside_a_long_job(8, "shardmill.max_slots=2");
    pass_a_minute(&mut scenario);
    assert_eq!(slots(&scenario), [2, 6]);
}
