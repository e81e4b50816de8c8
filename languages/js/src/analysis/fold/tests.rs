use shardmill_languages::Fold;

use crate::analysis::{ScriptFacts, with_definitions};

fn analyze(source: &str) -> ScriptFacts {
    with_definitions(source, ScriptFacts::of).unwrap_or_default()
}

/// The fold of a reducer of `k` and `v`, in a few words.
fn fold_of(body: &str) -> Option<String> {
    let (_, fold) = analyze(&format!("function reduce(k, v) {{ {body} }}")).proven_reduce?;
    Some(match fold {
        Fold::Numbers(operation) => format!("{operation:?}"),
        Fold::Fields(fields) => {
            let words: Vec<_> = fields.iter().map(|(name, it)| format!("{it:?} {name}")).collect();
            words.join(", ")
        }
        Fold::SumsByName => "by name".into(),
    })
}

#[test]
fn folds_are_proven_however_they_are_spelt() {
    for (body, fold) in [
        ("return Array.sum(v);", "Sum"),
        ("return v.reduce((a, b) => a + b);", "Sum"),
        ("return v.reduce(function (a, b) { return (b + a); }, 0)", "Sum"),
        ("let n = 0; for (let i = 0; i < v.length; i++) n += v[i]; return n;", "Sum"),
        ("n = v[0]; for (i = 1, l = v.length; i < l; i += 1) { n = n + v[i] } return n;", "Sum"),
        ("var n = 0; for (c in v) n += v[c]; return n;", "Sum"),
        ("return Math.max.apply(null, v);", "Max"),
        ("return Math.min(...v);", "Min"),
        ("var m = -Infinity; for (const x of v) if (x > m) m = x; return m;", "Max"),
        ("return v.reduce((a, b) => a < b ? a : b);", "Min"),
        ("var m = v[0]; v.forEach(x => { m = Math.max(x, m); }); return m;", "Max"),
        (
            "var n = {a: 0, b: 0}; v.forEach(function (x) { n.a += x.a; n['b'] += x.b; }); return \
             n;",
            "Sum a, Sum b",
        ),
        (
            "let a = 0, n = 0; for (const x of v) { a += x.a; n += x.b } return {a, b: n};",
            "Sum a, Sum b",
        ),
        (
            "var n = v[0]; for (var i = 1; i < v.length; i++) { var x = v[i]; n.a += x.a; n.b = \
             Math.min(n.b, x.b); } return n;",
            "Sum a, Min b",
        ),
        (
            "return v.reduce((a, b) => ({n: a.n + b.n, top: Math.max(a.top, b.top)}));",
            "Sum n, Max top",
        ),
        ("return v.reduce((a, b) => ({n: a.n + b.n}), {n: 0});", "Sum n"),
        ("return v.reduce((a, b) => { a.n += b.n; return a; }, {n: 0});", "Sum n"),
        (
            "return {n: Array.sum(v.map(x => x.n)), m: v.reduce((a, x) => a + x.m, 0)};",
            "Sum m, Sum n",
        ),
        (
            "var t = {}; v.forEach(x => { for (var f in x) t[f] = (t[f] || 0) + x[f]; }); return \
             t;",
            "by name",
        ),
        (
            "var t = {}; for (var x of v) Object.keys(x).forEach(f => { if (!t[f]) t[f] = 0; t[f] \
             += x[f]; }); return t;",
            "by name",
        ),
    ] {
        assert_eq!(fold_of(body).as_deref(), Some(fold), "{body}");
    }
}

#[test]
fn near_misses_are_not() {
    for body in [
        "return v.length;",
        "return Array.sum(k);",
        "return Array.sum(v) + 1;",
        "var n = Array.sum(v); return n >= 2000 ? n : 0;",
        "calls++; return Array.sum(v);",
        "var Array = {sum: x => 1}; return Array.sum(v);",
        "return v.reduce((a, b) => a + b, 1);",
        "return v.reduce((a, b) => a + a);",
        "return v.reduce((a, b, i) => a + i, 0);",
        "var n = 0; for (var i = 1; i < v.length; i++) n += v[i]; return n;",
        "var n = v[0]; for (var x of v) n += x; return n;",
        "var n = 0; for (var i = 0; i < v.length; i++) { n += v[i]; i++; } return n;",
        "var n = 0; for (var i = 0; i < v.length; i++) { n += v[i]; i = 5; } return n;",
        "var n = 0; for (var x of v) { n += x; n += x; } return n;",
        "var n = 0; for (var x of v) n += x; for (x of v) n += x; return n;",
        "var n = 0; for (var x of v) for (var y of v) n += x; return n;",
        "var n = 0; for (var x of v); n += x; return n;",
        "var n = 0; for (var n of v) n += n; return n;",
        "var n = 0; for (var i in v) n += i; return n;",
        "var n = 0; for (var x of v) { n += x; break; } return n;",
        "var n = 0; for (var x of v) { n = 0; n += x; } return n;",
        "var n = 0, m = 0; for (var x of v) { m = n + x; } return m;",
        "var n = 0; for (var x of v) if (x > 5) n = x; return n;",
        "var n = 0; for (var x of v) if (x > n) n = n + x; return n;",
        "var n = 0; for (var x of v) n += x.a; return n;",
        "var n = 0; for (var x of v) n += x.a; return {b: n};",
        "var n = 0; for (var x of v) n += x.a; return {a: n, k};",
        "var n = {a: 0, b: 0}; for (var x of v) { n.a += x.a; n.b += 1; } return n;",
        "var n = {a: 0}; for (var x of v) for (var f in x) n.a += x.a; return n;",
        "var n = {a: 0}, m = n; for (var x of v) { n.a += x.a; n = {a: 0}; } return m;",
        "var n = v[0]; for (var x of v) n.a += x.a; return n;",
        "var n = v[0]; n.a = 0; for (var x of v) n.a += x.a; return n;",
        "var n = v[0]; for (var i = 1; i < v.length; i++) n.a += v[i].a; return {a: \
         Array.sum(v.map(x => x.a))};",
        "var z = {n: 0}; v.reduce((a, b) => ({n: a.n + b.n}), z); return z;",
        "v.reduce((a, b) => ({n: a.n + b.n})); return v[0];",
        "var t = {}; for (var x of v) for (var f in x) t[f] += x[f]; return t;",
        "var t = {}; for (var x of v) for (var f in x) t[f] = (t[f] || 0) + 1; return t;",
        "var t = {a: 0}; for (var x of v) for (var f in x) t[f] = (t[f] || 0) + x[f]; return t;",
        "var t = {}; for (var x of v) for (var f in x) t[f] = Math.max(t[f] || 0, x[f]); return t;",
    ] {
        assert_eq!(fold_of(body), None, "{body}");
    }
}

#[test]
fn a_scratch_variable_that_another_function_reads_ends_the_proof() {
    let reduce =
        "function reduce(k, v) { n = 0; for (i = 0; i < v.length; i++) n += v[i]; return n }";
    let is_proven = |finalize| {
        let source = format!("{reduce} function finalize(k, n) {{ {finalize} }}");
        analyze(&source).proven_reduce.is_some()
    };
    assert!(is_proven("i = 2; return n / i;") && !is_proven("return n / i;"));
}

#[test]
fn a_tree_of_any_depth_is_given_up_on() {
    let source = format!("function reduce(k, v) {{ return 0{}; }}", "+1".repeat(500_000));
    assert!(analyze(&source).proven_reduce.is_none());
}
