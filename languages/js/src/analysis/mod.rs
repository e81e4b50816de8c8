//! What can be told from a script's text, without running it.

mod fields;
mod fold;
mod functions;
mod state;
mod tree;

use std::collections::BTreeSet;

pub use functions::Definitions;
use shardmill_languages::Fold;
pub use state::SharedVariables;
pub use tree::{AnyFunction, Tree, Variable, with_tree};

/// What a script's syntax tree shows. A script that has none shows nothing.
#[derive(Default)]
pub struct ScriptFacts {
    pub map: SharedVariables,
    pub reduce: SharedVariables,
    pub finalize: SharedVariables,
    /// The text of the function that is defined last under the name `map`, and all the fields that
    /// it can read.
    pub proven_fields: Option<(String, Vec<String>)>,
    /// The same for `reduce`, and its fold.
    pub proven_reduce: Option<(String, Fold)>,
}

/// `source` must be one that QuickJS has compiled, which bounds the nesting of its brackets.
pub fn with_definitions<T: Send>(
    source: &str,
    look: impl FnOnce(&Definitions) -> T + Send,
) -> Option<T> {
    with_tree(source, |tree| look(&Definitions::collect(tree)))
}

impl ScriptFacts {
    pub fn of(definitions: &Definitions) -> Self {
        let tree = definitions.tree;
        let text_of = |function: AnyFunction| tree.text_of(function).to_owned();
        let [map, reduce, finalize] =
            ["map", "reduce", "finalize"].map(|role| state::variable_use(definitions, role));
        let proven_fields = definitions
            .of_role("map")
            .last()
            .and_then(|&function| Some((text_of(function), fields::fields_read(tree, function)?)));
        // What a partial call leaves in these could be seen from outside.
        let observed: BTreeSet<_> = map.read_first.union(&finalize.read_first).cloned().collect();
        let proven_reduce = definitions.of_role("reduce").last().and_then(|&function| {
            let fold = fold::prove(tree, function)?;
            reduce.assigned.is_disjoint(&observed).then(|| (text_of(function), fold))
        });
        Self { map, reduce, finalize, proven_fields, proven_reduce }
    }
}
