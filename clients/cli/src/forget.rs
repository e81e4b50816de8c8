//! `forget`.

use shardmill_builtin_connectors::{FileAccess, connectors};
use shardmill_common::{
    Failure, Result,
    job::{Mode, OutputMode, PlaceParser},
    settings::Settings,
};

use crate::print;

pub async fn run(target: &str) -> Result<()> {
    let connectors = connectors(FileAccess::Any);
    let mode = OutputMode { mode: Mode::Replace, is_named: false, is_key_and_value: false };
    let output = connectors.parse_output(target, mode, &Settings::default())?.output;
    let sink = connectors.sink(&output, "shardmill forget")?;
    let no_state =
        || Failure::settings(format!("{} is no collection, so it has no state", output.shown));
    print::line(&match sink.stateful().ok_or_else(no_state)?.forget().await? {
        true => format!("removed the state of {}", output.shown),
        false => format!("{} has no state", output.shown),
    });
    Ok(())
}
