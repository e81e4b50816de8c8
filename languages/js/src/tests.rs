use std::sync::Arc;

use bson::{Bson, Document, RawArrayBuf, RawBson, RawDocument, RawDocumentBuf, bson, doc, rawbson};
use shardmill_common::{
    Failure, FailureKind, MIB, Result,
    batch::Batch,
    datum::{self, Datum},
    ids::{AttemptId, JobId, TaskId, TaskSetId},
    job::Operator,
};
use shardmill_languages::{Combinable, MapContext, Pairs, Reducer, Runtime, TaskEnvironment};

use crate::{Script, check_syntax, engine::STACK_BYTES, runtime::ScriptRuntime};

const TASK: TaskId = TaskId { set: TaskSetId(0), index: 0 };
const ATTEMPT: AttemptId = AttemptId { job: JobId(1), task: TASK, epoch: 1, number: 1 };

pub fn script(source: &str) -> Script {
    Script { name: "job.js".into(), source: source.into(), ..Script::default() }
}

fn load(source: &str) -> Result<ScriptRuntime> {
    load_in(script(source), true, &environment())
}

pub fn load_in(
    script: Script,
    shortcuts: bool,
    environment: &TaskEnvironment,
) -> Result<ScriptRuntime> {
    let parameters = [("colour".into(), "red".into())].into();
    let operator = Operator { parameters, shortcuts, ..Operator::default() };
    ScriptRuntime::load(script, &operator, environment)
}

pub fn environment() -> TaskEnvironment {
    TaskEnvironment {
        attempt: ATTEMPT,
        worker: "here".into(),
        context: Arc::default(),
        watchdog: Arc::default(),
        log: Arc::default(),
        lookups: None,
        heap_bytes: 32 * MIB,
        call_bytes: 20 * MIB,
        new_folder: Arc::new(|| unreachable!()),
        shipped_file: Arc::new(|_| unreachable!()),
    }
}

/// A task that has one batch, and keeps what it is given.
#[derive(Default)]
pub struct OneBatch {
    pub batch: Option<Arc<Batch>>,
    pub skips_left: u64,
    pub is_shuffled: bool,
    /// Each key and value, as data.
    pub pairs: Vec<[Vec<u8>; 2]>,
    pub skipped: Vec<Failure>,
}

impl OneBatch {
    pub fn new(documents: &[Document]) -> Self {
        let raw = documents.iter().map(|document| RawDocumentBuf::try_from(document).unwrap());
        let batch = Batch::from(raw.collect::<RawArrayBuf>());
        Self { batch: Some(Arc::new(batch)), ..Self::default() }
    }

    fn values(&self) -> Vec<Bson> {
        self.pairs.iter().map(|[_, value]| as_bson(value)).collect()
    }
}

pub fn as_bson(datum: &[u8]) -> Bson {
    Datum::first(datum).unwrap().value().unwrap().try_into().unwrap()
}

impl MapContext for OneBatch {
    fn next_batch(&mut self) -> Result<Option<Arc<Batch>>> {
        Ok(self.batch.take())
    }

    fn count_documents(&mut self, _: u64) -> Result<()> {
        Ok(())
    }

    fn skip(&mut self, _: &RawDocument, failure: Failure) -> Result<()> {
        self.skips_left = self.skips_left.checked_sub(1).ok_or(failure.clone())?;
        self.skipped.push(failure);
        Ok(())
    }

    fn skips_left(&self) -> u64 {
        self.skips_left
    }

    fn is_shuffled(&self) -> bool {
        self.is_shuffled
    }

    fn is_traced(&self) -> bool {
        false
    }

    fn write_pairs(&mut self, pairs: &Pairs, _: Option<&mut dyn Reducer>) -> Result<()> {
        self.pairs
            .extend(pairs.iter().map(|(key, value)| [key, value].map(|it| it.as_bytes().into())));
        Ok(())
    }

    fn write_document(&mut self, _: &RawDocument) -> Result<()> {
        unreachable!()
    }
}

/// The values that `source` emits for `document`.
fn emitted(source: &str, document: &Document) -> Result<Vec<Bson>> {
    let mut task = OneBatch::new(std::slice::from_ref(document));
    load(source)?.map(&mut task)?;
    Ok(task.values())
}

fn thrown(body: &str) -> String {
    let source = format!("function map() {{\n{body}\n}}");
    let thread = std::thread::Builder::new()
        .stack_size(4 * STACK_BYTES)
        .spawn(move || emitted(&source, &doc! {"_id": 7}));
    let failure = thread.unwrap().join().unwrap().unwrap_err();
    assert!(matches!(failure.kind, FailureKind::JobCode | FailureKind::Memory));
    failure.message
}

#[test]
fn a_lazy_document_behaves_as_a_plain_object_does() {
    let document =
        doc! {"a": 1, "s": "é", "sub": {"x": {"y": [1, {"z": 2}]}}, "toString": 5, "nothing": null};
    let plain = Bson::from(&document).into_relaxed_extjson();
    for body in [
        "return [d.a, d.s, d.sub.x.y[1].z, d.absent, d.toString, d.sub === d.sub, d.sub.x.y === \
         d.sub.x.y]",
        "return ['a' in d, 'b' in d, 'valueOf' in d, d.hasOwnProperty('nothing'), \
         d.hasOwnProperty('valueOf')]",
        "var all = []; for (var name in d) all.push(name, d[name]); return all",
        "return [Object.entries(d.sub), {...d}, Object.assign({}, d.sub.x), d.sub instanceof \
         Object]",
        "d.sub.x.y.push(3); d.sub.x.w = 4; d.b = d.a++; return d",
        "var sub = d.sub; delete d.a; d.c = 1; sub.n = 1; return [d, 'a' in d, sub === d.sub]",
        "for (var name in d) delete d[name]; return d",
        "Object.defineProperty(d, 'a', {get() { return this.s; }}); Object.defineProperty(d, 'h', \
         {value: 1}); return [d, d.h]",
        "Object.freeze(d); d.a = 2; d.b = 3; delete d.s; return [d, Object.isFrozen(d)]",
        "var child = Object.create(d); child.a = 9; return [child.a, child.s, d.a, \
         Object.getOwnPropertyDescriptor(d, 's')]",
        "var mark = Symbol('a'), before = d[mark]; d[mark] = 1; d.sub.self = d; return [before, \
         d[mark], Object.keys(d)]",
        "var total = 0; for (var i = 0; i < 5000; i++) total += d.a + d.sub.x.y.length; return \
         total",
        "with (d) { return [a, sub.x]; }",
    ] {
        let source = format!(
            "function f(d) {{ {body} }} function map() {{ for (var d of [this, {plain}]) emit(0, \
             JSON.stringify(f(d))); }}"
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
    assert!(load("map = () => 0; let reduce = () => 0").unwrap().describe().has_reduce);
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
    let nested = thrown("function inner() {\nthrow Error('no');\n}\ninner();");
    assert!(nested.ends_with("line 3)\n  in inner\n  called from map, line 5"), "{nested}");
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
        ("return (async () => emit(this.a.b, 1))();", "TypeError"),
        ("emit(1, {'a\\0': 1});", "NUL"),
        ("emit(1, {get a() { emit(2, 2); }});", "only from map"),
        ("var text = 'x'.repeat(1e6); emit(1, Array(17).fill(text));", "16 MiB"),
        ("for (var text = 'x'.repeat(1e6);;) emit(1, text);", "emitted more than"),
        ("(function f() { f(); })();", "stack"),
        ("for (var all = [];;) all.push(Array(1e5).fill(1));", "--memory"),
        ("for (var all = [];;) all.push({});", "--memory"),
        ("try { for (var all = [];;) all.push({}); } catch { all = null; }", "--memory"),
        ("for (var all = [];;) try { all.push(Array(1e5).fill(1)); } catch {}", "--memory"),
        ("try { for (var text = 'x'.repeat(1e6);;) emit(1, text); } catch {}", "emitted more than"),
        ("Promise.resolve().then(() => 'x'.repeat(1e8)).catch(() => {});", "--memory"),
        (
            "for (var all = [], text = 'A'.repeat(1e6); all.length < 99;) all.push(BinData(0, \
             text));",
            "--memory",
        ),
    ] {
        assert!(thrown(body).contains(problem), "{body}: {}", thrown(body));
    }
}

#[test]
fn a_skipped_document_emits_nothing() {
    let source = "function map() { emit(0, this.s); if (this.s == 'b') throw 'bad'; }";
    let documents = [doc! {"s": "a"}, doc! {"s": "b"}, doc! {"s": "c"}];
    let mut task = OneBatch { skips_left: 1, ..OneBatch::new(&documents) };
    load(source).unwrap().map(&mut task).unwrap();
    assert_eq!(task.values(), [bson!("a"), bson!("c")]);
}

fn as_data(values: RawBson) -> Vec<u8> {
    let mut data = Vec::new();
    for value in values.as_array().unwrap() {
        datum::write(value.unwrap(), &mut data);
    }
    data
}

fn reducer(body: &str) -> ScriptRuntime {
    load(&format!("function map() {{}} function reduce(key, v) {{ {body} }}")).unwrap()
}

#[test]
fn reduce_sees_emitted_values_last_first_but_a_stored_one_before_the_new() {
    let mut runtime = reducer("return v.join('')");
    let data = as_data(rawbson!(["a", "b"]));
    let [a, b] = Datum::all(&data).collect::<Vec<_>>()[..] else { unreachable!() };
    let reduced = Reducer::reduce(&mut runtime, a, &mut Some(&data[..])).unwrap();
    assert_eq!(reduced, as_data(rawbson!(["ba"])));
    assert_eq!(runtime.fold_stored(a, a, b).unwrap(), as_data(rawbson!(["ab"])));
}

/// Runs map over two documents, and returns its warnings.
fn warnings_of(source: &str) -> Result<String> {
    let mut task = OneBatch { is_shuffled: true, ..OneBatch::new(&[doc! {"n": 1}, doc! {"n": 2}]) };
    let mut runtime = Box::new(load(source)?);
    runtime.map(&mut task)?;
    Ok(runtime.finish().warnings.into_iter().map(|(warning, _)| warning).collect())
}

#[test]
fn what_map_leaves_for_reduce_fails_the_job_by_name() {
    for (before, map, reduce) in [
        ("var seen = 0;", "seen++", "return seen"),
        ("let seen = 0;", "seen = this.n", "if (k) seen = 1; return seen"),
        ("const seen = {};", "var alias = seen; alias[this.n] = 1", "return Object.keys(seen)"),
        ("var seen = new Set();", "seen.add(this.n)", "return seen.size"),
        ("", "seen = 1", "return typeof seen"),
        ("", "globalThis.seen = 1", "return globalThis.seen"),
        (
            "var seen = 0; function note() { seen++ } var o = {get() { return seen }};",
            "note()",
            "return o.get()",
        ),
        (
            "var c = (function () { var seen = 0; return {add() { seen++ }, get: () => seen} })();",
            "c.add()",
            "return c.get()",
        ),
    ] {
        let source =
            format!("{before} function map() {{ {map} }} function reduce(k, v) {{ {reduce} }}");
        let failure = warnings_of(&source).expect_err(&source);
        assert!(failure.message.contains("the variable seen"), "{source}: {failure}");
    }
}

#[test]
fn what_map_carries_between_documents_gets_a_warning_and_scratch_gets_none() {
    for (before, map, is_carried) in [
        ("var last = 0;", "emit(last, 1); last = this.n", true),
        ("var last;", "if (this.n == 1) last = 1; emit(last, 1)", true),
        ("var last = false;", "last = !last", true),
        ("var last = [];", "last.push(1)", true),
        ("var i, last;", "for (i = 0; i < 2; i++) last = i; emit(last, 1)", false),
        ("var last;", "if (this.n) last = 1; else return; emit(last, 1)", false),
        ("var last; function add() { last += 1 }", "last = 0; add()", false),
        ("var last = {1: 2}, i;", "emit(last[this.n], 1); for (i in this);", false),
        ("", "var last = 0; [1].forEach(() => last++)", false),
        ("var last = 1;", "if (this.absent) i = 5; emit(last, 1)", false),
    ] {
        let reduce = "function reduce(k, v) { for (i = 0; i < 1; i++); return v[0] }";
        let warnings =
            warnings_of(&format!("{before} function map() {{ {map} }} {reduce}")).unwrap();
        assert_eq!(warnings.contains("the variable last"), is_carried, "{map}");
        assert_eq!(warnings.is_empty(), !is_carried, "{map}: {warnings}");
    }
}

#[test]
fn a_fold_is_not_trusted_if_it_is_not_what_runs() {
    let is_proven = |after: &str| {
        let source =
            format!("function map() {{}} function reduce(k, v) {{ return Array.sum(v) }} {after}");
        load(&source).unwrap().info().combinable != Combinable::Unknown
    };
    assert!(is_proven(""));
    for after in [
        "Array.sum = v => 1",
        "Array.prototype.extra = 1",
        "reduce = [(k, v) => 1, (k, v) => Array.sum(v)][0]",
    ] {
        assert!(!is_proven(after), "{after}");
    }
}
