//! What can be told from a script's text, without running it.

mod fields;
mod fold;
mod functions;
mod state;
mod tokens;
mod tree;

use std::collections::BTreeSet;

pub use fields::likely_fields;
use shardmill_languages::Fold;
pub use state::VariableUse;
pub use tokens::{is_blank, mentions, starts_as_function};

use self::functions::Definitions;

/// What a script's syntax tree shows. A script that has none shows nothing.
#[derive(Default)]
pub struct ScriptFacts {
    pub map: VariableUse,
    pub reduce: VariableUse,
    pub finalize: VariableUse,
    /// The text of the function that is defined last under the name `reduce`, and its fold.
    pub proven_reduce: Option<(String, Fold)>,
}

/// `source` must be one that QuickJS has compiled, which bounds the nesting of its brackets.
pub fn analyze(source: &str) -> ScriptFacts {
    let facts = tree::with_tree(source, |tree| {
        let definitions = Definitions::collect(tree);
        let [map, reduce, finalize] =
            ["map", "reduce", "finalize"].map(|role| state::variable_use(&definitions, role));
        // What a partial call leaves in these could be seen from outside.
        let observed: BTreeSet<_> = map.read_first.union(&finalize.read_first).cloned().collect();
        let proven_reduce = definitions.of_role("reduce").last().and_then(|function| {
            let fold = fold::prove(tree, *function)?;
            let text = function.span().source_text(source);
            reduce.assigned.is_disjoint(&observed).then(|| (text.to_owned(), fold))
        });
        ScriptFacts { map, reduce, finalize, proven_reduce }
    });
    facts.unwrap_or_default()
}
