//! Version 1 of `_SUCCESS`: one line of extended JSON. It is frozen.
//!
//! Folders outlive releases, so every name and type below counts, and a change needs a new version
//! beside this one. A file with no version is of this one.

use bson::{Binary, spec::BinarySubtype};
use serde::{Deserialize, Serialize};
use shardmill_connectors::Published;

pub const VERSION: i32 = 1;

#[derive(Serialize, Deserialize)]
pub struct SuccessV1 {
    version: Option<i32>,
    /// The label of the job that made the folder.
    pub run: String,
    published: SuccessRecordV1,
}

/// See [`Published`].
#[derive(Serialize, Deserialize)]
struct SuccessRecordV1 {
    fingerprint: String,
    receipt: Binary,
}

impl SuccessV1 {
    pub fn new(run: String, Published { fingerprint, receipt }: Published) -> Self {
        let receipt = Binary { subtype: BinarySubtype::Generic, bytes: receipt };
        Self { version: Some(VERSION), run, published: SuccessRecordV1 { fingerprint, receipt } }
    }
}

impl From<SuccessV1> for Published {
    fn from(stored: SuccessV1) -> Self {
        let SuccessRecordV1 { fingerprint, receipt } = stored.published;
        Self { fingerprint, receipt: receipt.bytes }
    }
}
