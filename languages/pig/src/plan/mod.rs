//! From statements to stages.
//!
//! The first half builds a [`LogicalPlan`], a graph of relations. `script` checks the statements,
//! `relations` their operators, `storage` and `tables` their loaders and storers, and `terms`, `calls` and
//! `generate` their expressions. The second half, `stages`, cuts that graph into a
//! [`PhysicalPlan`], with the help of `pushdown`.

mod calls;
pub mod fragment;
mod generate;
mod java;
mod library;
mod logical;
mod pushdown;
mod relations;
mod scalars;
mod script;
mod settings;
mod stages;
mod storage;
mod tables;
mod terms;
mod union;

pub use logical::LogicalPlan;
pub use stages::PhysicalPlan;
