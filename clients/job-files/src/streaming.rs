//! The flags of Hadoop streaming, as settings.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use bson::{Binary, Bson, Document, spec::BinarySubtype};
use shardmill_common::{
    Failure, MIB, Result, json,
    settings::{Settings, keys},
};

use crate::{definition::Definition, sources::StreamingFlags};

/// As base64, they fill most of a request.
const MAX_SHIPPED_BYTES: usize = 5 * MIB / 2;
const MAX_SHIPPED_FILES: usize = 2000;

/// What `-io` says of each pipe.
pub fn pipes(flags: &StreamingFlags) -> Vec<Definition> {
    let Some(format) = &flags.io else { return Vec::new() };
    let pipes = [keys::MAP_INPUT, keys::MAP_OUTPUT, keys::REDUCE_INPUT, keys::REDUCE_OUTPUT];
    pipes.iter().map(|pipe| Definition::new(pipe.name, format)).collect()
}

pub fn programs_and_inputs(flags: &StreamingFlags) -> Vec<Definition> {
    let mut definitions = Vec::new();
    for (key, command) in [
        (keys::STREAM_MAPPER, &flags.mapper),
        (keys::STREAM_COMBINER, &flags.combiner),
        (keys::STREAM_REDUCER, &flags.reducer),
    ] {
        if let Some(command) = command {
            definitions.push(Definition::new(key.name, command));
        }
    }
    if !flags.input_paths.is_empty() {
        definitions.push(Definition::new(keys::INPUT_DIR.name, flags.input_paths.join(",")));
    }
    definitions
}

/// Adds the variables that flags give to those of the settings.
pub fn add_environment(flags: &StreamingFlags, settings: &mut Settings) -> Result<()> {
    if flags.environment.is_empty() {
        return Ok(());
    }
    let earlier = settings.given(&keys::ENVIRONMENT).unwrap_or_default();
    settings.set(keys::ENVIRONMENT.name, format!("{earlier} {}", quoted(&flags.environment)?))
}

/// Adds the files that flags name to those of the settings.
pub fn ship_files(flags: &StreamingFlags, settings: &mut Settings) -> Result<()> {
    if flags.files.is_empty() {
        return Ok(());
    }
    let contents = settings.get(&keys::FILES, json::parse_relaxed)?;
    let mut shipment = Shipment { contents, free_bytes: MAX_SHIPPED_BYTES };
    for path in &flags.files {
        shipment
            .add(&without_alias(path), &shipped_name(path))
            .map_err(|error| Failure::settings(format!("-file {}: {error}", path.display())))?;
    }
    settings.set(keys::FILES.name, json::exact(shipment.contents))?;

    // A command may name a file by its path here, and must find it by its name on the worker.
    for key in [keys::STREAM_MAPPER, keys::STREAM_COMBINER, keys::STREAM_REDUCER] {
        let Some(mut words) = settings.given(&key).and_then(shlex::split) else { continue };
        for word in &mut words {
            if let Some(path) = flags.files.iter().find(|path| *path == Path::new(word)) {
                *word = shipped_name(path);
            }
        }
        settings.set(key.name, quoted(&words)?)?;
    }
    Ok(())
}

/// The files that travel with a job.
struct Shipment {
    /// The bytes of each, by its path in the programs' working folder.
    contents: Document,
    free_bytes: usize,
}

impl Shipment {
    fn add(&mut self, path: &Path, name: &str) -> io::Result<()> {
        if path.is_dir() { self.add_folder(path, name) } else { self.add_file(path, name) }
    }

    fn add_folder(&mut self, folder: &Path, name: &str) -> io::Result<()> {
        let mut entries = Vec::new();
        for entry in folder.read_dir()? {
            entries.push(entry?.path());
        }
        entries.sort();
        for entry in entries {
            self.add(&entry, &format!("{name}/{}", shipped_name(&entry)))?;
        }
        Ok(())
    }

    fn add_file(&mut self, path: &Path, name: &str) -> io::Result<()> {
        let mut bytes = Vec::new();
        File::open(path)?.take(self.free_bytes as u64 + 1).read_to_end(&mut bytes)?;
        if bytes.len() > self.free_bytes || self.contents.len() >= MAX_SHIPPED_FILES {
            return Err(io::Error::other(format!(
                "a job may ship {MAX_SHIPPED_FILES} files and 2.5 MiB; install the rest on the \
                 workers"
            )));
        }
        self.free_bytes -= bytes.len();

        let content = Bson::Binary(Binary { subtype: BinarySubtype::Generic, bytes });
        if self.contents.get(name).is_some_and(|other| *other != content) {
            return Err(io::Error::other("another file has the same name"));
        }
        self.contents.insert(name, content);
        Ok(())
    }
}

/// Hadoop's `path#name` ships a file under another name. A file's own name may have a `#` too.
fn without_alias(path: &Path) -> PathBuf {
    match path.to_string_lossy().rsplit_once('#') {
        Some((real_path, _)) if !path.exists() => real_path.into(),
        _ => path.into(),
    }
}

fn shipped_name(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    match name.rsplit_once('#') {
        Some((_, alias)) if !path.exists() => alias.into(),
        _ => name.into(),
    }
}

fn quoted(words: &[String]) -> Result<String> {
    shlex::try_join(words.iter().map(String::as_str)).map_err(Failure::settings)
}
