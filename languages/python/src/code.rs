//! A job's Python, as it travels to workers. Only their Python processes look into it.

use bson::{Binary, Document, spec::BinarySubtype};
use serde::{Deserialize, Serialize};
use shardmill_common::{
    Failure, Result,
    job::CodeRole,
    json,
    settings::{Settings, keys, values},
};
use shardmill_subprocess::is_inside_folder;
use xxhash_rust::xxh3::xxh3_64;

const MAX_BATCH_DOCUMENTS: u64 = 1_000_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PythonCode {
    pub functions: PythonFunctions,
    /// The source of the job's own modules, by their paths.
    pub modules: Document,
    /// The most documents in a call, if map takes lists of them.
    pub batch_documents: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum PythonFunctions {
    Pickled {
        pickle: Binary,
        /// Such as `3.12`. A function's bytecode means nothing to another version.
        version: String,
        has_reduce: bool,
    },
    Module {
        name: String,
        source: String,
    },
}

impl PythonCode {
    pub fn parse(settings: &Settings, role: CodeRole) -> Result<Option<Self>> {
        let pickle = settings.optional(&keys::PYTHON, parse_pickle)?;
        let functions = match (pickle, settings.given(&keys::PYTHON_SOURCE)) {
            (None, None) => return Ok(None),
            (Some(pickle), None) => PythonFunctions::Pickled {
                pickle,
                version: settings.get(&keys::PYTHON_VERSION, values::job_name)?,
                has_reduce: settings.get(&keys::PYTHON_REDUCES, values::boolean)?,
            },
            (None, Some(source)) => {
                let file = settings.optional(&keys::SCRIPT_FILE, values::text)?;
                let name = file.unwrap_or("job.py".into());
                PythonFunctions::Module { name, source: for_role(source, role) }
            }
            (Some(_), Some(_)) => {
                return Err(Failure::settings("the job has Python both pickled and as source"));
            }
        };
        let parse_batch = |text: &str| values::count_in(text, 1, MAX_BATCH_DOCUMENTS);
        let batch_documents = settings.optional(&keys::PYTHON_BATCH, parse_batch)?;
        let modules = settings.get(&keys::PYTHON_MODULES, parse_modules)?;
        Ok(Some(Self { functions, modules, batch_documents }))
    }

    /// Tells one piece of code from another. It is part of stored fingerprints.
    pub fn hash(&self) -> u64 {
        match &self.functions {
            PythonFunctions::Pickled { pickle, .. } => xxh3_64(&pickle.bytes),
            PythonFunctions::Module { source, .. } => xxh3_64(source.as_bytes()),
        }
    }

    /// The same for its modules, if it has any.
    pub fn modules_hash(&self) -> Option<u64> {
        self.modules.to_vec().ok().filter(|_| !self.modules.is_empty()).map(|bytes| xxh3_64(&bytes))
    }

    /// The version of Python that it needs, if it needs a certain one.
    pub fn version(&self) -> Option<&str> {
        match &self.functions {
            PythonFunctions::Pickled { version, .. } => Some(version),
            PythonFunctions::Module { .. } => None,
        }
    }

    /// `None` if only running it can tell.
    pub fn has_reduce(&self) -> Option<bool> {
        match self.functions {
            PythonFunctions::Pickled { has_reduce, .. } => Some(has_reduce),
            PythonFunctions::Module { .. } => None,
        }
    }
}

fn parse_pickle(text: &str) -> Result<Binary, String> {
    let pickle = Binary::from_base64(text, BinarySubtype::Generic);
    pickle.map_err(|_| "expected a pickle in base64".to_owned())
}

fn parse_modules(text: &str) -> Result<Document, String> {
    let modules = json::parse_relaxed(text)?;
    for (path, source) in &modules {
        if !is_inside_folder(path) || !path.ends_with(".py") || source.as_str().is_none() {
            return Err(format!(
                "expected a relative path to a .py file and its text, but found {path:?}"
            ));
        }
    }
    Ok(modules)
}

/// Only running a module shows what it defines, so it gets a last line that refuses a function
/// which would never be called. That line is part of stored fingerprints, and must not change.
fn for_role(source: &str, role: CodeRole) -> String {
    match role.forbidden() {
        Some((function, why)) => {
            format!("{source}\nif '{function}' in globals(): raise NameError('{why}')")
        }
        None => source.into(),
    }
}
