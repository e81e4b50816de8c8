//! Strings are kept in UTF-8, but JavaScript counts them in units of UTF-16.

use std::{cmp::Ordering, ops::Range};

use super::{CallArena, GiveUp, OrGiveUp};

/// A string by its units.
#[derive(Clone, Copy)]
pub enum Text<'a> {
    Ascii(&'a str),
    Wide(&'a [u16]),
}

impl<'a> Text<'a> {
    #[inline]
    pub fn of(arena: &'a CallArena, text: &'a str) -> OrGiveUp<Self> {
        if text.is_ascii() {
            return Ok(Self::Ascii(text));
        }
        let mut units = arena.list(text.len())?;
        units.extend(text.encode_utf16());
        Ok(Self::Wide(units.into_bump_slice()))
    }

    pub fn len(self) -> usize {
        match self {
            Self::Ascii(text) => text.len(),
            Self::Wide(units) => units.len(),
        }
    }

    pub fn unit(self, index: usize) -> Option<u16> {
        match self {
            Self::Ascii(text) => text.as_bytes().get(index).copied().map(u16::from),
            Self::Wide(units) => units.get(index).copied(),
        }
    }

    /// It gives up on half of a surrogate pair. A range that runs backwards is empty.
    #[inline]
    pub fn slice(self, arena: &'a CallArena, range: Range<usize>) -> OrGiveUp<&'a str> {
        match self {
            Self::Ascii(text) => Ok(text.get(range).unwrap_or_default()),
            Self::Wide(units) => {
                let units = units.get(range).unwrap_or_default();
                arena.charge(3 * units.len())?;
                let text = bumpalo::collections::String::from_utf16_in(units, arena.bump());
                Ok(text.map_err(|_| GiveUp)?.into_bump_str())
            }
        }
    }
}

pub fn compare_text(a: &str, b: &str) -> Ordering {
    /// The two encodings disagree only on the order of characters from U+E000 on.
    const FIRST_BYTE_OF_E000: u8 = 0xEE;
    match a.bytes().zip(b.bytes()).find(|(a, b)| a != b) {
        Some((x, y)) if x.min(y) >= FIRST_BYTE_OF_E000 => a.encode_utf16().cmp(b.encode_utf16()),
        Some((x, y)) => x.cmp(&y),
        None => a.len().cmp(&b.len()),
    }
}

/// What `trim` removes.
pub fn is_space(character: char) -> bool {
    character == '\u{feff}' || (character.is_whitespace() && character != '\u{85}')
}
