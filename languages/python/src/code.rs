//! Job code in Python, which only a worker's Python processes look into.

use bson::{Binary, spec::BinarySubtype};
use serde::{Deserialize, Serialize};

use crate::{
    Failure, Result,
    settings::{Settings, keys, values},
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Python {
    pub functions: Functions,
    /// The most documents in a call, if map takes lists of them.
    pub batch_documents: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Functions {
    /// `version` is such as `3.12`. A function's bytecode means nothing to another.
    Pickled {
        pickle: Binary,
        version: String,
        has_reduce: bool,
    },
    Module {
        name: String,
        source: String,
    },
}

impl Python {
    pub(super) fn parse(settings: &Settings) -> Result<Option<Self>> {
        let pickle = |text: &str| {
            Binary::from_base64(text, BinarySubtype::Generic)
                .map_err(|_| "expected a pickle in base64".to_owned())
        };
        let functions =
            match (settings.optional(&keys::PYTHON, pickle)?, settings.given(&keys::PYTHON_SOURCE))
            {
                (None, None) => return Ok(None),
                (Some(pickle), None) => Functions::Pickled {
                    pickle,
                    version: settings.get(&keys::PYTHON_VERSION, values::job_name)?,
                    has_reduce: settings.get(&keys::PYTHON_REDUCES, values::boolean)?,
                },
                (None, Some(source)) => {
                    let name = settings
                        .optional(&keys::SCRIPT_FILE, values::text)?
                        .unwrap_or("job.py".into());
                    Functions::Module { name, source: source.into() }
                }
                (Some(_), Some(_)) => {
                    return Err(Failure::settings("the job has Python both pickled and as source"));
                }
            };
        let batch_documents =
            settings.optional(&keys::PYTHON_BATCH, |text| values::count_in(text, 1, 1_000_000))?;
        Ok(Some(Self { functions, batch_documents }))
    }

    /// Tells one piece of code from another.
    pub fn hash(&self) -> u64 {
        xxhash_rust::xxh3::xxh3_64(match &self.functions {
            Functions::Pickled { pickle, .. } => &pickle.bytes,
            Functions::Module { source, .. } => source.as_bytes(),
        })
    }

    /// The version that it needs, if it needs a certain one.
    pub fn version(&self) -> Option<&str> {
        if let Functions::Pickled { version, .. } = &self.functions { Some(version) } else { None }
    }
}
