use bson::{Bson, DateTime, Decimal128, Document, bson, doc, oid::ObjectId};
use proptest::{prelude::*, test_runner::RngSeed};
use shardmill_common::job::Format;

use super::{read, rendered, written};
use crate::format::{parquet::ColumnType, render::Rendering};

fn read_back(documents: &[Document]) -> Vec<Document> {
    read("a.parquet", written(Format::Parquet, documents), 99).unwrap()
}

fn decimal(text: &str) -> Decimal128 {
    text.parse().unwrap()
}

/// A value of the shape that `types` spells, from the outside in, in which any part may be missing.
fn shaped(types: &[u8], random: &mut impl Iterator<Item = u8>) -> Option<Bson> {
    let choice = random.next().filter(|choice| choice % 5 > 0)?;
    let number = i64::from(choice);
    Some(match types {
        [kind, inner @ ..] if !inner.is_empty() && kind % 2 == 0 => Bson::Array(
            (0..choice % 4).map(|_| shaped(inner, random).unwrap_or(Bson::Null)).collect(),
        ),
        [_, inner @ ..] if !inner.is_empty() => {
            let fields = [("a", shaped(inner, random)), ("b", shaped(&inner[..1], random))];
            Bson::Document(
                fields.into_iter().filter_map(|(name, it)| Some((name.into(), it?))).collect(),
            )
        }
        _ => match types[0] % 8 {
            0 => (choice > 99).into(),
            1 => i32::from(choice).into(),
            2 => (number << 55).into(),
            3 => format!("é{choice}").into(),
            4 => DateTime::from_millis((number - 128) << 44).into(),
            5 => decimal(&format!("-{choice}.50")).into(),
            6 => ObjectId::from_bytes([choice; 12]).into(),
            _ => bson::Timestamp { time: choice.into(), increment: 1 }.into(),
        },
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 200, ..ProptestConfig::default() })]

    #[test]
    fn any_nesting_reads_back(
        types in prop::collection::vec(any::<u8>(), 1..6),
        choices in prop::collection::vec(any::<u8>(), 0..300),
    ) {
        let mut random = choices.into_iter();
        let document = |n| {
            let value = shaped(&types, &mut random).map(|it| ("value".to_owned(), it));
            Document::from_iter([("_id".to_owned(), Bson::Int32(n))].into_iter().chain(value))
        };
        let documents: Vec<_> = (0..12).map(document).collect();
        prop_assert_eq!(read_back(&documents), documents);
    }
}

#[test]
fn numbers_widen_and_nulls_vanish() {
    let found = read_back(&[
        doc! {"long": 1, "double": 1, "money": decimal("1.5"), "none": null},
        doc! {"long": 2_i64, "double": 0.5, "money": decimal("0.125")},
        doc! {"money": 7},
    ]);
    let expected = [
        doc! {"long": 1_i64, "double": 1.0, "money": decimal("1.500")},
        doc! {"long": 2_i64, "double": 0.5, "money": decimal("0.125")},
        doc! {"money": decimal("7.000")},
    ];
    assert_eq!(found, expected);
}

#[test]
fn a_value_that_does_not_fit_is_named_with_its_result() {
    for (usual, odd, schema) in [
        (bson!(1), bson!("one"), bson!({})),
        (bson!(0.5), bson!((1_i64 << 53) + 1), bson!({})),
        (bson!([1]), bson!(1), bson!({})),
        (decimal("0.1").into(), decimal("NaN").into(), bson!({})),
        (decimal("1E-30").into(), decimal("1E+20").into(), bson!({})),
        (decimal("0.1").into(), decimal("0.125").into(), bson!({"a": {"b": "decimal(5,2)"}})),
        (bson!(1), bson!(1_i64 << 40), bson!({"a.b": "int32"})),
    ] {
        let schema = ColumnType::parse(&schema).unwrap();
        let rendering = Rendering { schema, ..Rendering::plain(Format::Parquet) };
        let results = [doc! {"_id": 1, "a": {"b": usual}}, doc! {"_id": 2, "a": {"b": odd}}];
        let failure = rendered(&rendering, &results).unwrap_err();
        assert!(
            failure.message.contains("_id 2") && failure.message.contains("field a.b "),
            "{failure}"
        );
    }
}

#[test]
fn a_file_that_is_cut_short_is_an_error() {
    let content = written(Format::Parquet, &[doc! {"a": [1, 2], "b": "x"}]);
    for length in 0..content.len() {
        assert!(
            read("a.parquet", &content[..length], 99).unwrap_err().message.contains("a.parquet")
        );
    }
}

#[test]
fn rows_are_counted_by_row_group_whatever_the_file_says() {
    let documents = vec![doc! {"a": true}; 37];
    let mut content = written(Format::Parquet, &documents);
    // In Thrift's compact form: the file's count, doubled, and then its list of one row group.
    let count = [0x16, 2 * 37, 0x19, 0x1c];
    let at = content.windows(count.len()).position(|bytes| bytes == count).unwrap();
    content[at + 1] = 0;
    assert_eq!(read("a.parquet", content, 99).unwrap(), documents);
}
