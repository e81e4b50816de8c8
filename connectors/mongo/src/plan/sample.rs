//! Learns how keys are spread from a small `$sample`, which needs only the `read` role.

use bson::{Bson, Document, doc};

use super::{
    facts::InputFacts,
    index::{Point, is_descending, is_hashed},
};
use crate::{connection::number, error::DbResult};

/// Enough to keep most splits within a quarter of their size.
const SAMPLES_PER_SPLIT: u64 = 16;
const MAX_SAMPLES: u64 = 100_000;
/// "$sample could not find a non-duplicate document", which another try gets past.
const UNLUCKY_SAMPLE: i32 = 28799;
const TRIES: usize = 3;

pub struct KeySample<'a> {
    /// With no fields, the sample is one point, which tells only how much matches.
    pub key: &'a Document,
    /// Only the sampled documents that match it give points.
    pub filter: Option<&'a Document>,
    /// The order of the points. `None` is the collection's own collation.
    pub collation: Option<&'a Document>,
    pub size: u64,
}

/// The most to sample at once. Every shard reads this many, and a plan takes two samples at most,
/// so planning examines about half a percent of a large collection.
pub fn allowance(documents: u64, shards: usize) -> u64 {
    (documents / 400 / shards.max(1) as u64).clamp(1000, MAX_SAMPLES)
}

pub fn size_for(splits: u64, allowance: u64) -> u64 {
    splits.saturating_mul(SAMPLES_PER_SPLIT).max(100).min(allowance)
}

impl KeySample<'_> {
    /// The distinct keys of the sample, in order. Only the server has the collation to sort them.
    pub async fn take(
        &self,
        facts: &InputFacts<'_>,
        documents: u64,
        bytes: u64,
    ) -> DbResult<Vec<Point>> {
        let mut group = Document::new();
        let mut order = Document::new();
        for (position, (name, kind)) in self.key.iter().enumerate() {
            let mut value = doc! {"$ifNull": [format!("${name}"), Bson::Null]};
            if is_hashed(kind) {
                value = doc! {"$toHashedIndexKey": value};
            }
            group.insert(format!("k{position}"), value);
            order.insert(format!("_id.k{position}"), if is_descending(kind) { -1 } else { 1 });
        }
        let mut pipeline = vec![doc! {"$sample": {"size": self.size as i64}}];
        if let Some(filter) = self.filter {
            pipeline.push(doc! {"$match": filter});
        }
        pipeline.push(doc! {"$group": {"_id": group, "n": {"$sum": 1}}});
        if !order.is_empty() {
            pipeline.push(doc! {"$sort": order});
        }
        let mut command = doc! {
            "aggregate": &facts.collection.name,
            "pipeline": pipeline,
            "allowDiskUse": true,
            "cursor": {},
        };
        if let Some(collation) = self.collation {
            command.insert("collation", collation);
        }

        let mut rows = facts.reader.all(command.clone()).await;
        for _ in 1..TRIES {
            if rows.as_ref().is_err_and(|error| error.is(&[UNLUCKY_SAMPLE])) {
                rows = facts.reader.all(command.clone()).await;
            }
        }
        let bytes_per_sample = bytes as f64 / self.size.min(documents).max(1) as f64;
        let point = |row: &Document| {
            let key =
                self.key.keys().cloned().zip(row.get_document("_id")?.values().cloned()).collect();
            Ok(Point { key, bytes: number(row, "n") as f64 * bytes_per_sample })
        };
        rows?.iter().map(point).collect()
    }
}
