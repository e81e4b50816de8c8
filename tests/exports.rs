//! Results as analysts get them, and their files as inputs. DuckDB and PyArrow are the other side.

use std::fs::read_to_string;

use bson::{DateTime, Decimal128, oid::ObjectId};

use crate::support::*;

const SINGLE: &str = "shardmill.output.single_file=true";

fn duckdb(query: &str) -> String {
    let program = "import duckdb, sys
connection = duckdb.connect(config={'autoinstall_known_extensions': False})
print(*connection.execute(sys.argv[1]).fetchone(), sep='|')";
    python(program, &[query])
}

/// Only the second shard has coupons, and prices with a third place.
fn sales(db: &Db) -> Collection<'_> {
    let sale = |n: i32| {
        let price: Decimal128 = if n == 2999 { "0.125" } else { "0.10" }.parse().unwrap();
        let mut sale = doc! {
            "_id": n, "big": (1_i64 << 60) + i64::from(n), "price": price, "shop": ObjectId::from_bytes([7; 12]),
            "sold": DateTime::from_millis(-1500), "items": [{"sku": "é", "qty": n}],
        };
        if n >= 2500 {
            sale.insert("coupon", doc! {"code": "=X"});
        }
        sale
    };
    db.collection("sales").shard(doc! {"_id": 1}, &[doc! {"_id": 1500}]).insert((0..3000).map(sale))
}

#[test]
fn every_part_has_the_same_columns() {
    let (db, files) = (Db::sharded(), Files::new());
    let source = sales(&db);
    let export = |name: &str| {
        Job::copy().from(&source).set(SMALL_SPLITS).flag("--output", &files.path(name))
    };
    let (table, parquet) = (files.path("out.csv"), files.path("out.parquet"));

    export("out.csv").run();
    assert!(files.list("out.csv").len() > 2);
    assert_eq!(
        duckdb(&format!(
            r#"SELECT count(*), count("coupon.code"), max("coupon.code") FROM '{table}/*.csv'"#
        )),
        "3000|500|'=X"
    );

    assert_eq!(export("out.parquet").run().count("output_documents"), 3000);
    let totals = "count(*), count(coupon.code), max(big), sum(price), max(items[1].qty), epoch_ms(max(sold)), max(shop)";
    assert_eq!(
        duckdb(&format!("SELECT {totals} FROM '{parquet}/*.parquet'")),
        format!("3000|500|{}|300.025|2999|-1500|{}", (1_i64 << 60) + 2999, "07".repeat(12))
    );
    let schemas = "import glob, sys, pyarrow.parquet as pq
[only] = {str(pq.read_table(it).schema.types) for it in glob.glob(sys.argv[1] + '/part-*')}
print(only)";
    assert_mentions(
        &python(schemas, &[&parquet]),
        &["decimal128(38, 3)", "timestamp[ms, tz=UTC]", "int64", "struct<code: string>"],
    );

    let back = db.collection("back");
    Job::copy().flag("--input", &parquet).to(&back, "insert").run();
    let expected =
        aggregate(&source, "[{$set: {price: {$add: ['$price', NumberDecimal('0.000')]}}}]");
    assert!(as_bytes(&back.rows()) == as_bytes(&expected));
    assert_eq!(files.list(""), ["out.csv", "out.parquet"]);

    source.insert([doc! {"_id": 3000, "items": [{"qty": "two"}]}]);
    let source = db.collection("sales");
    let again = Job::copy()
        .from(&source)
        .set(SMALL_SPLITS)
        .flag("--output", &parquet)
        .flag("--mode", "replace");
    again.fails(1, &["_id 3000", "items.qty", "shardmill.output.schema"]);
    assert_eq!(duckdb(&format!("SELECT count(*) FROM '{parquet}/*.parquet'")), "3000");
    again
        .set("shardmill.output.schema={items: [{qty: 'text'}]}")
        .set("shardmill.output.columns=items,_id")
        .run();
    assert_eq!(
        duckdb(&format!("SELECT * FROM '{parquet}/*.parquet' ORDER BY _id DESC")),
        "[{'qty': 'two', 'sku': None}]|3000"
    );
}

#[test]
fn an_export_can_be_one_file_of_chosen_columns_that_replaces_the_last() {
    let (db, files) = (Db::sharded(), Files::new());
    let source = sales(&db);
    let to = |name: &str| {
        Job::copy().from(&source).set(SMALL_SPLITS).flag("--output", &files.path(name))
    };
    to("all.parquet").set(SINGLE).run();
    assert_eq!(
        duckdb(&format!("SELECT count(*), count(coupon) FROM '{}'", files.path("all.parquet"))),
        "3000|500"
    );

    let table = to("one.csv").set(SINGLE).set("shardmill.output.columns=coupon.code, _id, absent");
    table.run();
    assert_eq!(read_to_string(files.path("one.csv")).unwrap().lines().count(), 3001);
    table.fails(2, &["exists already", "--mode replace"]);
    let last = table.flag("--mode", "replace").flag("--query", "{_id: 2999}").flag("--id", "last");
    let last =
        last.set("shardmill.output.escape_formulas=false").set("shardmill.output.separator=;");
    last.run();
    assert_eq!(
        read_to_string(files.path("one.csv")).unwrap(),
        "coupon.code;_id;absent\n=X;2999;\n"
    );
    assert_mentions(&last.run().stderr, &["nothing ran"]);

    files.write("mine/thesis.txt", "years of work");
    to("mine").flag("--mode", "replace").fails(2, &["thesis.txt, which no job has written"]);
    for (name, beside) in [
        ("part-list.csv", "_SUCCESS"),
        ("part-00000.csv.bak", "_SUCCESS"),
        ("part-00000.csv", "part-00001.csv"),
    ] {
        files.write(&format!("in {name}/{name}"), "mine");
        files.write(&format!("in {name}/{beside}"), "");
        to(&format!("in {name}"))
            .flag("--mode", "replace")
            .fails(2, &["remove it, or name another"]);
    }
    to("none.parquet").flag("--query", "{_id: -1}").run();
    assert_eq!(Job::copy().flag("--input", &files.path("none.parquet")).run().rows(), []);
}

#[test]
fn parquet_from_elsewhere_is_split_by_row_group_and_read_by_column() {
    let files = Files::new();
    let write = "import datetime as dt, decimal, sys, pyarrow as pa, pyarrow.parquet as pq
rows = 20000
pq.write_table(pa.table({'n': pa.array(range(rows), pa.int32()), 'unreadable': [decimal.Decimal('1' * 40)] * rows}),
               sys.argv[1] + '/large.parquet', row_group_size=2000, compression='zstd')
odd = pa.table({
    'day': [dt.date(1970, 1, 2)], 'old': [dt.datetime(1, 1, 1)], 'none': pa.array([None], pa.int8()),
    'huge': pa.array([2**64 - 1], pa.uint64()), 'tags': pa.array([[('a', 1)]], pa.map_(pa.string(), pa.int16())),
    'kind': pa.array(['x']).dictionary_encode(), 'list': [[1.5, None]], 'price': [decimal.Decimal('-0.10')]})
for codec in ['none', 'snappy', 'gzip', 'lz4', 'brotli']:
    pq.write_table(odd, f'{sys.argv[1]}/{codec}', compression=codec, use_deprecated_int96_timestamps=True)";
    python(write, &[&files.path("")]);

    let large = files.path("large.parquet");
    let outcome = by_number().set("mongo.input.split_size=0.01").flag("--input", &large).run();
    assert_each_once(&outcome.rows(), 0..20_000);
    assert!(outcome.count("splits") > 4);
    assert_eq!(
        Job::copy().flag("--input", &large).flag("--fields", "n").run().rows().len(),
        20_000
    );
    Job::copy().flag("--input", &large).fails(1, &["row group 0", "unreadable"]);

    let decimal = |text: &str| text.parse::<Decimal128>().unwrap();
    let expected = [doc! {
        "day": DateTime::from_millis(86_400_000), "old": DateTime::from_millis(-62_135_596_800_000),
        "huge": decimal("18446744073709551615"), "tags": {"a": 1}, "kind": "x", "list": [1.5, null], "price": decimal("-0.10"),
    }];
    for codec in ["none", "snappy", "gzip", "lz4", "brotli"] {
        assert_eq!(
            Job::copy().flag("--input", &files.path(codec)).run().rows(),
            expected,
            "{codec}"
        );
    }
}
