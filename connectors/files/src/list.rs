//! Finds the files that a path, a folder or a glob stands for.

use std::{
    collections::HashSet,
    fmt::Display,
    path::{Path, PathBuf},
};

use shardmill_common::{Failure, Result, job::Format};

use crate::{
    access::FileAccess,
    dump_folder,
    input::FileInput,
    storage::{self, FileStorage, FileVersion, INCOMPLETE, s3::S3Bucket},
    success,
};

const MAX_FILES: usize = 100_000;
const MAX_PATTERNS: usize = 1000;

pub struct FoundFile {
    /// What it was found as, which tells its format.
    pub name: PathBuf,
    /// With links resolved.
    pub path: PathBuf,
    /// If the listing has told it.
    pub version: Option<FileVersion>,
}

/// At least one file, in order of name.
pub fn list(access: &FileAccess, input: &FileInput) -> Result<Vec<FoundFile>> {
    let search = FileSearch { access, input };
    let mut found = match storage::is_in_bucket(&input.path) {
        true => search.in_bucket()?,
        false => search.on_disk()?,
    };
    found.retain(|file| !input.only_bson || is_bson(&file.name));
    if found.iter().any(|file| is_bson(&file.name)) {
        found.retain(|file| !dump_folder::is_metadata(&file.name));
    }
    if found.is_empty() {
        let problem = "there is no file to read; names that start with . or _ are passed over";
        return Err(search.refusal(problem));
    }
    found.sort_by(|one, other| one.name.cmp(&other.name));
    Ok(found)
}

struct FileSearch<'a> {
    access: &'a FileAccess,
    input: &'a FileInput,
}

impl FileSearch<'_> {
    fn on_disk(&self) -> Result<Vec<FoundFile>> {
        let path = self.access.anchor(&self.input.path);
        self.files_under(if self.is_glob(&path) { self.matches(&path)? } else { vec![path] })
    }

    fn in_bucket(&self) -> Result<Vec<FoundFile>> {
        let given = &self.input.path;
        let fixed = given.ancestors().find(|folder| !has_wildcard(folder)).unwrap_or(given);
        self.access.resolve(if storage::is_in_bucket(fixed) { fixed } else { given })?;
        let bucket = S3Bucket::of(fixed).map_err(|error| self.refusal(error))?;
        let found = |(path, version): (PathBuf, _)| FoundFile {
            name: path.clone(),
            path,
            version: Some(version),
        };
        let listed = bucket.objects_under(fixed, MAX_FILES + 1);
        // A login may be allowed to get an object, and not to list its bucket.
        if listed.as_ref().map_or(true, Vec::is_empty)
            && fixed == given
            && let Ok(version) = bucket.version(given)
        {
            return Ok(vec![found((given.clone(), version))]);
        }
        let mut objects = listed.map_err(|error| self.refusal(error))?;
        self.check_count(objects.len())?;

        let marks = objects.iter().filter(|(path, _)| path.ends_with(INCOMPLETE));
        let mut unfinished: Vec<_> =
            marks.filter_map(|(mark, _)| mark.parent()).map(PathBuf::from).collect();
        unfinished
            .retain(|folder| objects.iter().all(|(path, _)| *path != folder.join(success::NAME)));
        let patterns = self.patterns(given.strip_prefix(fixed).unwrap_or(given))?;
        // An empty object holds nothing, and may stand for a folder.
        objects.retain(|(path, version)| {
            version.bytes > 0
                && path.strip_prefix(fixed).is_ok_and(|below| is_wanted(below, &patterns))
        });
        if let Some(folder) =
            unfinished.iter().find(|it| objects.iter().any(|(path, _)| path.starts_with(it)))
        {
            return Err(
                self.refusal(format!("a job has not finished writing {}", folder.display()))
            );
        }
        Ok(objects.into_iter().map(found).collect())
    }

    fn patterns(&self, glob: &Path) -> Result<Vec<glob::Pattern>> {
        let patterns = self.alternatives(glob)?.into_iter();
        patterns
            .map(|pattern| glob::Pattern::new(&pattern).map_err(|it| self.refusal(it)))
            .collect()
    }

    fn alternatives(&self, glob: &Path) -> Result<Vec<String>> {
        alternatives(&glob.to_string_lossy())
            .ok_or_else(|| self.refusal("its braces make too many patterns"))
    }

    /// A name that exists is not a pattern, whatever is in it.
    fn is_glob(&self, path: &Path) -> bool {
        has_wildcard(path) && self.access.resolve(path).is_err()
    }

    fn matches(&self, glob: &Path) -> Result<Vec<PathBuf>> {
        let fixed = glob.ancestors().find(|folder| !self.is_glob(folder)).unwrap_or(Path::new(""));
        let folder = self.access.resolve_as(fixed, &self.input.path)?;
        let patterns = self.alternatives(glob.strip_prefix(fixed).unwrap_or(glob))?;
        if patterns.iter().any(|pattern| leaves_its_folder(pattern)) {
            return Err(self.refusal("a glob cannot have .. after a wildcard"));
        }

        let mut names = Vec::new();
        for pattern in patterns {
            names.extend(self.walk(&folder, &pattern)?);
            self.check_count(names.len())?;
        }
        names.sort();
        names.dedup();
        names.retain(|name| is_data(name));
        Ok(names)
    }

    /// Goes down one name at a time. A link out of the root is refused before anything behind it is
    /// looked at, or the error would tell what is there.
    fn walk(&self, folder: &Path, pattern: &str) -> Result<Vec<PathBuf>> {
        let mut reached = vec![folder.to_owned()];
        let mut parts = pattern.split('/').filter(|part| !part.is_empty()).peekable();
        while let Some(part) = parts.next() {
            let mut next = Vec::new();
            for folder in reached.into_iter().filter(|name| name.is_dir()) {
                let escaped = glob::Pattern::escape(&folder.to_string_lossy());
                if part == "**" && parts.peek().is_some() {
                    next.push(folder);
                }
                for name in
                    glob::glob(&format!("{escaped}/{part}")).map_err(|it| self.refusal(it))?
                {
                    let name = name.map_err(|error| self.refusal(error.error()))?;
                    if self.access.root().is_some() {
                        self.access.resolve_as(&name, &self.input.path)?;
                    }
                    next.push(name);
                    self.check_count(next.len())?;
                }
            }
            reached = next;
        }
        Ok(reached)
    }

    fn check_count(&self, files: usize) -> Result<()> {
        if files > MAX_FILES {
            return Err(self.refusal(format!("an input may have at most {MAX_FILES} files")));
        }
        Ok(())
    }

    /// The files among `pending`, and those in the folders among it, at any depth.
    fn files_under(&self, mut pending: Vec<PathBuf>) -> Result<Vec<FoundFile>> {
        let mut found = Vec::new();
        // A link may lead back to a folder above it.
        let mut visited = HashSet::new();
        while let Some(name) = pending.pop() {
            let path = self.access.resolve_as(&name, &self.input.path)?;
            if path.is_dir() {
                if visited.insert(path.clone()) {
                    pending.extend(self.data_in(&path)?);
                }
            } else {
                found.push(FoundFile { name, path, version: None });
            }
            self.check_count(found.len() + pending.len())?;
        }
        Ok(found)
    }

    fn data_in(&self, folder: &Path) -> Result<Vec<PathBuf>> {
        let mut names = Vec::new();
        for entry in folder.read_dir().map_err(|error| self.refusal(error))?.take(MAX_FILES + 1) {
            names.push(entry.map_err(|error| self.refusal(error))?.path());
        }
        names.retain(|name| is_data(name));
        Ok(names)
    }

    fn refusal(&self, problem: impl Display) -> Failure {
        Failure::settings(problem).during(self.input.path.display())
    }
}

/// The patterns that `{a,b}` stands for, unless there are too many.
fn alternatives(pattern: &str) -> Option<Vec<String>> {
    let mut starts = vec![String::new()];
    let mut rest = pattern;
    while let Some((before, opened)) = rest.split_once('{')
        && let Some((choices, after)) = opened.split_once('}')
    {
        let choices: Vec<_> = choices.split(',').collect();
        if starts.len() * choices.len() > MAX_PATTERNS {
            return None;
        }
        let mut longer = Vec::new();
        for start in &starts {
            longer.extend(choices.iter().map(|choice| format!("{start}{before}{choice}")));
        }
        starts = longer;
        rest = after;
    }
    Some(starts.into_iter().map(|start| start + rest).collect())
}

fn has_wildcard(path: &Path) -> bool {
    path.to_string_lossy().contains(['*', '?', '[', '{'])
}

/// Whether a pattern matches `path` or a folder above it, and no name on the way is passed over.
fn is_wanted(path: &Path, patterns: &[glob::Pattern]) -> bool {
    let options =
        glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
    let matches = |path| patterns.iter().any(|pattern| pattern.matches_path_with(path, options));
    path.ancestors().all(is_data) && path.ancestors().any(matches)
}

fn leaves_its_folder(pattern: &str) -> bool {
    pattern.starts_with('/') || pattern.split('/').any(|part| part == "..")
}

fn is_bson(path: &Path) -> bool {
    let (format, _) = Format::of_name(path);
    format == Some(Format::Bson)
}

/// Hadoop keeps `_SUCCESS` and checksums beside its data, but a collection may be called `_User`.
fn is_data(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    !name.starts_with('.') && (!name.starts_with('_') || is_bson(path))
}
