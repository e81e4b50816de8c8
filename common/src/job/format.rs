//! The kinds of file that jobs read and write.

use std::path::Path;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Format {
    Bson,
    /// Documents one after another.
    Json,
    JsonArray,
    Csv,
    Tsv,
    Text,
    Parquet,
    /// As `mongodump --archive` writes it.
    Archive,
}

impl Format {
    pub(super) const WORDS: [(&str, Self); 8] = [
        ("bson", Self::Bson),
        ("json", Self::Json),
        ("json-array", Self::JsonArray),
        ("csv", Self::Csv),
        ("tsv", Self::Tsv),
        ("text", Self::Text),
        ("parquet", Self::Parquet),
        ("archive", Self::Archive),
    ];

    /// The format that a name suggests, if any, and whether it says that the file is gzipped.
    pub fn of_name(path: &Path) -> (Option<Self>, bool) {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let plain = name.strip_suffix(".gz");
        let format = match plain.unwrap_or(&name).rsplit_once('.').map(|(_, extension)| extension) {
            Some("bson") => Some(Self::Bson),
            Some("json" | "jsonl" | "ndjson") => Some(Self::Json),
            Some("csv") => Some(Self::Csv),
            Some("tsv" | "tab") => Some(Self::Tsv),
            Some("txt" | "text" | "log") => Some(Self::Text),
            Some("parquet" | "parq" | "pq") => Some(Self::Parquet),
            Some("archive") => Some(Self::Archive),
            _ => None,
        };
        (format, plain.is_some())
    }

    /// Whether a name says that its file is compressed in a way that Shardmill cannot read or
    /// write.
    pub fn is_otherwise_compressed(path: &Path) -> bool {
        const OTHERS: [&str; 7] = ["bz2", "deflate", "lz4", "snappy", "xz", "zip", "zst"];
        path.extension()
            .is_some_and(|own| OTHERS.iter().any(|other| own.eq_ignore_ascii_case(other)))
    }

    /// The extension of a name that promises a format which Shardmill cannot read or write.
    pub fn foreign_extension(path: &Path) -> Option<&'static str> {
        const OTHERS: &str = "arrow avro db feather h5 ods orc pkl seq sqlite xls xlsx";
        let name = path.file_name()?.to_string_lossy().to_lowercase();
        let (_, own) = name.trim_end_matches(".gz").rsplit_once('.')?;
        OTHERS.split(' ').find(|other| *other == own)
    }

    pub fn extension(self) -> &'static str {
        match self {
            Self::Bson => "bson",
            Self::Json | Self::JsonArray => "json",
            Self::Csv => "csv",
            Self::Tsv => "tsv",
            Self::Text => "txt",
            Self::Parquet => "parquet",
            Self::Archive => "archive",
        }
    }

    pub fn is_text(self) -> bool {
        !matches!(self, Self::Bson | Self::Parquet | Self::Archive)
    }

    /// What lies between the cells of a row, if it is a table.
    pub fn separator(self) -> Option<u8> {
        match self {
            Self::Csv => Some(b','),
            Self::Tsv => Some(b'\t'),
            _ => None,
        }
    }
}
