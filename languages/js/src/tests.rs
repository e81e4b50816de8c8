use bson::{Bson, Document, RawDocumentBuf, bson, doc};
use shardmill_common::FailureKind;

use super::*;

pub fn load(source: &str) -> Result<JavaScript> {
    let (settings, none) = (&[("colour".into(), "red".into())].into(), &Document::new());
    let script =
        Script { name: "job.js", source, scope: none, settings, stored: none, shortcuts: true };
    JavaScript::load(&script, 32 * MIB, &Arc::default())
}

/// The values that `source` emits for `document`.
fn emitted(source: &str, document: &Document) -> Result<Vec<Bson>> {
    let (document, mut pairs) = (RawDocumentBuf::try_from(document).unwrap(), Pairs::new(20 * MIB));
    load(source)?.map(&mut std::iter::once(Ok(&*document)), &mut pairs)?;
    Ok(pairs.iter().map(|(_, value)| value.value().unwrap().try_into().unwrap()).collect())
}

fn thrown(body: &str) -> String {
    let source = format!("function map() {{\n{body}\n}}");
    let thread = std::thread::Builder::new()
        .stack_size(4 * STACK_BYTES)
        .spawn(move || emitted(&source, &doc! {"_id": 7}));
    let failure = thread.unwrap().join().unwrap().unwrap_err();
    assert_eq!(failure.kind, FailureKind::JobCode);
    failure.message
}

#[test]
fn a_lazy_document_behaves_as_a_plain_object_does() {
    let document =
        doc! {"a": 1, "s": "é", "sub": {"x": {"y": [1, {"z": 2}]}}, "toString": 5, "nothing": null};
    let plain = Bson::from(&document).into_relaxed_extjson();
    for body in [
        "return [d.a, d.s, d.sub.x.y[1].z, d.absent, d.toString, d.sub === d.sub, d.sub.x.y === d.sub.x.y]",
        "return ['a' in d, 'b' in d, 'valueOf' in d, d.hasOwnProperty('nothing'), d.hasOwnProperty('valueOf')]",
        "var all = []; for (var name in d) all.push(name, d[name]); return all",
        "return [Object.entries(d.sub), {...d}, Object.assign({}, d.sub.x), d.sub instanceof Object, `${d.sub}`]",
        "d.sub.x.y.push(3); d.sub.x.w = 4; d.b = d.a++; return d",
        "var sub = d.sub; delete d.a; d.c = 1; sub.n = 1; return [d, 'a' in d, sub === d.sub]",
        "for (var name in d) delete d[name]; return d",
        "Object.defineProperty(d, 'a', {get() { return this.s; }}); Object.defineProperty(d, 'h', {value: 1}); return [d, d.h]",
        "Object.freeze(d); d.a = 2; d.b = 3; delete d.s; return [d, Object.isFrozen(d)]",
        "var child = Object.create(d); child.a = 9; return [child.a, child.s, d.a, Object.getOwnPropertyDescriptor(d, 's')]",
        "var mark = Symbol('a'), before = d[mark]; d[mark] = 1; d.sub.self = d; return [before, d[mark], Object.keys(d)]",
        "var total = 0; for (var i = 0; i < 5000; i++) total += d.a + d.sub.x.y.length; return total",
        "with (d) { return [a, sub.x]; }",
    ] {
        let source = format!(
            "function f(d) {{ {body} }} function map() {{ for (var d of [this, {plain}]) emit(0, JSON.stringify(f(d))); }}"
        );
        let seen = emitted(&source, &document).unwrap();
        assert_eq!(seen[0], seen[1], "{body}");
    }
}

#[test]
fn a_document_that_is_passed_on_keeps_its_order_and_types() {
    let document = doc! {
        "2": 1, "1": -0.0, "__proto__": 5_i64, "id": bson::oid::ObjectId::new(), "least": Bson::MinKey,
        "price": "0.10".parse::<bson::Decimal128>().unwrap(), "at": bson::DateTime::from_millis(-5),
    };
    let passed = emitted("function map() { emit(0, this); }", &document).unwrap();
    assert_eq!(passed[0].as_document().unwrap().to_vec().unwrap(), document.to_vec().unwrap());
}

#[test]
fn functions_may_be_declared_in_any_way_and_read_settings() {
    assert_eq!(
        emitted("const map = function () { emit(0, settings.colour); };", &doc! {}).unwrap(),
        [bson!("red")]
    );
    assert!(load("map = () => 0; let reduce = () => 0").unwrap().abilities().has_reduce);
    assert!(load("function mapper() {}").err().unwrap().message.contains("function named map"));
    for source in [
        "async function map() {}",
        "function* map() {}",
        "function map() {} var reduce = async () => 1",
    ] {
        assert!(load(source).err().unwrap().message.contains("plain function"), "{source}");
    }
}

#[test]
fn an_exception_gives_its_message_line_and_document() {
    assert_eq!(
        thrown("throw new Error('no price');"),
        "map failed on the document with _id 7: Error: no price (job.js, line 2)"
    );
    assert!(thrown("\nthrow 'bare';").ends_with("bare (job.js, line 3)"));
    for statement in [
        "var words = this.q.split(' ');",
        "for (const item of this.q);",
        "if (this.q.z) n++;",
        "n.q.z;",
    ] {
        let message = thrown(&format!("var n = 1;\nn++;\n{statement}\nthis.q.z = this.q.split;"));
        assert!(message.ends_with("line 4)"), "{message}");
    }
    assert!(thrown("ObjectId('z');").ends_with("(job.js, line 2)"));
}

#[test]
fn a_syntax_error_is_found_without_running_anything() {
    assert_eq!(check_syntax("job.js", "for (;;);"), Ok(()));
    let failure = check_syntax("job.js", "function map() {\n emit(1, ;\n}").unwrap_err();
    assert!(
        failure.message.contains("SyntaxError") && failure.message.ends_with("(job.js, line 2)"),
        "{failure}"
    );
}

#[test]
fn what_exceeds_a_limit_or_has_no_bson_form_is_an_exception() {
    for (body, problem) in [
        ("emit(1);", "two arguments"),
        ("var a = {}; a.a = a; emit(1, a);", "refers to itself"),
        ("emit(1, 10n);", "no BSON form"),
        ("emit(new Set([1]), 1);", "no BSON form"),
        ("emit(1, {counts: new Map()});", "no BSON form"),
        ("return (async () => emit(this.a.b, 1))();", "promise"),
        ("emit(1, {'a\\0': 1});", "NUL"),
        ("emit(1, {get a() { emit(2, 2); }});", "only from map"),
        ("var text = 'x'.repeat(1e6); emit(1, Array(17).fill(text));", "16 MiB"),
        ("for (var text = 'x'.repeat(1e6);;) emit(1, text);", "emitted more than"),
        ("(function f() { f(); })();", "stack"),
        ("for (var all = [];;) all.push(Array(1e5).fill(1));", "--memory"),
        ("for (var all = [];;) all.push({});", "--memory"),
    ] {
        assert!(thrown(body).contains(problem), "{body}: {}", thrown(body));
    }
}
