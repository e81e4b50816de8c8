//! What reading a job has to tell its user.

/// The text may come from a job's files, so it may hold any character.
#[derive(Clone, Debug, PartialEq)]
pub enum Notice {
    /// Something that the job asks for has no effect.
    Warning(String),
    /// A remark of Pig's compiler.
    Note(String),
    /// A line that a script for the MongoDB shell printed.
    Printed(String),
    /// The answer to Pig's `DESCRIBE`.
    Description {
        text: String,
        /// The script also has a `DUMP`, whose results this must not be mixed with.
        is_beside_results: bool,
    },
}
