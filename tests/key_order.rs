//! The key encoding sorts and groups random values as the server does.

use bson::{Binary, DateTime, Decimal128, Timestamp, oid::ObjectId, spec::BinarySubtype};
use fastrand::Rng;
use shardmill_common::key;

use crate::support::*;

/// Values are drawn from small pools, so that equal and nearly equal ones meet.
fn value(random: &mut Rng, depth: u32) -> Bson {
    let text = |random: &mut Rng| {
        (0..random.usize(..3))
            .map(|_| random.choice(['a', 'B', 'é', '\0']).unwrap())
            .collect::<String>()
    };
    let near = random.choice([0, 1, 1 << 31, 1 << 53, 10_i64.pow(17), i64::MAX - 2]).unwrap()
        + random.i64(-2..=2);
    let whole = if random.bool() { near } else { -near };
    let decimal = |text: &str| Bson::from(text.parse::<Decimal128>().unwrap());
    match random.usize(..if depth == 0 { 16 } else { 20 }) {
        0 => (whole as i32).into(),
        1 => whole.into(),
        2 => (whole as f64).into(),
        3 => decimal(&format!(
            "{whole}{}",
            random.choice(["", ".0", ".5", "E-1", "E+400", "E-400"]).unwrap()
        )),
        4 => random
            .choice([
                0.1,
                -0.1,
                0.5,
                -0.0,
                f64::NAN,
                f64::INFINITY,
                f64::NEG_INFINITY,
                f64::MAX,
                5e-324,
            ])
            .unwrap()
            .into(),
        5 => decimal(
            random
                .choice(["0.1", "-0.10", "0.5", "-0", "NaN", "Infinity", "-Infinity", "5E-324"])
                .unwrap(),
        ),
        6 | 7 => text(random).into(),
        8 => Bson::Symbol(text(random)),
        9 => {
            let subtype = random
                .choice([
                    BinarySubtype::Generic,
                    BinarySubtype::BinaryOld,
                    BinarySubtype::UserDefined(200),
                ])
                .unwrap();
            Binary { subtype, bytes: text(random).into_bytes() }.into()
        }
        10 => ObjectId::from_bytes([random.choice([0, 1, 255]).unwrap(); 12]).into(),
        11 => DateTime::from_millis(whole).into(),
        12 => Timestamp { time: whole as u32, increment: random.u32(1..3) }.into(),
        13 => random
            .choice([Bson::MinKey, Bson::MaxKey, Bson::Null, true.into(), false.into()])
            .unwrap(),
        14 => {
            let pattern = text(random).replace('\0', "");
            let options = random.choice(["", "i"]).unwrap();
            bson::Regex {
                pattern: pattern.try_into().unwrap(),
                options: options.try_into().unwrap(),
            }
            .into()
        }
        15 => Bson::JavaScriptCode(text(random)),
        16 | 17 => (0..random.usize(..3)).map(|_| value(random, depth - 1)).collect(),
        _ => Bson::Document(
            (0..random.usize(..3))
                .map(|_| (text(random).replace('\0', ""), value(random, depth - 1)))
                .collect(),
        ),
    }
}

#[test]
fn the_encoding_sorts_and_groups_as_the_server_does() {
    let db = Db::standalone();
    for seed in 0..5 {
        let mut random = Rng::with_seed(seed);
        // Wrapped, because the server sorts a bare array by one of its elements.
        let keys: Vec<_> = (0..4000).map(|_| doc! {"v": value(&mut random, 2)}).collect();
        let stored = db
            .collection(&format!("keys{seed}"))
            .insert(keys.iter().zip(0..).map(|(key, n)| doc! {"_id": n, "key": key}));
        let encoded = |id: &Bson| key::encoded_tuple(&keys[number(id) as usize]).unwrap();

        // A $sort after $group is no oracle: MongoDB 8.0 garbles some negative decimals there.
        let sorted: Vec<_> =
            stored.handle.find(doc! {}).sort(doc! {"key": 1}).run().unwrap().flatten().collect();
        // Nor is $group itself: MongoDB 6.0 puts some equal keys in groups of their own.
        let neighbours = sorted.array_windows().map(|[a, b]| doc! {"a": a, "b": b});
        let neighbours = db.collection(&format!("neighbours{seed}")).insert(neighbours);
        for pair in aggregate(&neighbours, "[{$set: {order: {$cmp: ['$a.key', '$b.key']}}}]") {
            let [a, b] = ["a", "b"].map(|side| encoded(&pair.get_document(side).unwrap()["_id"]));
            assert_eq!(a.cmp(&b) as i32, pair.get_i32("order").unwrap(), "seed {seed}: {pair}");
        }
        assert_eq!(sorted.len(), keys.len());
    }
}
