//! Finds, in a script's text, what QuickJS would do otherwise than the server's engine.
//!
//! Most differences make the job fail, and so need no search. These would change its result.

use bson::{Bson, Document};
use oxc_ast::ast::{Argument, CallExpression, Expression, NewExpression};
use oxc_ast_visit::{Visit, walk};
use shardmill_common::Result;

use crate::{
    analysis::{self, AnyFunction, Definitions},
    engine,
    limits::Limits,
    script::Script,
    study::stored_functions,
};

/// Globals that the server lacks, or has another kind of.
const OTHER_GLOBALS: [&str; 6] = ["Map", "Reflect", "atob", "btoa", "version", "settings"];

/// What the script uses that may make its result differ from the server's. `stored` is what
/// `system.js` holds.
pub fn possible_difference(script: &Script, stored: &Document) -> Result<Option<String>> {
    let stored = named_by(script, stored);
    let whole = engine::new_context(&Limits::none())?.with(|ctx| {
        engine::compile(&ctx, &script.name, &script.source)?;
        Result::<_>::Ok(stored_functions(&ctx, script, &stored) + &script.source)
    })?;
    if whole.contains("toLocale") {
        return Ok(Some("a toLocale… method".into()));
    }
    if whole.contains("RegExp.") && whole.contains(".replace") {
        return Ok(Some("RegExp.$1 or its like, together with replace".into()));
    }
    let search = |definitions: &Definitions| search_tree(definitions, &script.scope);
    Ok(analysis::with_definitions(&whole, search).unwrap_or(Some("very deep nesting".into())))
}

/// The stored values whose names stand in the script, in its scope or in each other.
fn named_by(script: &Script, stored: &Document) -> Document {
    let mut named = Document::new();
    let mut texts = vec![script.source.clone(), script.scope.to_string()];
    while let Some(text) = texts.pop() {
        for (name, value) in stored {
            if !named.contains_key(name) && text.contains(name) {
                named.insert(name, value);
                if let Bson::JavaScriptCode(code) = value {
                    texts.push(code.clone());
                }
            }
        }
    }
    named
}

fn search_tree(definitions: &Definitions, scope: &Document) -> Option<String> {
    let tree = definitions.tree;
    for role in ["map", "reduce", "finalize"] {
        if let Some(AnyFunction::Arrow(_)) = definitions.of_role(role).last() {
            return Some(format!("an arrow function as {role}"));
        }
    }
    for name in OTHER_GLOBALS {
        if tree.mentions(name) && !tree.defines(name) && !scope.contains_key(name) {
            return Some(format!("the global {name}"));
        }
    }
    let mut conversions = IdConversions::default();
    conversions.visit_program(tree.program);
    conversions.is_found.then(|| "ObjectId(…) of what may be an ObjectId already".into())
}

#[derive(Default)]
struct IdConversions {
    is_found: bool,
}

impl IdConversions {
    fn note(&mut self, callee: &Expression, arguments: &[Argument]) {
        let Some(argument) = arguments.first().and_then(Argument::as_expression) else { return };
        let is_text = matches!(
            argument,
            Expression::StringLiteral(_)
                | Expression::TemplateLiteral(_)
                | Expression::BinaryExpression(_)
        );
        self.is_found |= callee.is_specific_id("ObjectId") && !is_text;
    }
}

impl<'a> Visit<'a> for IdConversions {
    fn visit_call_expression(&mut self, call: &CallExpression<'a>) {
        self.note(&call.callee, &call.arguments);
        walk::walk_call_expression(self, call);
    }

    fn visit_new_expression(&mut self, call: &NewExpression<'a>) {
        self.note(&call.callee, &call.arguments);
        walk::walk_new_expression(self, call);
    }
}

#[cfg(test)]
mod tests {
    use bson::doc;

    use super::*;
    use crate::tests::script;

    fn difference(body: &str, stored: &Document) -> Option<String> {
        possible_difference(&script(&format!("function map() {{ {body} }}")), stored).unwrap()
    }

    #[test]
    fn only_the_servers_own_globals_count() {
        assert_eq!(difference("new Map()", &doc! {}).unwrap(), "the global Map");
        assert_eq!(difference("var version = 1; emit(version, this.Map)", &doc! {}), None);
    }

    #[test]
    fn only_the_stored_functions_that_it_can_reach_count() {
        let code = |text: &str| Bson::JavaScriptCode(text.into());
        let stored = doc! {
            "inner": code("function (date) { return date.toLocaleString(); }"),
            "outer": code("function (date) { return inner(date); }"),
        };
        assert_eq!(difference("emit(1, 1)", &stored), None);
        assert!(difference("emit(outer(this.at), 1)", &stored).is_some());
    }
}
