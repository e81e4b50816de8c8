//! What the Java class names of a mongo-hadoop configuration mean here.

use super::{Format, Input, Output};
use crate::settings::{Settings, keys, values};

const EXAMPLES: &str = "com.mongodb.hadoop.examples.";
/// The built-in reducer whose value is the fields of its result.
pub const TREASURY_SUMMARY: &str = "treasury_summary";
/// The built-in reducer whose value is an update.
pub const TREASURY_UPDATE: &str = "treasury_update";

/// What an input or output format stands for.
#[derive(Clone, Copy, PartialEq)]
pub enum Store {
    Collection,
    GridFs,
    Files(Format),
}

/// A class's name without its package, or the class around it.
pub fn simple_name(class: &str) -> &str {
    class.rsplit(['.', '$']).next().unwrap_or(class)
}

fn is_class(name: &str) -> bool {
    name.contains(['.', '$']) && simple_name(name).starts_with(char::is_uppercase)
}

fn cannot_run(class: &str) -> String {
    format!(
        "{class} is a Java class, and Shardmill has no JVM. There are three ways to port it (docs/from-mongo-hadoop.md):\n  \
         JavaScript: write map and reduce in a .js file\n  \
         streaming: run any program, even a Java one, with -mapper and -reducer\n  \
         Rust: register native functions in a worker of your own"
    )
}

pub fn store(name: &str) -> Result<Store, String> {
    Ok(match simple_name(name) {
        "MongoInputFormat" | "MongoOutputFormat" => Store::Collection,
        "GridFSInputFormat" => Store::GridFs,
        "BSONFileInputFormat" | "BSONFileOutputFormat" => Store::Files(Format::Bson),
        "TextInputFormat" | "TextOutputFormat" => Store::Files(Format::Text),
        _ if is_class(name) => return Err(cannot_run(name)),
        _ if name.eq_ignore_ascii_case("gridfs") => Store::GridFs,
        _ => Store::Files(values::one_of(name, &Format::WORDS)?),
    })
}

/// The native function that a name stands for.
pub fn function(name: &str, settings: &Settings) -> Result<String, String> {
    let gives_doubles = settings
        .given(&keys::OUTPUT_VALUE_CLASS)
        .is_some_and(|class| class.contains("DoubleWritable"));
    let is_stock =
        name.starts_with(EXAMPLES) || name.starts_with("org.apache.hadoop.mapreduce.lib.reduce.");
    let builtin = match simple_name(name) {
        _ if !is_class(name) => name,
        _ if !is_stock => return Err(cannot_run(name)),
        "TokenizerMapper" => "wordcount",
        "IntSumReducer" | "LongSumReducer" => "sum",
        "TreasuryYieldMapper" => "treasury",
        // It gave a bare mean until some time after it moved to a package of its own.
        "TreasuryYieldReducer" if gives_doubles || !name.contains(".treasury.") => "mean",
        "TreasuryYieldReducer" => TREASURY_SUMMARY,
        "TreasuryYieldUpdateReducer" => TREASURY_UPDATE,
        _ => return Err(cannot_run(name)),
    };
    Ok(builtin.into())
}

pub fn only_bson_files(class: &str) -> Result<bool, String> {
    if simple_name(class) == "BSONPathFilter" {
        Ok(true)
    } else {
        Err(format!("{class} cannot run here; use a glob"))
    }
}

pub fn is_single_splitter(settings: &Settings) -> bool {
    settings
        .given(&keys::SPLITTER)
        .is_some_and(|class| simple_name(class.trim()) == "SingleMongoSplitter")
}

/// A warning that lists the settings that have no effect.
pub fn ignored(settings: &Settings, inputs: &[Input], output: Option<&Output>) -> Option<String> {
    const LISTED: usize = 30;
    let is_listed = Input::are_listed_in_json(settings);
    let mut idle = vec![keys::COMBINER.name, keys::OUTPUT_VALUE_CLASS.name];
    idle.extend((!is_single_splitter(settings)).then_some(keys::SPLITTER.name));
    idle.extend(inputs.iter().all(|input| input.uri().is_some()).then_some(keys::INPUT_DIR.name));
    idle.extend((!matches!(output, Some(Output::Folder(_)))).then_some(keys::OUTPUT_DIR.name));
    match is_listed {
        true => idle.extend(
            Input::NARROWING.iter().filter(|key| settings.is_changed(key)).map(|key| key.name),
        ),
        false => idle.push(keys::MULTI_INPUT.name),
    }
    let given = settings.iter().filter(|(_, value)| !value.trim().is_empty()).map(|(name, _)| name);
    let names: Vec<_> =
        given.filter(|name| keys::is_ignored(name) || idle.contains(name)).collect();
    let more = if names.len() > LISTED {
        format!(" and {} more", names.len() - LISTED)
    } else {
        String::new()
    };
    let listed = names[..names.len().min(LISTED)].join(", ");
    (!names.is_empty()).then(|| format!("ignored, as they have no meaning here: {listed}{more}"))
}
