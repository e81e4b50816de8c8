//! What a job runs.

use bson::{Document, doc};
use serde::{Deserialize, Serialize};

use super::{Programs, Python, PythonFunctions, hadoop};
use crate::{
    Failure, Result, json,
    settings::{Settings, keys, values},
    text,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Code {
    /// Documents pass through as they are.
    Copy,
    JavaScript {
        name: String,
        source: String,
        scope: Document,
    },
    Native {
        mapper: String,
        reducer: Option<String>,
    },
    Programs(Box<Programs>),
    Python(Python),
    Pig(PigPart),
}

/// What one stage runs of a Pig script. Workers compile the script again to find it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PigPart {
    pub script: String,
    /// The JavaScript that it registers, by the path that it gives.
    pub files: Document,
    pub part: String,
    /// When it was compiled, in milliseconds.
    pub now: i64,
}

impl Code {
    pub(super) fn parse(settings: &Settings) -> Result<Self> {
        let pig = |part| {
            let (script, files) =
                (settings.given(&keys::PIG).unwrap_or_default().into(), &keys::PIG_FILES);
            let now = settings.get(&keys::PIG_TIME, values::count)? as i64;
            settings
                .get(files, json::parse_relaxed)
                .map(|files| Self::Pig(PigPart { script, files, part, now }))
        };
        let (python, pig) =
            (Python::parse(settings)?, settings.optional(&keys::PIG_PART, values::text)?.map(pig));
        let rest = settings.filtered(|name| python.is_none() || name != keys::SCRIPT_FILE.name);
        match (python, pig, Self::parse_other(&rest)?) {
            (None, None, code) => Ok(code),
            (Some(python), None, Self::Copy) => Ok(Self::Python(python)),
            (None, Some(pig), Self::Copy) => pig,
            _ => Err(Failure::settings("the job has both Python or Pig and other code; keep one")),
        }
    }

    fn parse_other(settings: &Settings) -> Result<Self> {
        let file = settings.optional(&keys::SCRIPT_FILE, values::text)?;
        let native = |key| settings.optional(key, |name| hadoop::function(name, settings));
        let (mapper, reducer, _) =
            (native(&keys::MAPPER)?, native(&keys::REDUCER)?, native(&keys::COMBINER)?);
        let problem = match (
            settings.given(&keys::SCRIPT),
            file,
            mapper,
            reducer,
            Programs::parse(settings)?,
        ) {
            (None, None, None, None, None) => return Ok(Self::Copy),
            (None, None, None, None, Some(programs)) => {
                return Ok(Self::Programs(Box::new(programs)));
            }
            (None, None, Some(mapper), reducer, None) => {
                return Ok(Self::Native { mapper, reducer });
            }
            (Some(source), file, None, None, None) => {
                let (name, scope) = (
                    file.unwrap_or("script".into()),
                    settings.get(&keys::SCOPE, json::parse_relaxed)?,
                );
                return Ok(Self::JavaScript { name, source: source.into(), scope });
            }
            (.., Some(_)) => {
                "the job has both streaming programs and a script or native function; keep one"
                    .into()
            }
            (None, Some(file), ..) => {
                format!("the script {file} is empty, or was not sent in shardmill.script")
            }
            (None, None, None, Some(_), _) => {
                "mongo.job.reducer is set, so mongo.job.mapper must be too".into()
            }
            (Some(_), ..) => {
                "the job has both a script and a native mongo.job.mapper or reducer; keep one"
                    .into()
            }
        };
        Err(Failure::settings(problem))
    }

    /// `None` until a worker has loaded it.
    pub fn has_reduce(&self) -> Option<bool> {
        match self {
            Self::Copy => Some(false),
            Self::Native { reducer, .. } => Some(reducer.is_some()),
            Self::Programs(programs) => Some(programs.reducer.is_some()),
            Self::Python(Python {
                functions: PythonFunctions::Pickled { has_reduce, .. }, ..
            }) => Some(*has_reduce),
            Self::Pig(_) => Some(true),
            Self::JavaScript { .. } | Self::Python(_) => None,
        }
    }

    pub(super) fn word(&self) -> String {
        match self {
            Self::Copy => "copy".into(),
            Self::JavaScript { .. } => "JavaScript".into(),
            Self::Native { mapper, reducer } => reducer.as_ref().unwrap_or(mapper).clone(),
            Self::Programs(_) => "programs".into(),
            Self::Python(_) => "Python".into(),
            Self::Pig(_) => "Pig".into(),
        }
    }

    pub fn programs(&self) -> Option<&Programs> {
        if let Self::Programs(programs) = self { Some(programs) } else { None }
    }

    /// Whether it runs with the worker's own rights, and so needs the worker's consent.
    pub fn executes(&self) -> bool {
        matches!(self, Self::Programs(_) | Self::Python(_))
    }

    pub fn native_reducer(&self) -> Option<&str> {
        if let Self::Native { reducer, .. } = self { reducer.as_deref() } else { None }
    }

    /// Whether its results are updates, whatever `mongo.output.mode` says.
    pub(super) fn makes_updates(&self, reducers: Option<u64>) -> bool {
        let reduces = reducers != Some(0);
        match self.programs() {
            Some(programs) => {
                programs
                    .reducer
                    .as_ref()
                    .filter(|_| reduces)
                    .unwrap_or(&programs.mapper)
                    .writes_updates
            }
            None => reduces && self.native_reducer() == Some(hadoop::TREASURY_UPDATE),
        }
    }

    /// Its part of a job's fingerprint.
    pub(super) fn identity(&self) -> Document {
        match self {
            Self::Copy => doc! {},
            Self::JavaScript { source, scope, .. } => {
                let mut identity = doc! {"script": source.replace("\r\n", "\n").trim()};
                identity.extend((!scope.is_empty()).then(|| ("scope".to_owned(), scope.into())));
                identity
            }
            Self::Native { mapper, reducer } => doc! {"mapper": mapper, "reducer": reducer},
            Self::Programs(programs) => programs.identity(),
            Self::Python(python) => doc! {"python": python.hash() as i64},
            Self::Pig(pig) => {
                doc! {"pig": text::without_secrets(&pig.script), "files": &pig.files, "part": &pig.part}
            }
        }
    }
}
