//! Notices a script that passes something from one call to another in a variable.
//!
//! On the server, one operation has one set of globals. Here each task has its own, and map and
//! reduce run in different tasks. The syntax tree says which variables a function may depend on.
//! Whether a task changes those is seen by comparing them before and after, since it may do so
//! through any other name.

use std::collections::{BTreeMap, BTreeSet};

use rquickjs::Ctx;
use shardmill_common::{Failure, Result};
use xxhash_rust::xxh3::xxh3_64;

use crate::{analysis::ScriptFacts, realm};

pub struct SharedState {
    facts: ScriptFacts,
    /// A hash of each global that matters, as it was before the task began. `None` if it did not
    /// exist.
    before_task: BTreeMap<String, Option<u64>>,
}

impl SharedState {
    pub fn new(facts: ScriptFacts) -> Self {
        Self { facts, before_task: BTreeMap::new() }
    }

    pub fn note_before_task(&mut self, ctx: &Ctx) {
        let ScriptFacts { map, reduce, finalize, .. } = &self.facts;
        for name in [map, reduce, finalize].into_iter().flat_map(|it| &it.read_first) {
            self.before_task.insert(name.clone(), hash_of(ctx, name));
        }
    }

    fn changed_by_task(&self, ctx: &Ctx) -> impl Iterator<Item = &String> {
        let has_changed = |(name, before): &(&String, &Option<u64>)| hash_of(ctx, name) != **before;
        self.before_task.iter().filter(has_changed).map(|(name, _)| name)
    }

    /// Fails if map has left something that reduce or finalize may read. Otherwise it returns a
    /// warning for each variable that map carries from one document to the next.
    pub fn check_after_map(&self, ctx: &Ctx, is_reduced: bool) -> Result<Vec<String>> {
        let ScriptFacts { map, reduce, finalize, .. } = &self.facts;
        let mut changed: BTreeSet<_> = map.assigned.intersection(&map.enclosed).collect();
        changed.extend(self.changed_by_task(ctx));

        for name in changed.iter().filter(|_| is_reduced) {
            // Reading one that only map makes is an error in itself, and is known for certain then.
            let is_elsewhere_too = self.before_task.get(*name).is_some_and(Option::is_some);
            for (role, reader) in [("reduce", reduce), ("finalize", finalize)] {
                let reads_quietly = is_elsewhere_too
                    || reader.probed.contains(*name)
                    || reader.enclosed.contains(*name);
                let is_from_reduce = role == "finalize" && reduce.assigned.contains(*name);
                if reader.read_first.contains(*name) && reads_quietly && !is_from_reduce {
                    return Err(not_passed_on(name, role));
                }
            }
        }
        // One that is assigned may be back at its first value by chance.
        changed.extend(&map.assigned);
        changed.retain(|name| map.read_first.contains(*name));
        Ok(changed.into_iter().map(|name| carried_over(name, "map", "document")).collect())
    }

    /// A warning for each variable that reduce or finalize carries from one key to the next.
    pub fn warnings_after_reduce(&self, ctx: &Ctx) -> Vec<String> {
        let ScriptFacts { reduce, finalize, .. } = &self.facts;
        let mut warnings = Vec::new();
        for name in &reduce.read_first {
            if reduce.assigned.contains(name) || finalize.assigned.contains(name) {
                warnings.push(carried_over(name, "reduce", "key"));
            }
        }
        for name in finalize.read_first.intersection(&finalize.assigned) {
            warnings.push(carried_over(name, "finalize", "key"));
        }
        // An object can be changed without any assignment to its variable.
        for name in self.changed_by_task(ctx) {
            if !reduce.assigned.contains(name) && !finalize.assigned.contains(name) {
                let role = if reduce.read_first.contains(name) { "reduce" } else { "finalize" };
                warnings.push(carried_over(name, role, "key"));
            }
        }
        warnings
    }

    /// Explains a variable that reduce or finalize has not found, if map would have made it.
    pub fn explain(&self, failure: Failure) -> Failure {
        let is_missed =
            |name: &&String| failure.message.contains(&format!(": {name} is not defined"));
        match self.facts.map.assigned.iter().find(is_missed) {
            Some(name) => failure.advise(not_passed_on(name, "this function")),
            None => failure,
        }
    }
}

/// `name` is an identifier, or else a property of the global object.
fn hash_of(ctx: &Ctx, name: &str) -> Option<u64> {
    // A getter may throw. It then counts as unchanged.
    let description = realm::ask::<Option<String>>(ctx, "describeGlobal", (name,))??;
    Some(xxh3_64(description.as_bytes()))
}

fn not_passed_on(name: &str, reader: &str) -> Failure {
    Failure::job_code(format!(
        "map changes the variable {name}, and {reader} reads it, but they run in different tasks \
         that share no variables; emit what it needs, or compute that in an earlier stage"
    ))
}

fn carried_over(name: &str, role: &str, unit: &str) -> String {
    format!(
        "{role} carries the variable {name} from one {unit} to the next, but each task starts \
         with its own; unless it is only a cache, the result depends on how the work was divided"
    )
}
