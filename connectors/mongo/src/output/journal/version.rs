//! Which leases and claims this release may read and change. One with no version is of version 1.

use bson::{Bson, Document, bson, doc};
use shardmill_common::{Failure, Result};

use super::{v1, v2, v3};
use crate::connection::as_f64;

const KNOWN: [i32; 2] = [v1::VERSION, v2::VERSION];

/// `target` is for the message.
pub fn check(entry: &Document, target: &str) -> Result<()> {
    match entry.get("version") {
        None | Some(Bson::Null) => Ok(()),
        Some(version) if KNOWN.iter().any(|&known| as_f64(version) == Some(known.into())) => Ok(()),
        Some(_) if v3::is_plan(entry) => Err(Failure::settings(format!(
            "a job with this id has written part of its result to {target}; finish it with \
             shardmill.output.commit=task, or give this job another id"
        ))),
        Some(_) => Err(Failure::refused(format!(
            "a newer release of Shardmill is writing to {target}; use that release"
        ))),
    }
}

/// As the value of `version` in a filter, it matches those entries.
pub fn known() -> Document {
    doc! {"$in": [KNOWN[0], KNOWN[1], null]}
}

/// An expression for an entry's version.
pub fn of_entry() -> Bson {
    bson!({"$ifNull": ["$version", v1::VERSION]})
}

/// An expression.
pub fn is_known() -> Document {
    doc! {"$in": [of_entry(), KNOWN.to_vec()]}
}
