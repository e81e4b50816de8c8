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

#[test]
fn a_python_job_brings_the_modules_beside_it_and_names_a_worker_that_lacks_a_package() {
    let (db, files) = (Db::standalone(), Files::new());
    let source = db.collection("in").numbered(3);
    let deployed = Deployed::on(&[&host(1)], &["--allow-exec"]);
    files
        .write("rules.py", "from shop.rates import RATE\r\ndef tax(n):\r\n    return n * RATE\r\n");
    files.write("shop/__init__.py", "");
    files.write("shop/rates.py", "from .base import RATE");
    files.write("shop/base.py", "\u{feff}RATE = 2");
    files.write("unused.py", b"\xff");
    let job = |source_code: &str| {
        Job::file(files.write("job.py", source_code)).from(&source).on(&deployed)
    };
    let taxed = job("import rules\ndef map(it):\n    yield it['n'], rules.tax(it['n'])")
        .flag("--id", "tax");
    assert_totals(&taxed.run().rows(), &[("0", 0), ("1", 2), ("2", 4)]);
    files.write("shop/base.py", "RATE = 3");
    taxed.fails(2, &["tax"]);

    let outcome =
        job("def map(it):\n    yield 0, 1\ndef reduce(key, values):\n    import not_installed\n")
            .fails(1, &["No module named 'not_installed'", &format!("on the worker {}", host(1))]);
    assert_eq!(outcome.count("input_documents"), 0);
}
