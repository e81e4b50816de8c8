//! Python among the languages.

use std::{path::Path, sync::Arc};

use bson::doc;
use shardmill_common::{
    Failure, Result, Spec,
    capability::{Capabilities, Requirement},
    ids::JobId,
    job::{Code, CodeRole, Operator, ParsedCode},
    settings::{Key, Settings, keys},
};
use shardmill_languages::{Language, Runtime, TaskEnvironment};
use shardmill_subprocess::ExecConsent;

use crate::{
    code::PythonCode, interpreter::Interpreter, process::PythonPool, runtime::PythonRuntime,
};

/// The name of the language.
pub const NAME: &str = "python";
/// The capability whose value is the version of a worker's Python.
pub const PYTHON_CAPABILITY: &str = "python";

#[derive(Default)]
pub struct Python {
    consent: ExecConsent,
    interpreter: Option<Interpreter>,
    pool: Arc<PythonPool>,
}

impl Python {
    /// Fails if `program` was named by the operator, and is no Python.
    pub async fn for_worker(allow_exec: bool, program: Option<&Path>) -> Result<Self> {
        let interpreter = match program {
            Some(program) if allow_exec => Interpreter::find(program).await?,
            _ => None,
        };
        Ok(Self { consent: ExecConsent { is_given: allow_exec }, interpreter, ..Self::default() })
    }
}

impl Language for Python {
    fn name(&self) -> &'static str {
        NAME
    }

    fn keys(&self) -> &'static [Key] {
        &[keys::PYTHON, keys::PYTHON_SOURCE, keys::SCRIPT_FILE]
    }

    fn parse(&self, settings: &Settings, role: CodeRole) -> Result<Option<ParsedCode>> {
        let Some(python) = PythonCode::parse(settings, role)? else { return Ok(None) };
        let code = Code {
            language: NAME.into(),
            spec: Spec::new(&python)?,
            label: "Python".into(),
            has_reduce: python.has_reduce(),
            inherits_from_input: false,
            assumes_utc: false,
        };
        let mut identity = doc! {"python": python.hash() as i64};
        if let Some(hash) = python.modules_hash() {
            identity.insert("modules", hash as i64);
        }
        Ok(Some(ParsedCode {
            code,
            identity,
            requirements: requirements(&python),
            ..ParsedCode::default()
        }))
    }

    fn describe_conflict(&self, _other: &str) -> String {
        "Python or Pig and other code".into()
    }

    fn runs_in_worker(&self) -> bool {
        false
    }

    fn add_capabilities(&self, capabilities: &mut Capabilities) {
        self.consent.add_capability(capabilities);
        if let Some(interpreter) = &self.interpreter {
            capabilities.add(PYTHON_CAPABILITY, [interpreter.version.clone()]);
        }
    }

    fn load(
        &self,
        code: &Code,
        operator: &Operator,
        environment: TaskEnvironment,
    ) -> Result<Box<dyn Runtime>> {
        self.consent.check()?;
        let Some(interpreter) = &self.interpreter else {
            return Err(Failure::refused("this worker runs no Python"));
        };
        let code = code.spec.decode()?;
        Ok(Box::new(PythonRuntime::load(&code, operator, environment, interpreter, &self.pool)?))
    }

    fn release(&self, job: JobId) {
        self.pool.release(job);
    }

    fn trim(&self, free_slots: usize) {
        self.pool.trim(free_slots);
    }
}

fn requirements(python: &PythonCode) -> Vec<Requirement> {
    let any_version = Requirement::new(PYTHON_CAPABILITY, "a --python").granted_by_operator();
    let mut requirements = vec![ExecConsent::requirement(), any_version.clone()];
    if let Some(version) = python.version() {
        requirements.push(Requirement {
            description: format!("Python {version} as its --python"),
            known_prefix: "one has Python".into(),
            ..any_version.with_value(version)
        });
    }
    requirements
}
