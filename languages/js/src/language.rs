//! JavaScript among the languages.

use shardmill_common::{
    Failure, Result, Spec,
    job::{Code, CodeRole, Operator, ParsedCode},
    plan::CodeContext,
    settings::{Key, Settings, keys},
};
use shardmill_languages::{CodeAnalysis, Language, Runtime, TaskEnvironment};

use crate::{
    engine,
    limits::Limits,
    runtime::ScriptRuntime,
    script::{NAME, Script},
    study::{Compilation, Study},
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

    fn analyze(&self, code: &Code, context: &CodeContext) -> CodeAnalysis {
        let study = || {
            let script: Script = code.spec.decode()?;
            engine::new_context(&Limits::none())?.with(|ctx| {
                engine::compile(&ctx, &script.name, &script.source)?;
                Ok::<_, Failure>(Study::of(&ctx, &script, &context.stored))
            })
        };
        let Ok(Study { facts, map, reduce }) = study() else { return CodeAnalysis::default() };
        let mut compilation = vec![describe(&map, "map")];
        compilation.extend(reduce.map(|it| describe(&it, "reduce")));
        CodeAnalysis {
            fields: facts.proven_fields.map(|(_, names)| names),
            fold: facts.proven_reduce.map(|(_, fold)| fold),
            compilation,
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

fn describe(compilation: &Compilation, role: &str) -> String {
    match compilation {
        Ok(program) => {
            let roles = program.sources.iter().filter(|function| function.is_role);
            let names: Vec<_> = roles.map(|function| function.name.as_str()).collect();
            format!("compiles {}", names.join(" and "))
        }
        Err(construct) => {
            format!("runs {role} in QuickJS, which is slower, because of {construct}")
        }
    }
}
