//! Statements.

use super::Machine;
use crate::compiled::{
    program::{Expression, Iteration, Slot, Statement},
    values::{GiveUp, Outcome, Value, require},
};

/// How a statement has ended.
#[derive(Clone, Copy, PartialEq)]
pub enum Flow {
    Next,
    Break,
    Continue,
    Return,
}

impl Flow {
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
    pub(super) fn run(&mut self, statements: &'a [Statement]) -> Outcome<Flow> {
        for statement in statements {
            if let Statement::Evaluate(expression) = statement {
                self.perform(expression)?;
                continue;
            }
            let flow = self.execute(statement)?;
            if flow != Flow::Next {
                return Ok(flow);
            }
        }
        Ok(Flow::Next)
    }

    fn execute(&mut self, statement: &'a Statement) -> Outcome<Flow> {
        match statement {
            Statement::Evaluate(expression) => self.perform(expression).map(|()| Flow::Next),
            Statement::If { test, then, otherwise } => {
                let branch = if self.test(test)? { then } else { otherwise };
                self.run(branch)
            }
            Statement::Loop { tests_first, test, body, update } => {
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
                Ok(Flow::Next)
            }
            Statement::Each { over, slot, source, body } => {
                let source = self.evaluate(source)?;
                match over {
                    Iteration::Names => self.each_name(source, *slot, body),
                    Iteration::Values => self.each_value(source, *slot, body),
                }
            }
            Statement::Switch { value, cases } => self.switch(value, cases),
            Statement::Break => Ok(Flow::Break),
            Statement::Continue => Ok(Flow::Continue),
            Statement::Return(expression) => {
                self.returned = self.evaluate(expression)?;
                Ok(Flow::Return)
            }
            Statement::Throw => Err(GiveUp),
        }
    }

    /// One pass of a loop's body. It returns how the loop ends, if it does.
    fn pass(
        &mut self,
        slot: Slot,
        value: Value<'a>,
        body: &'a [Statement],
    ) -> Outcome<Option<Flow>> {
        self.check_time()?;
        self.slots[slot] = value;
        Ok(self.run(body)?.of_loop())
    }

    /// It gives up if the body removes a name that is yet to come.
    fn each_name(&mut self, source: Value<'a>, slot: Slot, body: &'a [Statement]) -> Outcome<Flow> {
        if source.is_nullish() {
            return Ok(Flow::Next);
        }
        for (position, name) in self.own_names(source)?.into_iter().enumerate() {
            require(match source {
                Value::Array(array) => position < array.len(),
                _ => self.has_own(source, name)?,
            })?;
            if let Some(flow) = self.pass(slot, name, body)? {
                return Ok(flow);
            }
        }
        Ok(Flow::Next)
    }

    fn each_value(
        &mut self,
        source: Value<'a>,
        slot: Slot,
        body: &'a [Statement],
    ) -> Outcome<Flow> {
        let values = self.iterable(source)?;
        for value in values.iter() {
            if let Some(flow) = self.pass(slot, value, body)? {
                return Ok(flow);
            }
        }
        // The loop would have gone on to members that its body added.
        require(!matches!(source, Value::Set(members) if members.len() != values.len()))?;
        Ok(Flow::Next)
    }

    fn switch(
        &mut self,
        value: &'a Expression,
        cases: &'a [(Option<Expression>, Vec<Statement>)],
    ) -> Outcome<Flow> {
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
                Flow::Next => {}
                Flow::Break => break,
                flow => return Ok(flow),
            }
        }
        Ok(Flow::Next)
    }
}
