use bson::{Bson, DateTime, Document, RawBsonRef, RawDocumentBuf, doc, oid::ObjectId};
use proptest::{prelude::*, test_runner::RngSeed};

use crate::{arrow, cells, documents::document, infer::InferredFields, schema};

/// Infers a schema, and takes the documents to Arrow and back.
fn round_trip(documents: &[Document]) -> Vec<Document> {
    let raw: Vec<_> =
        documents.iter().map(|document| RawDocumentBuf::try_from(document).unwrap()).collect();
    let mut fields = InferredFields::default();
    for document in &raw {
        fields.add(document, 0);
    }
    let columns = schema::columns(&fields.to_json(), &doc! {}).unwrap();
    let batch =
        arrow::batch(&raw.iter().map(AsRef::as_ref).collect::<Vec<_>>(), &columns, false).unwrap();
    (0..batch.num_rows()).map(|row| document(batch.columns(), &columns, row).unwrap()).collect()
}

fn any_document() -> impl Strategy<Value = Document> {
    let scalar = prop_oneof![
        Just(Bson::Null),
        any::<bool>().prop_map(Bson::from),
        any::<i32>().prop_map(Bson::from),
        any::<i64>().prop_map(Bson::from),
        any::<f64>().prop_map(Bson::from),
        any::<i64>().prop_map(|time| DateTime::from_millis(time).into()),
        any::<[u8; 12]>().prop_map(|bytes| ObjectId::from_bytes(bytes).into()),
        "[a-c]{0,2}".prop_map(Bson::from),
    ];
    let fields =
        |value| prop::collection::vec(("[a-c]", value), 0..3).prop_map(Document::from_iter);
    let value = scalar.prop_recursive(3, 12, 3, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Bson::Array),
            fields(inner).prop_map(Bson::from)
        ]
    });
    fields(value.boxed())
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn a_sample_fits_the_schema_inferred_from_it(
        documents in prop::collection::vec(any_document(), 1..6),
    ) {
        prop_assert_eq!(round_trip(&documents).len(), documents.len());
    }

    #[test]
    fn a_decimal_fits_exactly_when_it_loses_no_digit(
        digits in -999_999_i128..999_999,
        exponent in -8_i32..4,
    ) {
        let value = RawBsonRef::Decimal128(format!("{digits}E{exponent}").parse().unwrap());
        let at_scale_8 = digits * 10_i128.pow((exponent + 8) as u32);
        let at_scale_3 = at_scale_8 / 100_000;
        let fits = at_scale_8 % 100_000 == 0 && at_scale_3.abs() < 10_000_000;
        prop_assert_eq!(cells::decimal(value, 7, 3), fits.then_some(at_scale_3));
    }
}

#[test]
fn documents_of_one_shape_come_back_as_they_were() {
    let documents = [doc! {
        "_id": ObjectId::new(),
        "key": bson::Uuid::new(),
        "at": DateTime::from_millis(-1),
        "n": i64::MAX,
        "tags": ["a", null],
        "others": [[ObjectId::new()]],
        "empty": {},
        "inner": {"rows": [{"x": 1.5}], "is": true},
    }];
    assert_eq!(round_trip(&documents), documents);
}
