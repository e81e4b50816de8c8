//! When a reducer is given a key's values in parts, and when it gets them all at once.

use crate::support::*;

fn job(map: &str, reduce: &str) -> Job {
    Job::script(&format!("function map() {{ {map} }} function reduce(key, v) {{ {reduce} }}"))
}

/// With the least memory that a slot may have, over documents whose `_id`s count from 0.
fn in_little_memory(job: Job, files: &Files, count: usize) -> Job {
    let lines: String = (0..count).map(|n| format!("{{\"_id\": {n}}}\n")).collect();
    job.flag("--input", &files.write("in.json", lines))
        .flag("--slots", "1")
        .flag("--memory", "32MiB")
}

#[test]
fn a_reducer_that_is_no_proven_fold_gets_all_of_its_values() {
    let db = Db::sharded();
    let source = db.collection("in").in_halves(4000);
    for (map, reduce, expected) in [
        ("emit('k', 1);", "return v.length;", 4000.0),
        ("emit('k', 1);", "var n = Array.sum(v); return n >= 3000 ? n : 0;", 4000.0),
        ("emit('k', 1.7e12 + (this.n < 1000 ? 400 : 0));", "return Array.avg(v);", 1.7e12 + 100.0),
    ] {
        let outcome = job(map, reduce).from(&source).run();
        assert_eq!((totals(&outcome.rows())["k"], outcome.count("retries")), (expected, 0));
        assert_mentions(&outcome.warnings(), &["was not combined", "shardmill.combine=always"]);
    }

    let counting = job("emit('k', 1);", "return v.length;").from(&source);
    assert_eq!(counting.clone().set("shardmill.combine=never").run().warnings(), "");
    assert_ne!(totals(&counting.set("shardmill.combine=always").run().rows())["k"], 4000.0);
}

#[test]
fn a_fold_gives_what_it_would_uncombined_whatever_its_values() {
    let db = Db::standalone();
    let source = db.collection("in").numbered(3000);
    let by_name =
        "var t = {}; for (var x of v) for (var f in x) t[f] = (t[f] || 0) + x[f]; return t;";
    let least = "var m = v[0]; for (var x of v) if (x < m) m = x; return m;";
    let fields = "var r = v[0]; for (var i = 1; i < v.length; i++) { r.n += v[i].n; r.top = \
                  Math.max(r.top, v[i].top); } return r;";
    for (value, reduce, starts_again) in [
        ("NumberLong(n)", "return Array.sum(v);", false),
        ("n % 2 ? NumberLong(n) : n", "return Array.sum(v);", false),
        ("'a'", "return Array.sum(v);", false),
        ("n == 2950 ? 'a' : 1", "return Array.sum(v);", true),
        ("-n", least, false),
        ("n == 2950 ? NaN : -n", least, true),
        ("{n: 1, top: n}", fields, false),
        ("{n: 1, top: n, extra: n}", fields, false),
        ("n == 2950 ? {n: 1} : {n: 1, top: n}", fields, true),
        ("{['f' + n % 3]: n}", by_name, false),
        ("{constructor: 1}", by_name, true),
    ] {
        // One split, so that the values come in one order.
        let job = job(&format!("var n = this.n; emit(n % 2, {value});"), reduce)
            .from(&source)
            .set("mongo.input.sort={_id: 1}");
        let (combined, plain) = (job.run(), job.set("shardmill.combine=never").run());
        assert_eq!(as_bytes(&combined.rows()), as_bytes(&plain.rows()), "{value}");
        assert_eq!(combined.warnings().contains("ran again"), starts_again, "{value}");
        assert!(!combined.warnings().contains("was not combined"), "{value}");
    }
}

#[test]
fn a_key_is_reduced_in_parts_only_if_it_does_not_fit() {
    let files = Files::new();
    let run = |each: u32, reduce: &str| {
        let map = format!("for (var i = 0; i < {each}; i++) emit('k', 1);");
        in_little_memory(job(&map, reduce), &files, 1000).start().wait()
    };
    let fitting = run(300, "return v.length;").succeeded();
    assert_totals(&fitting.rows(), &[("k", 300_000)]);
    assert!(!fitting.warnings().contains("in parts"));

    let unproven = run(1200, "var n = 0; while (v.length) n += v.pop(); return n;").succeeded();
    assert_totals(&unproven.rows(), &[("k", 1_200_000)]);
    assert_mentions(&unproven.warnings(), &["did not fit in memory", "in parts"]);
    run(1200, "return v.length;").failed(1, &["more values than fit", "gives another result"]);
}

#[test]
fn values_keep_their_order_through_more_spills_than_can_be_merged_at_once() {
    let map = "emit('k', this._id); for (var i = 0; i < 1000; i++) emit((this._id * 1000 + i) % \
               50000, 0);";
    let reduce = "return key == 'k' ? +v.every((n, at) => n == v.length - 1 - at) : 0;";
    let outcome = in_little_memory(job(map, reduce), &Files::new(), 2000).run();
    assert_eq!(totals(&outcome.rows())["k"], 1.0);
}

#[test]
fn python_is_combined_by_the_same_rule_or_if_it_says_that_it_can_be() {
    let files = Files::new();
    let run = |value: &str, reduce: &str| {
        let module = format!(
            "def map(doc):\n    yield 'k', {value}\ndef reduce(key, values):\n    return \
             {reduce}\n"
        );
        Job::file(files.write("job.py", module))
            .flag("--input", &files.write("in.json", "{}\n".repeat(5000)))
            .run()
    };
    let result = |outcome: &Outcome| outcome.rows()[0]["value"].to_string();
    let threshold = run("1", "sum(values) if sum(values) >= 5000 else 0");
    assert_eq!(result(&threshold), "5000");
    assert_mentions(&threshold.warnings(), &["was not combined"]);

    for (value, reduce, expected) in [
        ("2", "max(values)", "2"),
        (
            "{'n': 1, 'low': 3}",
            "{'n': sum(v['n'] for v in values), 'low': min(it['low'] for it in values)}",
            r#"{ "n": 5000, "low": 3 }"#,
        ),
        // That it is declared shows in the count.
        ("1", "len(values) < 5000\nreduce.combinable = True", "true"),
    ] {
        let outcome = run(value, reduce);
        assert_eq!((result(&outcome).as_str(), outcome.warnings().as_str()), (expected, ""));
    }
    let crossed = run(
        "{'a': 1, 'b': 2}",
        "{'a': sum(v['b'] for v in values), 'b': sum(v['a'] for v in values)}",
    );
    assert_eq!(result(&crossed), r#"{ "a": 10000, "b": 5000 }"#);
}
