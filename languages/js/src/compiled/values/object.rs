//! Objects, whether a script made them or they were read from BSON.

use std::{cell::RefCell, hash::BuildHasher};

use bumpalo::Bump;
use hashbrown::{DefaultHashBuilder, HashTable};

use super::{
    CallArena, GiveUp, JsValue, List, OrGiveUp,
    constant::ConstantFields,
    decode::{Stored, decode},
    require,
};

/// With more fields than this, an object finds them by their hashes.
const MAX_SEARCHED: usize = 24;

#[derive(Clone, Copy)]
pub enum Object<'a> {
    Own(&'a RefCell<OwnObject<'a>>),
    Constant(&'a ConstantFields),
}

pub struct OwnObject<'a> {
    /// Those of its BSON, if it has any, and then the others as they were added.
    fields: List<'a, ObjectField<'a>>,
    stored_count: usize,
    index: Option<&'a mut NameIndex<'a>>,
}

struct NameIndex<'a> {
    hasher: DefaultHashBuilder,
    positions: HashTable<usize, &'a Bump>,
}

#[derive(Clone, Copy)]
pub struct ObjectField<'a> {
    pub name: &'a str,
    content: Content<'a>,
    /// It is then written as one again, if it fits.
    was_int32: bool,
}

#[derive(Clone, Copy)]
enum Content<'a> {
    Unread(Stored<'a>),
    Value(JsValue<'a>),
    Deleted,
}

impl<'a> ObjectField<'a> {
    #[inline]
    pub fn new(name: &'a str, value: JsValue<'a>) -> Self {
        Self { name, content: Content::Value(value), was_int32: false }
    }

    #[inline]
    pub(super) fn stored(name: &'a str, stored: Stored<'a>) -> Self {
        Self { name, content: Content::Unread(stored), was_int32: stored.is_int32() }
    }

    /// A value is decoded once, so that `this.a === this.a`.
    #[inline(always)]
    fn read(&mut self, arena: &'a CallArena) -> OrGiveUp<Option<JsValue<'a>>> {
        Ok(match self.content {
            Content::Value(value) => Some(value),
            Content::Unread(stored) => {
                let value = decode(arena, stored)?;
                self.content = Content::Value(value);
                Some(value)
            }
            Content::Deleted => None,
        })
    }
}

/// A field as a script sees it.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub name: &'a str,
    pub value: JsValue<'a>,
    pub was_int32: bool,
}

impl<'a> Object<'a> {
    pub fn new(arena: &'a CallArena) -> OrGiveUp<Self> {
        Self::of(arena, arena.list(0)?)
    }

    /// The names must be distinct.
    #[inline]
    pub fn of(arena: &'a CallArena, fields: List<'a, ObjectField<'a>>) -> OrGiveUp<Self> {
        let object = OwnObject { fields, stored_count: 0, index: None };
        Ok(Self::Own(arena.keep(RefCell::new(object))?))
    }

    #[inline]
    pub(super) fn of_stored(
        arena: &'a CallArena,
        fields: List<'a, ObjectField<'a>>,
    ) -> OrGiveUp<Self> {
        let object = OwnObject { stored_count: fields.len(), fields, index: None };
        Ok(Self::Own(arena.keep(RefCell::new(object))?))
    }

    /// `None` if it has no such property of its own.
    #[inline(always)]
    pub fn get(self, arena: &'a CallArena, name: &str) -> OrGiveUp<Option<JsValue<'a>>> {
        match self {
            Self::Own(object) => {
                let mut object = object.borrow_mut();
                match object.find(arena, name)? {
                    Some(position) => object.fields[position].read(arena),
                    None => Ok(None),
                }
            }
            Self::Constant(fields) => Ok(fields.get(name).map(|field| field.constant.value())),
        }
    }

    #[inline]
    pub fn set(self, arena: &'a CallArena, name: &'a str, value: JsValue<'a>) -> OrGiveUp<()> {
        let Self::Own(object) = self else { return Err(GiveUp) };
        let mut object = object.borrow_mut();
        // That one would set the prototype.
        require(name != "__proto__")?;
        let Some(position) = object.find(arena, name)? else {
            return object.add(arena, ObjectField::new(name, value));
        };
        // A name that comes back goes to the end, unless it is one of the BSON's.
        let is_stored = position < object.stored_count;
        let field = &mut object.fields[position];
        require(is_stored || !matches!(field.content, Content::Deleted))?;
        field.content = Content::Value(value);
        Ok(())
    }

    pub fn delete(self, arena: &'a CallArena, name: &str) -> OrGiveUp<()> {
        let Self::Own(object) = self else { return Err(GiveUp) };
        let mut object = object.borrow_mut();
        if let Some(position) = object.find(arena, name)? {
            object.fields[position].content = Content::Deleted;
        }
        Ok(())
    }

    /// How many fields it has had, which is how many it has if none was deleted.
    pub fn len(self) -> usize {
        match self {
            Self::Own(object) => object.borrow().fields.len(),
            Self::Constant(fields) => fields.len(),
        }
    }

    /// In the order of `Object.keys`: the BSON's fields as they lie, then any names that are whole
    /// numbers, in ascending order, and then the rest as they were added.
    pub fn entries(self, arena: &'a CallArena) -> OrGiveUp<List<'a, Entry<'a>>> {
        let mut entries = arena.list(self.len())?;
        let mut object = match self {
            Self::Own(object) => object.borrow_mut(),
            Self::Constant(fields) => {
                entries.extend(fields.iter().map(|(name, field)| Entry {
                    name,
                    value: field.constant.value(),
                    was_int32: field.was_int32,
                }));
                return Ok(entries);
            }
        };
        let mut added_from = 0;
        let mut has_numbers = false;
        for position in 0..object.fields.len() {
            let ObjectField { name, was_int32, .. } = object.fields[position];
            if let Some(value) = object.fields[position].read(arena)? {
                entries.push(Entry { name, value, was_int32 });
            }
            if position < object.stored_count {
                // BSON can have a name twice.
                require(object.find(arena, name)? == Some(position))?;
                added_from = entries.len();
            } else {
                has_numbers |= array_index(name).is_some();
            }
        }
        if has_numbers {
            entries[added_from..].sort_by_key(|it| array_index(it.name).unwrap_or(usize::MAX));
        }
        Ok(entries)
    }
}

impl<'a> OwnObject<'a> {
    #[inline]
    fn find(&mut self, arena: &'a CallArena, name: &str) -> OrGiveUp<Option<usize>> {
        if self.fields.len() > MAX_SEARCHED {
            return self.find_by_hash(arena, name);
        }
        Ok(self.fields.iter().position(|field| is_same_name(field.name, name)))
    }

    fn find_by_hash(&mut self, arena: &'a CallArena, name: &str) -> OrGiveUp<Option<usize>> {
        let Self { fields, index, .. } = self;
        let index = match index {
            Some(index) => index,
            None => {
                let positions = HashTable::new_in(arena.bump());
                let empty = NameIndex { hasher: DefaultHashBuilder::default(), positions };
                let index = index.insert(arena.bump().alloc(empty));
                for position in 0..fields.len() {
                    index.add(arena, fields, position)?;
                }
                index
            }
        };
        let hash = index.hasher.hash_one(name);
        Ok(index.positions.find(hash, |&position| fields[position].name == name).copied())
    }

    fn add(&mut self, arena: &CallArena, field: ObjectField<'a>) -> OrGiveUp<()> {
        arena.push(&mut self.fields, field)?;
        match &mut self.index {
            Some(index) => index.add(arena, &self.fields, self.fields.len() - 1),
            None => Ok(()),
        }
    }
}

impl NameIndex<'_> {
    /// Of two fields with one name, the first is kept.
    fn add(&mut self, arena: &CallArena, fields: &[ObjectField], position: usize) -> OrGiveUp<()> {
        /// A position, with the table's spare room and the tables that it has outgrown.
        const BYTES_PER_NAME: usize = 5 * size_of::<usize>();
        arena.charge(BYTES_PER_NAME)?;
        let hash_at = |&at: &usize| self.hasher.hash_one(fields[at].name);
        let is_it = |&at: &usize| fields[at].name == fields[position].name;
        self.positions.entry(hash_at(&position), is_it, hash_at).or_insert(position);
        Ok(())
    }
}

/// Names are too short to be worth a call to `memcmp`.
#[inline]
fn is_same_name(a: &str, b: &str) -> bool {
    a.len() == b.len() && a.bytes().zip(b.bytes()).all(|(a, b)| a == b)
}

/// The index that a property's name stands for, if it is the usual spelling of one.
#[inline]
pub fn array_index(name: &str) -> Option<usize> {
    let is_usual = matches!(name.as_bytes(), [b'0'] | [b'1'..=b'9', ..]);
    let index: u32 = if is_usual { name.parse().ok()? } else { return None };
    (index != u32::MAX).then_some(index as usize)
}
