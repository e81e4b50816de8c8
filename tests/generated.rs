//! Generated scripts over untidy documents, here and on the server.
//!
//! `make differential` runs many more seeds than the test suite does.

use bson::{Binary, DateTime, Timestamp, oid::ObjectId, spec::BinarySubtype};
use fastrand::Rng;

use crate::support::*;

const EXPRESSIONS_PER_SEED: usize = 600;
const FIELDS: [&str; 4] = ["a", "b", "c", "absent"];

/// In each, `#` stands for another expression.
const FORMS: &[&str] = &[
    "# + #",
    "# - #",
    "# * #",
    "# % #",
    "# < #",
    "# >= #",
    "# == #",
    "# === #",
    "# || #",
    "# ?? #",
    "# | 0",
    "!#",
    "-#",
    "typeof #",
    "[#, #]",
    "({x: #, y: #})",
    "[#, , #]",
    "String(#)",
    "Number(#)",
    "parseInt(#)",
    "parseFloat(#)",
    "isNaN(#)",
    "Math.max(#, #)",
    "Math.round(#)",
    "JSON.stringify(#)",
    "tojson(#)",
    "Object.prototype.toString.call(#)",
    "Object.keys(#)",
    "namesOf(#)",
    "#.constructor.name",
    "# instanceof Object",
    "+#.length",
    "#.x",
    "#[0]",
    "#.valueOf()",
    "Array.isArray(#)",
    "isObject(#)",
    "Array.sum([#, #])",
    "Array.avg([#, #])",
    "Array.sum(#)",
    "[#, #, #].join()",
    "[#, #, #].sort()",
    "[].concat(#, #)",
    "shuffled(#).sort((a, b) => a > b)",
    "shuffled(#).sort((a, b) => a < b ? 1 : -1)",
    "shuffled(#).sort((a, b) => a % 3 - b % 3)",
    "shuffled(#).sort(() => -1)",
    "shuffled(#).sort((a, b) => a % 5 >= b % 5)",
    "new Date(+#).getTime()",
    "String(new Date(+#))",
    "Date.parse(spelt(#, #))",
    "Number(#).toFixed(2)",
    "String(#).toUpperCase()",
    "String(#).split(/\\W/)",
    "NumberInt(#)",
    "NumberLong(#)",
    "NumberDecimal(#)",
    "ObjectId(# + '')",
    "Timestamp(#)",
    "Timestamp(# % 1e10, 1)",
    "MD5(#)",
    "HexData(0, #)",
    "BinData(0, #)",
    "DBRef(#)",
    "DBRef(#, 1)",
    "hex_md5(#)",
    "Math.sign(bsonWoCompare({v: #}, {v: #}))",
];

const LITERALS: &[&str] = &[
    "0",
    "1",
    "-1.5",
    "1e21",
    "NaN",
    "''",
    "'7'",
    "'aa'",
    "'YQ=='",
    "'2020-02-29'",
    "'5 Jan 2020 10:00'",
    "null",
    "undefined",
    "true",
    "[]",
];

const HELPERS: &str = "
    function namesOf(value) { var names = []; for (var name in value) names.push(name); return \
                       names; }
    function spelt(a, b) {
        var days = ['2020-01-05', '2020-1-5', '2020/01/05', '1/5/2020', '01/05/20', '13/05/2020', \
                       '5 Jan 2020', 'January 5, 2020',
            'Sun, 05 Jan 2020', '05-Jan-2020', '01-05-2020', '2020.01.05', '05.01.2020', \
                       '20200105', '2020-02-30', '2020-13-01', 'n/a', ''];
        var times = ['', ' 10:30', 'T10:30:15', ' 10:30:15.25', 'T10:30:15Z', 'T10:30+0100', ' \
                       10:30:15 +0100', ' 10:30 PM', ' 10:30:15 GMT', ' 10:30:15 EST', ' 24:00'];
        var pick = (all, by) => all[parseInt(hex_md5(tojson(by)).slice(0, 6), 16) % all.length];
        return pick(days, a) + pick(times, b);
    }
    function shuffled(seed) {
        var count = 3 + 7 * String(seed).length % 60;
        return Array.from({length: count}, (_, at) => at * 37 % 41);
    }";

/// Puts a value into words that show all of it. It runs in reduce, after the shuffle.
const REDUCE: &str = "function (key, values) {
    return (function show(value) {
        var kind = Object.prototype.toString.call(value);
        if (Array.isArray(value)) return '[' + Array.from(value, show) + ']';
        if (kind == '[object BSON]') return '{' + Object.keys(value).map(name => name + ':' + \
                      show(value[name])) + '}';
        return kind + (value instanceof Date ? +value : Object.is(value, -0) ? '-0' : \
                      String(value));
    })(values[0]);
}";

fn value(rng: &mut Rng, depth: u32) -> Bson {
    match rng.u32(..if depth == 0 { 14 } else { 16 }) {
        0 => rng.i32(-3..40).into(),
        1 => (rng.i64(..) >> rng.u32(..64)).into(),
        2 => rng.choice([0.5, -0.0, 1e300, f64::NAN, 2.675]).into(),
        3 => rng
            .choice(["", "a b", "12", "né😀", "0123456789abcdef01234567", "2021-03-04T05:06:07Z"])
            .into(),
        4 => rng.bool().into(),
        5 => Bson::Null,
        6 => Bson::Undefined,
        7 => DateTime::from_millis(rng.i64(-1 << 42..1 << 42)).into(),
        8 => ObjectId::from_bytes([rng.u8(..); 12]).into(),
        9 => "1.50".parse::<bson::Decimal128>().unwrap().into(),
        10 => Binary { subtype: BinarySubtype::Generic, bytes: vec![rng.u8(..); rng.usize(..4)] }
            .into(),
        11 => Timestamp { time: rng.u32(1..), increment: 1 }.into(),
        12 => doc! {"$ref": "other", "$id": 5}.into(),
        13 => rng.choice([Bson::MinKey, Bson::MaxKey]).unwrap(),
        14 => (0..rng.usize(..4)).map(|_| value(rng, depth - 1)).collect(),
        _ => doc! {"x": value(rng, depth - 1), "1": value(rng, depth - 1)}.into(),
    }
}

fn expression(rng: &mut Rng, depth: u32) -> String {
    if depth == 0 {
        return match rng.u32(..4) {
            0 => rng.choice(LITERALS).unwrap().to_string(),
            _ => format!("d.{}", rng.choice(FIELDS).unwrap()),
        };
    }
    let mut pieces = rng.choice(FORMS).unwrap().split('#');
    let mut text = pieces.next().unwrap().to_owned();
    for piece in pieces {
        let inner_depth = rng.u32(..depth);
        text += &format!("({}){piece}", expression(rng, inner_depth));
    }
    text
}

/// A line for each result that differs.
fn differences(db: &Db, seed: u64) -> Vec<String> {
    let mut rng = Rng::with_seed(seed);
    let mut document = |id: i32| doc! {"_id": id, "a": value(&mut rng, 2), "b": value(&mut rng, 2), "c": value(&mut rng, 2)};
    let documents: Vec<_> = (0..12).map(&mut document).collect();
    let source = db.collection(&format!("in{seed}")).insert(documents.clone());
    let mut expressions: Vec<_> =
        (0..EXPRESSIONS_PER_SEED).map(|_| expression(&mut rng, 3)).collect();
    expressions.retain(|expression| db.is_oracle_for(expression));
    let count = expressions.len();
    let map = format!(
        "function () {{ {HELPERS} [{}].forEach((compute, at) => {{
            var key = this._id * {count} + at, value = 'threw';
            try {{ value = compute(this); }} catch (error) {{}}
            if (at % 2) emit(key, value); else Promise.resolve().then(() => emit(key, {{value}}));
        }}); }}",
        expressions.iter().map(|it| format!("d => ({it})")).collect::<Vec<_>>().join(",\n")
    );
    let command = doc! {"mapReduce": source.handle.name(), "map": map, "reduce": REDUCE, "out": {"inline": 1}};

    let by_key = |rows: Vec<Document>| -> std::collections::BTreeMap<usize, String> {
        rows.iter().map(|row| (number(&row["_id"]) as usize, row["value"].to_string())).collect()
    };
    let ours = by_key(Files::new().command(db, &command).run().rows());
    let reply = db.run(command);
    let theirs = by_key(
        reply
            .get_array("results")
            .unwrap()
            .iter()
            .map(|row| row.as_document().unwrap().clone())
            .collect(),
    );
    assert_eq!((ours.len(), theirs.len()), (documents.len() * expressions.len(), ours.len()));
    let mut lines = Vec::new();
    for (key, own) in ours.iter().filter(|(key, own)| theirs[key] != **own) {
        let (expression, document) =
            (&expressions[key % expressions.len()], &documents[key / expressions.len()]);
        let fields = FIELDS.iter().filter(|name| expression.contains(&format!("d.{name})")));
        let fields: Vec<_> =
            fields.map(|name| format!("{name} = {}", Bson::from(document.get(name)))).collect();
        lines.push(format!(
            "{expression} with {} gives {own}, not {}",
            fields.join(", "),
            theirs[key]
        ));
    }
    lines
}

#[test]
fn generated_scripts_give_what_they_give_on_the_server() {
    let db = Db::standalone();
    let seeds = std::env::var("SHARDMILL_SEEDS").map_or(3, |count| count.parse().unwrap());
    let mut lines: Vec<_> = (0..seeds).flat_map(|seed| differences(&db, seed)).collect();
    let expression_of = |line: &String| line.split(" with ").next().map(String::from);
    lines.sort_by_key(|line| expression_of(line).map(|it| (it.len(), it)));
    lines.dedup_by_key(|line| expression_of(line));
    assert!(
        lines.is_empty(),
        "{} expressions differ:\n{}",
        lines.len(),
        lines[..lines.len().min(60)].join("\n")
    );
}
