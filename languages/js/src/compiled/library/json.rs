//! `JSON.stringify`, with one argument.

use super::{Arguments, dates::iso_text};
use crate::compiled::{
    machine::Machine,
    values::{GiveUp, JsValue, List, OrGiveUp, require},
};

/// It also ends a cycle.
const MAX_DEPTH: usize = 50;

pub fn stringify<'a>(
    machine: &mut Machine<'a>,
    arguments: Arguments<'_, 'a>,
) -> OrGiveUp<JsValue<'a>> {
    require(arguments.0.len() == 1)?;
    let Some(value) = arguments.given(0) else { return Ok(JsValue::Undefined) };
    let mut writer = Writer { machine, pieces: machine.arena.list(0)? };
    writer.value(value, 0)?;
    machine.arena.concatenate(&writer.pieces).map(JsValue::String)
}

struct Writer<'m, 'a> {
    machine: &'m Machine<'a>,
    pieces: List<'a, &'a str>,
}

impl<'a> Writer<'_, 'a> {
    fn write(&mut self, piece: &'a str) -> OrGiveUp<()> {
        self.machine.arena.push(&mut self.pieces, piece)
    }

    fn quoted(&mut self, text: &str) -> OrGiveUp<()> {
        self.write(self.machine.arena.text(&serde_json::to_string(text).map_err(|_| GiveUp)?)?)
    }

    fn value(&mut self, value: JsValue<'a>, depth: usize) -> OrGiveUp<()> {
        let arena = self.machine.arena;
        require(depth < MAX_DEPTH)?;
        match value {
            JsValue::Undefined => self.write("null"),
            JsValue::Number(number) if !number.is_finite() => self.write("null"),
            JsValue::Null | JsValue::Bool(_) | JsValue::Number(_) => {
                self.write(value.to_text(arena)?)
            }
            JsValue::String(text) => self.quoted(text),
            JsValue::Date(date) => self.quoted(iso_text(self.machine, date)?),
            JsValue::Array(array) => {
                self.write("[")?;
                for (index, item) in array.iter().enumerate() {
                    self.write(if index == 0 { "" } else { "," })?;
                    self.value(item, depth + 1)?;
                }
                self.write("]")
            }
            JsValue::Object(object) => {
                self.write("{")?;
                let mut entries = object.entries(arena)?;
                entries.retain(|entry| !matches!(entry.value, JsValue::Undefined));
                for (index, entry) in entries.iter().enumerate() {
                    self.write(if index == 0 { "" } else { "," })?;
                    self.quoted(entry.name)?;
                    self.write(":")?;
                    self.value(entry.value, depth + 1)?;
                }
                self.write("}")
            }
            _ => Err(GiveUp),
        }
    }
}
