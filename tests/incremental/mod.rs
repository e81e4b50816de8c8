//! Jobs that keep their target up to date. An ordinary run is the oracle.

mod exact;
mod faults;
pub mod orders;
mod rebuilds;
