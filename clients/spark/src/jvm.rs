//! The lines that pass to and from the JVM, on standard input and output.

use std::io::{self, Write};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use shardmill_common::{Failure, Result, Spec};
use tokio::task::block_in_place;

/// `None` once the JVM has hung up.
pub fn read_line() -> Result<Option<String>> {
    block_in_place(|| io::stdin().lines().next()).transpose().map_err(Failure::unavailable)
}

pub fn reply(value: &Value) -> Result<()> {
    writeln!(io::stdout(), "{value}").map_err(Failure::unavailable)
}

/// For what the JVM only carries from one step to another.
pub fn pack(value: &impl Serialize) -> Result<String> {
    Ok(BASE64_STANDARD.encode(Spec::new(value)?.as_bytes()))
}

pub fn unpack<T: DeserializeOwned>(text: &str) -> Result<T> {
    let bytes = BASE64_STANDARD.decode(text).map_err(Failure::internal)?;
    Ok(Spec::from_bytes(&bytes).decode()?)
}
