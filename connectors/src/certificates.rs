//! Which files a job's URI may name as certificates and keys.

use std::path::{Path, PathBuf};

use shardmill_common::{Failure, MIB, Result};

/// A bundle of all public authorities is a quarter of this.
const MAX_CERTIFICATE_BYTES: u64 = MIB as u64;

/// The folder of `--certificate-root`. The default allows any.
#[derive(Clone, Default)]
pub struct CertificateRoot(Option<PathBuf>);

impl CertificateRoot {
    pub fn new(folder: &Path) -> Result<Self> {
        match folder.canonicalize() {
            Ok(real) => Ok(Self(Some(real))),
            Err(error) => {
                Err(Failure::settings(format!("--certificate-root {}: {error}", folder.display())))
            }
        }
    }

    /// The real path of a file that is fit to be read. A relative one starts at the root.
    pub fn resolve(&self, path: &Path) -> Result<PathBuf> {
        let root = self.0.as_deref();
        let is_small = |it: std::fs::Metadata| it.is_file() && it.len() <= MAX_CERTIFICATE_BYTES;
        if let Ok(real) = root.unwrap_or(Path::new("")).join(path).canonicalize()
            && root.is_none_or(|root| real.starts_with(root))
            && real.metadata().is_ok_and(is_small)
        {
            return Ok(real);
        }
        // One message for every cause, so that it does not reveal what files there are.
        let place = root.map(|root| format!(" under --certificate-root {}", root.display()));
        Err(Failure::settings(format!(
            "{} is not a regular file of at most 1 MiB{}",
            path.display(),
            place.unwrap_or_default()
        )))
    }
}
