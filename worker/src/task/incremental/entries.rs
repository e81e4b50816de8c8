//! Entries of the state as they come out of the shuffle, and what their values hold.

use bson::{RawBsonRef, RawDocument};
use shardmill_common::{
    Failure, Result,
    datum::{self, Datum},
};

use crate::{shuffle::Merger, task::state_layout::TreeId, tree::TreeEntry};

/// The next entry, with its tree. Those of a document that a build has met twice come as one.
pub fn next(merger: &mut Merger) -> Result<Option<(TreeId, TreeEntry)>> {
    let Some(shuffled) = merger.peek_encoded()? else { return Ok(None) };
    let (tree, key) = TreeId::split_shuffled(shuffled)?;
    let key = key.to_vec();
    let mut value = Vec::new();
    merger.next_key(&mut value)?;
    while let Some(more) = merger.next_values()? {
        value.extend_from_slice(more);
    }
    Ok(Some((tree, TreeEntry::new(key, value))))
}

/// The first datum of an entry's value, and the others, back to back.
pub fn split(mut value: &[u8]) -> Result<(Datum<'_>, &[u8])> {
    let first = Datum::take(&mut value).ok_or_else(Failure::damaged_state)?;
    Ok((first, value))
}

/// The data of a value, after the null that it starts with.
pub fn items(value: &[u8]) -> impl Iterator<Item = Result<RawBsonRef<'_>>> {
    Datum::all(value).skip(1).map(Datum::value)
}

/// The groups in a value of the tree `Groups`.
pub fn groups(value: &[u8]) -> impl Iterator<Item = Result<&[u8]>> {
    items(value).map(|item| Ok(item?.as_binary().ok_or_else(Failure::damaged_state)?.bytes))
}

/// The results in a value that a map-only job has shuffled.
pub fn results(value: &[u8]) -> Result<Vec<&RawDocument>> {
    items(value).map(|item| item?.as_document().ok_or_else(Failure::damaged_state)).collect()
}

/// The value in the tree `Results` for these.
pub fn ids_of(results: &[&RawDocument]) -> Result<Vec<u8>> {
    let mut value = datum::of(RawBsonRef::Null);
    for result in results {
        let id = result.get("_id")?.ok_or_else(|| Failure::internal("a result has no _id"))?;
        datum::write(id, &mut value);
    }
    Ok(value)
}

/// The same for the result of a group, unless its `_id` is `key`, as is usual.
pub fn unusual_ids(key: Datum, result: Option<&RawDocument>) -> Result<Option<Vec<u8>>> {
    let value = ids_of(result.as_slice())?;
    Ok((split(&value)?.1 != key.as_bytes()).then_some(value))
}
