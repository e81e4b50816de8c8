use proptest::{prelude::*, test_runner::RngSeed};
use shardmill_proto::receipt::State;

use super::{story::Story, *};
use crate::core::brakes::Pacer;

#[test]
fn a_pause_keeps_finished_work_and_outlives_the_coordinator() {
    let mut story = Story::new(&["a"], &[("a", 3)], &[]);
    story.finish(&["a: map 0"]);
    story.happen(Event::Ordered(JOB, Order::Rates { input: Some(5), output: None }));
    story.happen(Event::Ordered(JOB, Order::Pause));
    assert!(story.doing().is_empty());
    story.restart(&["a"]);
    story.pass(5000, &[]);
    assert_eq!(
        (story.doing().len(), story.receipt().state(), story.receipt().input_rate),
        (0, State::Paused, 5)
    );

    story.happen(Event::Ordered(JOB, Order::Resume));
    story.finish(&["a: map 1", "a: map 2", "a: reduce 0"]);
    story.happen(Event::Ordered(JOB, Order::Pause));
    assert!(story.doing().is_empty());
    story.happen(Event::Ordered(JOB, Order::Resume));
    assert!(matches!(story.assignment("a: stage 0").work, Work::Stage { is_replay: true, .. }));
    let receipt = story.finish_the_rest();
    assert_eq!(
        (receipt.state(), receipt.input_documents, receipt.retries),
        (State::Succeeded, 30, 0)
    );
}

#[test]
fn readers_of_one_shard_are_capped() {
    let settings = [("shardmill.readers_per_shard", "2"), ("shardmill.locality.wait", "0")];
    let mut story = Story::new(&["a", "b", "c", "d"], &[("a", 5), ("b", 1)], &settings);
    assert_eq!(story.doing(), ["a: map 0", "b: map 5", "c: map 1"]);
    story.finish(&["b: map 5", "c: map 1"]);
    assert_eq!(story.doing().len(), 2);
}

#[test]
fn the_detail_of_100_000_tasks_is_small_and_counts_them_all() {
    let mut story = Story::new(&["a", "b"], &[("a", 50_000), ("b", 50_000)], &[]);
    story.finish_the_rest();
    let detail = story.core.detail(Duration::ZERO, JOB).unwrap();
    assert_eq!(
        detail
            .bars
            .iter()
            .filter(|bar| bar.look.work == "map")
            .map(|bar| bar.attempts)
            .sum::<u64>(),
        100_000
    );
    assert!(serde_json::to_vec(&detail).unwrap().len() < 300_000);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 100, ..ProptestConfig::default() })]

    #[test]
    fn any_number_of_readers_get_the_rate_between_them(rate in 1..1_000_000_u64, readers in 1..200_usize, batch in 50_000..100_000_u64) {
        let (start, end) = (Duration::from_secs(100), Duration::from_secs(130));
        let (mut pacer, mut asks_at, mut admitted) = (Pacer::default(), vec![start; readers], 0);
        while let Some(now) = asks_at.iter_mut().min().filter(|now| **now < end) {
            let (documents, wait) = pacer.admit(*now, rate, batch);
            admitted += if *now + wait <= end { documents } else { 0 };
            *now += wait + Duration::from_millis(5);
        }
        prop_assert!(admitted.abs_diff(30 * rate) <= rate, "{admitted}");
    }
}
