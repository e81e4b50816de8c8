//! Version 1 of the documents in `shardmill.state.TARGET`. It is frozen.
//!
//! ```text
//! { _id: "checkpoint", version: 1, … }     see CheckpointV1
//! { _id: "writers", sessions: [ … ] }      the latest sessions that have tried a refresh
//! { _id: a long, data: binary }            a page
//! ```

use bson::{
    Binary, Document, RawDocument, RawDocumentBuf, doc,
    oid::ObjectId,
    raw::{CStr, cstr},
    rawdoc,
};
use serde::{Deserialize, Serialize};
use shardmill_common::{
    Failure, MAX_DOCUMENT_BYTES, Result, datum,
    plan::{Position, Signature},
};
use shardmill_connectors::incremental::{Checkpoint, PageId};

pub const CHECKPOINT: &str = "checkpoint";
pub const WRITERS: &str = "writers";
/// It covers what is in the pages too.
const VERSION: i32 = 1;
/// In a result file, a page is under this name. A result always has an `_id` instead.
const IN_RESULT_FILE: &CStr = cstr!("page");

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CheckpointV1 {
    version: i32,
    /// Each commit replaces it, and only if it is still the one that was read.
    pub revision: ObjectId,
    /// The UUID of the collection that has the results.
    pub target: Binary,
    /// Nobody else had written to that before this.
    pub target_position: Position,
    signature: Signature,
    input_positions: Vec<Position>,
    partitions: i32,
    added_pages: i64,
}

impl CheckpointV1 {
    pub fn new(checkpoint: Checkpoint, target: Binary, target_position: Position) -> Self {
        Self {
            version: VERSION,
            revision: ObjectId::new(),
            target,
            target_position,
            signature: checkpoint.signature,
            input_positions: checkpoint.positions,
            partitions: checkpoint.partitions as i32,
            added_pages: checkpoint.added_pages as i64,
        }
    }

    /// A state can always be made again, so one that cannot be read is merely outdated.
    pub fn read(stored: Document) -> Result<Self> {
        if stored.get_i32("version").ok() != Some(VERSION) {
            return Err(Failure::outdated("its state is in the format of another release"));
        }
        let checkpoint = bson::deserialize_from_document(stored).ok();
        checkpoint.filter(|it: &Self| it.partitions > 0).ok_or_else(Failure::damaged_state)
    }

    pub fn to_document(&self) -> Result<Document> {
        let mut stored = doc! {"_id": CHECKPOINT};
        stored.extend(bson::serialize_to_document(self)?);
        Ok(stored)
    }

    pub fn to_checkpoint(&self) -> Checkpoint {
        Checkpoint {
            signature: self.signature.clone(),
            positions: self.input_positions.clone(),
            partitions: self.partitions as u32,
            added_pages: self.added_pages as u64,
        }
    }
}

pub fn state_name(target: &str) -> String {
    format!("shardmill.state.{target}")
}

pub fn page(id: PageId, data: &[u8]) -> Result<RawDocumentBuf> {
    let mut page = rawdoc! {"_id": id as i64};
    page.append(cstr!("data"), datum::binary(data));
    if page.as_bytes().len() > MAX_DOCUMENT_BYTES {
        return Err(Failure::data(
            "what one document emits is over BSON's limit of 16 MiB, and so cannot be kept for an \
             incremental job",
        ));
    }
    Ok(page)
}

pub fn read_page(stored: &RawDocument) -> Result<(PageId, Vec<u8>)> {
    let (Ok(id), Ok(data)) = (stored.get_i64("_id"), stored.get_binary("data")) else {
        return Err(Failure::damaged_state());
    };
    Ok((id as PageId, data.bytes.to_vec()))
}

/// Appends a page as a result file holds it.
pub fn encode_page(id: PageId, data: &[u8], out: &mut Vec<u8>) -> Result<()> {
    out.extend_from_slice(rawdoc! {IN_RESULT_FILE: page(id, data)?}.as_bytes());
    Ok(())
}

/// The page that a document of a result file stands for, unless it is a result.
pub fn as_page(document: &RawDocument) -> Option<&RawDocument> {
    match document.get("_id") {
        Ok(None) => document.get_document(IN_RESULT_FILE).ok(),
        _ => None,
    }
}
