//! Arrays. None has holes.

use std::cell::{RefCell, RefMut};

use super::{CallArena, Constant, GiveUp, JsValue, List, OrGiveUp, require};

#[derive(Clone, Copy)]
pub enum Array<'a> {
    Own(&'a OwnArray<'a>),
    Constant(&'a Vec<Constant>),
}

pub struct OwnArray<'a> {
    items: RefCell<List<'a, JsValue<'a>>>,
    /// The result of a match has properties beside its elements, which are not kept here.
    is_match: bool,
}

impl<'a> Array<'a> {
    #[inline]
    pub fn new(arena: &'a CallArena, items: List<'a, JsValue<'a>>) -> OrGiveUp<Self> {
        Ok(Self::Own(arena.keep(OwnArray { items: items.into(), is_match: false })?))
    }

    #[inline]
    pub fn of(arena: &'a CallArena, items: List<'a, JsValue<'a>>) -> OrGiveUp<JsValue<'a>> {
        Self::new(arena, items).map(JsValue::Array)
    }

    pub fn of_match(arena: &'a CallArena, items: List<'a, JsValue<'a>>) -> OrGiveUp<JsValue<'a>> {
        Ok(JsValue::Array(Self::Own(arena.keep(OwnArray { items: items.into(), is_match: true })?)))
    }

    pub fn collect(
        arena: &'a CallArena,
        items: impl Iterator<Item = OrGiveUp<JsValue<'a>>>,
    ) -> OrGiveUp<JsValue<'a>> {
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
    pub fn get(self, index: usize) -> Option<JsValue<'a>> {
        match self {
            Self::Own(array) => array.items.borrow().get(index).copied(),
            Self::Constant(items) => items.get(index).map(Constant::value),
        }
    }

    /// It sees changes that are made meanwhile, as `for...of` does.
    pub fn iter(self) -> impl Iterator<Item = JsValue<'a>> + Clone {
        (0..).map_while(move |index| self.get(index))
    }

    /// A copy of the elements.
    pub fn to_list(self, arena: &'a CallArena) -> OrGiveUp<List<'a, JsValue<'a>>> {
        let mut list = arena.list(self.len())?;
        list.extend(self.iter());
        Ok(list)
    }

    /// Gives up if it has other names than those of its elements.
    pub fn require_plain(self) -> OrGiveUp<()> {
        require(!matches!(self, Self::Own(OwnArray { is_match: true, .. })))
    }

    /// No script code may run while the result is held.
    #[inline]
    pub fn to_change(self) -> OrGiveUp<RefMut<'a, List<'a, JsValue<'a>>>> {
        match self {
            Self::Own(array) => Ok(array.items.borrow_mut()),
            Self::Constant(_) => Err(GiveUp),
        }
    }

    pub fn set(self, arena: &CallArena, index: usize, value: JsValue<'a>) -> OrGiveUp<()> {
        let mut items = self.to_change()?;
        if index == items.len() {
            return arena.push(&mut items, value);
        }
        *items.get_mut(index).ok_or(GiveUp)? = value;
        Ok(())
    }
}
