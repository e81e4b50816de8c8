//! The index that splits lie along, and the order of its keys.

use std::cmp::Ordering;

use bson::{Bson, Document};
use shardmill_common::{Failure, Result, key};

use crate::{
    connection::{self, as_f64},
    planned::Bounds,
};

#[derive(Clone, Debug)]
pub struct Index {
    /// The fields that are cut: the first ones of `pattern`.
    pub key: Document,
    pattern: Document,
    pub hint: Bson,
    /// `None` is the simple collation.
    pub collation: Option<Document>,
}

/// A key that was sampled, and how many bytes of the collection it stands for.
pub struct Point {
    pub key: Document,
    pub bytes: f64,
}

impl Index {
    /// The shortest index that starts with `key` and has an entry for every document.
    pub fn choose(
        specifications: &[Document],
        key: &Document,
        must_be_simple: bool,
    ) -> Option<Self> {
        let complete = specifications.iter().filter_map(|it| Self::if_complete(it, key));
        let usable = complete.filter(|index| !(must_be_simple && index.collation.is_some()));
        usable.min_by_key(|index| index.pattern.len())
    }

    fn if_complete(specification: &Document, key: &Document) -> Option<Self> {
        let pattern = specification.get_document("key").ok()?;
        let is_on = |flag: &str| connection::is_on(specification, flag);
        let is_partial = is_on("sparse") || specification.contains_key("partialFilterExpression");
        let is_ordinary = pattern
            .iter()
            .all(|(name, kind)| !name.contains('$') && (as_f64(kind).is_some() || is_hashed(kind)));
        let starts_with_key = fields(pattern).take(key.len()).eq(fields(key));
        if is_partial || is_on("hidden") || !is_ordinary || !starts_with_key {
            return None;
        }
        // The index of a clustered collection has a name, but cannot be hinted by it.
        let hint =
            if is_on("clustered") { pattern.into() } else { specification.get("name")?.clone() };
        let collation = specification.get_document("collation").ok();
        let collation = collation.filter(|it| it.get_str("locale").ok() != Some("simple"));
        Some(Self {
            key: key.clone(),
            pattern: pattern.clone(),
            hint,
            collation: collation.cloned(),
        })
    }

    /// Whether it is the order in which the documents are stored.
    pub fn is_clustered(&self) -> bool {
        self.hint.as_document().is_some()
    }

    /// The key before all others, which is itself a possible key.
    pub fn first(&self) -> Document {
        self.key.iter().map(|(name, kind)| (name.clone(), start_of(kind))).collect()
    }

    /// The key after all others. A range leaves out its `max`, so this one needs a query of its
    /// own.
    pub fn last(&self) -> Document {
        let end_of = |kind| if is_descending(kind) { Bson::MinKey } else { Bson::MaxKey };
        self.key.iter().map(|(name, kind)| (name.clone(), end_of(kind))).collect()
    }

    pub fn whole(&self) -> Bounds {
        Bounds { min: self.first(), max: self.last() }
    }

    /// The first key that starts with `values`.
    pub fn starting_with(&self, values: impl IntoIterator<Item = Bson>) -> Document {
        let mut key = self.first();
        for ((_, slot), value) in key.iter_mut().zip(values) {
            *slot = value;
        }
        key
    }

    /// Reads a bound that the user gave, which may leave out the last fields.
    pub fn bound(&self, setting: &str, given: &Document) -> Result<Document> {
        if given.len() > self.key.len() || !given.keys().eq(self.key.keys().take(given.len())) {
            return Err(Failure::settings(format!(
                "{setting}: the fields of {given} are not those of \
                 mongo.input.split.split_key_pattern, {}",
                self.key
            )));
        }
        Ok(self.starting_with(given.values().cloned()))
    }

    /// `min` and `max` must name every field of the index, not only those that are cut.
    pub fn padded(&self, bounds: &Bounds) -> Bounds {
        let pad = |key: &Document| {
            let mut padded = key.clone();
            for (name, kind) in self.pattern.iter().skip(key.len()) {
                padded.insert(name, start_of(kind));
            }
            padded
        };
        Bounds { min: pad(&bounds.min), max: pad(&bounds.max) }
    }

    /// The index's order. Under a collation, it holds only where one of the keys has no text.
    pub fn compare(&self, a: &Document, b: &Document) -> Ordering {
        let encoded = |value: &Bson| key::encoded_tuple(&bson::doc! {"": value}).ok();
        for (kind, (a, b)) in self.key.values().zip(a.values().zip(b.values())) {
            let order = encoded(a).cmp(&encoded(b));
            if order.is_ne() {
                return if is_descending(kind) { order.reverse() } else { order };
            }
        }
        Ordering::Equal
    }

    /// The keys that both ranges hold, if there are any.
    pub fn intersect(&self, a: &Bounds, b: &Bounds) -> Option<Bounds> {
        let min = std::cmp::max_by(&a.min, &b.min, |a, b| self.compare(a, b));
        let max = std::cmp::min_by(&a.max, &b.max, |a, b| self.compare(a, b));
        self.compare(min, max).is_lt().then(|| Bounds { min: min.clone(), max: max.clone() })
    }

    pub fn starts_hashed(&self) -> bool {
        self.key.values().next().is_some_and(is_hashed)
    }

    pub fn has_hashed_field(&self) -> bool {
        self.key.values().any(is_hashed)
    }

    /// The first field, if it is plain and ascending.
    pub fn leading_field(&self) -> Option<&str> {
        let (name, kind) = self.key.iter().next()?;
        (!is_hashed(kind) && !is_descending(kind)).then_some(name)
    }
}

pub fn is_hashed(kind: &Bson) -> bool {
    kind.as_str() == Some("hashed")
}

pub fn is_descending(kind: &Bson) -> bool {
    as_f64(kind).is_some_and(|direction| direction < 0.0)
}

/// Each field's name and kind, in a form that is equal whatever type of number spells a direction.
fn fields(key: &Document) -> impl Iterator<Item = (&String, Option<&str>, bool)> {
    key.iter().map(|(name, kind)| (name, kind.as_str(), is_descending(kind)))
}

pub fn is_same_key(a: &Document, b: &Document) -> bool {
    fields(a).eq(fields(b))
}

fn start_of(kind: &Bson) -> Bson {
    if is_descending(kind) { Bson::MaxKey } else { Bson::MinKey }
}

/// Whether a collation could change where this key sorts.
pub fn has_text(key: &Document) -> bool {
    key.values().any(|value| {
        matches!(value, Bson::String(_) | Bson::Symbol(_) | Bson::Document(_) | Bson::Array(_))
    })
}

#[cfg(test)]
pub mod tests {
    use bson::doc;

    use super::*;

    pub fn index(key: Document) -> Index {
        Index::choose(&[doc! {"name": "it", "key": &key}], &key, true).unwrap()
    }

    #[test]
    fn only_an_index_of_every_document_is_chosen() {
        let specifications = [
            doc! {"name": "sparse", "key": {"a": 1}, "sparse": true},
            doc! {"name": "partial", "key": {"a": 1}, "partialFilterExpression": {"b": 1}},
            doc! {"name": "collated", "key": {"a": 1}, "collation": {"locale": "en"}},
            doc! {"name": "text", "key": {"a": 1, "_fts": "text"}},
            doc! {"name": "longest", "key": {"a": 1, "b": 1, "c": 1, "d": 1}},
            doc! {"name": "longer", "key": {"a": 1.0, "b": -1, "c": 1}},
        ];
        let chosen = Index::choose(&specifications, &doc! {"a": 1}, true).unwrap();
        assert_eq!(chosen.hint, "longer".into());
        let padded = chosen.padded(&Bounds { min: doc! {"a": 5}, max: doc! {"a": 6} });
        assert_eq!(padded.min, doc! {"a": 5, "b": Bson::MaxKey, "c": Bson::MinKey});
    }
}
