//! What `verify` found, as JSON and as text.

use std::time::Instant;

use bson::Document;
use serde::Serialize;
use shardmill_common::{
    Result,
    comparison::{Comparison, Difference, compare},
    key::Order,
    text::count,
};

use crate::print::harmless;

const MAX_SHOWN_DIFFERENCES: usize = 20;

#[derive(Serialize)]
pub struct Verdict {
    pub same: bool,
    /// The size of the sample.
    documents: usize,
    map_reduce: EngineRun,
    shardmill: EngineRun,
    /// How many results were folded with a value of the target.
    folded: usize,
    rounded: u64,
    different: usize,
    /// The first few.
    differences: Vec<Difference>,
}

/// What each engine made of the same job.
pub struct BothRuns {
    pub map_reduce: EngineRun,
    pub shardmill: EngineRun,
}

#[derive(Serialize)]
pub struct EngineRun {
    pub seconds: f64,
    results: usize,
    pub error: Option<String>,
    #[serde(skip)]
    pub documents: Vec<Document>,
}

impl EngineRun {
    /// A run that has just ended.
    pub fn new(started: Instant, outcome: Result<Vec<Document>>) -> Self {
        let seconds = started.elapsed().as_secs_f64();
        match outcome {
            Ok(documents) => Self { seconds, results: documents.len(), error: None, documents },
            Err(failure) => {
                Self { seconds, results: 0, error: Some(failure.message), documents: Vec::new() }
            }
        }
    }

    fn describe(&self) -> String {
        match &self.error {
            Some(error) => format!("failed after {:.2} s: {error}", self.seconds),
            None => format!("{} in {:.2} s", count(self.results as u64, "result"), self.seconds),
        }
    }
}

impl Verdict {
    pub fn new(runs: BothRuns, order: &Order, documents: usize, folded: usize) -> Result<Self> {
        let BothRuns { map_reduce, shardmill } = runs;
        let both_succeeded = map_reduce.error.is_none() && shardmill.error.is_none();
        let Comparison { mut differences, rounded } = if both_succeeded {
            compare(&map_reduce.documents, &shardmill.documents, order)?
        } else {
            Comparison::default()
        };
        let different = differences.len();
        differences.truncate(MAX_SHOWN_DIFFERENCES);
        let same = both_succeeded && different == 0;
        Ok(Self { same, documents, map_reduce, shardmill, folded, rounded, different, differences })
    }

    pub fn describe(&self) -> String {
        let mut lines = vec![
            format!("sample     {}", count(self.documents as u64, "document")),
            format!("mapReduce  {}", self.map_reduce.describe()),
            format!("shardmill  {}", self.shardmill.describe()),
        ];
        if self.folded > 0 {
            let values = count(self.folded as u64, "stored value");
            lines.push(format!("folded     {values}, in memory"));
        }
        for Difference { key, map_reduce, shardmill } in &self.differences {
            lines.push(format!("\nkey {key}"));
            lines.push(format!("  mapReduce  {}", map_reduce.as_deref().unwrap_or("no result")));
            lines.push(format!("  shardmill  {}", shardmill.as_deref().unwrap_or("no result")));
        }
        lines.push(format!("\nThe results {}.", self.conclusion()));
        harmless(&lines.join("\n"))
    }

    fn conclusion(&self) -> String {
        if self.different > 0 {
            format!("differ for {}", count(self.different as u64, "key"))
        } else if !self.same {
            "could not be compared".into()
        } else if self.rounded > 0 {
            format!("are the same, but for the last digits of doubles in {}", self.rounded)
        } else {
            "are the same".into()
        }
    }
}
