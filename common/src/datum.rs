//! A single BSON value as bytes, which is how keys and values travel from `emit` to `reduce`.
//!
//! BSON has no form for a value on its own, so a datum is a document with one nameless field:
//!
//! ```text
//! length: i32 | type: u8 | 0 | payload | 0
//! ```
//!
//! It states its own length, so data can lie back to back in one buffer.

use bson::{Document, Utf8Lossy};
use std::{borrow::Cow, ops::Range};

use bson::{
    RawBinaryRef, RawBsonRef, RawDocument, RawDocumentBuf,
    raw::cstr,
    spec::{BinarySubtype, ElementType},
};

use crate::{
    Failure, Result,
    elements::{Element, elements},
};

/// How deeply the server lets a document be nested. Code that follows may recurse.
pub const MAX_DEPTH: usize = 200;
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Datum<'a>(&'a [u8]);

/// The size of a datum whose payload is empty.
pub const FRAME_BYTES: usize = 7;
const TYPE_AT: usize = 4;
const PAYLOAD_AT: usize = 6;

const DOUBLE: u8 = ElementType::Double as u8;
const DOCUMENT: u8 = ElementType::EmbeddedDocument as u8;
const INT32: u8 = ElementType::Int32 as u8;

impl<'a> Datum<'a> {
    /// Takes the first datum off `bytes`.
    #[inline]
    pub fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        let length = u32::from_le_bytes(*bytes.first_chunk()?) as usize;
        let (datum, rest) = bytes.split_at_checked(length.max(FRAME_BYTES))?;
        *bytes = rest;
        Some(Self(datum))
    }

    /// The data that lie back to back in `bytes`.
    pub fn all(mut bytes: &'a [u8]) -> impl Iterator<Item = Self> + Clone {
        std::iter::from_fn(move || Self::take(&mut bytes))
    }

    /// The datum that `bytes` begins with.
    pub fn first(mut bytes: &'a [u8]) -> Result<Self> {
        Self::take(&mut bytes).ok_or_else(|| Failure::internal("a value is cut short"))
    }

    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    #[inline]
    fn payload(self) -> &'a [u8] {
        &self.0[PAYLOAD_AT..self.0.len() - 1]
    }

    #[inline]
    pub fn is_null(self) -> bool {
        self.element_type() == ElementType::Null as u8
    }

    #[inline]
    fn element_type(self) -> u8 {
        self.0[TYPE_AT]
    }

    /// Adds this to the datum that `total` holds, if both are doubles, or both are int32s and so is
    /// their sum. `None` leaves `total` as it was.
    #[inline]
    pub fn add_to(self, total: &mut [u8]) -> Option<()> {
        let [_, _, _, _, total_type, _, sum @ .., _] = total else { return None };
        match (*total_type, self.element_type()) {
            (DOUBLE, DOUBLE) => add_double(self.payload(), sum),
            (INT32, INT32) => add_int32(self.payload(), sum),
            _ => None,
        }
    }

    /// Adds each field to that of `total`, if both are documents of nothing but doubles, with the
    /// same names in order. `None` leaves `total` as it was.
    pub fn add_fields_to(self, total: &mut [u8]) -> Option<()> {
        const FIRST_FIELD_AT: usize = PAYLOAD_AT + size_of::<i32>();
        let term = self.0;
        let starts_alike = total.get(..FIRST_FIELD_AT) == term.get(..FIRST_FIELD_AT);
        if self.element_type() != DOCUMENT || !starts_alike {
            return None;
        }

        let mut end = FIRST_FIELD_AT;
        while let Some(double) = double_of_field(term, end) {
            if term.get(end..double.start) != total.get(end..double.start) {
                return None;
            }
            end = double.end;
        }
        // One NUL ends the document, and another the datum.
        if end == FIRST_FIELD_AT || end + 2 != total.len() {
            return None;
        }

        let mut at = FIRST_FIELD_AT;
        while let Some(double) = double_of_field(term, at) {
            at = double.end;
            add_double(&term[double.clone()], &mut total[double])?;
        }
        Some(())
    }

    #[inline]
    pub fn value(self) -> Result<RawBsonRef<'a>> {
        match self.element().and_then(Element::simple_value) {
            Some(value) => Ok(value),
            None => self.parse(),
        }
    }

    #[inline]
    pub fn element(self) -> Option<Element<'a>> {
        let element_type = ElementType::from(self.element_type())?;
        Some(Element { element_type, name: "", payload: self.payload() })
    }

    fn parse(self) -> Result<RawBsonRef<'a>> {
        let Some(field) = RawDocument::from_bytes(self.0)?.iter().next() else {
            return Err(Failure::internal("a value is empty"));
        };
        let (_, value) = field?;
        Ok(value)
    }

    /// Appends this value as a field of the document being written to `out`.
    pub fn write_field(self, name: &str, out: &mut Vec<u8>) {
        write_header(self.element_type(), name, out);
        out.extend_from_slice(self.payload());
    }
}

#[inline]
fn add_double(term: &[u8], sum: &mut [u8]) -> Option<()> {
    let term = f64::from_le_bytes(term.try_into().ok()?);
    let sum: &mut [u8; 8] = sum.try_into().ok()?;
    *sum = (f64::from_le_bytes(*sum) + term).to_le_bytes();
    Some(())
}

#[inline]
fn add_int32(term: &[u8], sum: &mut [u8]) -> Option<()> {
    let term = i32::from_le_bytes(term.try_into().ok()?);
    let sum: &mut [u8; 4] = sum.try_into().ok()?;
    *sum = i32::from_le_bytes(*sum).checked_add(term)?.to_le_bytes();
    Some(())
}

/// Where the value lies of the field that starts at `at`, if it is a double.
#[inline]
fn double_of_field(bytes: &[u8], at: usize) -> Option<Range<usize>> {
    if *bytes.get(at)? != DOUBLE {
        return None;
    }
    let start = at + bytes[at..].iter().position(|&byte| byte == 0)? + 1;
    Some(start..start + size_of::<f64>())
}

/// Appends `value` to `out` as a datum.
#[inline]
pub fn write(value: RawBsonRef, out: &mut Vec<u8>) {
    write_document(out, |out| write_field("", value, out));
}

/// The datum of `value`, on its own.
pub fn of(value: RawBsonRef) -> Vec<u8> {
    let mut datum = Vec::new();
    write(value, &mut datum);
    datum
}

/// The same for a value whose type is known, and whose payload is `parts` end to end.
#[inline(always)]
pub fn write_parts<const PARTS: usize>(
    element_type: ElementType,
    parts: [&[u8]; PARTS],
    out: &mut Vec<u8>,
) {
    let length = FRAME_BYTES + parts.iter().map(|part| part.len()).sum::<usize>();
    let [a, b, c, d] = (length as u32).to_le_bytes();
    out.extend_from_slice(&[a, b, c, d, element_type as u8, 0]);
    for part in parts {
        out.extend_from_slice(part);
    }
    out.push(0);
}

/// Appends a document whose fields `fill` writes.
pub fn write_document<T>(out: &mut Vec<u8>, fill: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    let start = out.len();
    out.extend_from_slice(&[0; 4]);
    let filled = fill(out);
    out.push(0);
    let length = (out.len() - start) as u32;
    out[start..start + 4].copy_from_slice(&length.to_le_bytes());
    filled
}

/// Appends the type and name of a field. The name must hold no NUL.
#[inline]
pub fn write_header(element_type: u8, name: &str, out: &mut Vec<u8>) {
    out.push(element_type);
    out.extend_from_slice(name.as_bytes());
    out.push(0);
}

/// Appends a field. The common types are written in place, because `emit` cannot afford an
/// allocation.
#[inline]
pub fn write_field(name: &str, value: RawBsonRef, out: &mut Vec<u8>) {
    write_header(value.element_type() as u8, name, out);
    match value {
        RawBsonRef::Double(number) => out.extend_from_slice(&number.to_le_bytes()),
        RawBsonRef::Int32(number) => out.extend_from_slice(&number.to_le_bytes()),
        RawBsonRef::Int64(number) => out.extend_from_slice(&number.to_le_bytes()),
        RawBsonRef::Document(document) => out.extend_from_slice(document.as_bytes()),
        RawBsonRef::String(text) => {
            out.extend_from_slice(&(text.len() as u32 + 1).to_le_bytes());
            out.extend_from_slice(text.as_bytes());
            out.push(0);
        }
        other => {
            let mut datum = RawDocumentBuf::new();
            datum.append(cstr!(""), other);
            out.extend_from_slice(Datum(datum.as_bytes()).payload());
        }
    }
}

/// The documents that lie back to back in `bytes`.
pub fn documents(mut bytes: &[u8]) -> impl Iterator<Item = Result<&RawDocument>> {
    std::iter::from_fn(move || {
        let length = u32::from_le_bytes(*bytes.first_chunk()?) as usize;
        let (document, rest) = bytes.split_at(length.clamp(4, bytes.len()));
        bytes = rest;
        Some(RawDocument::from_bytes(document).map_err(Failure::from))
    })
}

/// Cuts data or documents that lie back to back into runs of about `bytes`.
pub fn runs(mut data: &[u8], bytes: usize) -> Vec<&[u8]> {
    let mut runs = Vec::new();
    while data.len() > bytes {
        let mut rest = data;
        while data.len() - rest.len() < bytes && Datum::take(&mut rest).is_some() {}
        if rest.is_empty() || rest.len() == data.len() {
            break;
        }
        runs.push(&data[..data.len() - rest.len()]);
        data = rest;
    }
    runs.push(data);
    runs
}

pub fn binary(bytes: &[u8]) -> RawBsonRef<'_> {
    RawBsonRef::Binary(RawBinaryRef { subtype: BinarySubtype::Generic, bytes })
}

/// The value at a dotted path through subdocuments, or null.
pub fn at_path<'a>(document: &'a RawDocument, path: &str) -> Result<RawBsonRef<'a>> {
    let mut value = RawBsonRef::Document(document);
    for name in path.split('.') {
        let Some(parent) = value.as_document() else { return Ok(RawBsonRef::Null) };
        value = parent.get(name)?.unwrap_or(RawBsonRef::Null);
    }
    Ok(value)
}

/// The names and values of a document's fields or an array's elements. The common types are found
/// several times as fast as by the `bson` crate, which is asked about the rest.
#[inline]
pub fn fields(document: &RawDocument) -> impl Iterator<Item = Result<(&str, RawBsonRef<'_>)>> {
    let mut by_library = document.iter_elements();
    let mut unasked = 0;
    elements(document.as_bytes()).map(move |field| {
        if let Some(field) = field
            && let Some(value) = field.simple_value()
        {
            unasked += 1;
            return Ok((field.name, value));
        }
        let field = by_library.nth(std::mem::take(&mut unasked));
        let field = field.ok_or_else(|| Failure::data("a document is malformed"))??;
        Ok((field.key().as_str(), field.value()?))
    })
}

/// The position and value of a field, found faster than the `bson` crate does. `None` may only mean
/// that the field is of a less common type.
#[inline]
pub fn find_simple<'a>(document: &'a RawDocument, name: &[u8]) -> Option<(usize, RawBsonRef<'a>)> {
    let mut fields = elements(document.as_bytes()).map_while(|field| field).enumerate();
    let (position, field) = fields.find(|(_, field)| field.name.as_bytes() == name)?;
    Some((position, field.simple_value()?))
}

/// The fields of a document, or the elements of an array as the fields that they are stored as.
pub fn as_container(value: RawBsonRef<'_>) -> Option<&RawDocument> {
    match value {
        RawBsonRef::Array(array) => RawDocument::from_bytes(array.as_bytes()).ok(),
        _ => value.as_document(),
    }
}

/// Each field's name, and all of its bytes, whatever its value holds.
pub fn raw_fields(document: &RawDocument) -> impl Iterator<Item = Result<(&str, &[u8])>> {
    let mut rest = &document.as_bytes()[size_of::<i32>()..];
    document.iter_elements().map(move |field| {
        let field = field?;
        let name = field.key().as_str();
        // Its type, its name with a NUL, and its value.
        let (bytes, after) = rest.split_at(1 + name.len() + 1 + field.size());
        rest = after;
        Ok((name, bytes))
    })
}

/// The document, with replacement characters in any text that is not UTF-8.
pub fn with_valid_text(document: &RawDocument) -> Result<Cow<'_, RawDocument>> {
    fn is_valid(document: &RawDocument) -> bool {
        fields(document)
            .all(|it| it.is_ok_and(|(_, value)| as_container(value).is_none_or(is_valid)))
    }
    if is_valid(document) {
        return Ok(Cow::Borrowed(document));
    }
    let Utf8Lossy(mended) = Utf8Lossy::<Document>::try_from(document)?;
    Ok(Cow::Owned(mended.try_into()?))
}

/// Checks the whole of a document that came from a file or a program. Like the server, it lets bad
/// UTF-8 pass.
pub fn checked(bytes: &[u8]) -> Result<&RawDocument, String> {
    let document = RawDocument::from_bytes(bytes).map_err(|error| error.to_string())?;
    check_fields(document, 0)?;
    Ok(document)
}

fn check_fields(document: &RawDocument, depth: usize) -> Result<(), String> {
    if depth > MAX_DEPTH {
        return Err(format!("it is nested more than {MAX_DEPTH} levels deep"));
    }
    for element in document.iter_elements() {
        let element = element.map_err(|error| error.to_string())?;
        let inner = match element.value() {
            Ok(RawBsonRef::Document(inner)) => inner,
            Ok(RawBsonRef::JavaScriptCodeWithScope(code)) => code.scope,
            Ok(RawBsonRef::Array(array)) => {
                RawDocument::from_bytes(array.as_bytes()).map_err(|error| error.to_string())?
            }
            Ok(_) => continue,
            Err(_) => {
                element.value_utf8_lossy().map_err(|error| error.to_string())?;
                continue;
            }
        };
        check_fields(inner, depth + 1)?;
    }
    Ok(())
}

/// The length of the document that starts with these bytes, if one can.
pub fn document_length(start: [u8; 4]) -> Result<usize, String> {
    /// The server itself exceeds its limit by this much, as in the oplog.
    const SLACK: usize = 16 * 1024;
    match u32::from_le_bytes(start) as usize {
        length if (5..=crate::MAX_DOCUMENT_BYTES + SLACK).contains(&length) => Ok(length),
        _ => Err(format!("no BSON document starts with \"{}\"", start.escape_ascii())),
    }
}

#[cfg(test)]
mod tests {
    use bson::{DateTime, RawBson, rawbson, rawdoc};

    use super::*;

    #[test]
    fn fields_are_those_that_the_library_finds() {
        let id = bson::oid::ObjectId::new();
        let document = bson::rawdoc! {"a": [1], "b": 1.5, "c": "x", "d": bson::RawBson::MinKey, "e": [], "f": id};
        let theirs = document.iter().flatten().map(|(name, value)| (name.as_str(), value));
        assert_eq!(Vec::from_iter(fields(&document).flatten()), Vec::from_iter(theirs));
    }

    #[test]
    fn values_come_back_as_they_went_in() {
        let samples = rawdoc! {
            "a": 1.5, "b": 7, "c": 7_i64, "d": "né\0", "e": {"x": [1]}, "f": null, "g": true,
            "h": DateTime::from_millis(-1), "i": ["x"],
        };
        let mut bytes = Vec::new();
        for field in &samples {
            write(field.unwrap().1, &mut bytes);
        }

        let mut rebuilt = Vec::new();
        write_document(&mut rebuilt, |out| {
            for (datum, field) in Datum::all(&bytes).zip(samples.iter()) {
                let (name, value) = field.unwrap();
                assert_eq!(datum.value().unwrap(), value);
                datum.write_field(name.as_str(), out);
            }
        });
        assert_eq!(rebuilt, samples.as_bytes());
    }

    #[test]
    fn only_values_of_one_shape_are_added() {
        let add = |a: RawBson, b: RawBson| {
            let mut total = Vec::new();
            let mut term = Vec::new();
            write(a.as_raw_bson_ref(), &mut total);
            write(b.as_raw_bson_ref(), &mut term);
            let term = Datum::first(&term).unwrap();
            let is_added =
                term.add_to(&mut total).or_else(|| term.add_fields_to(&mut total)).is_some();
            let total = RawBson::from(Datum::first(&total).unwrap().value().unwrap());
            assert!(is_added || total == a);
            is_added.then_some(total)
        };
        assert_eq!(add(1.into(), 2.into()), Some(3.into()));
        assert_eq!(
            add(rawbson!({"a": 1.0, "": 0.5}), rawbson!({"a": 2.0, "": 4.0})),
            Some(rawbson!({"a": 3.0, "": 4.5}))
        );
        assert_eq!(add(i32::MAX.into(), 1.into()), None);
        assert_eq!(add(1.into(), 1.0.into()), None);
        assert_eq!(add(rawbson!({"a": 1.0, "b": 1.0}), rawbson!({"a": 1.0, "c": 1.0})), None);
        assert_eq!(add(rawbson!({"a": 1.0, "b": 1_i64}), rawbson!({"a": 1.0, "b": 1_i64})), None);
        assert_eq!(add(rawbson!([1.0]), rawbson!([1.0])), None);
    }

    #[test]
    fn a_field_that_is_found_quickly_is_the_one_that_the_library_finds() {
        let document = rawdoc! {
            "_id": bson::oid::ObjectId::new(), "ab": 1_i64, "a": "né\0", "": 1.5,
            "b": DateTime::from_millis(-1), "c": 7, "list": [1], "after": 1,
        };
        for (name, position) in
            [("_id", 0), ("ab", 1), ("a", 2), ("", 3), ("b", 4), ("c", 5), ("after", 7)]
        {
            assert_eq!(
                find_simple(&document, name.as_bytes()),
                Some((position, document.get(name).unwrap().unwrap()))
            );
        }
        for name in ["list", "absent"] {
            assert_eq!(find_simple(&document, name.as_bytes()), None);
        }
    }

    #[test]
    fn a_cut_datum_is_not_taken() {
        let mut bytes = Vec::new();
        write("text".into(), &mut bytes);
        assert!((0..bytes.len()).all(|length| Datum::first(&bytes[..length]).is_err()));
    }
}
