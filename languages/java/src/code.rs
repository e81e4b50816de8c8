//! A Hadoop job, as it travels to workers.

use std::collections::BTreeMap;

use bson::{Document, doc};
use serde::{Deserialize, Serialize};
use shardmill_common::shipped::ShippedFile;

/// Keys whose names start so say where and how a job runs, or differ in each submission.
const NOT_ABOUT_RESULTS: [&str; 13] = [
    "bson.",
    "cassandra.",
    "dfs.",
    "fs.",
    "hadoop.",
    "io.",
    "ipc.",
    "mapred.",
    "mapreduce.",
    "mongo.",
    "shardmill.",
    "tmp",
    "yarn.",
];

#[derive(Serialize, Deserialize)]
pub struct HadoopJob {
    /// Hadoop's.
    pub id: String,
    /// All that differs from Hadoop's defaults.
    pub configuration: BTreeMap<String, String>,
    pub files: Vec<ShippedFile>,
    pub reducers: u32,
    /// Otherwise its input format reads for itself, and a map is told only which split.
    pub reads_documents: bool,
    /// Otherwise its output format writes for itself, and its results name what is to be committed.
    pub writes_documents: bool,
    pub makes_updates: bool,
}

impl HadoopJob {
    pub fn identity(&self) -> Document {
        let mut properties = Vec::new();
        for (name, value) in &self.configuration {
            if name.ends_with(".class") || !NOT_ABOUT_RESULTS.iter().any(|it| name.starts_with(it))
            {
                properties.push(format!("{name}={value}"));
            }
        }
        // The list of splits holds the input's URIs, with their hosts and logins.
        let own = self.files.iter().filter(|file| !file.name.starts_with(".job/submission/"));
        doc! {"java": own.map(|file| &file.hash).collect::<Vec<_>>(), "properties": properties}
    }
}
