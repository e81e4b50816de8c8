//! Arrays. None has holes.

use std::cell::{RefCell, RefMut};

use super::{Arena, Constant, GiveUp, List, Outcome, Value, require};

#[derive(Clone, Copy)]
pub enum Array<'a> {
    Own(&'a OwnArray<'a>),
    Constant(&'a Vec<Constant>),
}

pub struct OwnArray<'a> {
    items: RefCell<List<'a, Value<'a>>>,
    /// The result of a match has properties beside its elements, which are not kept here.
    is_match: bool,
}

impl<'a> Array<'a> {
    #[inline]
    pub fn new(arena: &'a Arena, items: List<'a, Value<'a>>) -> Outcome<Self> {
        Ok(Self::Own(arena.keep(OwnArray { items: items.into(), is_match: false })?))
    }

    #[inline]
    pub fn of(arena: &'a Arena, items: List<'a, Value<'a>>) -> Outcome<Value<'a>> {
        Self::new(arena, items).map(Value::Array)
    }

    pub fn of_match(arena: &'a Arena, items: List<'a, Value<'a>>) -> Outcome<Value<'a>> {
        Ok(Value::Array(Self::Own(arena.keep(OwnArray { items: items.into(), is_match: true })?)))
    }

    pub fn collect(
        arena: &'a Arena,
        items: impl Iterator<Item = Outcome<Value<'a>>>,
    ) -> Outcome<Value<'a>> {
        Self::of(arena, arena.collect(items)?)
    }

    #[inline]
    pub fn len(self) -> usize {
        match self {
            Self::Own(array) => array.items.borrow().len(),
            Self::Constant(items) => items.len(),
        }
    }

    #[inline(always)]
    pub fn get(self, index: usize) -> Option<Value<'a>> {
        match self {
            Self::Own(array) => array.items.borrow().get(index).copied(),
            Self::Constant(items) => items.get(index).map(Constant::value),
        }
    }

    /// It sees changes that are made meanwhile, as `for...of` does.
    pub fn iter(self) -> impl Iterator<Item = Value<'a>> + Clone {
        (0..).map_while(move |index| self.get(index))
    }

    /// A copy of the elements.
    pub fn to_list(self, arena: &'a Arena) -> Outcome<List<'a, Value<'a>>> {
        let mut list = arena.list(self.len())?;
        list.extend(self.iter());
        Ok(list)
    }

    /// Gives up if it has other names than those of its elements.
    pub fn require_plain(self) -> Outcome<()> {
        require(!matches!(self, Self::Own(OwnArray { is_match: true, .. })))
    }

    /// No script code may run while the result is held.
    #[inline]
    pub fn to_change(self) -> Outcome<RefMut<'a, List<'a, Value<'a>>>> {
        match self {
            Self::Own(array) => Ok(array.items.borrow_mut()),
            Self::Constant(_) => Err(GiveUp),
        }
    }

    pub fn set(self, arena: &Arena, index: usize, value: Value<'a>) -> Outcome<()> {
        let mut items = self.to_change()?;
        if index == items.len() {
            return arena.push(&mut items, value);
        }
        *items.get_mut(index).ok_or(GiveUp)? = value;
        Ok(())
    }
}
