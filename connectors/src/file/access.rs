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

    /// The real path of a file that may be read.
    pub(crate) fn resolve(&self, path: &Path) -> Result<PathBuf> {
        let shown = path.display();
        match self {
            Self::None => Err(Failure::settings(format!(
                "cannot read {shown}: start the coordinator and its workers with a --file-root that holds it"
            ))),
            Self::Any => path.canonicalize().map_err(|error| {
                Failure::settings(format!(
                    "cannot read {shown}: {error}; the input is a file's path or a mongodb:// URI"
                ))
            }),
            // One message for both cases, so that it does not reveal what exists outside the root.
            Self::Under(root) => {
                root.join(path).canonicalize().ok().filter(|real| real.starts_with(root)).ok_or_else(|| {
                    Failure::settings(format!("{shown} is not a file under --file-root {}", root.display()))
                })
            }
        }
    }
}
