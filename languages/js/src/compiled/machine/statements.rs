//! Statements.

use super::Machine;
use crate::compiled::{
    program::{Expr, Iteration, Slot, Stmt},
    values::{GiveUp, JsValue, OrGiveUp, require},
};

/// How a statement has ended.
#[derive(Clone, Copy, PartialEq)]
pub enum Completion {
    Next,
    Break,
    Continue,
    Return,
}

impl Completion {
    /// How a loop ends whose body has ended so, or `None` if it goes on.
    #[inline]
    fn of_loop(self) -> Option<Self> {
        match self {
            Self::Next | Self::Continue => None,
            Self::Break => Some(Self::Next),
            Self::Return => Some(Self::Return),
        }
    }
}

impl<'a> Machine<'a> {
    #[inline(always)]
    pub(super) fn run(&mut self, statements: &'a [Stmt]) -> OrGiveUp<Completion> {
        for statement in statements {
            if let Stmt::Evaluate(expression) = statement {
                self.perform(expression)?;
                continue;
            }
            let flow = self.execute(statement)?;
            if flow != Completion::Next {
                return Ok(flow);
            }
        }
        Ok(Completion::Next)
    }

    fn execute(&mut self, statement: &'a Stmt) -> OrGiveUp<Completion> {
        match statement {
            Stmt::Evaluate(expression) => self.perform(expression).map(|()| Completion::Next),
            Stmt::If { test, then, otherwise } => {
                let branch = if self.test(test)? { then } else { otherwise };
                self.run(branch)
            }
            Stmt::Loop { tests_first, test, body, update } => {
                let mut goes_on = !tests_first || self.test(test)?;
                while goes_on {
                    self.check_time()?;
                    if let Some(flow) = self.run(body)?.of_loop() {
                        return Ok(flow);
                    }
                    if let Some(update) = update {
                        self.perform(update)?;
                    }
                    goes_on = self.test(test)?;
                }
                Ok(Completion::Next)
            }
            Stmt::Each { over, slot, source, body } => {
                let source = self.evaluate(source)?;
                match over {
                    Iteration::Names => self.each_name(source, *slot, body),
                    Iteration::Values => self.each_value(source, *slot, body),
                }
            }
            Stmt::Switch { value, cases } => self.switch(value, cases),
            Stmt::Break => Ok(Completion::Break),
            Stmt::Continue => Ok(Completion::Continue),
            Stmt::Return(expression) => {
                self.returned = self.evaluate(expression)?;
                Ok(Completion::Return)
            }
            Stmt::Throw => Err(GiveUp),
        }
    }

    /// One pass of a loop's body. It returns how the loop ends, if it does.
    fn pass(
        &mut self,
        slot: Slot,
        value: JsValue<'a>,
        body: &'a [Stmt],
    ) -> OrGiveUp<Option<Completion>> {
        self.check_time()?;
        self.slots[slot] = value;
        Ok(self.run(body)?.of_loop())
    }

    /// It gives up if the body removes a name that is yet to come.
    fn each_name(
        &mut self,
        source: JsValue<'a>,
        slot: Slot,
        body: &'a [Stmt],
    ) -> OrGiveUp<Completion> {
        if source.is_nullish() {
            return Ok(Completion::Next);
        }
        for (position, name) in self.own_names(source)?.into_iter().enumerate() {
            require(match source {
                JsValue::Array(array) => position < array.len(),
                _ => self.has_own(source, name)?,
            })?;
            if let Some(flow) = self.pass(slot, name, body)? {
                return Ok(flow);
            }
        }
        Ok(Completion::Next)
    }

    fn each_value(
        &mut self,
        source: JsValue<'a>,
        slot: Slot,
        body: &'a [Stmt],
    ) -> OrGiveUp<Completion> {
        let values = self.iterable(source)?;
        for value in values.iter() {
            if let Some(flow) = self.pass(slot, value, body)? {
                return Ok(flow);
            }
        }
        // The loop would have gone on to members that its body added.
        require(!matches!(source, JsValue::Set(members) if members.len() != values.len()))?;
        Ok(Completion::Next)
    }

    fn switch(
        &mut self,
        value: &'a Expr,
        cases: &'a [(Option<Expr>, Vec<Stmt>)],
    ) -> OrGiveUp<Completion> {
        let value = self.evaluate(value)?;
        let mut chosen = cases.iter().position(|(test, _)| test.is_none());
        for (position, (test, _)) in cases.iter().enumerate() {
            if let Some(test) = test
                && self.evaluate(test)?.is_same(value)?
            {
                chosen = Some(position);
                break;
            }
        }
        for (_, body) in &cases[chosen.unwrap_or(cases.len())..] {
            match self.run(body)? {
                Completion::Next => {}
                Completion::Break => break,
                flow => return Ok(flow),
            }
        }
        Ok(Completion::Next)
    }
}
