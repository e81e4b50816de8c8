//! Statements, loops and calls of a reducer, on symbols.

use oxc_ast::ast::{
    AssignmentOperator, BinaryOperator, BindingPattern, Expression, ForStatement, ForStatementInit,
    ForStatementLeft, IfStatement, SimpleAssignmentTarget, Statement, UnaryOperator,
    UpdateOperator, VariableDeclaration,
};

use super::{
    Prover,
    memory::{Part, Place, Symbolic},
};
use crate::analysis::tree::AnyFunction;

impl<'a> Prover<'_, 'a> {
    /// Only the last statement of a function may return.
    pub(super) fn call(
        &mut self,
        function: AnyFunction<'a>,
        arguments: &[Symbolic<'a>],
    ) -> Option<Symbolic<'a>> {
        let parameters = function.parameters();
        if !function.is_plain() || parameters.rest.is_some() {
            return None;
        }
        for (position, parameter) in parameters.items.iter().enumerate() {
            let place =
                self.declared(&parameter.pattern).filter(|_| parameter.initializer.is_none())?;
            self.memory.write(place, arguments.get(position).copied().unwrap_or(Symbolic::Unknown));
        }
        let (statements, result) = match function.statements() {
            [before @ .., Statement::ReturnStatement(last)] => (before, last.argument.as_ref()),
            all => (all, function.expression()),
        };
        self.run_all(statements)?;
        result.map_or(Some(Symbolic::Unknown), |result| self.evaluate(result))
    }

    fn run_all(&mut self, statements: &'a [Statement<'a>]) -> Option<()> {
        statements.iter().try_for_each(|statement| self.run(statement))
    }

    fn run(&mut self, statement: &'a Statement<'a>) -> Option<()> {
        match statement {
            Statement::EmptyStatement(_) => Some(()),
            Statement::BlockStatement(block) => self.run_all(&block.body),
            Statement::ExpressionStatement(it) => self.evaluate(&it.expression).map(drop),
            Statement::VariableDeclaration(declaration) => self.declare(declaration),
            Statement::IfStatement(statement) => self.run_if(statement),
            Statement::ForStatement(statement) => self.run_counted_loop(statement),
            Statement::ForOfStatement(it) if !it.r#await => {
                let array = self.evaluate(&it.right)?;
                self.for_each(array, |this, element| this.run_round(&it.left, element, &it.body))
            }
            Statement::ForInStatement(it) => match self.evaluate(&it.right)? {
                Symbolic::Current(Part::Whole) => self.for_each(Symbolic::Names, |this, name| {
                    this.run_round(&it.left, name, &it.body)
                }),
                array @ Symbolic::Values(_) => self.for_each(array, |this, _| {
                    this.run_round(&it.left, Symbolic::Position, &it.body)
                }),
                _ => None,
            },
            _ => None,
        }
    }

    fn declared(&self, pattern: &BindingPattern<'a>) -> Option<Place<'a>> {
        match pattern {
            BindingPattern::BindingIdentifier(it) => {
                Some(Place::Variable(self.tree.declared_by(it)))
            }
            _ => None,
        }
    }

    fn declare(&mut self, declaration: &'a VariableDeclaration<'a>) -> Option<()> {
        for declarator in &declaration.declarations {
            let place = self.declared(&declarator.id)?;
            let value = match &declarator.init {
                Some(value) => self.evaluate(value)?,
                None => Symbolic::Unknown,
            };
            self.memory.write(place, value);
        }
        Some(())
    }

    /// Runs `round` for any element of the values, or of the names of the current value's fields.
    pub(super) fn for_each(
        &mut self,
        array: Symbolic<'a>,
        round: impl FnOnce(&mut Self, Symbolic<'a>) -> Option<()>,
    ) -> Option<()> {
        match array {
            Symbolic::Values(part) => {
                self.memory.begin_loop(false)?;
                round(self, Symbolic::Current(part))?;
                self.memory.end_loop()
            }
            Symbolic::Names => {
                self.memory.begin_names()?;
                round(self, Symbolic::Name)?;
                self.memory.end_names()
            }
            _ => None,
        }
    }

    fn run_round(
        &mut self,
        variable: &'a ForStatementLeft<'a>,
        value: Symbolic<'a>,
        body: &'a Statement<'a>,
    ) -> Option<()> {
        let place = match variable {
            ForStatementLeft::VariableDeclaration(it) => {
                self.declared(&it.declarations.first()?.id)?
            }
            target => self.place_of(target.as_simple_assignment_target()?)?,
        };
        self.memory.write(place, value);
        self.run(body)
    }

    /// `for (i = 0; i < values.length; i++)`, or the same from 1.
    fn run_counted_loop(&mut self, statement: &'a ForStatement<'a>) -> Option<()> {
        match statement.init.as_ref()? {
            ForStatementInit::VariableDeclaration(declaration) => self.declare(declaration)?,
            expression => drop(self.evaluate(expression.as_expression()?)?),
        }
        let counter = self.incremented_by(statement.update.as_ref()?)?;
        let skips_first = match self.memory.read(counter)? {
            Symbolic::Number(start) if start == 0.0 || start == 1.0 => start == 1.0,
            _ => return None,
        };

        self.memory.begin_loop(skips_first)?;
        self.memory.write(counter, Symbolic::Position);
        let Expression::BinaryExpression(test) = statement.test.as_ref()? else { return None };
        let sides = (self.evaluate(&test.left)?, self.evaluate(&test.right)?);
        if test.operator != BinaryOperator::LessThan
            || sides != (Symbolic::Position, Symbolic::Count)
        {
            return None;
        }
        self.run(&statement.body)?;
        if self.memory.read(counter)? != Symbolic::Position {
            return None;
        }
        self.memory.end_loop()
    }

    fn incremented_by(&mut self, update: &'a Expression<'a>) -> Option<Place<'a>> {
        let target = match update {
            Expression::UpdateExpression(it) if it.operator == UpdateOperator::Increment => {
                &it.argument
            }
            Expression::AssignmentExpression(it)
                if it.operator == AssignmentOperator::Addition && it.right.is_number_value(1.0) =>
            {
                it.left.as_simple_assignment_target()?
            }
            _ => return None,
        };
        let is_variable = matches!(target, SimpleAssignmentTarget::AssignmentTargetIdentifier(_));
        self.place_of(target).filter(|_| is_variable)
    }

    /// `if (value < least) least = value`, or `if (!totals[name]) totals[name] = 0`.
    fn run_if(&mut self, statement: &'a IfStatement<'a>) -> Option<()> {
        let only =
            statement.consequent.get_one_child().filter(|_| statement.alternate.is_none())?;
        let Statement::ExpressionStatement(only) = only else { return None };
        let Expression::AssignmentExpression(assignment) = &only.expression else { return None };
        if assignment.operator != AssignmentOperator::Assign {
            return None;
        }
        let place = self.place_of(assignment.left.as_simple_assignment_target()?)?;
        let held = self.memory.read(place)?;
        let value = match (&statement.test, self.evaluate_purely(&assignment.right)?) {
            (Expression::UnaryExpression(not), Symbolic::Number(0.0)) => {
                let is_unset = not.operator == UnaryOperator::LogicalNot
                    && self.evaluate(&not.argument)? == held
                    && held == Symbolic::CarriedIfAny(place);
                is_unset.then_some(Symbolic::Carried(place))?
            }
            (test, if_true) => self.choose(test, if_true, held)?,
        };
        self.memory.write(place, value);
        Some(())
    }

    /// `array.reduce(function, start)`. The function may return a number or an object, and that may
    /// be a new one each time.
    pub(super) fn reduce(
        &mut self,
        part: Part<'a>,
        function: AnyFunction<'a>,
        start: Option<Symbolic<'a>>,
    ) -> Option<Symbolic<'a>> {
        self.memory.values_are_intact()?;
        self.memory.write(Place::Accumulator, start.unwrap_or(Symbolic::First(part)));
        self.memory.begin_loop(start.is_none())?;
        let carried = self.memory.read(Place::Accumulator)?;
        let result = self.call(function, &[carried, Symbolic::Current(part)])?;
        match (self.memory.as_reference(carried), self.memory.as_reference(result)) {
            (Symbolic::Object(old), Symbolic::Object(new)) if old == new => {}
            (Symbolic::Object(old), Symbolic::Object(new)) => self.memory.pass_on(old, new)?,
            _ => self.memory.write(Place::Accumulator, result),
        }
        self.memory.end_loop()?;
        self.memory.read(Place::Accumulator)
    }
}
