//! Exact arithmetic in job code. The server's own is the oracle.

use bson::Decimal128;

use crate::support::*;

fn prices(db: &Db) -> Collection<'_> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut decimal = move || {
        let text =
            format!("{}E{}", random.i64(1..i64::MAX) >> random.u32(..62) | 1, random.i32(-6..=0));
        format!("{}{text}", if random.bool() { "-" } else { "" }).parse::<Decimal128>().unwrap()
    };
    db.collection("prices")
        .insert((0..300).map(|n| doc! {"_id": n, "a": decimal(), "b": decimal()}))
}

#[test]
fn javascript_calculates_as_the_server_does() {
    let db = Db::standalone();
    let source = prices(&db);
    let outcome = map_only(
        "var {a, b} = this;
         emit(NumberInt(this._id), [a.add(b), a.subtract(b), a.multiply(b), a.divide(b), a.round(2), a.round(1, 'down'),
                         a.multiply(0.1).add(NumberLong(3)).add('1.50'), NumberInt(a.compare(b))]);",
    )
    .from(&source)
    .run();
    let expected = aggregate(
        &source,
        "[{$project: {value: [{$add: ['$a', '$b']}, {$subtract: ['$a', '$b']}, {$multiply: ['$a', '$b']},
            {$divide: ['$a', '$b']}, {$round: ['$a', 2]}, {$trunc: ['$a', 1]},
            {$add: [{$add: [{$multiply: ['$a', NumberDecimal('0.1')]}, 3]}, NumberDecimal('1.50')]},
            {$cmp: ['$a', '$b']}]}}]",
    );
    assert_eq!(outcome.rows().len(), expected.len());
    for row in outcome.rows() {
        assert_eq!(row, expected[number(&row["_id"]) as usize]);
    }
    assert_eq!(outcome.warnings(), "");
    map_only("this.a.divide(0)").from(&source).fails(1, &["RangeError", "divide"]);
    map_only("this.a.add(this.missing)").from(&source).fails(1, &["TypeError"]);
}

#[test]
fn sums_are_exact_in_each_language_and_the_operator_warns() {
    let (db, files) = (Db::standalone(), Files::new());
    let source = prices(&db);
    let expected = aggregate(&source, "[{$group: {_id: 'all', value: {$sum: '$a'}}}]");
    let script = Job::script(
        "function map() { emit('all', this.a); } function reduce(key, values) { return NumberDecimal.sum(values); }",
    );
    let module = files.write(
        "job.py",
        "from decimal import Decimal\n\
         def map(it):\n    assert isinstance(it['a'], Decimal)\n    yield 'all', it['a'] * 1\n\
         def reduce(key, values):\n    return sum(values)\n",
    );
    for job in [script.set("shardmill.combine=always"), Job::file(module)] {
        assert_eq!(job.from(&source).run().rows(), expected);
    }

    let naive = summing("if (this._id < 2) emit('all', NumberDecimal(this._id + '.5'));")
        .from(&source)
        .run();
    assert_eq!(
        naive.rows(),
        [doc! {"_id": "all", "value": r#"NumberDecimal("1.5")NumberDecimal("0.5")"#}]
    );
    assert_mentions(&naive.warnings(), &["NumberDecimal.sum"]);
}
