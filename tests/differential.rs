//! Runs the same `mapReduce` commands here and on the server, and compares the results' bytes.

use bson::{Binary, DateTime, Decimal128, Timestamp, oid::ObjectId, spec::BinarySubtype};

use crate::support::*;

const FIRST: &str = "function (key, values) { return values[0]; }";
const ADD: &str = "function (key, values) { return Array.sum(values); }";

/// Each is emitted as an array, for one document that has every type.
const EXPRESSIONS: &[&str] = &[
    "this, this.sub, this.small, {inner: this.small}, (this.small++, this.added = 1, this)",
    "this.big, this.big + 1, String(this.big), NumberLong('9007199254740993'), new NumberLong(5), \
     {n: NumberInt(5)}",
    "this.price, this.price + '', NumberDecimal('1.50'), Array.sum([this.big]), \
     Array.sum([this.big, 1])",
    "this._id, this._id.str, this._id + '', String(this._id), this._id.getTimestamp(), \
     ObjectId(this._id.str).equals(this._id)",
    "this._id instanceof ObjectId, this.at instanceof Date, Array.isArray(this.list), this.least \
     === MinKey",
    "this.at, this.at.getYear(), this.at.getHours(), new Date(2020, 1, 29), \
     ISODate('2020-02-29T12:00:00Z'), ISODate('2020-02-29')",
    "this.text.length, this.text.toUpperCase(), Object.keys(this), Object.keys(this.sub), \
     this.absent === undefined",
    "this.stamp.t, String(this.stamp), String(this.blob), this.blob.hex(), this.blob.len, \
     String(this.uuid), HexData(0, '6162')",
    "Array.sum([]), Array.avg([1, 2]), Array.stdDev([1, 2, 3]), Array.unique([1, 1, 2]), \
     Array.contains([1], 1)",
    "JSON.stringify(this), -0, 1 / 0, 2 ** 31, true, null",
    "tojson(this), tojsononeline(this), tojson(this.list), tojson(this.sub), tojson([]), \
     tojson({})",
    "tojson({a: 1, b: {c: [2]}}, '', true), tojson([1, [2]], '', false), tojsonObject({a: 1}), \
     Array.tojson([1]), tojson({a: 1}, '  ')",
    "tojson(undefined), tojson(null), tojson('a\\tb\"é'), tojson(NaN), tojson(new Date(5)), \
     tojson(NumberInt(3)), tojson(MaxKey), tojson(/a/i)",
    "tojson({a: 'x'.repeat(66)}), tojson({a: 'x'.repeat(67)}), tojson(Array(40).fill(10))",
    "Object.bsonsize(this), Object.bsonsize({a: 1}), Object.bsonsize([1]), Object.bsonsize(null)",
    "hex_md5(this.text), hex_md5(''), String(MD5(hex_md5('a'))), \
     UUID('0123456789abcdef0123456789abcdef'), String(UUID()).length",
    "isNumber(1), isNumber(this.big), isObject({}), isObject(null), isObject(print), \
     isString(''), typeof gc(), typeof sleep(1)",
    "ISODate('2020-02-29 12:00:00'), ISODate('20200229T120000Z'), \
     ISODate('2020-02-29T12:00:00.12345-01'), ISODate('2020-02-30T12')",
    "String(this.at), this.at.toTimeString(), this.at.toUTCString(), this.at.toISOString(), \
     this.at.getTimezoneOffset(), +this.at",
    "Object.extend({a: 1}, {b: {c: 2}}), Object.merge({a: 1, b: {x: 1}}, {b: [2]}, true), \
     Object.keySet(this.sub)",
    "RegExp.escape('a.b-c d/#,é'), 'a'.pad(3), 'a'.pad(3, true, 'x'), ' a '.ltrim(), ' a \
     '.rtrim(), (5).zeroPad(3), (0.5).toPercentStr()",
    "this.big.top, this.big.bottom, this.big.floatApprox, NumberLong(-5).exactValueString, \
     NumberLong(5).compare(this.big), NumberLong(5) == 5",
    "NumberInt(5.7), NumberInt('6'), NumberDecimal(0.1), NumberDecimal(5), NumberDecimal(), \
     NumberDecimal(NumberLong(5))",
    "this.stamp.getTime(), this.stamp.getInc(), Timestamp(3, 4), ObjectId.fromDate(this.at), \
     this._id.isObjectId, BinData(128, 'YQ==')",
    "this.pattern, this.pattern.test('AxB'), String(this.pattern), /a/m",
    "this.code, typeof this.code, this.code(2), String(this.code), Code('function () {}')",
    "this.link, this.link instanceof DBRef, String(this.link), this.link.$id, this.link.getRef(), \
     DBRef('a', 'x', 'd')",
    "DBPointer('a.b', this._id), String(DBPointer('a.b', this._id)), DBPointer('a.b', this._id).id",
    "bsonWoCompare({a: 1}, {a: 2}), bsonWoCompare({a: 1}, {a: NumberLong(1)}), assert(true) === \
     undefined, assert.gte(2, 1) === undefined",
    "Array.sum(['a', 1]), Array.sum([this.price, this.price]), Array.avg([]), \
     this.text.split(''), [10, 9, 1].sort()",
    "(delete this.small, this.list.push(4), this.sub.x = this.sub, delete this.sub.x, this)",
    "/(n)(x)?/.test(this.text) && [RegExp.$1, RegExp.$2, RegExp.lastMatch, RegExp.rightContext], \
     'ab'.match(/(b)/) && RegExp.$1",
    "'😀a'.charAt(0), {['😀'.slice(1)]: 1}, (function depth(n) { return n && 1 + depth(n - 1); \
     })(2500), Array.shuffle([1])",
    "parseInt('12px'), (1234.5678).toFixed(2), 0.1 + 0.2, String(1e21), Math.round(-2.5), \
     escape('é'), 7 % -3",
];

fn assert_same(db: &Db, command: Document) {
    let with_out = |out: &str| {
        doc! {"mapReduce": "in", "reduce": ADD, "out": out}
            .into_iter()
            .chain(command.clone())
            .collect()
    };
    db.run(with_out("theirs"));
    Files::new().command(db, &with_out("ours")).set(SMALL_SPLITS).run();
    let [ours, theirs] = ["ours", "theirs"].map(|name| db.collection(name).rows());
    assert!(!theirs.is_empty(), "{command}");
    assert!(as_bytes(&ours) == as_bytes(&theirs), "{command}\n{ours:?}\n{theirs:?}");
}

fn mapping(body: &str) -> String {
    format!("function () {{ {body} }}")
}

#[test]
fn values_and_helpers() {
    let db = Db::standalone();
    db.collection("in").insert([doc! {
        "small": 7, "big": (1_i64 << 53) + 1, "price": "0.10".parse::<Decimal128>().unwrap(), "text": "né 😀",
        "at": DateTime::from_millis(631_238_400_000), "list": [1, 2.5, {"z": 2}], "sub": {"2": 1, "1": -0.0},
        "stamp": Timestamp { time: 1, increment: 2 }, "blob": Binary { subtype: BinarySubtype::Generic, bytes: b"abc".into() },
        "uuid": bson::Uuid::from_bytes([7; 16]), "least": Bson::MinKey, "nothing": null,
        "pattern": shardmill_common::json::parse_value("/a.b/i").unwrap(), "link": {"$ref": "other", "$id": 5},
        "code": Bson::JavaScriptCode("function(n){return 2 * n}".into()),
    }]);
    for expressions in EXPRESSIONS.iter().filter(|code| db.is_oracle_for(code)) {
        assert_same(
            &db,
            doc! {"map": mapping(&format!("emit(this._id, [{expressions}]);")), "reduce": FIRST},
        );
    }
}

fn events(db: &Db) {
    let owners = [(); 5].map(|()| ObjectId::new());
    let words = ["mill", "Mill", "MÜLL", "müll", "a-b", "ab", "x01", "x1"];
    let event = |n: usize| {
        doc! {
            "owner": owners[n % 5], "at": DateTime::from_millis(n as i64 * 3_600_000), "z": (n == 2999).then_some(7),
            "word": words[n % 8], "long": n as i64, "tags": &words[..n % 4],
        }
    };
    db.collection("in").index(doc! {"key": {"tags": 1}}).fill((0..3000).map(event));
}

#[test]
fn shapes_of_job() {
    let db = Db::standalone();
    events(&db);
    let reducing = |body: &str| format!("function (key, v) {{ {body} }}");
    for (map, reduce, finalize) in [
        ("emit(this.owner, 1);", "return Array.sum(v)", None),
        (
            "emit(new Date(this.at.getFullYear(), this.at.getMonth()), this.n);",
            "return Array.sum(v)",
            Some("return {key, v}"),
        ),
        (
            "emit({low: this.n % 7, odd: this.n % 2 == 1}, {n: this.n});",
            "return {n: Math.min(...v.map(it => it.n))}",
            None,
        ),
        (
            "emit(this.n % 3, {c: NumberInt(1)});",
            "for (var i = 1; i < v.length; i++) v[0].c += v[i].c; return v[0]",
            None,
        ),
        ("if (this.z) emit(this.absent, this.z);", "return Array.sum(v)", None),
        ("if (this.z) emit(this.z, undefined);", "return v[0]", None),
        ("if (this.z) emit(1, 1);", "", None),
        ("if (this.z) emit(1, 1);", "return 5", Some("")),
        ("if (this.n == 0) emit('one', 10);", "return 20", None),
        ("emit(this.n % 2, this.n);", "return Array.avg(v)", None),
        ("emit(this.word, 1);", "return v.length", None),
        ("emit(this.long % 1500, this.long);", "return Array.sum(v)", None),
        ("emit(this.long, this.long);", "return Array.sum(v)", None),
        (
            "this.tags.forEach(tag => emit(tag, {[this.n % 3]: 1}));",
            "return Object.assign({}, ...v)",
            None,
        ),
        (
            "emit(this.n % 2 == 0, {all: [this.n % 9]});",
            "return {all: Array.unique(v.flatMap(it => it.all)).sort()}",
            None,
        ),
        (
            "emit(this.owner.str, this.at);",
            "return new Date(Math.max(...v))",
            Some("return v.toISOString()"),
        ),
        ("for (var name in this) emit(name, 1);", "return Array.sum(v)", None),
        (
            "var it = {n: 1}; emit(0, it); it.n = 5;",
            "return {n: Array.sum(v.map(it => it.n))}",
            None,
        ),
        (
            "emit(this.n % 2 ? MinKey : {a: [1, null]}, 0.5);",
            "return Array.sum(v)",
            Some("return NumberLong(v)"),
        ),
    ] {
        assert_same(
            &db,
            doc! {"map": mapping(map), "reduce": reducing(reduce), "finalize": finalize.map(reducing)},
        );
    }
}

#[test]
fn options_and_ways_to_write_a_function() {
    let db = Db::standalone();
    events(&db);
    let code = |text: &str| Bson::JavaScriptCode(text.into());
    db.collection("system.js").insert([
        doc! {"_id": "triple", "value": code("function (n) { return unit * 3 * n; }")},
        doc! {"_id": "unit", "value": 2},
        doc! {"_id": "finalize", "value": code("function (n) { return -n; }")},
    ]);
    let count = mapping("emit(this.word, 1);");
    let join = "function (key, v) { return v.join(); }";
    for command in [
        doc! {"map": &count, "query": {"tags": {"$in": ["mill", "Mill"]}, "at": {"$gt": DateTime::from_millis(1 << 32)}}},
        doc! {"map": &count, "query": {"word": {"$regex": "^m", "$options": "i"}}, "limit": 70.0, "sort": {"n": -1}},
        doc! {"map": &count, "query": null, "sort": null, "scope": null, "finalize": null, "verbose": true, "jsMode": true},
        doc! {"map": mapping("emit(this.n % 2, this.n);"), "reduce": FIRST, "sort": {"n": 1}},
        doc! {"map": mapping("emit(0, '' + this.n);"), "reduce": join, "sort": {"n": -1}},
        doc! {"map": mapping("emit(map[this.n % 2], by.it);"), "scope": {"map": ["a", "b"], "by": {"it": 5_i64}}},
        doc! {"map": mapping("emit(0, half(this.n));"), "scope": {"half": code("function (n) { return n / 2; }")}},
        doc! {"map": mapping("emit(0, triple(this.n));"), "finalize": "function (key, n) { return finalize(n); }"},
        doc! {"map": mapping("emit(0, triple(1));")},
        doc! {"map": code(&count), "reduce": code(ADD)},
        doc! {"map": "emit(this.word, 1); emit(0, 2);", "reduce": "var v = arguments[1]; Array.sum(v)"},
        doc! {"map": format!("// words\n/* ; */ {count};")},
        doc! {"map": "function named() { emit(this.word, 1) }", "finalize": "return arguments[1] + 1"},
    ] {
        assert_same(&db, command);
    }
}

/// Which spelling stands for a group is not promised, so the groups are compared by their members.
#[test]
fn collations() {
    let db = Db::standalone();
    events(&db);
    let groups = |command: Document| {
        let reduce = "function (key, v) { return {all: Array.unique(v.flatMap(it => \
                      it.all)).sort(), n: Array.sum(v.map(it => it.n))}; }";
        let map = mapping("emit({nested: [this.word]}, {all: [this.word], n: 1});");
        let command: Document = command
            .into_iter()
            .chain(doc! {"map": map, "reduce": reduce, "out": {"inline": 1}})
            .collect();
        let ours = Files::new()
            .command(&db, &command)
            .set(SMALL_SPLITS)
            .set("mapreduce.job.reduces=3")
            .run()
            .rows();
        let theirs: Vec<_> = db
            .run(command.clone())
            .get_array("results")
            .unwrap()
            .iter()
            .map(|it| it.as_document().unwrap().clone())
            .collect();
        let [ours, theirs] = [ours, theirs].map(|rows| {
            as_bytes(&rows.iter().map(|row| doc! {"": &row["value"]}).collect::<Vec<_>>())
        });
        assert!(ours == theirs, "{command}");
        ours.len()
    };
    for (collation, expected) in [
        (doc! {"locale": "simple"}, 8),
        (doc! {"locale": "en", "strength": 2}, 6),
        (doc! {"locale": "sv", "strength": 1}, 6),
        (doc! {"locale": "en_US", "strength": 1, "caseLevel": true}, 8),
        (
            doc! {"locale": "de@collation=phonebook", "numericOrdering": true, "alternate": "shifted"},
            6,
        ),
    ] {
        assert_eq!(groups(doc! {"mapReduce": "in", "collation": collation}), expected);
    }
    let caseless = doc! {"locale": "en", "strength": 2};
    assert_eq!(
        groups(doc! {"mapReduce": "in", "collation": &caseless, "query": {"word": "MILL"}}),
        1
    );
    db.create("collated", doc! {"collation": caseless}).insert(db.collection("in").rows());
    assert_eq!(groups(doc! {"mapReduce": "collated"}), 6);
    assert_eq!(
        groups(
            doc! {"mapReduce": "collated", "collation": {"locale": "simple"}, "query": {"word": "mill"}}
        ),
        1
    );
}
