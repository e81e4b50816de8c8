//! Finds the stretch of an index outside which a filter matches nothing, so that a job over
//! yesterday's documents does not scan the years before them.

use std::cmp::{max_by, min_by};

use bson::{Bson, Document};

use super::{index::Index, neighbours::just_above};
use crate::planned::Bounds;

/// Bounds that hold every match of `filter`. They may hold more, and may be empty.
pub fn clip(index: &Index, filter: &Document, filter_is_collated: bool) -> Bounds {
    let mut bounds = index.whole();
    let Some(field) = index.leading_field() else { return bounds };
    let text_is_comparable = !filter_is_collated && index.collation.is_none();
    let order = |a: &Document, b: &Document| index.compare(a, b);
    for (operator, value) in conditions(filter, field) {
        let Some(next) = just_above(value) else { continue };
        if value.as_str().is_some() && !text_is_comparable {
            continue;
        }
        let (min, max) = match operator {
            "$gt" | "$gte" => (Some(value.clone()), None),
            "$lt" => (None, Some(value.clone())),
            "$lte" => (None, Some(next)),
            "$eq" => (Some(value.clone()), Some(next)),
            _ => continue,
        };
        if let Some(min) = min {
            bounds.min = max_by(bounds.min, index.starting_with([min]), order);
        }
        if let Some(max) = max {
            bounds.max = min_by(bounds.max, index.starting_with([max]), order);
        }
    }
    bounds
}

/// The conditions on `field` that every match must meet.
fn conditions<'a>(filter: &'a Document, field: &str) -> Vec<(&'a str, &'a Bson)> {
    let clauses = filter.get_array("$and").into_iter().flatten().filter_map(Bson::as_document);
    let mut found: Vec<_> = clauses.flat_map(|clause| conditions(clause, field)).collect();
    match filter.get(field) {
        Some(Bson::Document(operators)) if operators.keys().all(|name| name.starts_with('$')) => {
            found.extend(operators.iter().map(|(operator, value)| (operator.as_str(), value)));
        }
        other => found.extend(other.map(|value| ("$eq", value))),
    }
    found
}

#[cfg(test)]
mod tests {
    use bson::doc;

    use super::{super::index::tests::index, *};

    #[test]
    fn conditions_on_the_first_field_narrow_the_scan() {
        let filter = doc! {"a": {"$gt": 3}, "$and": [{"a": {"$lt": 9, "$ne": 4}}], "b": 1};
        let Bounds { min, max } = clip(&index(doc! {"a": 1, "b": 1}), &filter, false);
        assert_eq!(
            (min, max),
            (doc! {"a": 3, "b": Bson::MinKey}, doc! {"a": 9, "b": Bson::MinKey})
        );
        assert_eq!(clip(&index(doc! {"a": 1}), &doc! {"a": "x"}, false).max, doc! {"a": "x\0"});
    }

    #[test]
    fn what_may_match_elsewhere_narrows_nothing() {
        let by_a = index(doc! {"a": 1});
        let filters = [
            doc! {"$or": [{"a": 1}, {"b": 1}]},
            doc! {"a": null},
            doc! {"a": {"$lte": f64::NAN}},
            doc! {"a": "collated"},
        ];
        assert!(filters.iter().all(|filter| clip(&by_a, filter, true) == by_a.whole()));
        let hashed = index(doc! {"a": "hashed"});
        assert_eq!(clip(&hashed, &doc! {"a": 1}, false), hashed.whole());
    }
}
