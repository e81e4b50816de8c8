//! The tasks of a job that keeps its target up to date.
//!
//! Its state is some trees, which `state_layout` describes. In a *build*, each map task sorts the entries
//! that its documents give, and each reduce task makes one partition's trees and results of them.
//! A *refresh* is one task. It maps the documents that have changed in the same way, works out in
//! `edits` what that changes, and commits that, one batch after another.

mod build;
mod edits;
mod entries;
mod groups;
mod mapping;
mod refresh;

pub use build::build_partition;
pub use refresh::refresh;
