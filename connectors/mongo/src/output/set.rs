//! Mode `set`, whose results are `{_id, value: {field: …, $unset: names}}`.

use std::collections::HashMap;

use bson::{
    Binary, Decimal128, Document, RawArrayBuf, RawBson, RawBsonRef, RawDocument, RawDocumentBuf,
    raw::{CString, cstr},
    rawdoc,
};
use shardmill_common::{Failure, Result, json, key};

use super::statements::{id_of, root, selector, update};

const UNSET: &str = "$unset";

pub fn command(
    collection: &str,
    uuid: Option<&Binary>,
    results: &[&RawDocument],
) -> Result<RawDocumentBuf> {
    let mut statements = RawArrayBuf::new();
    for result in results {
        statements.push(rawdoc! {"q": selector(result, &[])?, "u": modifiers(result)?});
    }
    Ok(update(collection, uuid, results, statements))
}

/// The operators that make the change.
pub fn modifiers(result: &RawDocument) -> Result<RawDocumentBuf> {
    let value = result.get_document("value")?;
    let mut set = RawDocumentBuf::new();
    for field in value {
        let (name, field) = field?;
        if name.as_str() != UNSET {
            set.append(name, field);
        }
    }
    let mut modifiers = rawdoc! {"$set": set};
    let mut unset = RawDocumentBuf::new();
    for name in unset_names(value)? {
        unset.append(CString::try_from(name)?, true);
    }
    if !unset.is_empty() {
        modifiers.append(cstr!("$unset"), unset);
    }
    Ok(modifiers)
}

/// Fails if `value` asks for something that the server would refuse of any document.
pub fn unset_names(value: &RawDocument) -> Result<Vec<&str>> {
    let Some(given) = value.get(UNSET)? else { return Ok(Vec::new()) };
    let names = match given {
        RawBsonRef::Array(names) => names.into_iter().map(|name| name.ok()?.as_str()).collect(),
        name => name.as_str().map(|name| vec![name]),
    };
    let wrong =
        |problem| Failure::data(format!("{UNSET} is {}, but {problem}", json::brief(given)));
    let names: Vec<&str> =
        names.ok_or_else(|| wrong("must be a field's name, or an array of names"))?;
    let set = value.iter_elements().flatten().map(|field| field.key().as_str());
    let mut taken: Vec<_> = set.chain(["_id"]).collect();
    for name in &names {
        if name.split('.').any(str::is_empty) || taken.iter().any(|other| overlap(name, other)) {
            return Err(wrong(
                "cannot name _id, an empty field, or one that is set or unset already",
            ));
        }
        taken.push(name);
    }
    Ok(names)
}

/// Whether one of two dotted paths is, or lies within, the other.
fn overlap(a: &str, b: &str) -> bool {
    a.split('.').zip(b.split('.')).all(|(a, b)| a == b)
}

/// The projection for the stored values that [`with_stored_types`] needs.
pub fn projection(results: &[&RawDocument]) -> Result<Document> {
    let mut projection = bson::doc! {"_id": 1};
    for result in results {
        for field in result.get_document("value")?.iter_elements().flatten() {
            let root = root(field.key().as_str());
            if !root.is_empty() && !root.starts_with('$') {
                projection.insert(root, 1);
            }
        }
    }
    Ok(projection)
}

/// Gives each number of `results` the type of the `stored` one that it replaces, if it fits that.
pub fn with_stored_types(
    results: &[&RawDocument],
    stored: &[RawDocumentBuf],
) -> Result<Vec<RawDocumentBuf>> {
    let mut by_id = HashMap::new();
    for document in stored {
        by_id.insert(key::encoded(id_of(document)?)?, RawBsonRef::Document(document));
    }
    let mut converted = Vec::new();
    for result in results {
        let id = id_of(result)?;
        let document = by_id.get(&key::encoded(id)?).copied();
        let mut value = RawDocumentBuf::new();
        for field in result.get_document("value")? {
            let (path, new) = field?;
            let old = path.as_str().split('.').fold(document, |within, name| child(within?, name));
            value.append(path, like(new, old)?);
        }
        converted.push(rawdoc! {"_id": RawBson::from(id), "value": value});
    }
    Ok(converted)
}

fn child<'a>(parent: RawBsonRef<'a>, name: &str) -> Option<RawBsonRef<'a>> {
    match parent {
        RawBsonRef::Array(elements) => elements.get(name.parse().ok()?).ok()?,
        other => other.as_document()?.get(name).ok()?,
    }
}

fn like(new: RawBsonRef, old: Option<RawBsonRef>) -> Result<RawBson> {
    Ok(match (new, old) {
        (RawBsonRef::Document(fields), Some(RawBsonRef::Document(old))) => {
            let old: HashMap<_, _> =
                old.iter().flatten().map(|(name, it)| (name.as_str(), it)).collect();
            let mut converted = RawDocumentBuf::new();
            for field in fields {
                let (name, field) = field?;
                converted.append(name, like(field, old.get(name.as_str()).copied())?);
            }
            converted.into()
        }
        (RawBsonRef::Array(elements), Some(RawBsonRef::Array(old))) => {
            let mut old = old.into_iter().flatten();
            let mut converted = RawArrayBuf::new();
            for element in elements {
                converted.push(like(element?, old.next())?);
            }
            converted.into()
        }
        _ => old.and_then(|old| number_like(new, old)).unwrap_or_else(|| new.into()),
    })
}

/// `None` unless both are numbers, and `new` can be spelt in the type of `old`.
fn number_like(new: RawBsonRef, old: RawBsonRef) -> Option<RawBson> {
    /// From here on, doubles skip whole numbers.
    const INEXACT_FROM: f64 = (1_u64 << 53) as f64;
    let text = match (new, old) {
        // It may have been rounded, which an exact type would hide.
        (RawBsonRef::Double(double), _) if double.abs() >= INEXACT_FROM => return None,
        // A decimal stands for the double's shortest spelling, not for its binary expansion.
        (RawBsonRef::Double(double), RawBsonRef::Decimal128(_)) => double.to_string(),
        (RawBsonRef::Double(double), _) if double.fract() == 0.0 => format!("{double:.0}"),
        (RawBsonRef::Int32(int), _) => int.to_string(),
        (RawBsonRef::Int64(long), _) => long.to_string(),
        _ => return None,
    };
    match old {
        RawBsonRef::Int32(_) => text.parse().ok().map(RawBson::Int32),
        RawBsonRef::Int64(_) => text.parse().ok().map(RawBson::Int64),
        RawBsonRef::Decimal128(_) => text.parse::<Decimal128>().ok().map(RawBson::Decimal128),
        RawBsonRef::Double(_) => {
            text.parse().ok().filter(|it: &f64| format!("{it:.0}") == text).map(RawBson::Double)
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use bson::rawbson;

    use super::*;

    #[test]
    fn a_number_takes_the_stored_type_only_if_it_fits() {
        let decimal = |text: &str| RawBson::Decimal128(text.parse().unwrap());
        for (new, old, expected) in [
            (rawbson!(5.0), rawbson!(1), rawbson!(5)),
            (rawbson!(5.5), rawbson!(1), rawbson!(5.5)),
            (rawbson!(3e9), rawbson!(1), rawbson!(3e9)),
            (rawbson!(3e9), rawbson!(1_i64), rawbson!(3_000_000_000_i64)),
            (rawbson!(2_f64.powi(53)), rawbson!(1_i64), rawbson!(2_f64.powi(53))),
            (rawbson!(i64::MAX), rawbson!(1.5), rawbson!(i64::MAX)),
            (rawbson!(7), rawbson!(1.5), rawbson!(7.0)),
            (rawbson!(0.1), decimal("2.50"), decimal("0.1")),
            (rawbson!(5.0), rawbson!("5"), rawbson!(5.0)),
            (rawbson!({"a": [1.0, 2.0]}), rawbson!({"a": [0]}), rawbson!({"a": [1, 2.0]})),
        ] {
            assert_eq!(like(new.as_raw_bson_ref(), Some(old.as_raw_bson_ref())), Ok(expected));
        }
    }

    #[test]
    fn a_field_cannot_be_both_set_and_unset() {
        assert_eq!(
            unset_names(&rawdoc! {"a.b": 1, "$unset": ["a.c", "ab"]}),
            Ok(vec!["a.c", "ab"])
        );
        for unset in
            [rawbson!("a"), rawbson!("_id"), rawbson!(["c", "c.d"]), rawbson!(""), rawbson!(1)]
        {
            assert!(unset_names(&rawdoc! {"a.b": 1, "$unset": unset}).is_err());
        }
    }
}
