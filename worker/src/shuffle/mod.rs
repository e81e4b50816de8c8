//! Gets every value of a key to one reducer, in bounded memory.
//!
//! A map groups its pairs in a `table`, which the `sorter` combines and sorts by partition and key
//! whenever it is full. Those `runs` become the map's output. A reducer lands its partition of
//! every map's output on its own disk (`transfer`), and merges them (`merge`), for a join side by
//! side (`sides`). The bytes are described in `block` and `record`.

mod block;
mod merge;
mod partition;
mod record;
mod runs;
mod sides;
mod sorter;
mod table;
#[cfg(test)]
mod tests;
mod transfer;

pub use block::{BLOCK_BYTES, BlockReader, BlockWriter, Segment, each_document};
pub use merge::Merger;
pub use partition::Partitioning;
pub use runs::{PairSummary, SortedRuns};
pub use sides::{Sides, Spool};
pub use sorter::{Sorter, SorterOptions, ValueLimit};
pub use transfer::{Fetched, Peers, ShuffleService};
