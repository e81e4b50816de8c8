//! Which files a job may name.

use std::path::{Path, PathBuf};

use shardmill_common::{Failure, Result};

#[derive(Clone, Debug, Default)]
pub enum FileAccess {
    #[default]
    None,
    /// Only files under this folder, with links and `..` resolved.
    Under(PathBuf),
    /// Whatever the process itself may read: for a job that runs in its user's own process.
    Any,
}

impl FileAccess {
    /// The access that `--file-root` gives.
    pub fn from_root(root: Option<&Path>) -> Result<Self> {
        let Some(root) = root else { return Ok(Self::None) };
        let missing = |error| Failure::settings(format!("--file-root {}: {error}", root.display()));
        root.canonicalize().map(Self::Under).map_err(missing)
    }

    /// Where a path that a job gives points, before links are followed.
    pub(crate) fn anchor(&self, path: &Path) -> PathBuf {
        if let Self::Under(root) = self { root.join(path) } else { path.into() }
    }

    /// The real path of something that exists and may be used.
    pub(crate) fn resolve(&self, path: &Path) -> Result<PathBuf> {
        self.resolve_as(path, path)
    }

    /// The real path of a folder whose last names may be yet to be made.
    pub(crate) fn resolve_new(&self, path: &Path) -> Result<PathBuf> {
        let is_new = |path: &Path| {
            path.file_name().is_some() && self.anchor(path).symlink_metadata().is_err()
        };
        let existing = path.ancestors().find(|ancestor| !is_new(ancestor)).unwrap_or(path);
        let mut real = self.resolve_as(existing, path)?;
        real.extend(path.components().skip(existing.components().count()));
        Ok(real)
    }

    /// The real path of something that was found by way of `given`. Under a root, an error shows
    /// only `given`, since the user may not be entitled to see where it leads.
    pub(crate) fn resolve_as(&self, path: &Path, given: &Path) -> Result<PathBuf> {
        let given = given.display();
        let problem = match self {
            Self::None => format!(
                "cannot use {given}: start the coordinator and its workers with a --file-root \
                 that holds it"
            ),
            Self::Under(root) => match root.join(path).canonicalize() {
                Ok(real) if real.starts_with(root) => return Ok(real),
                // One message for both cases, so that it does not reveal what lies outside.
                _ => {
                    format!("{given} is not a file or folder under --file-root {}", root.display())
                }
            },
            Self::Any => {
                let cause = match path.canonicalize() {
                    Ok(real) => return Ok(real),
                    Err(_) if path.exists() => "a pipe cannot be read twice".into(),
                    Err(error) => error.to_string(),
                };
                format!("cannot use {}: {cause}; give a path or a mongodb:// URI", path.display())
            }
        };
        Err(Failure::settings(problem))
    }
}
