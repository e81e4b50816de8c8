//! The files and flags that a job is gathered from.

use std::path::PathBuf;

/// Relative paths start at the working folder, except that those in a TOML file start at the file.
#[derive(Clone, Default)]
pub struct JobSources {
    /// Each is read by its extension. Later ones override earlier ones.
    pub files: Vec<PathBuf>,
    /// Each is `key=value`, and overrides the files. The fields below override these in turn.
    pub definitions: Vec<String>,
    pub inputs: Vec<String>,
    pub output: Option<String>,
    /// A name that makes the job happen once.
    pub id: Option<String>,
    /// How many documents to try the job on.
    pub sample: Option<u64>,
    pub streaming: StreamingFlags,
    pub pig: PigFlags,
}

/// The flags of Hadoop streaming.
#[derive(Clone, Default)]
pub struct StreamingFlags {
    pub mapper: Option<String>,
    pub combiner: Option<String>,
    pub reducer: Option<String>,
    /// Files and folders to ship with the job. `path#name` ships one under another name.
    pub files: Vec<PathBuf>,
    /// Each is `NAME=VALUE`.
    pub environment: Vec<String>,
    /// The format of all four pipes.
    pub io: Option<String>,
    pub input_paths: Vec<String>,
}

/// The values of a Pig script's parameters.
#[derive(Clone, Default)]
pub struct PigFlags {
    /// Each is `name=value`, and overrides the files.
    pub parameters: Vec<String>,
    /// Each has one of those on a line.
    pub parameter_files: Vec<PathBuf>,
}
