//! Which files a job may name.

use std::path::{Path, PathBuf};

use shardmill_common::{Failure, Result};

use crate::storage::{is_in_bucket, s3};

#[derive(Clone, Debug, Default)]
pub enum FileAccess {
    #[default]
    None,
    /// Only files under this folder, with links and `..` resolved.
    Under(PathBuf),
    /// Whatever the process itself may read: for a job that runs in its user's own process.
    Any,
    /// Only the objects under these prefixes in S3, and the files that `on_disk` allows.
    Buckets { prefixes: Vec<PathBuf>, on_disk: Box<Self> },
}

impl FileAccess {
    /// The access that `--file-root` gives.
    pub fn from_root(root: Option<&Path>) -> Result<Self> {
        let Some(root) = root else { return Ok(Self::None) };
        let missing = |error| Failure::settings(format!("--file-root {}: {error}", root.display()));
        root.canonicalize().map(Self::Under).map_err(missing)
    }

    /// The same for several, of which one may be a folder and the others are in S3.
    pub fn from_roots(roots: &[PathBuf]) -> Result<Self> {
        let (prefixes, folders): (Vec<_>, Vec<_>) =
            roots.iter().cloned().partition(|root| is_in_bucket(root));
        if folders.len() > 1 {
            return Err(Failure::settings("--file-root may name one folder, beside any buckets"));
        }
        for prefix in &prefixes {
            s3::locate(prefix).map_err(|error| Failure::settings(error).during("--file-root"))?;
        }
        let on_disk = Self::from_root(folders.first().map(AsRef::as_ref))?;
        Ok(if prefixes.is_empty() {
            on_disk
        } else {
            Self::Buckets { prefixes, on_disk: on_disk.into() }
        })
    }

    /// The one folder that files on disk must be under, if there is such a one.
    pub(crate) fn root(&self) -> Option<&Path> {
        match self {
            Self::Under(root) => Some(root),
            Self::Buckets { on_disk, .. } => on_disk.root(),
            Self::None | Self::Any => None,
        }
    }

    /// Where a path that a job gives points, before links are followed.
    pub(crate) fn anchor(&self, path: &Path) -> PathBuf {
        self.root().map_or(path.into(), |root| root.join(path))
    }

    /// The real path of something that exists and may be used.
    pub(crate) fn resolve(&self, path: &Path) -> Result<PathBuf> {
        self.resolve_as(path, path)
    }

    /// The real path of a folder whose last names may be yet to be made.
    pub(crate) fn resolve_new(&self, path: &Path) -> Result<PathBuf> {
        if is_in_bucket(path) {
            return self.resolve(path);
        }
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
        let problem = match self {
            Self::Buckets { on_disk, .. } if !is_in_bucket(path) => {
                return on_disk.resolve_as(path, given);
            }
            _ if is_in_bucket(path) && self.allows_object(path) => {
                s3::locate(path).map_err(Failure::settings)?;
                return Ok(path.into());
            }
            Self::Under(root) if !is_in_bucket(path) => match root.join(path).canonicalize() {
                Ok(real) if real.starts_with(root) => return Ok(real),
                // One message for both cases, so that it does not reveal what lies outside.
                _ => {
                    let (given, root) = (given.display(), root.display());
                    format!("{given} is not a file or folder under --file-root {root}")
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
            _ => format!(
                "cannot use {}: start the coordinator and its workers with a --file-root that holds it",
                given.display()
            ),
        };
        Err(Failure::settings(problem))
    }

    fn allows_object(&self, path: &Path) -> bool {
        match self {
            Self::Any => true,
            Self::Buckets { prefixes, .. } => {
                prefixes.iter().any(|prefix| path.starts_with(prefix))
            }
            Self::None | Self::Under(_) => false,
        }
    }
}
