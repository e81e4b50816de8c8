//! The memory of one call, which is counted, and is freed all at once.

use std::cell::Cell;

use bumpalo::Bump;

use super::{OrGiveUp, require};

pub type List<'a, T> = bumpalo::collections::Vec<'a, T>;

const LEAST_CAPACITY: usize = 4;

#[derive(Default)]
pub struct CallArena {
    bump: Bump,
    used_bytes: Cell<usize>,
    limit_bytes: usize,
}

impl CallArena {
    /// Forgets the last call's values, and allows the next call so many bytes.
    #[inline]
    pub fn begin(&mut self, limit_bytes: usize) {
        self.bump.reset();
        self.used_bytes.set(0);
        self.limit_bytes = limit_bytes;
    }

    pub fn used_bytes(&self) -> usize {
        self.used_bytes.get()
    }

    /// Counts memory that is about to be allocated, here or elsewhere.
    #[inline]
    pub fn charge(&self, bytes: usize) -> OrGiveUp<()> {
        self.used_bytes.update(|used| used.saturating_add(bytes));
        require(self.used_bytes.get() <= self.limit_bytes)
    }

    pub fn bump(&self) -> &Bump {
        &self.bump
    }

    /// `value` is never dropped, so it must own no other memory than the arena's.
    #[inline]
    pub fn keep<T>(&self, value: T) -> OrGiveUp<&T> {
        self.charge(size_of::<T>())?;
        Ok(self.bump.alloc(value))
    }

    #[inline]
    pub fn text(&self, text: &str) -> OrGiveUp<&str> {
        self.charge(text.len())?;
        Ok(self.bump.alloc_str(text))
    }

    pub fn concatenate(&self, pieces: &[&str]) -> OrGiveUp<&str> {
        let length = pieces.iter().map(|piece| piece.len()).sum();
        self.charge(length)?;
        let mut whole = bumpalo::collections::String::with_capacity_in(length, &self.bump);
        for piece in pieces {
            whole.push_str(piece);
        }
        Ok(whole.into_bump_str())
    }

    #[inline]
    pub fn list<T>(&self, capacity: usize) -> OrGiveUp<List<'_, T>> {
        self.charge(capacity.saturating_mul(size_of::<T>()))?;
        Ok(List::with_capacity_in(capacity, &self.bump))
    }

    #[inline(always)]
    pub fn push<T>(&self, list: &mut List<T>, item: T) -> OrGiveUp<()> {
        if list.len() == list.capacity() {
            self.grow(list)?;
        }
        list.push(item);
        Ok(())
    }

    fn grow<T>(&self, list: &mut List<T>) -> OrGiveUp<()> {
        let more = list.len().max(LEAST_CAPACITY);
        self.charge((list.len() + more) * size_of::<T>())?;
        list.reserve_exact(more);
        Ok(())
    }

    pub fn collect<T>(&self, items: impl Iterator<Item = OrGiveUp<T>>) -> OrGiveUp<List<'_, T>> {
        let mut list = self.list(items.size_hint().0)?;
        for item in items {
            self.push(&mut list, item?)?;
        }
        Ok(list)
    }
}
