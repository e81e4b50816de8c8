//! All that is learnt from a job's script without running it, on the coordinator as on a worker.

use std::collections::BTreeSet;

use bson::{Bson, Document};
use rquickjs::Ctx;

use crate::{
    analysis::{self, Definitions, ScriptFacts},
    compiled::{JsProgram, Lowered, Refusal, lower},
    engine,
    script::Script,
};

/// A program, or the construct that prevents one and where that is.
pub type Compilation = Result<JsProgram, String>;

pub struct Study {
    pub facts: ScriptFacts,
    pub map: Compilation,
    /// Of reduce and finalize, which share their variables. `None` if the tree shows no reduce.
    pub reduce: Option<Compilation>,
}

impl Study {
    /// `script` must be one that QuickJS can parse. `stored` is what `system.js` holds.
    pub fn of(ctx: &Ctx, script: &Script, stored: &Document) -> Self {
        let whole = stored_functions(ctx, script, stored) + &script.source;
        let mut provided: BTreeSet<_> = stored.keys().chain(script.scope.keys()).cloned().collect();
        provided.insert("settings".into());
        let explain = |Refusal { construct, span }| match (span.start as usize
            + script.source.len())
        .checked_sub(whole.len())
        {
            _ if span.is_empty() => construct,
            Some(at) => {
                let line = script.source[..at].matches('\n').count() + 1;
                format!("{construct} ({}, line {line})", script.name)
            }
            None => format!("{construct} (in a function of scope or system.js)"),
        };
        let study = analysis::with_definitions(&whole, |definitions| {
            let facts = ScriptFacts::of(definitions);
            let (map, reduce) = compile(definitions, &facts, &provided);
            Self { facts, map: map.map_err(explain), reduce: reduce.map(|it| it.map_err(explain)) }
        });
        study.unwrap_or_else(|| Self {
            facts: ScriptFacts::default(),
            map: Err("its syntax, or very deep nesting".into()),
            reduce: None,
        })
    }
}

fn compile(
    definitions: &Definitions,
    facts: &ScriptFacts,
    provided: &BTreeSet<String>,
) -> (Lowered<JsProgram>, Option<Lowered<JsProgram>>) {
    // Compiled code sets its scratch variables where the other side, in QuickJS, would not see.
    let lower_apart = |roles: &[&'static str], read_elsewhere: &BTreeSet<String>| {
        let program = lower(definitions, provided, roles)?;
        match program.scratch.iter().find(|name| read_elsewhere.contains(*name)) {
            Some(name) => Err(Refusal {
                construct: format!("the variable {name}, which map and reduce share"),
                span: Default::default(),
            }),
            None => Ok(program),
        }
    };
    let map = lower_apart(&["map"], &(&facts.reduce.read_first | &facts.finalize.read_first));
    let mut roles = vec!["reduce", "finalize"];
    roles.retain(|role| !definitions.of_role(role).is_empty());
    (map, roles.contains(&"reduce").then(|| lower_apart(&roles, &facts.map.read_first)))
}

/// Definitions of the functions of the script's scope and of `system.js`, which it may call.
pub fn stored_functions(ctx: &Ctx, script: &Script, stored: &Document) -> String {
    let mut definitions = String::new();
    for (name, value) in script.scope.iter().filter(|it| !stored.contains_key(it.0)).chain(stored) {
        let Bson::JavaScriptCode(code) = value else { continue };
        let definition = format!("{name} = ({}\n);\n", code.trim_end().trim_end_matches(';'));
        if engine::compile(ctx, name, &definition).is_ok() {
            definitions += &definition;
        }
    }
    definitions
}
