//! What the Java class names of a mongo-hadoop configuration mean here.

use super::{Format, Input, NARROWING, Output, input, is_uri};
use crate::settings::{Settings, keys, values};

/// What an input or output format stands for.
#[derive(Clone, Copy, PartialEq)]
pub enum StoreKind {
    Collection,
    GridFs,
    Files(Format),
}

/// A class's name without its package, or the class around it.
pub fn simple_name(class: &str) -> &str {
    class.rsplit(['.', '$']).next().unwrap_or(class)
}

pub fn is_class(name: &str) -> bool {
    name.contains(['.', '$']) && simple_name(name).starts_with(char::is_uppercase)
}

/// Why a class is refused, and what to do about it.
pub fn cannot_run(class: &str) -> String {
    format!(
        "{class} is a Java class, and Shardmill has no JVM. There are three ways to port it (docs/from-mongo-hadoop.md):\n  \
         JavaScript: write map and reduce in a .js file\n  \
         streaming: run any program, even a Java one, with -mapper and -reducer\n  \
         Rust: register native functions in a worker of your own"
    )
}

pub fn store_kind(name: &str) -> Result<StoreKind, String> {
    Ok(match simple_name(name) {
        "MongoInputFormat" | "MongoOutputFormat" => StoreKind::Collection,
        "GridFSInputFormat" => StoreKind::GridFs,
        "BSONFileInputFormat" | "BSONFileOutputFormat" => StoreKind::Files(Format::Bson),
        "TextInputFormat" | "TextOutputFormat" => StoreKind::Files(Format::Text),
        _ if is_class(name) => return Err(cannot_run(name)),
        _ if name.eq_ignore_ascii_case("gridfs") => StoreKind::GridFs,
        _ => StoreKind::Files(values::one_of(name, &Format::WORDS)?),
    })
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
pub(super) fn ignored(
    settings: &Settings,
    inputs: &[Input],
    output: Option<&Output>,
) -> Option<String> {
    const LISTED: usize = 30;
    let mut idle = vec![keys::COMBINER.name, keys::OUTPUT_VALUE_CLASS.name];
    if !is_single_splitter(settings) {
        idle.push(keys::SPLITTER.name);
    }
    if inputs.iter().all(|input| is_uri(&input.shown)) {
        idle.push(keys::INPUT_DIR.name);
    }
    if output.is_none_or(|output| is_uri(&output.shown)) {
        idle.push(keys::OUTPUT_DIR.name);
    }
    if input::are_listed_in_json(settings) {
        idle.extend(NARROWING.iter().filter(|key| settings.is_changed(key)).map(|key| key.name));
    } else {
        idle.push(keys::MULTI_INPUT.name);
    }

    let mut names = Vec::new();
    for (name, value) in settings.iter() {
        if !value.trim().is_empty() && (keys::is_ignored(name) || idle.contains(&name)) {
            names.push(name);
        }
    }
    if names.is_empty() {
        return None;
    }
    let listed = names[..names.len().min(LISTED)].join(", ");
    let mut warning = format!("ignored, as they have no meaning here: {listed}");
    if names.len() > LISTED {
        warning += &format!(" and {} more", names.len() - LISTED);
    }
    Some(warning)
}
