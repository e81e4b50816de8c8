//! B+ trees of byte strings, whose inner pages also hold summaries of their children.
//!
//! They are an incremental job's state. The `builder` makes one of entries that come in order, and
//! a `forest` reads and edits some that are in a store, many keys at a time. A `page` is split when
//! it grows, and removed when it is empty. A root keeps its id for good.

mod builder;
mod forest;
mod page;
#[cfg(test)]
mod tests;

pub use builder::TreeBuilder;
pub use forest::{Edit, Forest, PageSource, PrefixScan};
pub use page::{NoSummaries, Summariser, TreeEntry};
