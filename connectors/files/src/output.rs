//! What a job's settings say about the folder or the file that it writes.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use shardmill_common::{
    Failure, Result, Spec,
    job::{self, Format, Mode, Output, ParsedOutput},
    json,
    settings::{Key, Settings, keys, values},
};

use crate::{
    format::{parquet::ColumnType, render::Rendering},
    settings::{self, NAME},
};

/// They change what is written.
const IN_IDENTITY: [Key; 5] =
    [keys::SINGLE_FILE, keys::COLUMNS, keys::SCHEMA, keys::OUTPUT_SEPARATOR, keys::ESCAPE_FORMULAS];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileOutput {
    pub path: PathBuf,
    pub rendering: Rendering,
    pub is_single_file: bool,
    pub replaces: bool,
    /// Neither its name nor a setting gave the format.
    pub has_default_format: bool,
}

impl FileOutput {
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

pub fn parse(place: &str, mode: Mode, settings: &Settings) -> Result<ParsedOutput> {
    if matches!(mode, Mode::Reduce | Mode::Set | Mode::Update) {
        return Err(Failure::settings(format!(
            "mode {} needs a collection, and the output is a folder",
            mode.word()
        )));
    }
    let [path] = job::places(place)[..] else {
        return Err(Failure::settings("a job has one output"));
    };
    let (suggested, is_gzipped) = Format::of_name(Path::new(path));
    let format = settings::named_format(settings, &keys::OUTPUT_FORMAT)?.or(suggested);
    check_format(Path::new(path), format, is_gzipped).map_err(|failure| failure.during(path))?;
    let output = FileOutput {
        path: path.into(),
        rendering: rendering(format.unwrap_or(Format::Json), is_gzipped, settings)?,
        is_single_file: settings.get(&keys::SINGLE_FILE, values::boolean)?,
        replaces: mode == Mode::Replace,
        has_default_format: format.is_none(),
    };
    let mut identity = vec![path.into(), output.rendering.format.extension().into()];
    identity.extend(settings::changed(settings, &IN_IDENTITY));
    let spec = Spec::new(&output)?;
    Ok(ParsedOutput {
        output: Output { connector: NAME.into(), spec, shown: path.into(), mode },
        identity,
        requirements: vec![settings::file_root()],
    })
}

fn check_format(path: &Path, format: Option<Format>, is_gzipped: bool) -> Result<()> {
    let foreign = match format {
        None => Format::foreign_extension(path),
        Some(format) => (format == Format::Archive).then(|| format.extension()),
    };
    if Format::is_otherwise_compressed(path) {
        Err(Failure::settings("gzip, as .gz, is the only compression that can be written"))
    } else if let Some(extension) = foreign {
        Err(Failure::settings(format!("Shardmill cannot write .{extension} files"))
            .advise("end the name in .json, .bson, .parquet, .csv, .tsv or .txt"))
    } else if is_gzipped && format == Some(Format::Parquet) {
        Err(Failure::settings("Parquet is compressed already; leave .gz off"))
    } else {
        Ok(())
    }
}

fn rendering(format: Format, is_gzipped: bool, settings: &Settings) -> Result<Rendering> {
    let is_table = format.separator().is_some();
    let is_parquet = format == Format::Parquet;
    for (key, applies, formats) in [
        (keys::COLUMNS, is_table || is_parquet, "csv, tsv and parquet"),
        (keys::SCHEMA, is_parquet, "parquet"),
        (keys::OUTPUT_SEPARATOR, is_table, "csv and tsv"),
    ] {
        if settings.is_changed(&key) && !applies {
            let (name, format) = (key.name, format.extension());
            return Err(Failure::settings(format!("{name} is for {formats}, not for {format}")));
        }
    }
    let schema = |text: &str| ColumnType::parse(&json::parse_relaxed(text)?.into());
    Ok(Rendering {
        format,
        is_gzipped,
        columns: settings.optional(&keys::COLUMNS, column_names)?,
        schema: settings.get(&keys::SCHEMA, schema)?,
        separator: settings::separator(settings, &keys::OUTPUT_SEPARATOR)?.or(format.separator()),
        escapes_formulas: settings.get(&keys::ESCAPE_FORMULAS, values::boolean)?,
    })
}

/// A list with commas or, for names that have some, a JSON array.
fn column_names(text: &str) -> Result<Vec<String>, String> {
    let names: Vec<String> = match text.starts_with('[') {
        true => bson::deserialize_from_bson(json::parse_value(text)?)
            .map_err(|_| "expected an array of names")?,
        false => text.split([',', '\n']).map(|name| name.trim().into()).collect(),
    };
    let distinct: HashSet<_> = names.iter().map(String::as_str).collect();
    if names.is_empty() || distinct.contains("") || distinct.len() < names.len() {
        return Err("expected different names, separated by commas".into());
    }
    Ok(names)
}
