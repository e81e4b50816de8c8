//! Hadoop's jobs among the languages.

use shardmill_common::{
    Result, Spec,
    capability::Capabilities,
    ids::JobId,
    job::{Code, CodeRole, Operator, ParsedCode, cannot_commit_by_task, commits_by_task},
    settings::{Key, Settings, keys},
};
use shardmill_languages::{Language, Runtime, TaskEnvironment};

use crate::{code::HadoopJob, host::JavaHost, runtime::HadoopRuntime};

const NAME: &str = "java";

#[derive(Default)]
pub struct Java(pub JavaHost);

impl Language for Java {
    fn name(&self) -> &'static str {
        NAME
    }

    fn keys(&self) -> &'static [Key] {
        &[keys::JAVA_JOB]
    }

    fn parse(&self, settings: &Settings, _role: CodeRole) -> Result<Option<ParsedCode>> {
        let parse =
            |text: &str| serde_json::from_str::<HadoopJob>(text).map_err(|it| it.to_string());
        let Some(job) = settings.optional(&keys::JAVA_JOB, parse)? else { return Ok(None) };
        if commits_by_task(settings)? {
            return Err(cannot_commit_by_task("a Java mapper cannot be stopped between batches"));
        }
        let code = Code {
            language: NAME.into(),
            spec: Spec::new(&job)?,
            label: "Java".into(),
            has_reduce: Some(job.reducers > 0),
            inherits_from_input: false,
            assumes_utc: false,
        };
        Ok(Some(ParsedCode {
            code,
            identity: job.identity(),
            requirements: JavaHost::requirements(),
            map_makes_updates: job.makes_updates,
            is_documents_only: true,
            ..ParsedCode::default()
        }))
    }

    fn runs_in_worker(&self) -> bool {
        false
    }

    fn add_capabilities(&self, capabilities: &mut Capabilities) {
        self.0.add_capabilities(capabilities);
    }

    fn load(
        &self,
        code: &Code,
        _operator: &Operator,
        environment: TaskEnvironment,
    ) -> Result<Box<dyn Runtime>> {
        Ok(Box::new(HadoopRuntime::load(code.spec.decode()?, self.0.clone(), environment)?))
    }

    fn release(&self, job: JobId) {
        self.0.release(job);
    }

    fn trim(&self, free_slots: usize) {
        self.0.trim(free_slots);
    }
}
