//! Encodes BSON values as bytes that compare, and so hash, as MongoDB compares the values.
//!
//! A value is the rank of its type, then a body that is no prefix of another of that rank:
//!
//! | Type | Body |
//! |---|---|
//! | any number | see [`number`]: 1, 1L, 1.0 and decimal 1.00 are the same bytes |
//! | string, symbol | the bytes, with NUL as `00 FF`, then `00` |
//! | document | for each field its rank, name and body, then `00` |
//! | array | for each element its rank and body, then `00` |
//! | binary | length, subtype, bytes |
//! | the rest | big-endian, with the sign bit flipped where there is one |
//!
//! Under a [`Collation`], a string's sort key takes the place of its bytes.

mod collation;
mod number;

use bson::{Document, RawBsonRef, RawDocument, RawDocumentBuf, spec::BinarySubtype};
pub use collation::Collation;
use icu_collator::CollatorBorrowed;

use crate::{
    Failure, Result,
    datum::Datum,
    elements::{Element, elements},
};

const END: u8 = 0;

/// A way to compare values. The default is MongoDB's `simple` collation, which compares text by its
/// bytes.
#[derive(Default)]
pub struct Order(Option<CollatorBorrowed<'static>>);

impl Order {
    pub fn new(collation: Option<&Document>) -> Result<Self> {
        if let Some(document) = collation
            && let Some(collation) = Collation::parse(document).map_err(Failure::settings)?
        {
            let collator = collation.collator().map_err(Failure::settings)?;
            return Ok(Self(Some(collator)));
        }
        Ok(Self::default())
    }

    /// Appends the encoding of `value` to `out`.
    #[inline]
    pub fn encode(&self, value: RawBsonRef, out: &mut Vec<u8>) -> Result<()> {
        out.push(rank(value));
        encode_body(self, value, out)
    }

    /// The same. The commonest keys of all are words, which need not be checked or escaped.
    #[inline]
    pub fn encode_datum(&self, datum: Datum, out: &mut Vec<u8>) -> Result<()> {
        match datum.element().and_then(Element::text) {
            Some(word) if self.0.is_none() && word.iter().all(|byte| (1..=127).contains(byte)) => {
                out.push(rank(RawBsonRef::String("")));
                out.extend_from_slice(word);
                out.push(END);
                Ok(())
            }
            _ => self.encode(datum.value()?, out),
        }
    }

    /// An encoding that others may follow. Without its last byte, that of `"a"` would be the start of
    /// that of `"a\0"`.
    pub fn as_prefix(&self, datum: Datum) -> Result<Vec<u8>> {
        let mut prefix = Vec::new();
        self.encode_datum(datum, &mut prefix)?;
        prefix.push(END);
        Ok(prefix)
    }

    pub fn encoded(&self, value: RawBsonRef) -> Result<Vec<u8>> {
        let mut out = Vec::new();
        self.encode(value, &mut out)?;
        Ok(out)
    }
}

pub fn encoded(value: RawBsonRef) -> Result<Vec<u8>> {
    Order::default().encoded(value)
}

/// Encodes the values of an index key, leaving out its field names.
pub fn encoded_tuple(fields: &Document) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    for field in &RawDocumentBuf::try_from(fields)? {
        let (_, value) = field?;
        Order::default().encode(value, &mut out)?;
    }
    Ok(out)
}

/// Values of different ranks never compare equal. No rank is `00` or `FF`, which strings rely on.
#[inline]
pub fn rank(value: RawBsonRef) -> u8 {
    use RawBsonRef::*;
    match value {
        MinKey => 1,
        Undefined => 2,
        Null => 3,
        Double(_) | Int32(_) | Int64(_) | Decimal128(_) => 4,
        String(_) | Symbol(_) => 5,
        Document(_) => 6,
        Array(_) => 7,
        Binary(_) => 8,
        ObjectId(_) => 9,
        Boolean(_) => 10,
        DateTime(_) => 11,
        Timestamp(_) => 12,
        RegularExpression(_) => 13,
        DbPointer(_) => 14,
        JavaScriptCode(_) => 15,
        JavaScriptCodeWithScope(_) => 16,
        MaxKey => 17,
    }
}

fn encode_body(order: &Order, value: RawBsonRef, out: &mut Vec<u8>) -> Result<()> {
    use RawBsonRef::*;
    match value {
        MinKey | Undefined | Null | MaxKey => {}
        Double(double) => number::encode_double(double, out),
        Int32(integer) => number::encode_double(integer.into(), out),
        Int64(integer) => number::encode_long(integer, out),
        Decimal128(decimal) => number::encode_decimal(&decimal.to_string(), out),
        String(text) | Symbol(text) => match &order.0 {
            None => encode_text(text, out),
            Some(collator) => {
                let mut sort_key = Vec::new();
                let Ok(()) = collator.write_sort_key_to(text, &mut sort_key);
                encode_text(sort_key, out);
            }
        },
        JavaScriptCode(text) => encode_text(text, out),
        Document(document) => encode_fields(order, document, out)?,
        Array(array) => {
            for element in array {
                order.encode(element?, out)?;
            }
            out.push(END);
        }
        Binary(binary) => {
            // The old subtype stores its length a second time, and MongoDB counts those bytes too.
            let inner_length = if binary.subtype == BinarySubtype::BinaryOld { 4 } else { 0 };
            out.extend_from_slice(&(binary.bytes.len() as u32 + inner_length).to_be_bytes());
            out.push(binary.subtype.into());
            out.extend_from_slice(binary.bytes);
        }
        ObjectId(id) => out.extend_from_slice(&id.bytes()),
        Boolean(flag) => out.push(flag.into()),
        DateTime(date) => {
            out.extend_from_slice(&(date.timestamp_millis() ^ i64::MIN).to_be_bytes())
        }
        Timestamp(stamp) => {
            out.extend_from_slice(&stamp.time.to_be_bytes());
            out.extend_from_slice(&stamp.increment.to_be_bytes());
        }
        RegularExpression(regex) => {
            encode_text(regex.pattern.as_str(), out);
            encode_text(regex.options.as_str(), out);
        }
        DbPointer(_) => {
            // MongoDB compares these by size and then by their stored bytes.
            let mut stored = Vec::new();
            crate::datum::write(value, &mut stored);
            out.extend_from_slice(&(stored.len() as u32).to_be_bytes());
            out.extend_from_slice(&stored);
        }
        JavaScriptCodeWithScope(code) => {
            encode_text(code.code, out);
            encode_fields(&Order::default(), code.scope, out)?;
        }
    }
    Ok(())
}

fn encode_fields(order: &Order, document: &RawDocument, out: &mut Vec<u8>) -> Result<()> {
    let mut encode_field = |name: &str, value| {
        out.push(rank(value));
        out.extend_from_slice(name.as_bytes());
        out.push(END);
        encode_body(order, value, out)
    };
    for (position, element) in elements(document.as_bytes()).enumerate() {
        let Some((name, value)) = element.and_then(|it| Some((it.name, it.simple_value()?))) else {
            for field in document.iter().skip(position) {
                let (name, value) = field?;
                encode_field(name.as_str(), value)?;
            }
            break;
        };
        encode_field(name, value)?;
    }
    out.push(END);
    Ok(())
}

fn encode_text(text: impl AsRef<[u8]>, out: &mut Vec<u8>) {
    for (index, piece) in text.as_ref().split(|&byte| byte == 0).enumerate() {
        if index > 0 {
            out.extend_from_slice(&[0, 0xFF]);
        }
        out.extend_from_slice(piece);
    }
    out.push(END);
}

#[cfg(test)]
mod tests {
    use bson::{Bson, Decimal128, bson, doc};
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn key(value: impl Into<Bson>) -> Vec<u8> {
        encoded_tuple(&doc! {"": value.into()}).unwrap()
    }

    fn decimal(text: &str) -> Decimal128 {
        text.parse().unwrap()
    }

    #[test]
    fn equal_numbers_are_one_key() {
        assert!([key(1_i64), key(1.0), key(decimal("1.00"))].iter().all(|other| *other == key(1)));
        assert!([key(-0.0), key(decimal("-0E+9"))].iter().all(|other| *other == key(0)));
        assert_eq!(key(f64::NAN), key(decimal("NaN")));
        assert_eq!(key((1_i64 << 53) + 1), key(decimal("9007199254740993")));
    }

    #[test]
    fn close_numbers_stay_apart() {
        assert!(key(9007199254740992.0) < key((1_i64 << 53) + 1));
        assert!(key(decimal("0.1")) < key(0.1));
        assert!(key(i64::MAX) < key(i64::MAX as f64));
        assert!(key(f64::MAX) < key(decimal("1E+400")));
        assert!(key(decimal("1E+400")) < key(f64::INFINITY));
        assert!(key(decimal("-1E-400")) < key(0) && key(0) < key(decimal("1E-400")));
    }

    #[test]
    fn documents_compare_by_type_then_name_then_value() {
        let ascending = [
            bson!({}),
            bson!({"b": 9}),
            bson!({"a": "x"}),
            bson!({"a": "x", "b": 1}),
            bson!({"b": ""}),
        ];
        assert!(ascending.map(key).is_sorted_by(|a, b| a < b));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn longs_keep_their_order(a: i64, step in -3000..3000_i64) {
            let b = a.saturating_add(step);
            prop_assert_eq!(key(a).cmp(&key(b)), a.cmp(&b));
            prop_assert_eq!(key(a), key(decimal(&a.to_string())));
        }

        #[test]
        fn lists_of_strings_keep_their_order(
            a in prop::collection::vec("[\0a\u{ff}]{0,3}", 0..3),
            b in prop::collection::vec("[\0a\u{ff}]{0,3}", 0..3),
        ) {
            prop_assert_eq!(key(a.clone()).cmp(&key(b.clone())), a.cmp(&b));
        }
    }
}
