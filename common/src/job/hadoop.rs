//! What the Java class names of a mongo-hadoop configuration mean here.

use super::Format;
use crate::settings::{Settings, keys, values};

/// What an input or output format stands for.
#[derive(Clone, Copy, PartialEq)]
pub enum StoreKind {
    /// Or a table.
    Collection,
    GridFs,
    Files(Format),
}

const MONGO_FORMATS: &[&str] = &["com.mongodb.hadoop", "com.mongodb.hadoop.mapred"];
const CASSANDRA_FORMATS: &[&str] =
    &["org.apache.cassandra.hadoop", "org.apache.cassandra.hadoop.cql3"];
const TEXT_FORMATS: &[&str] = &[
    "org.apache.hadoop.mapred",
    "org.apache.hadoop.mapreduce.lib.input",
    "org.apache.hadoop.mapreduce.lib.output",
];

/// The simple name of a class that has no package, or one of `packages`. In any other it is a
/// user's own, whatever it is called.
pub fn name_in<'a>(class: &'a str, packages: &[&str]) -> Option<&'a str> {
    let is_of_package = |package: &&str| {
        let within = class.strip_prefix(package).and_then(|rest| rest.strip_prefix('.'));
        within.is_some_and(|it| it.starts_with(char::is_uppercase) && !it.contains(' '))
    };
    (!class.contains('.') || packages.iter().any(is_of_package)).then(|| simple_name(class))
}

/// Says that a class was not run itself.
pub fn stand_in(class: &str, builtin: &str) -> String {
    format!("{class} was not run; the built-in {builtin} stood in for it")
}

/// A class's name without its package, or the class around it.
fn simple_name(class: &str) -> &str {
    class.rsplit(['.', '$']).next().unwrap_or(class)
}

pub fn is_class(name: &str) -> bool {
    name.contains(['.', '$']) && simple_name(name).starts_with(char::is_uppercase)
}

/// Why a class is refused, and what to do about it.
pub fn cannot_run(class: &str) -> String {
    format!(
        "{class} is a Java class. Give its jar with -libjars, or run the jar's own main with \
         `shardmill jar` (docs/java.md)"
    )
}

pub fn store_kind(name: &str) -> Result<StoreKind, String> {
    let of_mongo = name_in(name, MONGO_FORMATS).unwrap_or_default();
    let is_text =
        matches!(name_in(name, TEXT_FORMATS), Some("TextInputFormat" | "TextOutputFormat"));
    let is_table = matches!(
        name_in(name, CASSANDRA_FORMATS),
        Some(
            "CqlInputFormat"
                | "CqlPagingInputFormat"
                | "CqlOutputFormat"
                | "ColumnFamilyInputFormat"
                | "ColumnFamilyOutputFormat"
        )
    );
    Ok(match of_mongo {
        "MongoInputFormat" | "MongoOutputFormat" => StoreKind::Collection,
        "GridFSInputFormat" => StoreKind::GridFs,
        "BSONFileInputFormat" | "BSONFileOutputFormat" => StoreKind::Files(Format::Bson),
        _ if is_table => StoreKind::Collection,
        _ if is_text => StoreKind::Files(Format::Text),
        _ if is_class(name) => return Err(cannot_run(name)),
        _ if name.eq_ignore_ascii_case("gridfs") => StoreKind::GridFs,
        _ => StoreKind::Files(values::one_of(name, &Format::WORDS)?),
    })
}

pub fn only_bson_files(class: &str) -> Result<bool, String> {
    if name_in(class, MONGO_FORMATS) == Some("BSONPathFilter") {
        Ok(true)
    } else {
        Err(format!("{class} cannot run here; use a glob"))
    }
}

/// Whether a streaming job's mapper or reducer is Hadoop's class that passes records on.
pub fn is_identity(class: &str) -> bool {
    let name = name_in(class, &["org.apache.hadoop.mapred.lib"]);
    matches!(name, Some("IdentityMapper" | "IdentityReducer"))
}

pub fn is_single_splitter(settings: &Settings) -> bool {
    settings.given(&keys::SPLITTER).is_some_and(|class| {
        name_in(class.trim(), &["com.mongodb.hadoop.splitter"]) == Some("SingleMongoSplitter")
    })
}
