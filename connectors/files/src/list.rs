//! Finds the files that a path, a folder or a glob stands for.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use shardmill_common::{
    Failure, Result,
    job::{FileInput, Format},
};

use super::FileAccess;

const MAX_FILES: usize = 100_000;

/// A file by the name that it was found under, which tells its format, and by its real path.
pub struct Found {
    pub name: PathBuf,
    pub path: PathBuf,
}

pub fn list(access: &FileAccess, input: &FileInput) -> Result<Vec<Found>> {
    let (given, anchored) = (&input.path, access.anchor(&input.path));
    let refuse = |problem: &dyn std::fmt::Display| {
        Failure::settings(format!("{}: {problem}", given.display()))
    };
    let is_pattern = |part: &Path| {
        part.to_string_lossy().contains(['*', '?', '[', '{']) && access.resolve(part).is_err()
    };
    let mut pending = vec![anchored.clone()];
    if is_pattern(&anchored) {
        let fixed =
            anchored.ancestors().find(|folder| !is_pattern(folder)).unwrap_or(Path::new(""));
        let folder = glob::Pattern::escape(&access.resolve_as(fixed, given)?.to_string_lossy());
        let rest = anchored.strip_prefix(fixed).unwrap_or(&anchored);
        let patterns = alternatives(&rest.to_string_lossy())
            .ok_or_else(|| refuse(&"its braces make too many patterns"))?;
        if patterns
            .iter()
            .any(|pattern| pattern.starts_with('/') || pattern.split('/').any(|part| part == ".."))
        {
            return Err(refuse(&"a glob cannot have .. after a wildcard"));
        }
        pending.clear();
        for pattern in patterns {
            let matches =
                glob::glob(&format!("{folder}/{pattern}")).map_err(|error| refuse(&error))?;
            for found in matches.take((MAX_FILES + 1).saturating_sub(pending.len())) {
                pending.push(found.map_err(|error| refuse(error.error()))?);
            }
        }
        pending.sort();
        pending.dedup();
        pending.retain(|name| is_data(name));
    }

    let (mut found, mut folders) = (Vec::new(), HashSet::new());
    while let Some(name) = pending.pop() {
        let path = access.resolve_as(&name, given)?;
        if !path.is_dir() {
            let is_wanted = !input.only_bson || Format::of_name(&name).0 == Some(Format::Bson);
            found.extend(is_wanted.then_some(Found { name, path }));
        // A link may lead back to a folder above it.
        } else if folders.insert(path.clone()) {
            for entry in path.read_dir().map_err(|error| refuse(&error))?.take(MAX_FILES + 1) {
                pending.extend(
                    Some(entry.map_err(|error| refuse(&error))?.path())
                        .filter(|name| is_data(name)),
                );
            }
        }
        if found.len() + pending.len() > MAX_FILES {
            return Err(refuse(&format_args!("an input may have at most {MAX_FILES} files")));
        }
    }
    if found.iter().any(|file| Format::of_name(&file.name).0 == Some(Format::Bson)) {
        found.retain(|file| !describes_a_dump(&file.name));
    }
    if found.is_empty() {
        return Err(refuse(
            &"there is no file to read; names that start with . or _ are passed over",
        ));
    }
    found.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(found)
}

/// The patterns that `{a,b}` stands for, unless there are too many.
fn alternatives(pattern: &str) -> Option<Vec<String>> {
    const MAX_PATTERNS: usize = 1000;
    let (mut patterns, mut rest) = (vec![String::new()], pattern);
    while let Some((before, (choices, after))) =
        rest.split_once('{').and_then(|(a, b)| Some((a, b.split_once('}')?)))
    {
        let longer = patterns.iter().flat_map(|start| {
            choices.split(',').map(move |choice| format!("{start}{before}{choice}"))
        });
        (patterns, rest) = (longer.take(MAX_PATTERNS + 1).collect(), after);
    }
    (patterns.len() <= MAX_PATTERNS)
        .then(|| patterns.into_iter().map(|start| start + rest).collect())
}

/// Hadoop keeps `_SUCCESS` and checksums beside its data, but a collection may be called `_User`.
fn is_data(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    !name.starts_with('.')
        && (!name.starts_with('_') || Format::of_name(path).0 == Some(Format::Bson))
}

/// Whether `mongodump` writes a file of this name beside the documents.
fn describes_a_dump(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let name = name.trim_end_matches(".gz");
    name.ends_with(".metadata.json") || name == "prelude.json"
}
