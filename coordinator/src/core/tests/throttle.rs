//! Pauses, rates and caps on readers.

use std::time::Duration;

use shardmill_common::{job::Rates, protocol::Work};
use shardmill_proto::receipt::State;

use super::{fixture::JOB, scenario::Scenario};
use crate::core::{Event, ThrottleCommand, ThrottleSettings, Traffic, throttle::Throttle};

#[test]
fn a_pause_keeps_finished_work_and_outlives_the_coordinator() {
    let mut scenario = Scenario::new(&["a"], &[("a", 3)], "");
    scenario.finish(&["a: map 0"]);
    scenario
        .happen(Event::Throttle(JOB, ThrottleCommand::SetRates { input: Some(5), output: None }));
    scenario.happen(Event::Throttle(JOB, ThrottleCommand::Pause));
    assert!(scenario.doing().is_empty());
    scenario.restart(&["a"]);
    scenario.pass(5000, &[]);
    assert_eq!(
        (scenario.doing().len(), scenario.receipt().state(), scenario.receipt().input_rate),
        (0, State::Paused, 5)
    );

    scenario.happen(Event::Throttle(JOB, ThrottleCommand::Resume));
    scenario.finish(&["a: map 1", "a: map 2", "a: reduce 0"]);
    scenario.happen(Event::Throttle(JOB, ThrottleCommand::Pause));
    assert!(scenario.doing().is_empty());
    scenario.happen(Event::Throttle(JOB, ThrottleCommand::Resume));
    assert!(matches!(scenario.assignment("a: write 0").work, Work::Write(it) if it.is_replay));
    let receipt = scenario.finish_the_rest();
    assert_eq!(
        (receipt.state(), receipt.input_documents, receipt.retries),
        (State::Succeeded, 30, 0)
    );
}

#[test]
fn readers_of_one_shard_are_capped() {
    let settings = "shardmill.readers_per_shard=2 shardmill.locality.wait=0";
    let mut scenario = Scenario::new(&["a", "b", "c", "d"], &[("a", 5), ("b", 1)], settings);
    assert_eq!(scenario.doing(), ["a: map 0", "b: map 5", "c: map 1"]);
    scenario.finish(&["b: map 5", "c: map 1"]);
    assert_eq!(scenario.doing().len(), 2);
}

#[test]
fn the_detail_of_100_000_tasks_is_small_and_counts_them_all() {
    let mut scenario = Scenario::new(&["a", "b"], &[("a", 50_000), ("b", 50_000)], "");
    scenario.finish_the_rest();
    let detail = serde_json::to_value(scenario.core.detail(Duration::ZERO, JOB)).unwrap();
    let maps = detail["bars"].as_array().unwrap().iter().filter(|bar| bar["work"] == "map");
    assert_eq!(maps.map(|bar| bar["attempts"].as_u64().unwrap()).sum::<u64>(), 100_000);
    assert!(detail.to_string().len() < 300_000);
}

#[test]
fn any_number_of_readers_get_the_rate_between_them() {
    let start = Duration::from_secs(100);
    let end = start + Duration::from_secs(30);
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let rate = random.u64(1..1_000_000);
        let batch = random.u64(50_000..100_000);
        let rates = Rates { input: rate, output: 0 };
        let mut throttle = Throttle::new(ThrottleSettings { is_paused: false, rates });

        let mut next_asks = vec![start; random.usize(1..200)];
        let mut admitted = 0;
        while let Some(now) = next_asks.iter_mut().min().filter(|now| **now < end) {
            let admission = throttle.admit(*now, Traffic::Input, batch);
            *now += Duration::from_micros(admission.wait_microseconds);
            if *now <= end {
                admitted += admission.documents;
            }
            *now += Duration::from_millis(5);
        }
        assert!(admitted.abs_diff(30 * rate) <= rate, "seed {seed}: {admitted} at {rate}");
    }
}
