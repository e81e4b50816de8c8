use bigdecimal::{BigDecimal, num_bigint::BigInt};
use bson::{RawBson, rawbson};
use proptest::{prelude::*, test_runner::RngSeed};
use scylla::{
    cluster::metadata::{ColumnType, NativeType},
    value::{CqlDate, CqlValue, CqlVarint},
};

use super::*;

fn round_trip(value: &CqlValue, native: NativeType) -> Option<CqlValue> {
    let kind = ColumnType::Native(native);
    let bson = to_bson(Some(value.clone()), &kind).unwrap();
    from_bson(bson.as_raw_bson_ref(), &kind).unwrap()
}

#[test]
fn what_would_change_on_the_way_is_refused() {
    let cases: [(RawBson, NativeType); _] = [
        (0.5.into(), NativeType::Int),
        (128.into(), NativeType::TinyInt),
        (9.223372036854776e18.into(), NativeType::BigInt),
        (f64::NAN.into(), NativeType::BigInt),
        (f64::INFINITY.into(), NativeType::Decimal),
        ((i64::MAX - 1).into(), NativeType::Double),
        (1e300.into(), NativeType::Float),
        ("1e999999999".into(), NativeType::Varint),
        ("7".into(), NativeType::Int),
        (7.into(), NativeType::Text),
        ("é".into(), NativeType::Ascii),
        ("2024-02-29T01:00:00Z".into(), NativeType::Date),
        ((-1).into(), NativeType::Time),
        ("00000000-0000-4000-8000-000000000000".into(), NativeType::Timeuuid),
        (rawbson!({"months": 1, "days": -1}), NativeType::Duration),
    ];
    for (value, native) in cases {
        let converted = from_bson(value.as_raw_bson_ref(), &ColumnType::Native(native));
        assert!(converted.is_err(), "{value:?} became {converted:?}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn decimals_keep_their_digits_and_their_scale(
        bytes in prop::collection::vec(any::<u8>(), 1..20),
        scale in prop_oneof![-50..50_i32, -6200..-6050, 6100..6250, any::<i32>()].prop_map(i64::from),
    ) {
        let digits = BigInt::from_signed_bytes_be(&bytes);
        let varint = CqlValue::Varint(CqlVarint::from_signed_bytes_be(digits.to_signed_bytes_be()));
        prop_assert_eq!(round_trip(&varint, NativeType::Varint), Some(varint));
        let decimal = numbers::to_decimal(&BigDecimal::new(digits, scale)).unwrap();
        let decimal = CqlValue::Decimal(decimal);
        prop_assert_eq!(round_trip(&decimal, NativeType::Decimal), Some(decimal));
    }

    #[test]
    fn every_day_and_float_comes_back(day: u32, float: f32) {
        let day = CqlValue::Date(CqlDate(day));
        prop_assert_eq!(round_trip(&day, NativeType::Date), Some(day));
        let float = CqlValue::Float(float);
        prop_assert_eq!(round_trip(&float, NativeType::Float), Some(float));
    }
}
