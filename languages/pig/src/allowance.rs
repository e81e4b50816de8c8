//! Bounds the values that a script makes of one row.
//!
//! A few statements can double a value again and again. Values share their parts, so a tuple may
//! take little memory and still be vast once it is compared or written.

use std::cell::Cell;

use shardmill_common::{Failure, FailureKind, MAX_DOCUMENT_BYTES, Result};

use crate::value::Value;

/// What a value takes in memory, beside its text.
pub const VALUE_BYTES: usize = 40;
/// Shorter text is not counted, since most of it is dropped again at once.
const LARGE_TEXT_BYTES: usize = 64 * 1024;
/// A group may fill the heap, and be wrapped in a value or two.
const HEAPS_IN_A_VALUE: usize = 4;

pub struct Allowance {
    heap_bytes: usize,
    /// Of the large text that the present row has led to.
    text_bytes: Cell<usize>,
}

impl Allowance {
    pub fn new(heap_bytes: usize, text_bytes: usize) -> Self {
        Self { heap_bytes, text_bytes: Cell::new(text_bytes) }
    }

    pub fn text_bytes(&self) -> usize {
        self.text_bytes.get()
    }

    /// Takes a value that has just been made.
    #[inline]
    pub fn admit(&self, value: Value) -> Result<Value> {
        match &value {
            Value::Text(text) if text.len() >= LARGE_TEXT_BYTES => {
                self.text_bytes.update(|bytes| bytes + text.len());
                if self.text_bytes.get() > self.heap_bytes {
                    return Err(too_large());
                }
            }
            Value::Tuple(_) | Value::Bag(_) | Value::Map(_) => {
                self.check(std::slice::from_ref(&value))?
            }
            _ => {}
        }
        Ok(value)
    }

    /// Fails if the values would be too large with all that they share written out.
    pub fn check(&self, values: &[Value]) -> Result<()> {
        let mut left = self.heap_bytes.saturating_mul(HEAPS_IN_A_VALUE);
        values.iter().try_for_each(|value| spend(value, &mut left)).ok_or_else(too_large)
    }

    pub fn check_width(&self, row: &[Value]) -> Result<()> {
        if row.len() * VALUE_BYTES * HEAPS_IN_A_VALUE > self.heap_bytes {
            Err(too_large())
        } else {
            Ok(())
        }
    }
}

fn spend(value: &Value, left: &mut usize) -> Option<()> {
    *left = left.checked_sub(VALUE_BYTES + value.text().len())?;
    let entries = value.entries().iter().map(|(_, entry)| entry);
    value.items().iter().chain(entries).try_for_each(|inner| spend(inner, left))
}

/// For a function whose text may be far longer than any of its arguments, before it makes that.
pub fn check_length(bytes: usize) -> Result<(), String> {
    if bytes > MAX_DOCUMENT_BYTES {
        return Err("its result is larger than BSON's limit of 16 MiB".into());
    }
    Ok(())
}

fn too_large() -> Failure {
    let message = "one row leads to values that need more memory than a slot has";
    Failure::new(FailureKind::Memory, message).advise("raise the worker's --memory")
}
