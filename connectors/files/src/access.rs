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
    pub(super) fn anchor(&self, path: &Path) -> PathBuf {
        if let Self::Under(root) = self { root.join(path) } else { path.into() }
    }

    /// The real path of something that exists and may be used.
    pub(super) fn resolve(&self, path: &Path) -> Result<PathBuf> {
        self.resolve_as(path, path)
    }

    /// The same, for a folder whose last names may be yet to be made.
    pub(super) fn resolve_new(&self, path: &Path) -> Result<PathBuf> {
        let is_new = |path: &Path| {
            path.file_name().is_some() && self.anchor(path).symlink_metadata().is_err()
        };
        let existing = path.ancestors().find(|ancestor| !is_new(ancestor)).unwrap_or(path);
        let mut real = self.resolve_as(existing, path)?;
        real.extend(path.components().skip(existing.components().count()));
        Ok(real)
    }

    /// The same, for a path that was found by way of `given`, and that the user may not be entitled to see.
    pub(super) fn resolve_as(&self, path: &Path, given: &Path) -> Result<PathBuf> {
        let shown = given.display();
        match self {
            Self::None => Err(Failure::settings(format!(
                "cannot use {shown}: start the coordinator and its workers with a --file-root that holds it"
            ))),
            Self::Any => path.canonicalize().map_err(|error| {
                let error = if path.exists() {
                    "a pipe cannot be read twice".into()
                } else {
                    error.to_string()
                };
                Failure::settings(format!(
                    "cannot use {}: {error}; give a path or a mongodb:// URI",
                    path.display()
                ))
            }),
            // One message for both cases, so that it does not reveal what exists outside the root.
            Self::Under(root) => root
                .join(path)
                .canonicalize()
                .ok()
                .filter(|real| real.starts_with(root))
                .ok_or_else(|| {
                    Failure::settings(format!(
                        "{shown} is not a file or folder under --file-root {}",
                        root.display()
                    ))
                }),
        }
    }
}
