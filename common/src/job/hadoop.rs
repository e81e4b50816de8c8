//! What the Java class names of a mongo-hadoop configuration mean here.

use super::Format;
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
        "{class} is a Java class, and Shardmill has no JVM. There are three ways to port it \
         (docs/from-mongo-hadoop.md):\n  JavaScript: write map and reduce in a .js file\n  \
         streaming: run any program, even a Java one, with -mapper and -reducer\n  Rust: register \
         native functions in a worker of your own"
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
