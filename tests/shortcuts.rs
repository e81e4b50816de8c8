//! Each shortcut gives exactly what the plain path gives.

use crate::support::*;

const PLAIN: &str = "shardmill.shortcuts=false";

#[track_caller]
fn assert_as_plain(job: &Job) {
    let short = job.run();
    let plain = job.clone().set(PLAIN).run();
    assert!(!plain.rows().is_empty());
    assert!(
        as_bytes(&short.rows()) == as_bytes(&plain.rows()),
        "{:?}\n{:?}",
        short.rows(),
        plain.rows()
    );
    for count in ["input_documents", "emitted", "output_documents"] {
        assert_eq!(short.count(count), plain.count(count), "{count}");
    }
}

#[test]
fn reading_only_some_fields_changes_no_result() {
    let db = Db::standalone();
    let documents =
        (0..300).map(|n| doc! {"_id": n, "a": n % 3, "sub": {"b": n}, "odd name": n, "$x": n, "7": n, "toString": n});
    let source = db.collection("in").fill(documents.chain([doc! {"_id": 300}]));
    for body in [
        "emit(this._id, [this.a, this.sub, this.absent === undefined]);",
        "emit(this._id, (function (d) { return d.a; })(this));",
        "emit(this._id, [this['odd' + ' name'], this[3 + 4], this.$x]);",
        "var names = []; for (var name in this) names.push(name); emit(this._id, names);",
        "emit(this._id, this.n == 250 ? this : null);",
        "emit(this._id, [this.hasOwnProperty('p' + 'ad'), 's' + 'ub' in this]);",
        "try { emit(this._id, this['p' + 'ad']); } catch (error) { emit(this._id, 'caught'); }",
        "this.extra = 1; delete this.a; emit(this._id, [this.extra, this.a, this['p' + 'ad']]);",
        "with (this) { emit(_id, typeof pad); }",
        "emit(this._id, eval('this.p' + 'ad'));",
        "var self = this, {sub} = self; emit(this._id, [self.a, sub, 'pad' in this, self[7]]);",
        "var {a, ...rest} = this; emit(this._id, rest);",
    ] {
        assert_as_plain(&map_only(body).set("shardmill.max_failed_documents=5").from(&source));
    }
}

#[test]
fn an_index_that_covers_the_fields_does_not_turn_missing_into_null() {
    let db = Db::standalone();
    let source = db
        .collection("in")
        .index(doc! {"key": {"a": 1, "_id": 1}})
        .fill([doc! {}, doc! {"a": null}]);
    let job = summing("emit(typeof this.a, 1);").set("mongo.input.split.split_key_pattern={a: 1}");
    assert_totals(&job.from(&source).run().rows(), &[("undefined", 1), ("object", 1)]);
}

#[test]
fn the_server_sends_only_the_fields_that_map_reads() {
    let db = Db::standalone();
    let source = db.collection("in").numbered(1000);
    let sent = |job: Job| {
        let since = bson::DateTime::now();
        db.examined(&[db.server.replace("mongodb://", "")], || job.from(&source).run());
        let reads = db
            .collection("system.profile")
            .find(doc! {"ts": {"$gte": since}, "ns": source.namespace()});
        reads.iter().map(|read| number(&read["responseLength"])).sum::<f64>()
    };
    assert!(4.0 * sent(by_number()) < sent(by_number().set(PLAIN)));
    assert_mentions(
        &by_number().from(&source).explain(),
        &["reads only _id, n", "reduce is a sum"],
    );
}

#[test]
fn the_receipt_and_explain_say_what_is_compiled() {
    let db = Db::standalone();
    let odd = doc! {"_id": "odd", "n": Bson::MinKey};
    let source = db.collection("in").numbered(100).insert([odd]);
    let job = by_number().from(&source);
    assert_as_plain(&job);
    assert_eq!(job.run().count("compiled_documents"), 100);
    assert_eq!(job.clone().set(PLAIN).run().count("compiled_documents"), 0);
    assert_mentions(&job.explain(), &["compiles map", "compiles reduce"]);

    let slower = summing("\nemit(tojson(this.n), 1);").from(&source);
    assert_eq!(slower.run().count("compiled_documents"), 0);
    assert_mentions(&slower.explain(), &["runs map in QuickJS", "tojson", "line 2"]);
}

#[test]
fn adding_in_place_changes_no_sum() {
    let db = Db::standalone();
    let source = db.collection("in").numbered(600);
    let map = "function map() {
        emit('doubles', this.n / 4); emit('ints', NumberInt(2e9)); emit('longs', \
               NumberLong(this.n));
        emit('zeros', -0);
        emit('mixed', [1.5, NumberInt(2), NumberLong(3)][this.n % 3]); emit(this.n, NumberLong(7));
        emit('flags', true);
        if (this.n < 2) emit('pair', NumberInt(1));
    }";
    for reduce in [
        SUM,
        "function reduce(k, v) { var n = 0; for (var i = 0; i < v.length; i++) n += v[i]; return \
         n; }",
        "function reduce(k, v) { return\nArray.sum(v); }",
        &format!("Array.sum = values => values.length; {SUM}"),
        "Array.prototype.reduce = function () { return this.length; }; var reduce = (k, v) => \
         v.reduce((a, b) => a + b);",
    ] {
        assert_as_plain(&Job::script(&format!("{map} {reduce}")).from(&source));
    }
}

#[test]
fn adding_fields_in_place_changes_no_sum() {
    let db = Db::standalone();
    let source = db.collection("in").numbered(600);
    let map = "function map() {
        emit('alike', {a: 1, b: this.n / 4}); emit('more', {c: 'x', a: 1, b: NumberLong(2)});
        emit(this.n >> 1, {a: 1, b: 2});
        emit('turned', this.n % 5 ? {a: 1, b: 2} : {b: 3, a: 4}); emit('short', {a: 1});
        emit('bare', 1);
    }";
    for steps in [
        "n.a += x.a; n.b += x.b;",
        "n.a += x.b; n.b += x.a;",
        "n.a += x.a; n.a += x.b;",
        "n.a += x.a; n.b += 1;",
    ] {
        let reduce = format!(
            "function reduce(k, v) {{ var n = {{a: 0, b: 0}}; for (var x of v) {{ {steps} }} \
             return n; }}"
        );
        assert_as_plain(&Job::script(&format!("{map} {reduce}")).from(&source));
    }
}

#[test]
fn numbers_that_meet_text_are_not_added_first() {
    let db = Db::standalone();
    let job = summing("if (this.n == 0) emit('k', 'a'); if (this.n > 2997) emit('k', 1);")
        .set(SMALL_SPLITS);
    let rows = job.from(&db.collection("in").numbered(3000)).run().rows();
    // Values come in no promised order, but no order gives "a2".
    assert!(["a11", "1a1", "2a"].contains(&rows[0].get_str("value").unwrap()), "{rows:?}");
}
