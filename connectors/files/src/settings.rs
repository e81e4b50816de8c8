//! What the settings of inputs and of outputs share.

use shardmill_common::{
    Failure, Result,
    capability::Requirement,
    job::{
        Format,
        hadoop::{self, StoreKind},
    },
    settings::{Key, Settings},
};

/// The connector's name.
pub const NAME: &str = "files";
/// The capability of a worker that lets jobs name files.
pub const FILE_ROOT: &str = "file-root";

pub fn file_root() -> Requirement {
    Requirement::new(FILE_ROOT, "a --file-root")
}

pub fn named_format(settings: &Settings, key: &Key) -> Result<Option<Format>> {
    match settings.optional(key, hadoop::store_kind)? {
        Some(StoreKind::Files(format)) => Ok(Some(format)),
        _ => Ok(None),
    }
}

pub fn separator(settings: &Settings, key: &Key) -> Result<Option<u8>> {
    // Other settings lose the white space around them.
    match settings.verbatim(key).unwrap_or_default().as_bytes() {
        [] => Ok(None),
        b"tab" | br"\t" => Ok(Some(b'\t')),
        &[byte] if !b"\"\r\n".contains(&byte) => Ok(Some(byte)),
        _ => Err(Failure::settings("expected one ASCII character, or tab").during(key.name)),
    }
}

/// Those of `keys` that are set, for a fingerprint. Jobs that set none keep theirs.
pub fn changed(settings: &Settings, keys: &[Key]) -> Vec<String> {
    let is_set = |key: &&Key| settings.verbatim(key).is_some_and(|it| Some(it) != key.default);
    let text = |key: &Key| format!("{}={}", key.name, settings.verbatim(key).unwrap_or_default());
    keys.iter().filter(is_set).map(text).collect()
}
