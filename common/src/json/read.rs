//! Turns a JSON document straight into BSON.
//!
//! A tree of the whole would take up to a hundred times the size of the text. So only an object
//! such as `{"$date": …}` is made into one, once it has been written, and is then written again.

use std::{collections::HashMap, fmt, ops::Range};

use bson::{
    Bson, RawBson, RawBsonRef, RawDocument, RawDocumentBuf, RawJavaScriptCodeWithScope,
    spec::ElementType,
};
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};

use crate::{MAX_DOCUMENT_BYTES, datum};

/// What the server accepts, and the wrappers of a value at that depth.
const MAX_DEPTH: usize = datum::MAX_DEPTH + 3;
const TOO_LARGE: &str = "the document is larger than BSON's limit of 16 MiB";
/// The names that make an object stand for a value of another type.
const WRAPPERS: &str = "$binary $code $date $dbPointer $maxKey $minKey $numberDecimal \
                        $numberDouble $numberInt $numberLong $oid $regex $regularExpression \
                        $symbol $timestamp $undefined $uuid";
/// No wrapper holds more values than this, but for the scope of some code.
const MAX_WRAPPED_VALUES: usize = 16;

/// An error that [is about data](serde_json::Error::is_data) is in text that is sound as JSON.
pub fn read_document(text: &[u8]) -> serde_json::Result<RawDocumentBuf> {
    let mut parser = serde_json::Deserializer::from_slice(text);
    parser.disable_recursion_limit();
    let mut out = Vec::new();
    FieldWriter { name: "", out: &mut out, depth: 0 }.deserialize(&mut parser)?;
    parser.end()?;

    if out.first() != Some(&(ElementType::EmbeddedDocument as u8)) {
        return Err(de::Error::custom("expected a document in braces"));
    }
    // The field's type, and the end of its empty name.
    out.drain(..2);
    if out.len() > MAX_DOCUMENT_BYTES {
        return Err(de::Error::custom(TOO_LARGE));
    }
    RawDocumentBuf::from_bytes(out).map_err(de::Error::custom)
}

/// Appends the next value as a field.
struct FieldWriter<'a> {
    name: &'a str,
    out: &'a mut Vec<u8>,
    depth: usize,
}

impl FieldWriter<'_> {
    fn write<E>(self, value: RawBsonRef) -> Result<(), E> {
        datum::write_field(self.name, value, self.out);
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for FieldWriter<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        // Binary data takes a third more room until it has been unwrapped.
        if self.out.len() > 2 * MAX_DOCUMENT_BYTES {
            return Err(de::Error::custom(TOO_LARGE));
        }
        if self.depth > MAX_DEPTH {
            let most = datum::MAX_DEPTH;
            return Err(de::Error::custom(format!("it is nested more than {most} levels deep")));
        }
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for FieldWriter<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        self.write(RawBsonRef::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<(), E> {
        self.write(flag.into())
    }

    fn visit_i64<E>(self, number: i64) -> Result<(), E> {
        self.write(i32::try_from(number).map_or(number.into(), RawBsonRef::Int32))
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<(), E> {
        match i64::try_from(number) {
            Ok(signed) => self.visit_i64(signed),
            Err(_) => self.visit_f64(number as f64),
        }
    }

    fn visit_f64<E>(self, number: f64) -> Result<(), E> {
        self.write(number.into())
    }

    fn visit_str<E>(self, text: &str) -> Result<(), E> {
        self.write(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<(), A::Error> {
        let depth = self.depth + 1;
        datum::write_header(ElementType::Array as u8, self.name, self.out);
        datum::write_document(self.out, |out| {
            let mut index = 0_u32;
            while elements
                .next_element_seed(FieldWriter { name: &index.to_string(), out, depth })?
                .is_some()
            {
                index += 1;
            }
            Ok(())
        })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        let depth = self.depth + 1;
        let field_start = self.out.len();
        datum::write_header(ElementType::EmbeddedDocument as u8, self.name, self.out);
        let document_start = self.out.len();
        let mut is_wrapper = false;
        datum::write_document(self.out, |out| {
            let mut written = Vec::new();
            while let Some(name) = fields.next_key::<String>()? {
                if name.contains('\0') {
                    return Err(de::Error::custom("a field name cannot hold a NUL character"));
                }
                is_wrapper |= name.starts_with('$') && WRAPPERS.split(' ').any(|it| it == name);
                let start = out.len();
                fields.next_value_seed(FieldWriter { name: &name, out, depth })?;
                written.push(start as u32..out.len() as u32);
            }
            merge_repeated_names(out, &written);
            Ok(())
        })?;
        if is_wrapper
            && let Some(value) = unwrap(&self.out[document_start..]).map_err(de::Error::custom)?
        {
            self.out.truncate(field_start);
            return self.write(value.as_raw_bson_ref());
        }
        Ok(())
    }
}

/// As in JavaScript, a name that is given twice has its last value, in its first place. `fields`
/// are the last things in `out`.
fn merge_repeated_names(out: &mut Vec<u8>, fields: &[Range<u32>]) {
    let [first, _, ..] = fields else { return };
    let bytes_of = |field: &Range<u32>| &out[field.start as usize..field.end as usize];
    let name_of = |field| bytes_of(field)[1..].split(|byte| *byte == 0).next();
    let mut last_of_name: HashMap<_, _> = fields.iter().map(|it| (name_of(it), it)).collect();
    if last_of_name.len() == fields.len() {
        return;
    }
    let kept = fields.iter().filter_map(|field| last_of_name.remove(&name_of(field)));
    let merged = kept.map(bytes_of).collect::<Vec<_>>().concat();
    out.truncate(first.start as usize);
    out.extend(merged);
}

/// The value that a wrapper stands for. `None` leaves it a document.
fn unwrap(bytes: &[u8]) -> Result<Option<RawBson>, String> {
    let wrapper = RawDocument::from_bytes(bytes).map_err(|error| error.to_string())?;
    if let (Ok(code), Ok(scope)) = (wrapper.get_str("$code"), wrapper.get_document("$scope")) {
        let scoped = RawJavaScriptCodeWithScope { code: code.into(), scope: scope.to_owned() };
        return Ok(Some(scoped.into()));
    }
    if count_values(wrapper) > MAX_WRAPPED_VALUES {
        return Ok(None);
    }
    let tree = Bson::try_from(RawBsonRef::Document(wrapper)).map_err(|error| error.to_string())?;
    match super::to_bson(tree.into_relaxed_extjson())? {
        Bson::Document(_) => Ok(None),
        value => value.try_into().map(Some).map_err(|error: bson::error::Error| error.to_string()),
    }
}

fn count_values(document: &RawDocument) -> usize {
    let within = |(_, value)| datum::as_container(value).map_or(0, count_values);
    document.iter().flatten().map(|field| 1 + within(field)).sum()
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::{super::line, *};

    fn any_json() -> impl Strategy<Value = String> {
        let leaves = [
            "null",
            "true",
            "-0",
            "7",
            "2147483648",
            "18446744073709551615",
            "1e300",
            r#""a\u00e9\n""#,
            r#"{"$numberLong": "5"}"#,
            r#"{"$numberDouble": "NaN"}"#,
            r#"{"$date": "2020-01-01T00:00:00Z"}"#,
            r#"{"$date": {"$numberLong": "1400000000000000"}}"#,
            r#"{"$date": -5}"#,
            r#"{"$oid": "x"}"#,
            r#"{"$type": "0", "$binary": "YQ=="}"#,
            r#"{"$regex": "a", "$options": "i"}"#,
            r#"{"$regex": "a"}"#,
            r#"{"$timestamp": {"t": 4294967295, "i": 1}}"#,
            r#"{"$code": "f", "$scope": {"a": {"$minKey": 1}}}"#,
            r#"{"$dbPointer": {"$ref": "a", "$id": {"$oid": "5f0000000000000000000001"}}}"#,
        ];
        prop::sample::select(leaves.map(String::from).to_vec()).prop_recursive(4, 30, 4, |inner| {
            let field =
                ("[ab]|\\$ref", inner.clone()).prop_map(|(name, it)| format!("{name:?}: {it}"));
            prop_oneof![
                prop::collection::vec(inner, 0..4).prop_map(|all| format!("[{}]", all.join(","))),
                prop::collection::vec(field, 0..4).prop_map(|all| format!("{{{}}}", all.join(","))),
            ]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn it_reads_what_a_tree_would_give_and_what_was_written(value in any_json()) {
            let text = format!(r#"{{"a": {value}}}"#);
            let by_tree = crate::json::to_document(serde_json::from_str(&text).unwrap());
            let Ok(document) = read_document(text.as_bytes()) else {
                // Only a tree forgets a bad value whose name comes again.
                prop_assert!(text.contains(r#""$oid": "x""#));
                return Ok(());
            };
            prop_assert_eq!(document.as_bytes(), by_tree.unwrap().to_vec().unwrap());
            let written = line(&document).unwrap();
            prop_assert_eq!(line(&read_document(written.as_bytes()).unwrap()).unwrap(), written);
        }
    }

    #[test]
    fn depth_is_bounded_as_on_the_server() {
        let nested =
            |depth| format!(r#"{}{{"$date": 1}}{}"#, r#"{"a":"#.repeat(depth), "}".repeat(depth));
        assert!(read_document(nested(200).as_bytes()).is_ok());
        let error = read_document(nested(100_000).as_bytes()).unwrap_err();
        assert!(error.to_string().contains("200 levels deep"), "{error}");
    }
}
