//! `local`: a coordinator and a worker for the program that started this one, such as the Python package.

use std::path::PathBuf;

use shardmill_common::{Result, process::Interrupts};
use shardmill_worker::Resources;
use tokio::io::AsyncReadExt;

use crate::{client::Client, report};

/// Prints the address and the token, and runs until standard input has anything or ends.
pub async fn serve(resources: Resources, python: PathBuf) -> Result<()> {
    let (mut interrupts, mut stdin) = (Interrupts::catch()?, tokio::io::stdin());
    let client = Client::embedded(resources, Some(python)).await?;
    report::print_line(&client.credentials());
    tokio::select! {
        _ = stdin.read_u8() => {}
        _ = interrupts.next() => {}
    }
    client.close().await;
    Ok(())
}
