//! Finds the modules beside a Python job that it imports, so that they can be sent along.

use std::path::Path;

use bson::Document;
use shardmill_common::{Failure, MIB, Result};

use crate::file::read_text;

const MAX_BYTES: usize = MIB;
const MAX_FILES: usize = 2000;
const MAX_DEPTH: usize = 20;

/// The source of each, by its path from the job's `folder`. A package is taken whole.
pub fn modules_beside(folder: &Path, source: &str) -> Result<Document> {
    let mut found = ShippedModules {
        folder,
        sources: Document::new(),
        bytes: 0,
        wanted: imported_names(source),
    };
    let mut tried = Vec::new();
    while let Some(name) = found.wanted.pop() {
        if !tried.contains(&name) {
            found.add(&format!("{name}.py"))?;
            found.add(&name)?;
            tried.push(name);
        }
    }
    let mut sources = Vec::from_iter(found.sources);
    sources.sort_by(|(one, _), (other, _)| one.cmp(other));
    Ok(sources.into_iter().collect())
}

struct ShippedModules<'a> {
    folder: &'a Path,
    sources: Document,
    bytes: usize,
    /// Names that have yet to be looked for.
    wanted: Vec<String>,
}

impl ShippedModules<'_> {
    /// Adds the module of this name, or all of those in the package.
    fn add(&mut self, name: &str) -> Result<()> {
        let path = self.folder.join(name);
        if name.ends_with(".py") && path.is_file() {
            let source = read_text(&path).map_err(|failure| failure.during(path.display()))?;
            self.bytes += source.len();
            self.wanted.extend(imported_names(&source));
            self.sources.insert(name, source.replace("\r\n", "\n"));
        }
        if self.bytes > MAX_BYTES || self.sources.len() > MAX_FILES {
            return Err(Failure::settings(format!(
                "the modules beside the job are over 1 MiB or {MAX_FILES} files; install them on \
                 the workers, and set shardmill.python.modules={{}}"
            )));
        }
        if name.split('/').count() < MAX_DEPTH && !path.is_symlink() {
            for entry in path.read_dir().into_iter().flatten().flatten() {
                let inner = entry.file_name().to_string_lossy().into_owned();
                if is_identifier(inner.trim_end_matches(".py")) {
                    self.add(&format!("{name}/{inner}"))?;
                }
            }
        }
        Ok(())
    }
}

/// The top-level names in `import` statements. One too many, as from a comment, does no harm.
fn imported_names(source: &str) -> Vec<String> {
    let mut names = Vec::new();
    let source = source.replace("\r\n", "\n").replace("\\\n", " ");
    for statement in source.split(['\n', '\r', ';', ':', '#']) {
        let modules = match statement.trim().split_once(char::is_whitespace) {
            Some(("import", modules)) => modules.split(',').collect(),
            Some(("from", rest)) => vec![rest],
            _ => continue,
        };
        let top_levels = modules.iter().filter_map(|it| it.trim().split(['.', ' ', '\t']).next());
        names.extend(top_levels.filter(|name| is_identifier(name)).map(String::from));
    }
    names
}

fn is_identifier(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|letter| letter.is_alphanumeric() || letter == '_')
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_form_of_import_names_its_top_level() {
        let source = "import a, b.x as y # c\r\nfrom c.x import (y,\n z)\nif 1: import d; import e, \\\n f\n\
                      from . import x\nimportant = 1\n    from g import *";
        assert_eq!(super::imported_names(source), ["a", "b", "c", "d", "e", "f", "g"]);
    }
}
