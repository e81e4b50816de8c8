//! JavaScript gives what the server's `mapReduce` gives, and native functions run on the workers that have them.

use bson::{Binary, DateTime, Decimal128, Timestamp, oid::ObjectId, spec::BinarySubtype};

use crate::support::*;

const FIRST: &str = "function (key, values) { return values[0]; }";
const ADD: &str = "function (key, values) { return Array.sum(values); }";

/// Runs a job here and on the server, and compares the results' bytes.
#[track_caller]
fn assert_same_as_the_server(source: &Collection, map: &str, reduce: &str, finalize: Option<&str>) {
    let (db, map) = (source.db, format!("function () {{ {map} }}"));
    let script = format!("var map = {map}, reduce = {reduce}, finalize = {};", finalize.unwrap_or("null"));
    Job::script(&script).set(SMALL_SPLITS).from(source).to(&db.collection("ours"), "replace").run();
    db.run(
        doc! {"mapReduce": source.handle.name(), "map": &map, "reduce": reduce, "finalize": finalize, "out": "theirs"},
    );
    let [ours, theirs] = ["ours", "theirs"].map(|name| db.collection(name).rows());
    assert!(as_bytes(&ours) == as_bytes(&theirs), "{map}\n{ours:?}\n{theirs:?}");
}

#[test]
fn values_cross_into_javascript_and_back_as_on_the_server() {
    let db = Db::standalone();
    let source = db.collection("in").insert([doc! {
        "small": 7, "big": (1_i64 << 53) + 1, "price": "0.10".parse::<Decimal128>().unwrap(), "text": "né 😀",
        "at": DateTime::from_millis(631_238_400_000), "list": [1, 2.5, {"z": 2}], "sub": {"2": 1, "1": -0.0},
        "stamp": Timestamp { time: 1, increment: 2 }, "blob": Binary { subtype: BinarySubtype::Generic, bytes: b"abc".into() },
        "uuid": bson::Uuid::from_bytes([7; 16]), "least": Bson::MinKey, "nothing": null,
    }]);
    for expressions in [
        "this, this.sub, this.small, {inner: this.small}, (this.small++, this.added = 1, this)",
        "this.big, this.big + 1, String(this.big), NumberLong('9007199254740993'), new NumberLong(5), {n: NumberInt(5)}",
        "this.price, this.price + '', NumberDecimal('1.50'), Array.sum([this.big]), Array.sum([this.big, 1])",
        "this._id, this._id.str, this._id + '', String(this._id), this._id.getTimestamp(), ObjectId(this._id.str).equals(this._id)",
        "this._id instanceof ObjectId, this.at instanceof Date, Array.isArray(this.list), this.least === MinKey",
        "this.at, this.at.getYear(), this.at.getHours(), new Date(2020, 1, 29), ISODate('2020-02-29T12:00:00Z'), ISODate('2020-02-29')",
        "this.text.length, this.text.toUpperCase(), Object.keys(this), Object.keys(this.sub), this.absent === undefined",
        "this.stamp.t, String(this.stamp), String(this.blob), this.blob.hex(), this.blob.len, String(this.uuid), HexData(0, '6162')",
        "Array.sum([]), Array.avg([1, 2]), Array.stdDev([1, 2, 3]), Array.unique([1, 1, 2]), Array.contains([1], 1)",
        "JSON.stringify(this), -0, 1 / 0, 2 ** 31, true, null",
    ] {
        assert_same_as_the_server(&source, &format!("emit(this._id, [{expressions}]);"), FIRST, None);
    }
}

#[test]
fn jobs_give_the_servers_results() {
    let db = Db::standalone();
    let owners = [(); 5].map(|()| ObjectId::new());
    let documents = (0..5000).map(|n| doc! {"owner": owners[n % 5], "at": DateTime::from_millis(n as i64 * 3_600_000), "z": (n == 4999).then_some(7)});
    let source = db.collection("in").fill(documents);
    let least = "function (key, parts) { return {least: Math.min(...parts.map(p => p.least)), count: Array.sum(parts.map(p => p.count))}; }";
    let in_place = "function (key, parts) { for (var i = 1; i < parts.length; i++) parts[0].count += parts[i].count; return parts[0]; }";
    for (map, reduce, finalize) in [
        ("emit(this.owner, 1);", ADD, None),
        (
            "emit(new Date(this.at.getFullYear(), this.at.getMonth()), this.n);",
            ADD,
            Some("function (key, n) { return {month: key, n}; }"),
        ),
        ("emit({low: this.n % 7, odd: this.n % 2 == 1}, {least: this.n, count: 1});", least, None),
        ("emit(this.n % 3, {count: NumberInt(1)});", in_place, None),
        ("if (this.z) emit(this.absent, this.z);", ADD, None),
        ("if (this.n == 0) emit('one', 10);", "function () { return 20; }", None),
        ("emit(this.n % 2, this.n);", "function (key, values) { return Array.avg(values); }", None),
    ] {
        assert_same_as_the_server(&source, map, reduce, finalize);
    }
}

#[test]
fn equal_numbers_are_one_key() {
    let db = Db::standalone();
    let ones = [1.into(), 1_i64.into(), 1.0.into(), "1.00".parse::<Decimal128>().unwrap().into(), "1".into()];
    let source = db.collection("in").fill(ones.iter().cycle().take(5000).map(|one: &Bson| doc! {"k": one}));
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
        Job::script(&format!("function map() {{ {map} }} function reduce(key, v) {{ {reduce} }}")).from(&source)
    };

    let counting = job("emit('all', 1);", "return v.length;");
    let outcome = counting.run();
    assert_totals(&outcome.rows(), &[("all", 4000)]);
    assert_mentions(&outcome.warnings(), &["without combining"]);
    assert_eq!((outcome.count("input_documents"), outcome.count("emitted")), (4000, 4000));
    assert_eq!(counting.clone().set("shardmill.combine=never").run().warnings(), "");
    assert_ne!(totals(&counting.set("shardmill.combine=always").run().rows())["all"], 4000.0);

    // Each shard's values are all alike, so only the test on partial results can catch this one.
    let mean = job("if (this.n < 3000) emit('mean', this.n < 2000 ? 1 : 4);", "return Array.avg(v);");
    assert_totals(&mean.run().rows(), &[("mean", 2)]);
    let one_odd_key = job("emit(this.n % 100, 1);", "return key == 77 ? v.length : Array.sum(v);");
    assert!(totals(&one_odd_key.run().rows()).values().all(|&count| count == 40.0));
    assert_eq!(summing("emit('all', this.n / 7);").from(&source).run().warnings(), "");
}

#[test]
fn the_word_count_examples_agree_on_a_collection_and_on_a_file() {
    let db = Db::standalone();
    let (source, file) = (db.collection("in").sentences(), repository("examples/wordcount/lines.json"));
    for example in ["wordcount.js", "native.toml"].map(|name| Job::file(repository("examples/wordcount").join(name))) {
        let outcome = example.clone().from(&source).run();
        assert_totals(&outcome.rows(), &WORD_COUNTS);
        assert_eq!(["input_documents", "emitted", "output_documents"].map(|count| outcome.count(count)), [3, 7, 4]);
        let from_file = example.set("mongo.input.fields=").flag("--input", file.to_str().unwrap()).run();
        assert_eq!(totals(&from_file.rows())["the"], 6.0);
    }
}

#[test]
fn a_job_waits_for_the_worker_that_has_its_native_function() {
    let (db, mut deployed) = (Db::standalone(), Deployed::on(&[&host(0)], &[]));
    let job = Job::copy().set("mongo.job.mapper=by_initial").set("mongo.job.reducer=longest");
    let job = job.from(&db.collection("in").insert([doc! {"x": "mill millstone wheel écluse"}]));
    job.fails(2, &["by_initial", "wordcount"]);

    let running = job.on(&deployed).start();
    eventually("it to say so", || {
        running.stderr().contains("waiting for a worker that has the native mapper").then_some(())
    });
    block_on(deployed.mill.add_own_worker(&deployed.launcher, &built("shardmill-example-native"), &host(1), &[]));
    let expected = [("m", "millstone"), ("w", "wheel"), ("é", "écluse")]
        .map(|(initial, word)| doc! {"_id": initial, "value": word});
    assert_eq!(running.wait().succeeded().rows(), expected);
}
