//! Leaves the orphans out of a direct scan, by the chunks that its shard owns.
//!
//! A shard can do that itself, but takes several times as long over each document.

use bson::{RawArrayBuf, RawBsonRef, RawDocument};
use shardmill_common::{
    Failure, Result,
    batch::Batch,
    datum,
    key::{self, Order},
};

use super::hash::hash;
use crate::{cluster::Sharding, plan::is_hashed};

pub struct OwnershipFilter {
    key: Vec<KeyField>,
    /// The encoded keys at which the shard begins and ceases to be the owner, by turns. The last
    /// chunk has no end, since it holds `MaxKey` too.
    edges: Vec<Vec<u8>>,
    encoded: Vec<u8>,
    hashed: Vec<u8>,
}

struct KeyField {
    path: Vec<String>,
    is_hashed: bool,
}

impl OwnershipFilter {
    pub fn new(sharding: &Sharding, shard: &str) -> Result<Self> {
        let mut key = Vec::new();
        for (name, kind) in &sharding.key {
            let path = name.split('.').map(Into::into).collect();
            key.push(KeyField { path, is_hashed: is_hashed(kind) });
        }
        let mut edges = Vec::new();
        for chunk in &sharding.chunks {
            let owned_the_last = edges.len() % 2 == 1;
            if (chunk.shard == shard) != owned_the_last {
                edges.push(key::encoded_tuple(&chunk.bounds.min)?);
            }
        }
        Ok(Self { key, edges, encoded: Vec::new(), hashed: Vec::new() })
    }

    /// The top-level fields that every document must be read with.
    pub fn fields(&self) -> impl Iterator<Item = &String> {
        self.key.iter().filter_map(|field| field.path.first())
    }

    /// A batch with no orphan, which is nearly every one, is not copied.
    pub fn apply(&mut self, batch: Batch) -> Result<Batch> {
        let mut are_all_owned = true;
        for document in batch.documents()? {
            if !self.owns(document?)? {
                are_all_owned = false;
                break;
            }
        }
        if are_all_owned {
            return Ok(batch);
        }
        let mut owned = RawArrayBuf::new();
        for document in batch.documents()? {
            let document = document?;
            if self.owns(document)? {
                owned.push(document);
            }
        }
        Ok(owned.into())
    }

    fn owns(&mut self, document: &RawDocument) -> Result<bool> {
        self.encoded.clear();
        for field in &self.key {
            let mut value = value_at(document, &field.path)?;
            if field.is_hashed {
                value = hash(value, &mut self.hashed).ok_or_else(unplaceable)?.into();
            }
            Order::default().encode(value, &mut self.encoded)?;
        }
        let edges_passed = self.edges.partition_point(|edge| *edge <= self.encoded);
        Ok(edges_passed % 2 == 1)
    }
}

/// A shard key that is missing counts as null.
fn value_at<'a>(document: &'a RawDocument, path: &[String]) -> Result<RawBsonRef<'a>> {
    let mut value = RawBsonRef::Document(document);
    for name in path {
        let RawBsonRef::Document(parent) = value else { return Ok(RawBsonRef::Null) };
        value = match datum::find_simple(parent, name.as_bytes()) {
            Some((_, found)) => found,
            None => parent.get(name)?.unwrap_or(RawBsonRef::Null),
        };
        if matches!(value, RawBsonRef::Array(_)) {
            return Err(unplaceable());
        }
    }
    Ok(value)
}

fn unplaceable() -> Failure {
    Failure::inexact("a scan met a shard key whose chunk it cannot tell", None)
}
