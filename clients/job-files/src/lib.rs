//! Turns the ways of writing a job into its settings.
//!
//! [`gather_settings`] reads scripts, `mapReduce` commands, TOML, Hadoop's XML, Pig Latin and the
//! flags of Hadoop streaming. [`command_settings`] takes a `mapReduce` command that is already in
//! memory. Neither prints anything or connects to anything: what the user should hear comes back as
//! [`Notice`]s, and whether the settings make a valid job is for `Job::parse` to say.

mod command;
mod definition;
mod file;
mod gather;
mod notice;
mod pig;
mod python;
mod shell;
mod sources;
mod streaming;
mod toml;
mod variables;
mod xml;

pub use command::command_settings;
pub use gather::gather_settings;
pub use notice::Notice;
pub use pig::{RegisteredFiles, ScriptTools};
pub use shardmill_pig::PIG_PACKAGE;
pub use sources::{JobSources, PigFlags, StreamingFlags};
