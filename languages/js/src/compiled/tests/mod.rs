//! QuickJS is the oracle: each script runs with shortcuts and without.

mod generate;

use std::time::Duration;

use bson::{Document, RawDocumentBuf, doc};
use fastrand::Rng;
use shardmill_common::{
    FailureKind, Result, Spec,
    datum::{self, Datum},
    job::Code,
    plan::CodeContext,
};
use shardmill_languages::{Language, Reducer, Runtime};

use crate::{
    JavaScript, Script,
    engine::STACK_BYTES,
    tests::{OneBatch, as_bson, environment, load_in, script},
};

/// All that can be seen of a script's run.
#[derive(Default)]
struct Run {
    /// Data in hexadecimal and as text, failures, warnings and printed lines.
    events: Vec<String>,
    compiled_documents: u64,
}

fn shown(datum: &[u8]) -> String {
    format!("{} {datum:02x?}", as_bson(datum))
}

/// Maps all documents, and then reduces and finalizes each with the next as the values of a key.
fn run(script: &Script, documents: &[Document], shortcuts: bool) -> Result<Run> {
    let environment = environment();
    let load = || load_in(script.clone(), shortcuts, &environment).map(Box::new);
    let mut task = OneBatch { skips_left: u64::MAX, is_shuffled: true, ..OneBatch::new(documents) };
    let mut runtime = load()?;
    let mut events = vec![format!("{:?}", runtime.map(&mut task))];
    events.extend(task.pairs.iter().flatten().map(|datum| shown(datum)));
    events.extend(task.skipped.iter().map(ToString::to_string));
    let report = runtime.finish();
    events.extend(report.warnings.into_iter().map(|(warning, _)| warning));

    let mut runtime = load()?;
    for pair in documents.windows(2).filter(|_| script.source.contains("function reduce")) {
        let mut values = Vec::new();
        for document in pair {
            datum::write((&RawDocumentBuf::try_from(document)?).into(), &mut values);
        }
        let mut key = Vec::new();
        datum::write("key".into(), &mut key);
        let key = Datum::first(&key)?;
        let reduced = Reducer::reduce(&mut *runtime, key, &mut Some(&values[..]));
        let result = reduced.and_then(|value| runtime.finalize(key, value));
        events.push(result.map_or_else(|failure| failure.message, |datum| shown(&datum)));
    }
    events.extend(environment.log.take().unwrap_or_default().lines);
    Ok(Run { events, compiled_documents: report.compiled_documents })
}

/// Returns how many documents were compiled.
#[track_caller]
fn assert_as_quickjs(script: &Script, documents: &[Document]) -> u64 {
    let source = &script.source;
    let [ours, theirs] =
        [true, false].map(|shortcuts| run(script, documents, shortcuts).expect(source));
    let zone = &script.zone;
    for (ours, theirs) in ours.events.iter().zip(&theirs.events) {
        assert!(ours == theirs, "{source}\nin {zone:?} gives\n{ours}\nand not\n{theirs}");
    }
    assert_eq!(ours.events.len(), theirs.events.len(), "{source}");
    assert_eq!(theirs.compiled_documents, 0);
    ours.compiled_documents
}

fn on_a_slots_stack(test: impl FnOnce() + Send + 'static) {
    std::thread::Builder::new().stack_size(4 * STACK_BYTES).spawn(test).unwrap().join().unwrap();
}

/// `make differential` runs many more.
#[test]
fn generated_scripts_give_what_they_give_in_quickjs() {
    const SCRIPTS_PER_SEED: u64 = 200;
    const DOCUMENTS: i32 = 12;
    let seeds = std::env::var("SHARDMILL_SEEDS").map_or(3, |count| count.parse().unwrap());
    on_a_slots_stack(move || {
        let mut compiled = 0;
        for seed in 0..seeds {
            let rng = &mut Rng::with_seed(seed);
            for _ in 0..SCRIPTS_PER_SEED {
                let documents: Vec<_> =
                    (0..DOCUMENTS).map(|id| generate::new_document(rng, id)).collect();
                compiled += assert_as_quickjs(&generate::new_script(rng), &documents);
            }
        }
        let all = seeds * SCRIPTS_PER_SEED * DOCUMENTS as u64;
        println!("{compiled} of {all} documents were compiled");
        assert!(3 * compiled > all);
    });
}

#[test]
fn every_character_changes_case_and_is_trimmed_as_in_quickjs() {
    let characters: Vec<_> = ('\0'..'\u{1f000}').filter(|it| *it != 'Σ').collect();
    let documents: Vec<_> =
        characters.chunks(500).map(|it| doc! {"s": String::from_iter(it)}).collect();
    let source = "function map() {
        emit(this.s.toLowerCase(), this.s.toUpperCase());
        emit([...this.s].filter(it => !it.trim()), JSON.stringify(this.s));
    }";
    assert_eq!(assert_as_quickjs(&script(source), &documents), documents.len() as u64);
}

#[test]
fn what_the_tree_cannot_show_is_found_when_the_script_has_run() {
    let documents =
        [doc! {"k": "a", "n": 1.5}, doc! {"k": "__proto__", "n": 2.5}, doc! {"k": "b", "n": 1.5}];
    for (source, compiled) in [
        ("function map() { emit(Math.floor(this.n), 1) }", 3),
        ("[Math][0].floor = () => 7; function map() { emit(Math.floor(this.n), 1) }", 0),
        (
            "function f() { return 1 } [globalThis][0].f = () => 2; function map() { emit(f(), 1) }",
            0,
        ),
        ("function map() { emit(1, 1) } [globalThis][0].map = function () { emit(2, 2) }", 0),
        ("var a = [], b = a; function map() { emit(a === b, 1) }", 0),
        ("var t = {get n() { return 5 }}; function map() { emit(t.n, 1) }", 0),
        ("var all = /./g; function map() { emit(all.test(this.k), 1) }", 0),
        // A document that QuickJS is given then changes what compiled code would rely on.
        ("var t = {}; function map() { var u = t; if (this.n > 2) u.n = 1; emit(t.n, 1) }", 1),
        (
            "var last = 0; function map() { if (this.n > 2) [1].forEach(function () { this.last = 1 }); emit(last, 1) }",
            1,
        ),
        (
            "function map() { if (this.n > 2) [1].forEach(function () { emit(this.k, 1) }); k = this.k }",
            0,
        ),
        ("function map() { var o = {a: {}, b: {}}; o[this.k].x = 1; emit({}.x, 1) }", 1),
    ] {
        assert_eq!(assert_as_quickjs(&script(source), &documents), compiled, "{source}");
    }
}

#[test]
fn functions_of_the_scope_are_compiled_and_may_call_themselves() {
    let walk = "function (path, node) {
        for (var name in node) isObject(node[name]) ? walk(path + name, node[name]) : emit(path + name, 1);
    };";
    let scope = doc! {"walk": bson::Bson::JavaScriptCode(walk.into())};
    let script = Script { scope, ..script("function map() { walk('', this) }") };
    assert_eq!(assert_as_quickjs(&script, &[doc! {"a": {"b": [1, {"c": 2}], "d": 3}, "e": 4}]), 1);
}

#[test]
fn every_function_on_the_way_to_a_recursive_call_keeps_its_variables() {
    let source = "function count(n) {
        function down(to) { return count(to) }
        function around(own) { return down(own - 1) + ',' + own }
        return n < 1 ? '' : down(0) + around(n) + [n].map(it => around(it) + it);
    }
    function map() { emit(count(3), 1) }";
    assert_eq!(assert_as_quickjs(&script(source), &[doc! {}]), 1);
}

#[test]
fn a_field_that_is_there_twice_is_the_first() {
    let mut document = bson::rawdoc! {"a": 1, "b": 2};
    document.append(bson::cstr!("a"), 3);
    for body in ["emit(this.a, 1)", "emit(1, this)", "delete this.a; emit(this.a, 1)"] {
        let [ours, theirs] = [true, false].map(|shortcuts| {
            let batch = bson::RawArrayBuf::from_iter([&*document]).into();
            let mut task =
                OneBatch { batch: Some(std::sync::Arc::new(batch)), ..OneBatch::default() };
            let script = script(&format!("function map() {{ {body} }}"));
            load_in(script, shortcuts, &environment()).unwrap().map(&mut task).unwrap();
            task.pairs
        });
        assert_eq!(ours, theirs, "{body}");
    }
}

#[test]
fn compiled_code_stops_when_its_time_is_up() {
    for body in [
        "for (;;);",
        "/(a+)+$/.test('a'.repeat(99) + 'b')",
        "(function f(n) { if (n) { f(n - 1); f(n - 1) } })(60)",
    ] {
        let source = format!("function map() {{ {body} }}");
        assert_eq!(compilation(&source), ["compiles map"]);
        on_a_slots_stack(move || {
            let environment = environment();
            let mut runtime = load_in(script(&source), true, &environment).unwrap();
            std::thread::spawn(move || {
                std::thread::sleep(Duration::from_millis(20));
                environment.watchdog.halt();
            });
            let failure = runtime.map(&mut OneBatch::new(&[doc! {"_id": 7}])).unwrap_err();
            assert_eq!(failure.kind, FailureKind::JobCode);
            assert!(
                failure.message.contains("_id 7") && failure.message.contains("timeout"),
                "{failure}"
            );
        });
    }
}

fn compilation(source: &str) -> Vec<String> {
    let code = Code {
        language: crate::NAME.into(),
        spec: Spec::new(&script(source)).unwrap(),
        label: String::new(),
        has_reduce: None,
        inherits_from_input: true,
        assumes_utc: false,
    };
    JavaScript.analyze(&code, &CodeContext::default()).compilation
}

#[test]
fn what_prevents_compiling_is_named_with_its_line() {
    for (before, body, construct) in [
        ("", "this.a.localeCompare('b')", "the method localeCompare"),
        ("", "emit(1, tojson(this))", "tojson"),
        ("", "new Map()", "new Map"),
        ("", "var arguments; emit(arguments, 1)", "arguments"),
        ("", "outer: for (;;) break outer", "a label"),
        ("", "var f = () => 1; emit(1, [f])", "the function f as a value"),
        ("var n = 0;", "n++", "the variable n, which it keeps from one call to the next"),
        (
            "var seen = {};",
            "seen[this.a] = 1",
            "the variable seen, which it keeps from one call to the next",
        ),
        (
            "",
            "for (k in this); emit(k, 1)",
            "the variable k, which it keeps from one call to the next",
        ),
        (
            "",
            "f(); const x = 1; function f() { return x }",
            "a use of x that may come before it is set",
        ),
        ("", "function f() { g() } function g() { f() } f()", "functions that call each other"),
    ] {
        let said =
            compilation(&format!("{before} function map() {{\n{body}\n}} var reduce = () => 2"));
        let of_map = format!(
            "runs map in QuickJS, which is slower, because of {construct} (job.js, line 2)"
        );
        assert_eq!(said, [&of_map, "compiles reduce"]);
    }
}
