//! Splits that are filters rather than index ranges. They leave the server free to use the best
//! index for the job's own filter, and they work where `min` and `max` do not, as on a time series.

use bson::{Bson, Document, RawBson, doc};
use shardmill_common::{Failure, Result, key};

use super::{facts::InputFacts, index::Point};
use crate::{codes::NO_QUERY_PLAN, connection::as_f64};

/// What the server's plan for a query does.
#[derive(Default)]
pub struct QueryPlan {
    pub scans_collection: bool,
    pub is_multikey: bool,
    /// The key patterns of the indexes that it scans, each once.
    pub indexes: Vec<Document>,
}

impl QueryPlan {
    /// Also has the server check the filter, projection and sort before any task starts.
    pub async fn ask(facts: &InputFacts<'_>) -> Result<Self> {
        let input = facts.input;
        if input.query.is_empty() && input.fields.is_empty() && input.sort.is_empty() {
            return Ok(Self { scans_collection: true, ..Self::default() });
        }
        let mut find = doc! {
            "find": &input.uri.collection,
            "filter": &input.query,
            "projection": &input.fields,
            "sort": &input.sort,
        };
        if let Some(collation) = facts.chosen_collation() {
            find.insert("collation", collation);
        }
        match facts.reader.explain(find).await {
            Ok(explained) => Ok(Self::from_explain(&explained)),
            // Splits follow an index, so they can be read all the same.
            Err(error)
                if error.is(&[NO_QUERY_PLAN])
                    && input.split_bytes.is_some()
                    && !input.is_ordered() =>
            {
                Ok(Self { scans_collection: true, ..Self::default() })
            }
            Err(error) if error.is_transient() || error.is_denial() => Err(error.into()),
            Err(error) => Err(Failure::settings(error.failure)
                .during("mongo.input.query, fields, sort or collation")),
        }
    }

    pub fn from_explain(explained: &Document) -> Self {
        let mut plan = Self::default();
        if let Some(planner) = explained.get("queryPlanner") {
            plan.visit(planner);
        }
        plan
    }

    fn visit(&mut self, node: &Bson) {
        for element in node.as_array().into_iter().flatten() {
            self.visit(element);
        }
        let Some(node) = node.as_document() else { return };
        self.scans_collection |= node.get_str("stage").is_ok_and(|stage| stage == "COLLSCAN");
        self.is_multikey |= node.get_bool("isMultiKey").unwrap_or(false);
        if let Ok(index) = node.get_document("keyPattern")
            && !self.indexes.contains(index)
        {
            self.indexes.push(index.clone());
        }
        for (name, child) in node {
            if !["rejectedPlans", "parsedQuery", "filter"].contains(&name.as_str()) {
                self.visit(child);
            }
        }
    }

    /// The fields on which a further condition would shorten the scan, as an ascending key.
    pub fn cuttable_key(&self) -> Option<Document> {
        let ([index], false) = (&self.indexes[..], self.is_multikey) else { return None };
        let mut key = Document::new();
        for (name, kind) in index {
            if !name.contains('$') && as_f64(kind).is_some() {
                key.insert(name, 1);
            }
        }
        (!key.is_empty()).then_some(key)
    }
}

/// Up to `count - 1` ascending values, all of one type, of the first field that varies among
/// `points`.
pub fn cuts(points: &[Point], count: usize) -> Option<(String, Vec<Bson>)> {
    let first = points.first()?;
    let varies =
        |name: &&String| points.iter().any(|point| point.key.get(name) != first.key.get(name));
    let field = first.key.keys().find(varies)?;
    let alike = of_the_usual_type(points.iter().filter_map(|point| point.key.get(field)));
    if alike.is_empty() {
        return None;
    }
    let count = count.min(alike.len());
    let mut cuts: Vec<_> =
        (1..count).map(|step| alike[alike.len() * step / count].clone()).collect();
    cuts.dedup();
    Some((field.clone(), cuts))
}

/// Of values in order, those that `$gte` and `$lt` can compare with the middle one.
pub fn of_the_usual_type<'a>(values: impl IntoIterator<Item = &'a Bson>) -> Vec<&'a Bson> {
    let mut values: Vec<_> = values.into_iter().filter(|value| is_orderly(value)).collect();
    let middle = values.get(values.len() / 2).map(|middle| rank(middle));
    values.retain(|value| Some(rank(value)) == middle);
    values
}

fn is_orderly(value: &Bson) -> bool {
    let is_number = as_f64(value).is_some_and(|number| !number.is_nan());
    is_number
        || matches!(
            value,
            Bson::String(_)
                | Bson::DateTime(_)
                | Bson::ObjectId(_)
                | Bson::Timestamp(_)
                | Bson::Binary(_)
        )
}

fn rank(value: &Bson) -> Option<u8> {
    RawBson::try_from(value.clone()).ok().map(|value| key::rank(value.as_raw_bson_ref()))
}

/// Filters of which every document matches exactly one.
///
/// Whatever is at least one cut is at least the cuts before it, so "this cut but not the next"
/// holds for arrays too, and the first filter takes the other types and the documents without the
/// field. `$lt` is simpler for the server, but serves only where every document has the cuts' type.
pub fn partition(field: &str, cuts: &[Bson], always_of_that_type: bool) -> Vec<Document> {
    let mut filters = Vec::new();
    for position in 0..=cuts.len() {
        let mut conditions = Document::new();
        if let Some(lower) = cuts[..position].last() {
            conditions.insert("$gte", lower);
        }
        match cuts.get(position) {
            Some(upper) if always_of_that_type => conditions.insert("$lt", upper),
            Some(upper) => conditions.insert("$not", doc! {"$gte": upper}),
            None => None,
        };
        filters.push(if conditions.is_empty() {
            conditions
        } else {
            doc! {field: conditions}
        });
    }
    filters
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cuts_are_of_one_type_on_the_field_that_varies() {
        let values = [Bson::Null, 1.into(), 2.5.into(), 3.into(), 4.into(), "x".into()];
        let points = values.map(|at| Point { key: doc! {"state": "new", "at": at}, bytes: 1.0 });
        assert_eq!(cuts(&points, 4), Some(("at".into(), vec![2.5.into(), 3.into(), 4.into()])));
        assert_eq!(cuts(&points[..1], 4), None);
    }

    #[test]
    fn operators_are_found_at_any_depth() {
        assert_eq!(
            crate::catalog::uses_operator(
                &doc! {"$and": [{"a": 1}, {"at": {"$near": [0, 0]}}]},
                &["$text", "$near"]
            ),
            Some("$near")
        );
        assert_eq!(crate::catalog::uses_operator(&doc! {"a": "$text"}, &["$text"]), None);
    }
}
