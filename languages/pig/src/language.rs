//! Pig among the languages.

use std::collections::BTreeMap;

use bson::{Document, doc};
use serde::{Deserialize, Serialize};
use shardmill_common::{
    Result, Spec,
    job::{Code, CodeRole, Operator, ParsedCode},
    json,
    settings::{Key, Settings, keys, values},
    text,
};
use shardmill_java::{FunctionCaller, JavaHost};
use shardmill_languages::{Language, Runtime, TaskEnvironment};

use crate::{
    program::Program,
    runtime::PigRuntime,
    surroundings::{FUNCTION_PREFIX, Needed},
};

const NAME: &str = "pig";

/// The host runs the functions of jars and Python files.
#[derive(Default)]
pub struct Pig(pub JavaHost);

/// What one mapper or reducer runs of a script, as it travels to workers.
#[derive(Serialize, Deserialize)]
struct PigCode {
    script: String,
    /// What the script needs from outside, by [`Needed::name`].
    files: Document,
    fragment: String,
    /// When the script was compiled, in milliseconds.
    now: i64,
    /// For functions in Java.
    #[serde(default)]
    settings: BTreeMap<String, String>,
}

impl PigCode {
    fn parse(settings: &Settings) -> Result<Option<Self>> {
        let Some(fragment) = settings.optional(&keys::PIG_PART, values::text)? else {
            return Ok(None);
        };
        Ok(Some(Self {
            script: settings.given(&keys::PIG).unwrap_or_default().into(),
            files: settings.get(&keys::PIG_FILES, json::parse_relaxed)?,
            fragment,
            now: settings.get(&keys::PIG_TIME, values::count)? as i64,
            settings: settings.for_job_code(),
        }))
    }

    fn identity(&self) -> Document {
        let script = text::without_secrets(&self.script);
        doc! {"pig": script, "files": &self.files, "part": &self.fragment}
    }

    fn compile(&self) -> Result<Program> {
        let find = |needed: &Needed| Ok(self.files.get_str(needed.name()).ok().map(Into::into));
        Program::compile("the Pig script", &self.script, self.now, &find)
    }
}

impl Language for Pig {
    fn name(&self) -> &'static str {
        NAME
    }

    fn keys(&self) -> &'static [Key] {
        &[keys::PIG_PART]
    }

    fn parse(&self, settings: &Settings, _role: CodeRole) -> Result<Option<ParsedCode>> {
        let Some(pig) = PigCode::parse(settings)? else { return Ok(None) };
        let code = Code {
            language: NAME.into(),
            spec: Spec::new(&pig)?,
            label: "Pig".into(),
            has_reduce: Some(true),
            inherits_from_input: false,
            assumes_utc: false,
        };
        let needs_java = pig.files.keys().any(|name| name.starts_with(FUNCTION_PREFIX));
        let requirements = if needs_java { JavaHost::requirements() } else { Vec::new() };
        Ok(Some(ParsedCode {
            code,
            identity: pig.identity(),
            requirements,
            ..ParsedCode::default()
        }))
    }

    fn describe_conflict(&self, _other: &str) -> String {
        "Python or Pig and other code".into()
    }

    fn load(
        &self,
        code: &Code,
        _operator: &Operator,
        environment: TaskEnvironment,
    ) -> Result<Box<dyn Runtime>> {
        let pig: PigCode = code.spec.decode()?;
        let program = pig.compile()?;
        let java =
            FunctionCaller::new(self.0.clone(), program.java_files()?, pig.settings, &environment);
        Ok(Box::new(PigRuntime::load(program, pig.fragment, java, &environment)?))
    }
}
