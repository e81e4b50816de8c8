//! The built-in functions that stand in for Java classes of Hadoop and mongo-hadoop.

use shardmill_common::{
    job::hadoop::{cannot_run, is_class, simple_name},
    settings::{Settings, keys},
};

use crate::builtin::{TREASURY_SUMMARY, TREASURY_UPDATE};

const KNOWN_PACKAGES: [&str; 2] =
    ["com.mongodb.hadoop.examples.", "org.apache.hadoop.mapreduce.lib.reduce."];

/// The native function that a name stands for.
pub fn function(name: &str, settings: &Settings) -> Result<String, String> {
    if !is_class(name) {
        return Ok(name.into());
    }
    if !KNOWN_PACKAGES.iter().any(|package| name.starts_with(package)) {
        return Err(cannot_run(name));
    }
    let value_class = settings.given(&keys::OUTPUT_VALUE_CLASS).unwrap_or_default();
    // mongo-hadoop has versions of this reducer that give a bare mean, and others a document.
    let gives_mean = value_class.contains("DoubleWritable") || !name.contains(".treasury.");
    let builtin = match simple_name(name) {
        "TokenizerMapper" => "wordcount",
        "IntSumReducer" | "LongSumReducer" => "sum",
        "TreasuryYieldMapper" => "treasury",
        "TreasuryYieldReducer" if gives_mean => "mean",
        "TreasuryYieldReducer" => TREASURY_SUMMARY,
        "TreasuryYieldUpdateReducer" => TREASURY_UPDATE,
        _ => return Err(cannot_run(name)),
    };
    Ok(builtin.into())
}
