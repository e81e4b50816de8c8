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
