//! A job as a graph. A pipeline has a node for each of its stages, and any other job is one node.

use std::{ops::Range, sync::Arc};

use bson::{Document, doc};
use serde::{Deserialize, Serialize};
use shardmill_proto::StageOutline;

use super::{Code, Job};
use crate::json;

#[derive(Clone, Debug)]
pub struct Node {
    /// Empty unless the job is a pipeline.
    pub name: String,
    pub feeds: Vec<Feed>,
    /// What reduces, and where the results go.
    pub job: Arc<Job>,
    pub method: Method,
    /// The earlier nodes whose results its mappers may look up by `_id`.
    pub lookups: Vec<usize>,
    /// Whether its results leave the job, rather than go to later nodes.
    pub is_last: bool,
}

/// Some documents, and what maps them.
#[derive(Clone, Debug)]
pub struct Feed {
    pub origin: Origin,
    pub job: Arc<Job>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Origin {
    /// Indexes into the whole job's inputs.
    Inputs(Range<usize>),
    Node(usize),
}

#[derive(Clone, Debug, PartialEq, Serialize)]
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Side {
    pub name: String,
    /// A key that this side lacks gives no result.
    pub is_required: bool,
    /// `None` leaves it to the side's size.
    pub is_broadcast: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sort {
    /// Each field's dotted path, and whether it descends.
    pub fields: Vec<(String, bool)>,
    pub limit: Option<u64>,
}

impl Join {
    /// Whether each map task of the other side can join by itself, given all of this one.
    pub fn can_broadcast(&self, side: usize) -> bool {
        self.sides.len() == 2 && self.sides[1 - side].is_required
    }

    fn word(&self) -> &'static str {
        match self.sides.iter().map(|side| side.is_required).collect::<Vec<_>>()[..] {
            [true, .., true] => "inner",
            [true, ..] => "left",
            [.., true] => "right",
            _ => "full",
        }
    }
}

impl Node {
    pub fn jobs(&self) -> impl Iterator<Item = &Arc<Job>> {
        [&self.job].into_iter().chain(self.feeds.iter().map(|feed| &feed.job))
    }

    /// Its part of a job's fingerprint.
    pub(super) fn identity(&self) -> Document {
        let from =
            |feed: &Feed| if let Origin::Node(node) = feed.origin { node as i64 } else { -1 };
        doc! {
            "name": &self.name,
            "jobs": self.jobs().map(|job| job.fingerprint()).collect::<Vec<_>>(),
            "from": self.feeds.iter().map(from).collect::<Vec<_>>(),
            "lookups": self.lookups.iter().map(|&node| node as i64).collect::<Vec<_>>(),
            "method": bson::serialize_to_bson(&self.method).ok(),
        }
    }

    fn work(&self) -> String {
        let mut words = Vec::new();
        match &self.method {
            Method::Plain => {}
            Method::Union => words.extend((self.feeds.len() > 1).then(|| "union".into())),
            Method::Join(join) => words.push(format!("{} join", join.word())),
            Method::Sort(Sort { fields, limit }) => {
                let order = fields
                    .iter()
                    .map(|(path, descends)| (path.clone(), if *descends { -1 } else { 1 }.into()));
                words
                    .extend((!fields.is_empty()).then(|| {
                        format!("sort {}", json::brief_owned(Document::from_iter(order)))
                    }));
                words.extend(limit.map(|limit| format!("first {limit}")));
            }
        }
        let coded = self.jobs().find(|job| !matches!(job.code, Code::Copy));
        words.extend(
            coded
                .filter(|_| words.is_empty() || !matches!(self.job.code, Code::Copy))
                .map(|it| it.code.word()),
        );
        if words.is_empty() { "copy".into() } else { words.join(", ") }
    }
}

impl Job {
    /// Each comes after those that it reads.
    pub fn nodes(self: &Arc<Self>) -> Vec<Node> {
        if !self.stages.is_empty() {
            return self.stages.clone();
        }
        let feeds = vec![Feed { origin: Origin::Inputs(0..self.inputs.len()), job: self.clone() }];
        let (name, lookups) = Default::default();
        vec![Node { name, feeds, job: self.clone(), method: Method::Plain, lookups, is_last: true }]
    }

    /// This job or, for a pipeline, the jobs that its tasks are given.
    pub fn parts(&self) -> impl Iterator<Item = &Self> {
        let of_stages = self.stages.iter().flat_map(Node::jobs).map(AsRef::as_ref);
        self.stages.is_empty().then_some(self).into_iter().chain(of_stages)
    }

    /// The parts whose results leave the job.
    pub fn lasts(&self) -> impl Iterator<Item = &Self> {
        let of_stages = self.stages.iter().filter(|node| node.is_last).map(|node| &*node.job);
        self.stages.is_empty().then_some(self).into_iter().chain(of_stages)
    }

    /// The graph of a pipeline, for people.
    pub fn outline(&self) -> Vec<StageOutline> {
        let name = |node: &usize| self.stages[*node].name.clone();
        let outline = |node: &Node| {
            let (mut from, mut inputs) = (Vec::new(), Vec::new());
            for feed in &node.feeds {
                match &feed.origin {
                    Origin::Node(earlier) => from.push(name(earlier)),
                    Origin::Inputs(range) => {
                        inputs.extend(self.inputs[range.clone()].iter().map(ToString::to_string))
                    }
                }
            }
            let output = node.job.output.as_ref().map_or("the client".into(), ToString::to_string);
            let (lookups, output) =
                (node.lookups.iter().map(name).collect(), node.is_last.then_some(output));
            StageOutline {
                name: node.name.clone(),
                work: node.work(),
                from,
                inputs,
                lookups,
                output,
            }
        };
        self.stages.iter().map(outline).collect()
    }
}
