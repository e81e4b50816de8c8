//! Keys, combining, and native functions on the workers that have them.

use bson::Decimal128;

use crate::support::*;

#[test]
fn equal_numbers_are_one_key() {
    let db = Db::standalone();
    let ones = [
        1.into(),
        1_i64.into(),
        1.0.into(),
        "1.00".parse::<Decimal128>().unwrap().into(),
        "1".into(),
    ];
    let source =
        db.collection("in").fill(ones.iter().cycle().take(5000).map(|one: &Bson| doc! {"k": one}));
    let rows = summing("emit(this.k, 1);").set(SMALL_SPLITS).from(&source).run().rows();
    let mut counts: Vec<_> = rows.iter().map(|row| number(&row["value"]) as i32).collect();
    counts.sort_unstable();
    assert_eq!(counts, [1000, 4000]);
}

#[test]
fn a_reducer_that_cannot_take_its_own_output_is_rerun_uncombined() {
    let db = Db::sharded();
    let source = db.collection("in").in_halves(4000);
    let job = |map: &str, reduce: &str| {
        Job::script(&format!("function map() {{ {map} }} function reduce(key, v) {{ {reduce} }}"))
            .from(&source)
    };

    let counting = job("emit('all', 1);", "return v.length;");
    let outcome = counting.run();
    assert_totals(&outcome.rows(), &[("all", 4000)]);
    assert_mentions(&outcome.warnings(), &["without combining"]);
    assert_eq!((outcome.count("input_documents"), outcome.count("emitted")), (4000, 4000));
    assert_eq!(counting.clone().set("shardmill.combine=never").run().warnings(), "");
    assert_ne!(totals(&counting.set("shardmill.combine=always").run().rows())["all"], 4000.0);

    // Each shard's values are all alike, so only the test on partial results can catch this one.
    let mean =
        job("if (this.n < 3000) emit('mean', this.n < 2000 ? 1 : 4);", "return Array.avg(v);");
    assert_totals(&mean.run().rows(), &[("mean", 2)]);
    let one_odd_key = job("emit(this.n % 100, 1);", "return key == 77 ? v.length : Array.sum(v);");
    assert!(totals(&one_odd_key.run().rows()).values().all(|&count| count == 40.0));
    assert_eq!(summing("emit('all', this.n / 7);").from(&source).run().warnings(), "");
}

#[test]
fn the_word_count_examples_agree_on_a_collection_and_on_a_file() {
    let db = Db::standalone();
    let source = db.collection("in").sentences();
    let file = repository("examples/wordcount/lines.json");
    for example in ["wordcount.js", "native.toml"]
        .map(|name| Job::file(repository("examples/wordcount").join(name)))
    {
        let outcome = example.clone().from(&source).run();
        assert_totals(&outcome.rows(), &WORD_COUNTS);
        assert_eq!(
            ["input_documents", "emitted", "output_documents"].map(|count| outcome.count(count)),
            [3, 7, 4]
        );
        let from_file =
            example.set("mongo.input.fields=").flag("--input", file.to_str().unwrap()).run();
        assert_eq!(totals(&from_file.rows())["the"], 6.0);
    }
}

#[test]
fn a_job_waits_for_the_worker_that_has_its_native_function() {
    let db = Db::standalone();
    let mut deployed = Deployed::on(&[&host(0)], &[]);
    let job = Job::copy().set("mongo.job.mapper=by_initial").set("mongo.job.reducer=longest");
    let job = job.from(&db.collection("in").insert([doc! {"x": "mill millstone wheel écluse"}]));
    job.fails(2, &["by_initial", "wordcount"]);

    let running = job.on(&deployed).start();
    eventually("it to say so", || {
        running.stderr().contains("waiting for a worker that has the native mapper").then_some(())
    });
    block_on(deployed.cluster.add_own_worker(
        &deployed.launcher,
        &built("shardmill-example-native"),
        &host(1),
        &[],
    ));
    let expected = [("m", "millstone"), ("w", "wheel"), ("é", "écluse")]
        .map(|(initial, word)| doc! {"_id": initial, "value": word});
    assert_eq!(running.wait().succeeded().rows(), expected);
}
