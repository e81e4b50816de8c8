//! What comes of cutting an input, in whichever way.

use bson::Document;

use super::{
    facts::InputFacts,
    index::{Index, Point},
    ranges::{self},
};
use crate::planned::{Bounds, CollectionSplit, SplitPart};

#[derive(Default)]
pub struct Cuts {
    pub splits: Vec<SizedSplit>,
    /// `None` if the splits are filters.
    pub along: Option<CutIndex>,
    /// What to read with, where bounds need a certain one.
    pub collation: Option<Document>,
    /// Estimates.
    pub documents: u64,
    pub document_bytes: u64,
    pub method: String,
    pub warnings: Vec<String>,
}

pub struct SizedSplit {
    pub spec: CollectionSplit,
    /// An estimate.
    pub bytes: u64,
}

/// The index that splits are ranges of.
pub struct CutIndex {
    pub index: Index,
    /// A sample of its keys, in order. A hashed index needs none.
    pub points: Vec<Point>,
    /// Every split lies within chunks of one shard.
    pub follows_chunks: bool,
    /// Ranges come with a filter that spares other shards the query.
    pub is_guarded: bool,
}

impl Cuts {
    /// No splits yet, and the estimates that hold unless a way of cutting knows better.
    pub fn of_all(facts: &InputFacts, method: impl Into<String>) -> Self {
        Self {
            documents: facts.documents(),
            document_bytes: facts.document_bytes(),
            method: method.into(),
            ..Self::default()
        }
    }

    pub fn follows_chunks(&self) -> bool {
        self.along.as_ref().is_some_and(|along| along.follows_chunks)
    }

    pub fn bytes(&self) -> u64 {
        self.splits.iter().map(|split| split.bytes).sum()
    }
}

impl SizedSplit {
    /// A split for each filter, which share `bytes` evenly.
    pub fn matching_each(filters: Vec<Document>, bytes: u64) -> Vec<Self> {
        let bytes = bytes / filters.len() as u64;
        let split = |filter| {
            let parts = vec![SplitPart::Matching(filter)];
            Self { spec: CollectionSplit { parts, chunks: Vec::new() }, bytes }
        };
        filters.into_iter().map(split).collect()
    }

    pub fn shard(&self) -> Option<&str> {
        self.spec.chunks.first().map(|chunk| chunk.shard.as_str())
    }
}

impl CutIndex {
    /// How to read a stretch of the index.
    pub fn range(&self, bounds: &Bounds) -> SplitPart {
        let guard =
            if self.is_guarded { ranges::guard(&self.index, bounds) } else { Document::new() };
        SplitPart::Range { bounds: self.index.padded(bounds), guard }
    }

    pub fn points_within(&self, bounds: &Bounds) -> &[Point] {
        ranges::within(&self.index, &self.points, bounds)
    }
}
