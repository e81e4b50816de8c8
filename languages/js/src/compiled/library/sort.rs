//! `Array.prototype.sort`. With a comparator it makes just the comparisons of `sort.js`, since the
//! result of a comparator that contradicts itself depends on them.

use std::mem;

use super::Arguments;
use crate::compiled::{
    machine::Machine,
    program::Callee,
    values::{Array, JsValue, List, OrGiveUp, compare_text, require},
};

const SHORT: usize = 24;
const RUN: usize = 4;

pub fn sort<'a>(
    machine: &mut Machine<'a>,
    array: Array<'a>,
    arguments: Arguments<'_, 'a>,
) -> OrGiveUp<JsValue<'a>> {
    let length = array.len();
    let mut items = array.to_list(machine.arena)?;
    items.retain(|item| !matches!(item, JsValue::Undefined));
    let mut sorted = match arguments.given(0) {
        None => sort_as_text(machine, &items)?,
        Some(_) => MergeSort { machine, comparator: arguments.callback(0)? }.sort(items)?,
    };
    // Whatever is undefined comes last.
    sorted.resize(length, JsValue::Undefined);
    require(array.len() == length)?;
    *array.to_change()? = sorted;
    Ok(JsValue::Array(array))
}

fn sort_as_text<'a>(
    machine: &Machine<'a>,
    items: &[JsValue<'a>],
) -> OrGiveUp<List<'a, JsValue<'a>>> {
    let arena = machine.arena;
    let mut keyed = arena.collect(items.iter().map(|&item| Ok((machine.to_text(item)?, item))))?;
    keyed.sort_by(|(a, _), (b, _)| compare_text(a, b));
    arena.collect(keyed.iter().map(|&(_, item)| Ok(item)))
}

struct MergeSort<'m, 'a> {
    machine: &'m mut Machine<'a>,
    comparator: Callee,
}

impl<'a> MergeSort<'_, 'a> {
    fn sort(&mut self, mut items: List<'a, JsValue<'a>>) -> OrGiveUp<List<'a, JsValue<'a>>> {
        let mut width = if items.len() < SHORT { SHORT } else { RUN };
        for run in items.chunks_mut(width) {
            self.insertion_sort(run)?;
        }
        let mut spare = self.machine.arena.list(items.len())?;
        while width < items.len() {
            spare.clear();
            for pair in items.chunks(2 * width) {
                let (left, right) = pair.split_at(width.min(pair.len()));
                self.merge(left, right, &mut spare)?;
            }
            mem::swap(&mut items, &mut spare);
            width *= 2;
        }
        Ok(items)
    }

    fn is_greater(&mut self, a: JsValue<'a>, b: JsValue<'a>) -> OrGiveUp<bool> {
        let order = self.machine.call(self.comparator, JsValue::Undefined, &[a, b])?;
        Ok(order.to_number(self.machine.arena)? > 0.0)
    }

    fn insertion_sort(&mut self, items: &mut [JsValue<'a>]) -> OrGiveUp<()> {
        for next in 1..items.len() {
            let mut at = next;
            while at > 0 && self.is_greater(items[at - 1], items[at])? {
                items.swap(at - 1, at);
                at -= 1;
            }
        }
        Ok(())
    }

    fn merge<'s>(
        &mut self,
        mut left: &'s [JsValue<'a>],
        mut right: &'s [JsValue<'a>],
        merged: &mut List<JsValue<'a>>,
    ) -> OrGiveUp<()> {
        if let (Some(&last), Some(&first)) = (left.last(), right.first())
            && self.is_greater(last, first)?
        {
            while let (Some(&a), Some(&b)) = (left.first(), right.first()) {
                let taken = if self.is_greater(a, b)? { &mut right } else { &mut left };
                merged.extend(taken.split_off_first());
            }
        }
        merged.extend_from_slice(left);
        merged.extend_from_slice(right);
        Ok(())
    }
}
