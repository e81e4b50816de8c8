//! Gets every value of a key to one reducer, in bounded memory.
//!
//! A map groups its pairs in a table (`table`), and writes them sorted by partition and key,
//! spilling on the way if it must (`sorter`). A reducer lands its partition of every map's file on
//! its own disk (`transfer`), and merges them (`merge`), for a join side by side (`sides`).
//! The bytes are described in `block` and `record`.

mod block;
mod merge;
mod record;
mod sides;
mod sorter;
mod table;
#[cfg(test)]
mod tests;
mod transfer;

pub use block::{BlockReader, BlockWriter, Segment};
pub use merge::Merger;
pub use record::{BLOCK_BYTES, Record};
pub use sides::{Sides, Spool};
pub use sorter::Sorter;
pub use transfer::{Fetched, Peers, ShuffleService};
