//! What the trees of an incremental job's state hold. This is version 1, and is frozen, as is the
//! [encoding of keys](shardmill_common::key) that it uses.
//!
//! A *document key* is the number of an input, as two bytes, and then an encoded `_id`. A *group*
//! is an emitted key, encoded under the job's collation and followed by a zero. Each partition has these trees, and a hash
//! of the document key or of the group chooses the partition.
//!
//! | Tree | Key | Value: a datum, and then more |
//! |---|---|---|
//! | `Groups` | document key | null, and each group that the document emitted, as binary |
//! | `Values` | group, then document key | the emitted key, and the document's values for it |
//! | `Results` | group, or in a map-only job document key | null, and the `_id` of each result |
//!
//! A map-only job has only `Results`. In any other, a group is in `Results` only if its result has
//! another `_id` than the key of its first value, or if it has no result.

use bson::RawBsonRef;
use shardmill_common::{Failure, Result, ids::InputId, key::Order};
use shardmill_connectors::incremental::PageId;
use xxhash_rust::xxh3::xxh3_64;

use crate::shuffle::Partitioning;

/// It is no tree, but has the [hash of the code](shardmill_languages::Runtime::code_hash).
pub const CODE_PAGE: PageId = 0;
/// The pages that refreshes add are numbered from here. Those of a build follow their roots.
pub const FIRST_ADDED_PAGE: PageId = 1 << 56;
/// A tree of a build has fewer pages than 2 to this power.
const PAGE_NUMBER_BITS: u32 = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TreeKind {
    Groups = 1,
    Values = 2,
    Results = 3,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TreeId {
    pub partition: u16,
    pub kind: TreeKind,
}

impl TreeId {
    /// `owner` is a document key or a group.
    pub fn of(kind: TreeKind, owner: &[u8], partitions: u32) -> Self {
        Self { partition: (xxh3_64(owner) % u64::from(partitions)) as u16, kind }
    }

    pub fn root(self) -> PageId {
        (PageId::from(self.partition) << 2 | self.kind as PageId) << PAGE_NUMBER_BITS
    }

    /// What the keys of its entries start with in the shuffle.
    pub fn shuffle_prefix(self) -> [u8; 3] {
        let [high, low] = self.partition.to_be_bytes();
        [high, low, self.kind as u8]
    }

    /// The tree, and the key in it.
    pub fn split_shuffled(key: &[u8]) -> Result<(Self, &[u8])> {
        let (&[high, low, number], key) = key.split_first_chunk().unwrap_or((&[0; 3], key));
        let kinds = [TreeKind::Groups, TreeKind::Values, TreeKind::Results];
        let kind = kinds.into_iter().find(|&kind| kind as u8 == number);
        let kind = kind.ok_or_else(|| Failure::internal("an entry belongs to no tree"))?;
        Ok((Self { partition: u16::from_be_bytes([high, low]), kind }, key))
    }
}

/// Sends each entry to the reducer of its tree.
pub fn partitioning(partitions: u32) -> Partitioning {
    let cuts = (1..partitions as u16).map(|partition| partition.to_be_bytes().into()).collect();
    Partitioning::Range { partitions, cuts }
}

pub fn document_key(input: InputId, id: RawBsonRef) -> Result<Vec<u8>> {
    let mut key = Vec::from((input.0 as u16).to_be_bytes());
    Order::default().encode(id, &mut key)?;
    Ok(key)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_document_is_found_where_version_1_put_it() {
        let key = document_key(InputId(1), RawBsonRef::String("a")).unwrap();
        assert_eq!(key, [0, 1, 5, b'a', 0]);
        let tree = TreeId::of(TreeKind::Groups, &key, 4096);
        assert_eq!((tree.partition, tree.root()), (559, 2_459_607_511_334_912));
    }
}
