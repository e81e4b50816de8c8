//! What it costs a shard to find one document, in microseconds of its processor.
//!
//! Only the ratios matter. Sending a document costs the same however it was found, so that is left
//! out. `docs/reading.md` says how the figures were measured.

use super::index::Index;

/// Stepping to the next document in stored order.
pub const STORED_ORDER: f64 = 0.3;
/// A shard's own test of whether it owns a document. A worker's costs less.
pub const OWNERSHIP: f64 = 0.6;
/// Keeping track of the record id, for a scan of part of a collection.
pub const RESUME_TOKEN: f64 = 0.5;
/// Hashing the shard key in a filter.
pub const HASH: f64 = 0.8;
/// Testing one range of a filter.
pub const COMPARISON: f64 = 0.07;
/// Starting a query, however many documents it finds.
pub const CURSOR: f64 = 220.0;

/// Following `index` to a document.
pub fn of_index(index: &Index) -> f64 {
    // A hashed index leads to documents in random order. Others are at best in stored order, where
    // they cost 1.5.
    if index.starts_hashed() { 4.0 } else { 2.0 }
}
