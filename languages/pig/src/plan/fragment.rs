//! What one mapper or reducer runs of a script.
//!
//! A fragment makes rows of its input, takes them through its steps, and ends them as documents or
//! as pairs. Only its number travels with a job: a worker compiles the script again to find it.

use crate::{
    expression::{Expression, RowStep},
    functions::Aggregate,
    load::Loader,
    store::Storer,
};

/// Raise this whenever a script may compile to other fragments, since a stored job names its
/// fragments by number.
pub const PLAN_VERSION: u32 = 1;

pub struct Fragment {
    pub start: Start,
    pub steps: Vec<RowStep>,
    pub end: End,
}

/// An aggregate of one column of one side's rows.
#[derive(Clone, PartialEq)]
pub struct Sum {
    pub aggregate: Aggregate,
    pub side: usize,
    pub column: usize,
}

#[derive(Clone)]
pub enum Start {
    Load(Loader),
    /// What [`End::Rows`] made.
    Rows,
    /// A join's results, with the number of each side's columns if that is known.
    Joined(Vec<Option<usize>>),
    /// A row of the key and then a bag for each of so many sides.
    Bags(usize),
    /// A row of the key and then these, in place of the bags.
    Sums(Vec<Sum>),
}

#[derive(Clone)]
pub enum End {
    /// Rows for a later stage.
    Rows {
        /// What a sort goes by. Each becomes a field that is named for its position.
        keys: Vec<Expression>,
        /// A task need give no more rows than this.
        limit: Option<u64>,
    },
    Store(Storer),
    /// A side of a join. A key with any null in it is null, and so matches nothing.
    Joining(Expression),
    Grouping(Expression),
    /// One side's share of the sums, added up here first.
    Summing(Expression, Vec<Sum>),
}
