//! JavaScript among the languages.

use shardmill_common::{
    Result, Spec,
    job::{Code, CodeRole, Operator, ParsedCode},
    settings::{Key, Settings, keys},
};
use shardmill_languages::{CodeAnalysis, Language, Runtime, TaskEnvironment};

use crate::{
    analysis,
    engine::check_syntax,
    runtime::ScriptRuntime,
    script::{NAME, Script},
    zone,
};

pub struct JavaScript;

impl Language for JavaScript {
    fn name(&self) -> &'static str {
        NAME
    }

    fn keys(&self) -> &'static [Key] {
        &[keys::SCRIPT, keys::SCRIPT_FILE]
    }

    fn parse(&self, settings: &Settings, role: CodeRole) -> Result<Option<ParsedCode>> {
        let Some(script) = Script::parse(settings, role)? else { return Ok(None) };
        let code = Code {
            language: NAME.into(),
            spec: Spec::new(&script)?,
            label: "JavaScript".into(),
            has_reduce: None,
            inherits_from_input: true,
            assumes_utc: script.zone.is_none() && zone::may_use_local_time(&script.source),
        };
        Ok(Some(ParsedCode { code, identity: script.identity(), ..ParsedCode::default() }))
    }

    fn analyze(&self, code: &Code) -> CodeAnalysis {
        let Ok(Script { name, source, .. }) = code.spec.decode() else {
            return CodeAnalysis::default();
        };
        let facts = check_syntax(&name, &source).map(|()| analysis::analyze(&source));
        CodeAnalysis {
            likely_fields: analysis::likely_fields(&source),
            fold: facts.ok().and_then(|facts| facts.proven_reduce).map(|(_, fold)| fold),
        }
    }

    fn load(
        &self,
        code: &Code,
        operator: &Operator,
        environment: TaskEnvironment,
    ) -> Result<Box<dyn Runtime>> {
        Ok(Box::new(ScriptRuntime::load(code.spec.decode()?, operator, &environment)?))
    }
}
