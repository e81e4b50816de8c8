//! The built-in functions that stand in for Java classes of Hadoop and mongo-hadoop.

use shardmill_common::{
    job::hadoop::{cannot_run, is_class, name_in},
    settings::{Settings, keys},
};

use crate::builtin::{TREASURY_SUMMARY, TREASURY_UPDATE};

const KNOWN_PACKAGES: &[&str] = &[
    "com.mongodb.hadoop.examples",
    "com.mongodb.hadoop.examples.treasury",
    "com.mongodb.hadoop.examples.wordcount",
    "com.mongodb.hadoop.examples.wordcount.split",
    "org.apache.hadoop.mapreduce.lib.reduce",
];

/// The native function that a name stands for.
pub fn function(name: &str, settings: &Settings) -> Result<String, String> {
    if !is_class(name) {
        return Ok(name.into());
    }
    let simple_name = name_in(name, KNOWN_PACKAGES).filter(|_| name.contains('.'));
    let value_class = settings.given(&keys::OUTPUT_VALUE_CLASS).unwrap_or_default();
    // mongo-hadoop has versions of this reducer that give a bare mean, and others a document.
    let gives_mean = value_class.contains("DoubleWritable") || !name.contains(".treasury.");
    let builtin = match simple_name.unwrap_or_default() {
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
