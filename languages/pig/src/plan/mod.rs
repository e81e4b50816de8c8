//! From statements to stages: `terms`, `calls` and `generate` check expressions, `script` and
//! `relations` check statements, `storage` the loaders and storers, and `stages` cuts the relations
//! up, with `pushdown`'s help.

mod calls;
pub mod fragment;
mod generate;
mod pushdown;
mod relations;
mod scalars;
mod script;
mod stages;
mod storage;
mod terms;

pub use script::LogicalPlan;
pub use stages::PhysicalPlan;
