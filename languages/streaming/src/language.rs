//! Streaming among the languages.

use shardmill_common::{
    Result, Spec,
    capability::Capabilities,
    job::{Code, CodeRole, Operator, ParsedCode},
    settings::{Key, Settings, keys},
};
use shardmill_languages::{Language, Runtime, TaskEnvironment};
use shardmill_subprocess::ExecConsent;

use crate::{programs::Programs, runtime::StreamingRuntime};

/// The name of the language.
pub const NAME: &str = "streaming";

#[derive(Default)]
pub struct Streaming {
    consent: ExecConsent,
}

impl Streaming {
    pub fn for_worker(allow_exec: bool) -> Self {
        Self { consent: ExecConsent { is_given: allow_exec } }
    }
}

impl Language for Streaming {
    fn name(&self) -> &'static str {
        NAME
    }

    fn keys(&self) -> &'static [Key] {
        &[keys::STREAM_MAPPER, keys::STREAM_COMBINER, keys::STREAM_REDUCER]
    }

    fn parse(&self, settings: &Settings, role: CodeRole) -> Result<Option<ParsedCode>> {
        let reducers = [keys::STREAM_REDUCER, keys::STREAM_COMBINER];
        role.refuse_settings(settings, &[keys::STREAM_MAPPER], &reducers)?;
        let Some(programs) = Programs::parse(settings)? else { return Ok(None) };
        let code = Code {
            language: NAME.into(),
            spec: Spec::new(&programs)?,
            label: "programs".into(),
            has_reduce: Some(programs.reducer.is_some()),
            inherits_from_input: false,
            assumes_utc: false,
        };
        Ok(Some(ParsedCode {
            code,
            identity: programs.identity(),
            requirements: vec![ExecConsent::requirement()],
            // A program that was written for Hadoop may count on seeing every key.
            default_reducers: Some(1),
            default_shape: None,
            map_makes_updates: programs.mapper.output.has_updates,
            reduce_makes_updates: programs.reducer.map(|reducer| reducer.output.has_updates),
            is_documents_only: true,
            warnings: Vec::new(),
        }))
    }

    fn describe_conflict(&self, _other: &str) -> String {
        "streaming programs and a script or native function".into()
    }

    fn runs_in_worker(&self) -> bool {
        false
    }

    fn add_capabilities(&self, capabilities: &mut Capabilities) {
        self.consent.add_capability(capabilities);
    }

    fn load(
        &self,
        code: &Code,
        _operator: &Operator,
        environment: TaskEnvironment,
    ) -> Result<Box<dyn Runtime>> {
        self.consent.check()?;
        Ok(Box::new(StreamingRuntime::load(code.spec.decode()?, environment)?))
    }
}
