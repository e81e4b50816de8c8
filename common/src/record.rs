//! What job code gives as a result, before a sink decides what it becomes.

use bson::RawDocument;

use crate::datum::Datum;

#[derive(Clone, Copy)]
pub enum Record<'a> {
    /// A key and its value. The job's shape and mode say what document they make.
    Pair(Datum<'a>, Datum<'a>),
    /// A whole result.
    Document(&'a RawDocument),
}
