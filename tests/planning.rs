//! Planning is cheap, and knows the filter. These use a million documents.

use bson::DateTime;

use crate::support::*;

const MILLION: i32 = 1_000_000;

fn examined<T>(db: &Db, work: impl FnOnce() -> T) -> (T, u64) {
    let shards: Vec<_> = CLUSTER.shards.iter().map(|shard| shard.members[0].clone()).collect();
    let (result, by_shard) = db.examined(&shards, work);
    (result, by_shard.iter().sum())
}

fn minute(n: i32) -> DateTime {
    DateTime::from_millis(i64::from(n) * 60_000)
}

fn splits_in(plan: &str) -> Vec<u64> {
    let of_shards = plan.lines().filter(|line| line.starts_with("shard"));
    of_shards.map(|line| line.split_whitespace().nth(1).unwrap().parse().unwrap()).collect()
}

#[test]
fn the_nightly_job_over_a_hashed_collection_reads_little_more_than_its_night() {
    let db = Db::sharded();
    let source = db
        .collection("in")
        .shard(doc! {"_id": "hashed"}, &[])
        .insert((0..MILLION).map(|n| doc! {"_id": n, "n": n, "at": minute(n)}));
    let source = source.index(doc! {"key": {"at": 1}});
    let job = |filter| summing("emit(this.n, 1);").query(&filter).from(&source);

    let last_night = job(doc! {"at": {"$gte": minute(MILLION - 10_000)}});
    let (_, by_planning) = examined(&db, || last_night.explain());
    assert!(by_planning < 10_000, "{by_planning}");
    let (outcome, by_the_job) = examined(&db, || last_night.run());
    assert_each_once(&outcome.rows(), MILLION - 10_000..MILLION);
    assert!(
        outcome.count("splits") >= 2 && (10_000..30_000).contains(&by_the_job),
        "{by_the_job}: {}",
        outcome.stderr
    );

    let (outcome, by_the_job) =
        examined(&db, || job(doc! {"at": {"$gte": minute(5000), "$lt": minute(6000)}}).run());
    assert_each_once(&outcome.rows(), 5000..6000);
    assert!(outcome.count("splits") <= 5 && by_the_job < 4000, "{by_the_job}: {}", outcome.stderr);
}

#[test]
fn a_chunk_with_nearly_everything_is_subdivided_cheaply() {
    let db = Db::sharded();
    let source = db
        .collection("in")
        .shard(doc! {"_id": 1}, &[doc! {"_id": 950_000}])
        .insert((0..MILLION).map(|n| doc! {"_id": n, "n": n}));
    let (plan, by_planning) =
        examined(&db, || by_number().set("mongo.input.split_size=1").from(&source).explain());
    assert!(by_planning < 10_000 && splits_in(&plan)[0] >= 8, "{by_planning}: {plan}");

    let (outcome, by_the_job) = examined(&db, || {
        by_number().query(&doc! {"_id": {"$gte": 500, "$lt": 1500}}).from(&source).run()
    });
    assert_each_once(&outcome.rows(), 500..1500);
    assert!(outcome.count("splits") <= 5 && by_the_job < 4000, "{by_the_job}: {}", outcome.stderr);
}

#[test]
fn one_key_value_repeated_a_million_times() {
    let db = Db::sharded();
    let keys = (0..1000).chain(std::iter::repeat_n(500, MILLION as usize));
    let source = db
        .collection("in")
        .shard(doc! {"k": 1}, &[doc! {"k": 700}])
        .insert(keys.map(|k| doc! {"k": k}));
    let job = summing("emit(this.k == 500 ? 'hot' : 'other', 1);")
        .flag("--memory", "64MiB")
        .from(&source);
    assert_totals(&job.run().rows(), &[("hot", MILLION + 1), ("other", 999)]);
}

#[test]
fn a_filter_whose_index_cannot_be_cut_is_still_read_exactly() {
    for db in [Db::standalone(), Db::sharded()] {
        let documents =
            (0..3000).map(|n| doc! {"a": n % 100, "b": n % 70, "tags": [n % 90, n % 80]});
        let mut source = db.collection("in").fill(documents);
        for field in ["a", "b", "tags"] {
            source = source.index(doc! {"key": {field: 1}});
        }
        for filter in [
            doc! {"tags": 5},
            doc! {"$or": [{"a": 1}, {"b": 2}]},
            doc! {"a": {"$in": []}},
            doc! {"_id": 1},
        ] {
            assert_each_once(
                &by_number().query(&filter).from(&source).run().rows(),
                source.numbers(filter),
            );
        }
    }
}
