//! What a job's settings say about the files that it reads, and the folder that it writes.

use std::path::{Path, PathBuf};

use bson::doc;
use serde::{Deserialize, Serialize};
use shardmill_common::{
    Failure, Result, Spec,
    capability::Requirement,
    job::{
        self, Format, Input, Mode, NARROWING, Output, ParsedInput, ParsedOutput,
        hadoop::{self, StoreKind},
    },
    settings::{Key, Settings, keys, values},
};

/// The connector's name.
pub const NAME: &str = "files";
/// The capability of a worker that lets jobs name files.
pub const FILE_ROOT: &str = "file-root";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileInput {
    /// A file, a folder or a glob.
    pub path: PathBuf,
    /// `None` goes by each file's name.
    pub format: Option<Format>,
    pub only_bson: bool,
    /// `None` reads each file as one split.
    pub split_bytes: Option<u64>,
    /// Whether the job has a place for malformed records, so that reading goes on past them.
    pub keeps_malformed: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FolderOutput {
    pub path: PathBuf,
    pub format: Format,
    pub is_gzipped: bool,
    /// Neither its name nor a setting gave the format.
    pub has_default_format: bool,
}

impl FolderOutput {
    /// For a name whose ending may have been meant as a format. A date or a version was not.
    pub fn warning(&self) -> Option<String> {
        let name = self.path.file_name()?.to_str()?.trim_end_matches(".gz");
        let (_, extension) = name.rsplit_once('.').filter(|_| self.has_default_format)?;
        extension.chars().all(char::is_alphabetic).then(|| {
            format!(
                ".{extension} names no format, so the output is JSON; mongo.job.output.format \
                 chooses one"
            )
        })
    }
}

pub fn parse_input(path: &str, settings: &Settings) -> Result<ParsedInput> {
    job::refuse_narrowing(settings, NARROWING.iter().chain([&keys::CONSISTENCY]), "a file")?;
    let input = FileInput {
        path: path.into(),
        format: named_format(settings, &keys::INPUT_FORMAT)?,
        only_bson: settings.optional(&keys::PATH_FILTER, hadoop::only_bson_files)?.unwrap_or(false),
        split_bytes: split_bytes(settings)?,
        keeps_malformed: settings.given(&keys::FAILED_OUTPUT).is_some(),
    };
    Ok(ParsedInput {
        input: Input { connector: NAME.into(), spec: Spec::new(&input)?, shown: path.into() },
        identity: doc! {"file": path}.into(),
        requirements: vec![file_root()],
    })
}

pub fn parse_output(place: &str, mode: Mode, settings: &Settings) -> Result<ParsedOutput> {
    if matches!(mode, Mode::Reduce | Mode::Set | Mode::Update) {
        return Err(Failure::settings(format!(
            "mode {} needs a collection, and the output is a folder",
            mode.word()
        )));
    }
    let [path] = job::places(place)[..] else {
        return Err(Failure::settings("a job has one output"));
    };
    if Format::is_otherwise_compressed(Path::new(path)) {
        return Err(Failure::settings(format!(
            "{path}: gzip, as .gz, is the only compression that can be written"
        )));
    }
    let (suggested, is_gzipped) = Format::of_name(Path::new(path));
    let format = named_format(settings, &keys::OUTPUT_FORMAT)?.or(suggested);
    if let (None, Some(extension)) = (format, Format::foreign_extension(Path::new(path))) {
        return Err(Failure::settings(format!(
            "{path}: Shardmill cannot write .{extension} files"
        ))
        .advise("end the name in .json, .bson, .csv, .tsv or .txt"));
    }
    let folder = FolderOutput {
        path: path.into(),
        format: format.unwrap_or(Format::Json),
        is_gzipped,
        has_default_format: format.is_none(),
    };
    let spec = Spec::new(&folder)?;
    Ok(ParsedOutput {
        output: Output { connector: NAME.into(), spec, shown: path.into(), mode },
        identity: vec![path.into(), folder.format.extension().into()],
        requirements: vec![file_root()],
    })
}

fn file_root() -> Requirement {
    Requirement::new(FILE_ROOT, "a --file-root")
}

fn named_format(settings: &Settings, key: &Key) -> Result<Option<Format>> {
    match settings.optional(key, hadoop::store_kind)? {
        Some(StoreKind::Files(format)) => Ok(Some(format)),
        _ => Ok(None),
    }
}

fn split_bytes(settings: &Settings) -> Result<Option<u64>> {
    let least = settings.optional(&keys::LEAST_FILE_SPLIT, values::count)?.unwrap_or(0);
    let most = settings.optional(&keys::MOST_FILE_SPLIT, values::count)?.unwrap_or(u64::MAX);
    let is_split = settings.get(&keys::SPLIT_FILES, values::boolean)?;
    let wanted = job::split_bytes(settings)?;
    // A sample's reader stops early, so cutting would be wasted.
    if !is_split || job::sample_size(settings)?.is_some() {
        return Ok(None);
    }
    Ok(wanted.map(|bytes| bytes.min(most).max(least).max(1)))
}
