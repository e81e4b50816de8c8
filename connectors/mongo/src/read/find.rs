//! The `find` commands that read a collection.

use bson::{Document, doc};

use crate::{
    input::MongoInput,
    planned::{PlannedCollection, SplitPart},
};

/// No index has this field, so no index covers a projection that names it. One that did would give
/// null for a missing field.
const IN_NO_INDEX: &str = "shardmill_unindexed";

pub struct FindBuilder<'a> {
    input: &'a MongoInput,
    planned: &'a PlannedCollection,
    projection: Document,
}

impl<'a> FindBuilder<'a> {
    /// `wanted` are the only top-level fields that the reader needs, if it has said.
    pub fn new(
        input: &'a MongoInput,
        planned: &'a PlannedCollection,
        wanted: Option<&[String]>,
    ) -> Self {
        Self { input, planned, projection: projection_for(input, wanted) }
    }

    /// Whatever the job's own projection.
    pub fn of_only(
        input: &'a MongoInput,
        planned: &'a PlannedCollection,
        names: &[String],
    ) -> Self {
        Self { input, planned, projection: projection_of(names) }
    }

    /// For a job with no projection of its own.
    pub fn also_reading<'n>(&self, names: impl Iterator<Item = &'n String>) -> Self {
        let mut projection = self.projection.clone();
        if !projection.is_empty() {
            projection.extend(names.map(|name| (name.clone(), 1.into())));
        }
        Self { projection, ..*self }
    }

    pub fn for_part(&self, part: &SplitPart, is_direct: bool) -> Document {
        match part {
            SplitPart::Matching(filter) => self.matching(filter),
            SplitPart::Range { bounds, guard } => {
                let mut find =
                    if is_direct { self.matching(&doc! {}) } else { self.matching(guard) };
                if self.planned.is_clustered && !self.input.query.is_empty() {
                    // MongoDB 6.0 mixes a filter's bounds on `_id` with `min` and `max`, and loses
                    // the last match. It sees no bounds in a double negation.
                    let filter = find.remove("filter");
                    find.insert("filter", doc! {"$nor": [{"$nor": [filter]}]});
                }
                find.extend(
                    doc! {"min": &bounds.min, "max": &bounds.max, "hint": &self.planned.hint},
                );
                find
            }
        }
    }

    pub fn in_stored_order(&self, filter: &Document) -> Document {
        let mut find = self.matching(filter);
        find.insert("hint", doc! {"$natural": 1});
        find
    }

    /// An `aggregate`. The server reads only the chosen documents, if there is no filter.
    pub fn at_random(&self, documents: u64) -> Document {
        let Self { input, planned, projection } = self;
        let mut pipeline = Vec::new();
        pipeline.extend((!input.query.is_empty()).then(|| doc! {"$match": &input.query}));
        pipeline.push(doc! {"$sample": {"size": documents as i64}});
        pipeline.extend((!projection.is_empty()).then(|| doc! {"$project": projection}));
        let mut aggregate = doc! {"aggregate": &input.uri.collection, "pipeline": pipeline, "allowDiskUse": true, "cursor": {}};
        aggregate.extend(planned.collation.clone().map(|it| ("collation".to_owned(), it.into())));
        aggregate
    }

    /// The documents of the input that also match `narrowing`.
    pub fn matching(&self, narrowing: &Document) -> Document {
        let Self { input, planned, projection } = self;
        let filter = if narrowing.is_empty() {
            input.query.clone()
        } else {
            doc! {"$and": [&input.query, narrowing]}
        };
        let mut find =
            doc! {"find": &input.uri.collection, "filter": filter, "projection": projection};
        if input.is_ordered() {
            find.extend(
                doc! {"sort": &input.sort, "skip": input.skip as i64, "allowDiskUse": true},
            );
        }
        if input.limit > 0 {
            find.insert("limit", input.limit as i64);
        }
        if let Some(collation) = &planned.collation {
            find.insert("collation", collation);
        }
        // A view refuses the option. Its cursor lasts all the same, as long as its session does.
        if input.no_timeout && planned.names_uuid {
            find.insert("noCursorTimeout", true);
        }
        if planned.names_uuid {
            find.insert("collectionUUID", &planned.uuid);
        }
        find
    }
}

/// The job's own projection, or else one for the `wanted` fields.
pub fn projection_for(input: &MongoInput, wanted: Option<&[String]>) -> Document {
    match wanted {
        Some(names) if input.fields.is_empty() => projection_of(names),
        _ => input.fields.clone(),
    }
}

fn projection_of(names: &[String]) -> Document {
    let mut projection = Document::new();
    for name in names {
        projection.insert(name, 1);
    }
    if names.iter().any(|name| name != "_id") {
        projection.insert(IN_NO_INDEX, 1);
    }
    projection
}
