//! The grammar of expressions, from the operators that bind least to those that bind most.

use super::{
    parser::Parser,
    tokens::PigToken,
    tree::{Kind, Term},
};
use crate::{
    fault::{Checked, fault},
    value::Value,
};

/// A chain of operators is as deep as it is long.
const MAX_DEPTH: usize = 256;
const COMPARISONS: [&str; 6] = ["==", "!=", "<", "<=", ">", ">="];
const COMPARISONS_IN_WORDS: [&str; 6] = ["eq", "neq", "lt", "lte", "gt", "gte"];

fn term(at: usize, kind: Kind, operands: Vec<Term>) -> Checked<Term> {
    let depth = 1 + operands.iter().map(|operand| operand.depth).max().unwrap_or(0);
    if depth > MAX_DEPTH {
        return fault(at, format!("this expression is more than {MAX_DEPTH} operators deep"));
    }
    Ok(Term { at, kind, operands, depth })
}

impl Parser<'_> {
    pub fn expression(&mut self) -> Checked<Term> {
        self.nested(|parser| {
            let condition =
                parser.connected("or", |parser| parser.connected("and", Self::negation))?;
            let at = parser.at;
            if !parser.eat("?")? {
                return Ok(condition);
            }
            let chosen = parser.expression()?;
            parser.expect(":")?;
            term(at, Kind::Sign("?"), vec![condition, chosen, parser.expression()?])
        })
    }

    /// An expression, or where a list may have them: `*`, `a .. b`, `.. b` or `a ..`.
    pub fn columns(&mut self) -> Checked<Term> {
        let at = self.at;
        if self.eat("*")? {
            return term(at, Kind::Range(false, false), Vec::new());
        }
        let first = (!self.is("..")).then(|| self.expression()).transpose()?;
        if !self.eat("..")? {
            return first.map_or_else(|| self.expected("an expression"), Ok);
        }
        let has_last = matches!(self.next, PigToken::Word(_) | PigToken::Position(_))
            && !["as", "asc", "desc"].iter().any(|it| self.is(it));
        let last = has_last.then(|| self.column()).transpose()?;
        term(at, Kind::Range(first.is_some(), has_last), first.into_iter().chain(last).collect())
    }

    fn connected(
        &mut self,
        word: &'static str,
        operand: fn(&mut Self) -> Checked<Term>,
    ) -> Checked<Term> {
        let mut operands = vec![operand(self)?];
        let at = self.at;
        while self.eat(word)? {
            operands.push(operand(self)?);
        }
        if operands.len() == 1 {
            Ok(operands.remove(0))
        } else {
            term(at, Kind::Sign(word), operands)
        }
    }

    fn negation(&mut self) -> Checked<Term> {
        let at = self.at;
        if self.eat("not")? {
            term(at, Kind::Sign("not"), vec![self.nested(Self::negation)?])
        } else {
            self.comparison()
        }
    }

    fn comparison(&mut self) -> Checked<Term> {
        let sum = |parser: &mut Self| {
            parser.chain(&["+", "-"], |parser| parser.chain(&["*", "/", "%"], Self::unary))
        };
        let left = sum(self)?;
        let at = self.at;
        let in_words = COMPARISONS_IN_WORDS.iter().zip(COMPARISONS).find(|(word, _)| self.is(word));
        if let Some(sign) =
            in_words.map(|(_, sign)| sign).or(COMPARISONS.into_iter().find(|sign| self.is(sign)))
        {
            self.advance()?;
            return term(at, Kind::Sign(sign), vec![left, sum(self)?]);
        }
        if self.is("=") {
            return fault(at, "equality is written ==");
        }
        let is_null_test = self.eat("is")?;
        let is_negated = self.eat("not")?;
        let test = match if is_null_test {
            self.expect("null").map(|()| None)?
        } else {
            self.eat_any(&["matches", "in"])?
        } {
            None if is_null_test => term(at, Kind::Sign("null"), vec![left]),
            None if is_negated => self.expected("IN or MATCHES"),
            None => Ok(left),
            Some("matches") => term(at, Kind::Call("MATCHES".into()), vec![left, sum(self)?]),
            Some(_) => {
                self.expect("(")?;
                term(
                    at,
                    Kind::Sign("in"),
                    [left].into_iter().chain(self.list_until(")", Self::expression)?).collect(),
                )
            }
        }?;
        if is_negated { term(at, Kind::Sign("not"), vec![test]) } else { Ok(test) }
    }

    fn chain(
        &mut self,
        signs: &[&'static str],
        operand: fn(&mut Self) -> Checked<Term>,
    ) -> Checked<Term> {
        let mut left = operand(self)?;
        while let (at, Some(sign)) = (self.at, self.eat_any(signs)?) {
            left = term(at, Kind::Sign(sign), vec![left, operand(self)?])?;
        }
        Ok(left)
    }

    fn unary(&mut self) -> Checked<Term> {
        let at = self.at;
        if self.eat("-")? {
            let minus_one = term(at, Kind::Constant(Value::Int(-1)), Vec::new())?;
            return term(at, Kind::Sign("negate"), vec![self.nested(Self::unary)?, minus_one]);
        }
        let mut ahead = self.clone();
        if ahead.eat("(")?
            && ahead.is_at_type()
            && let Ok(kind) = ahead.kind()
            && ahead.eat(")")?
        {
            *self = ahead;
            return term(at, Kind::Cast(kind), vec![self.nested(Self::unary)?]);
        }
        let mut value = self.primary()?;
        while let (at, Some(sign)) = (self.at, self.eat_any(&[".", "#"])?) {
            value = match sign {
                "#" => term(at, Kind::Key(self.string()?.text), vec![value])?,
                _ => {
                    let fields = if self.eat("(")? {
                        self.list_until(")", Self::column)?
                    } else {
                        vec![self.column()?]
                    };
                    term(at, Kind::Fields, [value].into_iter().chain(fields).collect())?
                }
            };
        }
        Ok(value)
    }

    fn column(&mut self) -> Checked<Term> {
        let kind = match self.next {
            PigToken::Word(name) => Kind::Name(name.into()),
            PigToken::Position(position) => Kind::Position(position),
            _ => return self.expected("an expression"),
        };
        let at = self.at;
        self.advance().and_then(|_| term(at, kind, Vec::new()))
    }

    fn primary(&mut self) -> Checked<Term> {
        let at = self.at;
        let call = |name: &str| Kind::Call(name.into());
        let constant = |value| term(at, Kind::Constant(value), Vec::new());
        match self.eat_any(&["(", "{", "[", "null", "true", "false", "case"])? {
            Some("(") => match self.list_until(")", Self::columns)? {
                mut only if only.len() == 1 && !matches!(only[0].kind, Kind::Range(..)) => {
                    Ok(only.remove(0))
                }
                fields => term(at, call("TOTUPLE"), fields),
            },
            Some("{") => term(at, call("TOBAG"), self.list_until("}", Self::columns)?),
            Some("[") => term(at, call("TOMAP"), self.list_until("]", Self::entry)?.concat()),
            Some("null") => constant(Value::Null),
            Some("case") => self.case(at),
            Some(word) => constant(Value::Boolean(word == "true")),
            None => {
                let mut ahead = self.clone();
                if let PigToken::Constant(value) = self.next.clone() {
                    self.advance().and_then(|_| constant(value))
                } else if let Ok(name) = ahead.dotted_name()
                    && ahead.eat("(")?
                {
                    *self = ahead;
                    term(at, Kind::Call(name.text), self.list_until(")", Self::columns)?)
                } else {
                    self.column()
                }
            }
        }
    }

    /// `'key'#value`, or one of a list in which keys and values take turns.
    fn entry(&mut self) -> Checked<Vec<Term>> {
        if !(matches!(self.next, PigToken::Constant(_)) && self.second() == PigToken::Sign("#")) {
            return Ok(vec![self.expression()?]);
        }
        let key = self.primary()?;
        self.advance()?;
        Ok(vec![key, self.expression()?])
    }

    /// Its operands are the subject if it has one, each test and its value, and the value for the
    /// rest.
    fn case(&mut self, at: usize) -> Checked<Term> {
        let mut operands =
            Vec::from_iter((!self.is("when")).then(|| self.expression()).transpose()?);
        let sign = if operands.is_empty() { "when" } else { "case" };
        self.expect("when")?;
        loop {
            operands.push(self.expression()?);
            self.expect("then")?;
            operands.push(self.expression()?);
            if !self.eat("when")? {
                break;
            }
        }
        operands.push(if self.eat("else")? {
            self.expression()?
        } else {
            term(at, Kind::Constant(Value::Null), Vec::new())?
        });
        self.expect("end")?;
        term(at, Kind::Sign(sign), operands)
    }
}
