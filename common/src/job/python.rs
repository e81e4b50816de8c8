//! Job code as pickled Python functions, which only a worker's Python processes unpickle.

use bson::{Binary, spec::BinarySubtype};
use serde::{Deserialize, Serialize};

use crate::{
    Result,
    settings::{Settings, keys, values},
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Python {
    pub functions: Binary,
    /// Such as `3.12`. A function's bytecode means nothing to another version.
    pub version: String,
    pub has_reduce: bool,
    /// The most documents in a call, if map takes lists of them.
    pub batch_documents: Option<u64>,
}

impl Python {
    pub(super) fn parse(settings: &Settings) -> Result<Option<Self>> {
        let pickle = |text: &str| {
            Binary::from_base64(text, BinarySubtype::Generic).map_err(|_| "expected a pickle in base64".to_owned())
        };
        let Some(functions) = settings.optional(&keys::PYTHON, pickle)? else { return Ok(None) };
        Ok(Some(Self {
            functions,
            version: settings.get(&keys::PYTHON_VERSION, values::job_name)?,
            has_reduce: settings.get(&keys::PYTHON_REDUCES, values::boolean)?,
            batch_documents: settings.optional(&keys::PYTHON_BATCH, |text| values::count_in(text, 1, 1_000_000))?,
        }))
    }
}
