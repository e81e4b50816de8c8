//! Proves that a reducer is a [`Fold`], by running it on symbols in place of values.
//!
//! The body of a loop over the values is run once, for "any value". A variable that it leaves as
//! "what it was, plus this value" is the sum of all values once the loop has ended, and likewise
//! for a minimum and a maximum. Whatever is not understood ends the proof, so every function here
//! returns `None` for a construct that it does not know.

mod expressions;
mod memory;
mod statements;
#[cfg(test)]
mod tests;

use shardmill_languages::Fold;

use self::memory::{Memory, Part, Symbolic};
use super::tree::{AnyFunction, Tree};

struct Prover<'t, 'a> {
    tree: &'t Tree<'a>,
    memory: Memory<'a>,
}

pub fn prove<'a>(tree: &Tree<'a>, reduce: AnyFunction<'a>) -> Option<Fold> {
    let mut prover = Prover { tree, memory: Memory::default() };
    let object = match prover.call(reduce, &[Symbolic::Unknown, Symbolic::Values(Part::Whole)])? {
        Symbolic::Total(operation, Part::Whole) => return Some(Fold::Numbers(operation)),
        Symbolic::Object(object) => object,
        Symbolic::First(Part::Whole) => Memory::FIRST,
        _ => return None,
    };
    let properties = prover.memory.fields(object);
    if let [(Part::EachField, Symbolic::Total(_, Part::EachField))] = properties[..] {
        return (object != Memory::FIRST).then_some(Fold::SumsByName);
    }
    let mut fields = Vec::new();
    for (name, value) in properties {
        match (name, value) {
            (Part::Field(name), Symbolic::Total(operation, Part::Field(source)))
                if name == source =>
            {
                fields.push((name.to_owned(), operation));
            }
            _ => return None,
        }
    }
    // Setting it would set the object's prototype.
    let is_ordinary = fields.iter().all(|(name, _)| name != "__proto__");
    (is_ordinary && !fields.is_empty()).then_some(Fold::Fields(fields))
}
