//! The fields of a BSON document, found without decoding their values.
//!
//! This is what every document and key goes through, and it is several times as fast as the `bson`
//! crate's iterator, whose errors are large and whose names are checked one by one.

use bson::{DateTime, RawBsonRef, RawDocument, oid::ObjectId, spec::ElementType};

#[derive(Clone, Copy)]
pub struct Element<'a> {
    pub element_type: ElementType,
    pub name: &'a str,
    /// As many bytes as its type and its stated length call for. They have not been checked.
    pub payload: &'a [u8],
}

/// The elements of a document or an array. A malformed one is `None`, and is the last.
#[inline]
pub fn elements(document: &[u8]) -> impl Iterator<Item = Option<Element<'_>>> + Clone {
    Elements { rest: document.get(size_of::<i32>()..).unwrap_or_default() }
}

#[derive(Clone)]
struct Elements<'a> {
    rest: &'a [u8],
}

impl<'a> Iterator for Elements<'a> {
    type Item = Option<Element<'a>>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if let [0] = self.rest {
            return None;
        }
        let element = Element::take(&mut self.rest);
        if element.is_none() {
            self.rest = &[0];
        }
        Some(element)
    }
}

impl<'a> Element<'a> {
    /// `None` if it is malformed, or of a less common type.
    #[inline(always)]
    pub fn simple_value(self) -> Option<RawBsonRef<'a>> {
        let payload = self.payload;
        Some(match self.element_type {
            ElementType::Double => f64::from_le_bytes(payload.try_into().ok()?).into(),
            ElementType::Int32 => i32::from_le_bytes(payload.try_into().ok()?).into(),
            ElementType::Int64 => i64::from_le_bytes(payload.try_into().ok()?).into(),
            ElementType::DateTime => {
                DateTime::from_millis(i64::from_le_bytes(payload.try_into().ok()?)).into()
            }
            ElementType::String => std::str::from_utf8(self.text()?).ok()?.into(),
            ElementType::ObjectId => ObjectId::from_bytes(payload.try_into().ok()?).into(),
            ElementType::EmbeddedDocument => RawDocument::from_bytes(payload).ok()?.into(),
            ElementType::Boolean if matches!(payload, [0 | 1]) => (payload == [1]).into(),
            ElementType::Null => RawBsonRef::Null,
            _ => return None,
        })
    }

    /// The bytes of a string, which need not be UTF-8.
    #[inline(always)]
    pub fn text(self) -> Option<&'a [u8]> {
        match (self.element_type, self.payload) {
            (ElementType::String, [_, _, _, _, text @ .., 0]) => Some(text),
            _ => None,
        }
    }

    #[inline(always)]
    fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        let element_type = ElementType::from(*bytes.split_off_first()?)?;
        let name = take_name(bytes)?;
        let stated = |least: usize| {
            Some(u32::from_le_bytes(*bytes.first_chunk()?) as usize).filter(|it| *it >= least)
        };
        let length = match element_type {
            ElementType::Null
            | ElementType::Undefined
            | ElementType::MinKey
            | ElementType::MaxKey => 0,
            ElementType::Boolean => 1,
            ElementType::Int32 => 4,
            ElementType::Double
            | ElementType::DateTime
            | ElementType::Int64
            | ElementType::Timestamp => 8,
            ElementType::ObjectId => 12,
            ElementType::Decimal128 => 16,
            ElementType::String | ElementType::Symbol | ElementType::JavaScriptCode => {
                4 + stated(1)?
            }
            ElementType::EmbeddedDocument
            | ElementType::Array
            | ElementType::JavaScriptCodeWithScope => stated(5)?,
            ElementType::Binary => 5 + stated(0)?,
            ElementType::DbPointer => 16 + stated(1)?,
            ElementType::RegularExpression => {
                let mut ends = bytes.iter().enumerate().filter(|(_, byte)| **byte == 0);
                ends.nth(1)?.0 + 1
            }
        };
        Some(Self { element_type, name, payload: bytes.split_off(..length)? })
    }
}

#[inline(always)]
fn take_name<'a>(bytes: &mut &'a [u8]) -> Option<&'a str> {
    let ascii_length = bytes.iter().position(|byte| !(1..=127).contains(byte))?;
    let name = if bytes[ascii_length] == 0 {
        // SAFETY: every one of those bytes is ASCII.
        unsafe { std::str::from_utf8_unchecked(&bytes[..ascii_length]) }
    } else {
        std::ffi::CStr::from_bytes_until_nul(bytes).ok()?.to_str().ok()?
    };
    *bytes = &bytes[name.len() + 1..];
    Some(name)
}

#[cfg(test)]
mod tests {
    use bson::{RawDocument, RawDocumentBuf};

    use super::*;
    use crate::json;

    fn every_type() -> RawDocumentBuf {
        let text = r#"{a: 1.5, "né": "t", "": {x: [1]}, d: [], e: BinData(0, "YQ=="), f: {$undefined: true},
            g: ObjectId("0123456789abcdef01234567"), h: true, i: ISODate("2020-01-01"), j: null, k: /a/i,
            l: {$dbPointer: {$ref: "c", $id: {$oid: "0123456789abcdef01234567"}}}, m: {$code: "1"},
            n: {$symbol: "s"}, o: {$code: "1", $scope: {a: 1}}, p: 7, q: Timestamp(1, 2), r: NumberLong(3),
            s: NumberDecimal("1"), t: {$minKey: 1}, u: {$maxKey: 1}}"#;
        json::parse_relaxed(text).unwrap().try_into().unwrap()
    }

    #[test]
    fn elements_are_those_that_the_library_finds() {
        let document = every_type();
        let ours = elements(document.as_bytes())
            .flatten()
            .map(|it| (it.element_type, it.name, it.payload.len()));
        let theirs = document
            .iter_elements()
            .flatten()
            .map(|it| (it.element_type(), it.key().as_str(), it.size()));
        assert_eq!(ours.clone().count(), 21);
        assert_eq!(ours.collect::<Vec<_>>(), theirs.collect::<Vec<_>>());
    }

    #[test]
    fn a_damaged_document_ends_where_the_library_says() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let mut bytes = every_type().into_bytes();
            let at = random.usize(4..bytes.len() - 1);
            bytes[at] = random.u8(..);
            let found = elements(&bytes).flatten().count();
            let document = RawDocument::from_bytes(&bytes).unwrap();
            assert!(found >= document.iter().map_while(Result::ok).count(), "{bytes:?}");
        }
    }
}
