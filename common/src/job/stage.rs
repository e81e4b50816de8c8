//! One step of a job's graph: what it reads, how it brings records together, and where they go.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Destination, Operator, Sort};
use crate::ids::{InputId, StageId};

#[derive(Clone, Debug)]
pub struct Stage {
    /// Empty unless the job is a pipeline.
    pub name: String,
    /// Never empty.
    pub feeds: Vec<Feed>,
    pub method: Method,
    pub reduce: Arc<Operator>,
    /// `None` leaves the number of reduce tasks to the scheduler, and 0 makes the stage map-only.
    pub reducers: Option<u64>,
    /// The earlier stages whose results its mappers may look up by `_id`.
    pub lookups: Vec<StageId>,
    pub destination: Destination,
}

impl Stage {
    /// Whether its results leave the job, rather than go to later stages.
    pub fn is_final(&self) -> bool {
        !matches!(self.destination, Destination::LaterStages)
    }

    /// Whether its code's reduce, if there is one, goes unused.
    pub fn ignores_reduce(&self) -> bool {
        self.reducers == Some(0)
    }

    /// What reduces, and then what maps each feed.
    pub fn operators(&self) -> impl Iterator<Item = &Operator> {
        let maps = self.feeds.iter().map(|feed| &*feed.map);
        [&*self.reduce].into_iter().chain(maps)
    }
}

/// Some documents, and what maps them.
#[derive(Clone, Debug)]
pub struct Feed {
    pub origin: Origin,
    pub map: Arc<Operator>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Origin {
    Inputs(Vec<InputId>),
    Stage(StageId),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Method {
    /// One piece of code maps every feed, and reduces if it can.
    Plain,
    /// Each feed has a mapper of its own.
    Union,
    /// So too here, and their values are kept apart.
    Join(Join),
    Sort(Sort),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Join {
    pub sides: Vec<Side>,
}

impl Join {
    /// Whether each map task of the other side can join by itself, given all of this one.
    pub fn can_broadcast(&self, side: usize) -> bool {
        self.sides.len() == 2 && self.sides[1 - side].is_required
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Side {
    pub name: String,
    /// A key that this side lacks gives no result.
    pub is_required: bool,
    /// `None` leaves it to the side's size.
    pub is_broadcast: Option<bool>,
}
