//! A place in the tokens, and the parts of the grammar that statements and expressions share.

use super::{
    tokens::{PigToken, skip, token},
    tree::Name,
};
use crate::{
    fault::{Checked, fault, suggestion},
    types::{Field, SCALARS, Schema, Type},
    value::Value,
};

/// Parsing, checking and evaluating all recurse.
const MAX_NESTING: usize = 64;

#[derive(Clone)]
pub struct Parser<'a> {
    text: &'a str,
    pub next: PigToken<'a>,
    /// Where `next` starts and ends.
    pub at: usize,
    end: usize,
    depth: usize,
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a str) -> Checked<Self> {
        let mut parser = Self { text, next: PigToken::End, at: 0, end: 0, depth: 0 };
        parser.advance().map(|_| parser)
    }

    pub fn advance(&mut self) -> Checked<PigToken<'a>> {
        self.at = skip(self.text, self.end)?;
        let (next, length) = token(self.text, self.at)?;
        self.end = self.at + length;
        Ok(std::mem::replace(&mut self.next, next))
    }

    /// The token after the next.
    pub fn second(&self) -> PigToken<'a> {
        skip(self.text, self.end)
            .and_then(|at| token(self.text, at))
            .map_or(PigToken::End, |(token, _)| token)
    }

    /// Passes over the next token, and takes the path after it, which needs no quotes.
    pub fn path(&mut self) -> Checked<Name> {
        let at = skip(self.text, self.end)?;
        if self.text[at..].starts_with('\'') {
            return self.advance().and_then(|_| self.string());
        }
        let text = self.text[at..]
            .split(|letter: char| letter.is_whitespace() || letter == ';')
            .next()
            .unwrap_or_default();
        self.end = at + text.len();
        self.advance().map(|_| Name { at, text: text.into() })
    }

    /// Whether the next token is this sign, or this keyword in any case.
    pub fn is(&self, wanted: &str) -> bool {
        match self.next {
            PigToken::Word(found) | PigToken::Sign(found) => found.eq_ignore_ascii_case(wanted),
            _ => false,
        }
    }

    pub fn eat(&mut self, wanted: &str) -> Checked<bool> {
        if self.is(wanted) { self.advance().map(|_| true) } else { Ok(false) }
    }

    pub fn eat_any(&mut self, choices: &[&'static str]) -> Checked<Option<&'static str>> {
        choices
            .iter()
            .find(|choice| self.is(choice))
            .map(|choice| self.advance().map(|_| *choice))
            .transpose()
    }

    pub fn expect(&mut self, wanted: &str) -> Checked<()> {
        if self.eat(wanted)? { Ok(()) } else { self.expected(&wanted.to_uppercase()) }
    }

    pub fn expected<T>(&self, what: &str) -> Checked<T> {
        let found = match self.next {
            PigToken::End => "the end",
            PigToken::Constant(Value::Text(_)) => "a string",
            _ => &self.text[self.at..self.end],
        };
        fault(self.at, format!("expected {what}, found {found}"))
    }

    pub fn name(&mut self) -> Checked<Name> {
        let (PigToken::Word(text), at) = (self.next.clone(), self.at) else {
            return self.expected("a name");
        };
        self.advance().map(|_| Name { at, text: text.into() })
    }

    pub fn dotted_name(&mut self) -> Checked<Name> {
        let mut name = self.name()?;
        while self.is(".") && matches!(self.second(), PigToken::Word(_)) {
            self.advance()?;
            name.text += &format!(".{}", self.name()?.text);
        }
        Ok(name)
    }

    pub fn string(&mut self) -> Checked<Name> {
        let (PigToken::Constant(Value::Text(text)), at) = (self.next.clone(), self.at) else {
            return self.expected("a string");
        };
        self.advance().map(|_| Name { at, text: text.to_string() })
    }

    pub fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Checked<T>) -> Checked<T> {
        if self.depth == MAX_NESTING {
            return fault(self.at, format!("this is nested more than {MAX_NESTING} deep"));
        }
        self.depth += 1;
        parse(self).inspect(|_| self.depth -= 1)
    }

    /// At least one, with commas between.
    pub fn list<T>(&mut self, mut one: impl FnMut(&mut Self) -> Checked<T>) -> Checked<Vec<T>> {
        let mut all = vec![one(self)?];
        while self.eat(",")? {
            all.push(one(self)?);
        }
        Ok(all)
    }

    /// Any number, up to a closing bracket.
    pub fn list_until<T>(
        &mut self,
        close: &str,
        one: impl FnMut(&mut Self) -> Checked<T>,
    ) -> Checked<Vec<T>> {
        let all = if self.is(close) { Vec::new() } else { self.nested(|parser| parser.list(one))? };
        self.expect(close).map(|()| all)
    }

    pub fn whole<T>(&mut self, parse: impl FnOnce(&mut Self) -> Checked<T>) -> Checked<T> {
        let parsed = parse(self)?;
        if self.next == PigToken::End { Ok(parsed) } else { self.expected("the end") }
    }

    pub fn is_at_type(&self) -> bool {
        let is_complex = |(word, open)| self.is(word) && self.second() == PigToken::Sign(open);
        SCALARS.iter().any(|(word, _)| self.is(word))
            || [("tuple", "("), ("bag", "{"), ("map", "[")].into_iter().any(is_complex)
    }

    pub fn field(&mut self) -> Checked<Field> {
        // A field may be called `long`, but `long` alone is a type.
        if !matches!(self.next, PigToken::Word(_))
            || (self.is_at_type() && self.second() != PigToken::Sign(":"))
        {
            return self.kind().map(Field::unnamed);
        }
        let name = self.name()?.text;
        Ok(Field::named(&name, if self.eat(":")? { self.kind()? } else { Type::Bytes }))
    }

    /// After its opening bracket.
    pub fn schema(&mut self) -> Checked<Schema> {
        Ok(Some(self.list_until(")", Self::field)?)
            .filter(|fields| !fields.is_empty())
            .map(Into::into))
    }

    pub fn kind(&mut self) -> Checked<Type> {
        if let Some((_, scalar)) = SCALARS.iter().find(|(word, _)| self.is(word)) {
            return self.advance().map(|_| scalar.clone());
        }
        let at = self.at;
        match (self.eat_any(&["tuple", "bag", "map"])?, self.eat_any(&["(", "{", "["])?) {
            (None | Some("tuple"), Some("(")) => self.schema().map(Type::Tuple),
            (None | Some("bag"), Some("{")) => Ok(match &self.list_until("}", Self::field)?[..] {
                [] => Type::Bag(None),
                [Field { kind: Type::Tuple(schema), .. }] => Type::Bag(schema.clone()),
                fields => Type::Bag(Some(fields.into())),
            }),
            (None | Some("map"), Some("[")) => {
                Ok(Type::Map(self.list_until("]", Self::kind)?.pop().unwrap_or(Type::Bytes).into()))
            }
            (Some("tuple"), None) => Ok(Type::Tuple(None)),
            (Some("bag"), None) => Ok(Type::Bag(None)),
            (Some("map"), None) => Ok(Type::Map(Type::Bytes.into())),
            _ => match self.next {
                PigToken::Word(word) => fault(
                    at,
                    format!(
                        "the type {word} is not supported{}",
                        suggestion(word, SCALARS.iter().map(|it| it.0))
                    ),
                ),
                _ => self.expected("a type"),
            },
        }
    }
}
