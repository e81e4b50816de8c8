//! Seeded scripts, from `grammar.txt`, and untidy documents for them.

use std::{collections::HashMap, sync::LazyLock};

use bson::{Binary, Bson, DateTime, Document, Timestamp, doc, oid::ObjectId, spec::BinarySubtype};
use fastrand::Rng;

use crate::{Script, tests::script};

static FORMS: LazyLock<HashMap<&str, Vec<&str>>> = LazyLock::new(|| {
    let mut forms: HashMap<_, Vec<_>> = HashMap::new();
    let rules = include_str!("grammar.txt").lines().filter(|line| !line.starts_with('#'));
    for (kind, alternatives) in rules.filter_map(|line| line.split_once(": ")) {
        forms.entry(kind).or_default().extend(alternatives.split(" | "));
    }
    forms
});

const PREAMBLE: &str = "
var limit = 3, stop = ['a', 'b', 7], pattern = /[ ,]/;
function twice(it) { return [it, it]; }
function depth(it) {
    var most = 0;
    if (Array.isArray(it) && it.length < 5) it.forEach(part => { most = Math.max(most, depth(part)); });
    return most + 1;
}";
const VARIABLES: &str = "var n = 1, i = 0, s = 'a,b', a = [1, 'a'], o = {a: 1}, x, y;";

const TEXTS: &[&str] = &[
    "",
    "a",
    "b a,b",
    "Ab1 aa2",
    " 12 ",
    "12.50",
    "1e3",
    "-0",
    "0x1f",
    "7px",
    "né Größe",
    "a😀b",
    "\u{feff}ǅ\n",
    "\u{fb01}\u{e000}",
    "ΑΣ",
    "constructor",
    "__proto__",
    "2020-02-29",
    "2021-02-30",
    "2021-03-28T02:30:00Z",
    "2021-10-31T02:30:00.250",
    "0123456789abcdef01234567",
    "A longer line of words, which is measured once and then remembered: é",
];

fn expand(rng: &mut Rng, kind: &str, depth: u32) -> String {
    let leaves = kind.to_uppercase();
    let is_value = kind.len() == 1 && kind != leaves;
    let kind = match kind {
        _ if is_value && rng.u32(..12) == 0 => "V",
        _ if depth == 0 && FORMS.contains_key(&*leaves) => &leaves,
        _ => kind,
    };
    let mut rest = *rng.choice(&FORMS[kind]).unwrap();
    let mut text = String::new();
    while let Some((before, after)) = rest.split_once('<') {
        text += before;
        match after.split_once('>').filter(|(inner, _)| FORMS.contains_key(inner)) {
            Some((inner, later)) => {
                let inner_depth = rng.u32(depth.saturating_sub(2)..depth.max(1));
                text += &expand(rng, inner, inner_depth);
                rest = later;
            }
            None => (text, rest) = (text + "<", after),
        }
    }
    if kind.len() == 1 { format!("({text}{rest})") } else { text + rest }
}

pub fn new_script(rng: &mut Rng) -> Script {
    let mut body = || {
        let statements: Vec<_> = (0..rng.u32(1..3)).map(|_| expand(rng, "statement", 3)).collect();
        format!("{VARIABLES}\n{}\nemit([n, s], [a, o, x]);", statements.join("\n"))
    };
    let source = format!(
        "{PREAMBLE}
function map() {{ var d = this; {} }}
function reduce(key, values) {{ var d = values[0], all = [key, values.length]; const emit = (k, v) => all.push(k, v); {} return all; }}
function finalize(key, all) {{ return Array.isArray(all) ? all.reverse() : all; }}",
        body(),
        body()
    );
    Script {
        scope: doc! {"table": {"b": 2.5, "a": 4, "1": [5_i64]}, "since": DateTime::from_millis(1 << 40)},
        zone: (rng.u32(..4) == 0).then(|| "Europe/Paris".into()),
        is_strict: rng.u32(..4) == 0,
        ..script(&source)
    }
}

fn number(rng: &mut Rng) -> Bson {
    match rng.u32(..4) {
        0 => rng.i32(-3..12).into(),
        1 => (f64::from(rng.i32(-400..400)) / 8.0).into(),
        2 => (rng.f64() * 10_f64.powi(rng.i32(-8..23))).into(),
        _ => rng
            .choice([-0.0, 0.49999999999999994, 1.005, 2147483648.0, -1e-7, f64::INFINITY])
            .into(),
    }
}

fn text(rng: &mut Rng) -> Bson {
    rng.choice(TEXTS).copied().into()
}

fn date(rng: &mut Rng) -> Bson {
    DateTime::from_millis(rng.i64(..) >> rng.choice([9, 17, 22, 22, 22, 22]).unwrap()).into()
}

fn anything(rng: &mut Rng, depth: u32) -> Bson {
    match rng.u32(..if depth == 0 { 16 } else { 20 }) {
        0..3 => number(rng),
        3..6 => text(rng),
        6 => (rng.i64(..) >> rng.u32(..64)).into(),
        7 => rng.bool().into(),
        8 => Bson::Null,
        9 => Bson::Undefined,
        10 => date(rng),
        11 => ObjectId::from_bytes([rng.u8(..); 12]).into(),
        12 => "1.50".parse::<bson::Decimal128>().unwrap().into(),
        13 => Binary { subtype: BinarySubtype::Generic, bytes: vec![1; rng.usize(..3)] }.into(),
        14 => Timestamp { time: rng.u32(..), increment: 1 }.into(),
        15 => {
            let rare = [
                Bson::MinKey,
                f64::NAN.into(),
                Bson::Symbol("a".into()),
                doc! {"$ref": "c", "$id": 1}.into(),
            ];
            rng.choice(rare).unwrap()
        }
        16..18 => list(rng, 4, |rng| anything(rng, depth - 1)),
        _ => object(rng, depth - 1),
    }
}

fn list(rng: &mut Rng, most: usize, item: impl Fn(&mut Rng) -> Bson) -> Bson {
    (0..rng.usize(..=most)).map(|_| item(rng)).collect()
}

fn object(rng: &mut Rng, depth: u32) -> Bson {
    let mut fields =
        doc! {"b": number(rng), "2": anything(rng, depth), "a": rng.i32(..9), "1": text(rng)};
    if rng.u32(..8) == 0 {
        fields.extend((0..30).map(|n| (format!("wide{n}"), n.into())));
    }
    fields.into()
}

/// Each field has its usual type, but now and then another, or is missing.
pub fn new_document(rng: &mut Rng, id: i32) -> Document {
    let usual = doc! {
        "n": number(rng), "m": number(rng), "long": rng.i64(..) >> rng.u32(..64), "flag": rng.bool(),
        "s": text(rng), "t": text(rng), "digits": number(rng).to_string(), "day": "2024-03-31",
        "at": date(rng), "id": ObjectId::from_bytes([rng.u8(..); 12]), "odd": anything(rng, 2),
        "list": list(rng, 5, number), "words": list(rng, 5, text), "sub": object(rng, 1),
        "items": [object(rng, 0), object(rng, 0)], "many": list(rng, 60, |rng| rng.i32(0..99).into()),
    };
    let mut document = doc! {"_id": id};
    for (name, value) in usual {
        match rng.u32(..30) {
            0 => None,
            1 => document.insert(name, anything(rng, 1)),
            _ => document.insert(name, value),
        };
    }
    document
}
