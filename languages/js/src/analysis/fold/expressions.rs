//! Expressions of a reducer, on symbols.

use oxc_ast::ast::{
    Argument, AssignmentExpression, AssignmentOperator, BinaryOperator, CallExpression, Expression,
    MemberExpression, ObjectExpression, PropertyKey, PropertyKind, SimpleAssignmentTarget,
    UnaryOperator,
};
use shardmill_languages::FoldOperation;

use super::{
    Prover,
    memory::{Part, Place, Symbolic},
};
use crate::analysis::tree::AnyFunction;

impl<'a> Prover<'_, 'a> {
    pub(super) fn evaluate(&mut self, expression: &'a Expression<'a>) -> Option<Symbolic<'a>> {
        match expression {
            Expression::NumericLiteral(number) => Some(Symbolic::Number(number.value)),
            _ if self.tree.is_builtin(expression, "Infinity") => {
                Some(Symbolic::Number(f64::INFINITY))
            }
            Expression::Identifier(name) => {
                self.memory.read(Place::Variable(self.tree.referred_to(name)))
            }
            Expression::UnaryExpression(it) if it.operator == UnaryOperator::UnaryNegation => {
                let Symbolic::Number(number) = self.evaluate(&it.argument)? else { return None };
                Some(Symbolic::Number(-number))
            }
            Expression::BinaryExpression(it) if it.operator == BinaryOperator::Addition => {
                advance(FoldOperation::Sum, self.evaluate(&it.left)?, self.evaluate(&it.right)?)
            }
            Expression::LogicalExpression(it)
                if !it.operator.is_and() && it.right.is_number_0() =>
            {
                let Symbolic::CarriedIfAny(place) = self.evaluate(&it.left)? else { return None };
                Some(Symbolic::Carried(place))
            }
            Expression::ConditionalExpression(it) => {
                let if_true = self.evaluate_purely(&it.consequent)?;
                let if_false = self.evaluate_purely(&it.alternate)?;
                self.choose(&it.test, if_true, if_false)
            }
            Expression::SequenceExpression(it) => {
                it.expressions.iter().try_fold(Symbolic::Unknown, |_, next| self.evaluate(next))
            }
            Expression::AssignmentExpression(assignment) => self.assign(assignment),
            Expression::ObjectExpression(literal) => self.make_object(literal),
            Expression::CallExpression(call) if !call.optional => self.evaluate_call(call),
            _ => self.evaluate_member(expression.as_member_expression()?),
        }
    }

    /// For an expression that may or may not run, and so must change nothing.
    pub(super) fn evaluate_purely(
        &mut self,
        expression: &'a Expression<'a>,
    ) -> Option<Symbolic<'a>> {
        let writes = self.memory.writes;
        self.evaluate(expression).filter(|_| self.memory.writes == writes)
    }

    /// `a < b ? a : b`, however it is turned round.
    pub(super) fn choose(
        &mut self,
        test: &'a Expression<'a>,
        if_true: Symbolic<'a>,
        if_false: Symbolic<'a>,
    ) -> Option<Symbolic<'a>> {
        let Expression::BinaryExpression(test) = test else { return None };
        let (left, right) = (self.evaluate_purely(&test.left)?, self.evaluate_purely(&test.right)?);
        let (lesser, greater) = match test.operator {
            BinaryOperator::LessThan | BinaryOperator::LessEqualThan => (left, right),
            BinaryOperator::GreaterThan | BinaryOperator::GreaterEqualThan => (right, left),
            _ => return None,
        };
        if (if_true, if_false) == (lesser, greater) {
            advance(FoldOperation::Min, lesser, greater)
        } else if (if_true, if_false) == (greater, lesser) {
            advance(FoldOperation::Max, lesser, greater)
        } else {
            None
        }
    }

    fn assign(&mut self, assignment: &'a AssignmentExpression<'a>) -> Option<Symbolic<'a>> {
        let place = self.place_of(assignment.left.as_simple_assignment_target()?)?;
        let value = match assignment.operator {
            AssignmentOperator::Assign => self.evaluate(&assignment.right)?,
            AssignmentOperator::Addition => advance(
                FoldOperation::Sum,
                self.memory.read(place)?,
                self.evaluate(&assignment.right)?,
            )?,
            _ => return None,
        };
        self.memory.write(place, value);
        Some(value)
    }

    fn make_object(&mut self, literal: &'a ObjectExpression<'a>) -> Option<Symbolic<'a>> {
        let object = self.memory.new_object();
        for property in &literal.properties {
            let property = property.as_property().filter(|it| it.kind == PropertyKind::Init)?;
            let name = match &property.key {
                PropertyKey::StaticIdentifier(name) => name.name.as_str(),
                PropertyKey::StringLiteral(name) => name.value.as_str(),
                _ => return None,
            };
            let value = self.evaluate(&property.value)?;
            self.memory.write(Place::Property(object, Part::Field(name)), value);
        }
        Some(Symbolic::Object(object))
    }

    pub(super) fn place_of(&mut self, target: &'a SimpleAssignmentTarget<'a>) -> Option<Place<'a>> {
        if let SimpleAssignmentTarget::AssignmentTargetIdentifier(name) = target {
            // An assignment to one of these would change what the proof takes for granted.
            let is_builtin =
                ["Array", "Infinity", "Math", "Number", "Object"].contains(&name.name.as_str());
            return (!is_builtin).then(|| Place::Variable(self.tree.referred_to(name)));
        }
        let member = target.as_member_expression()?;
        let object = self.evaluate(member.object())?;
        let Symbolic::Object(object) = self.memory.as_reference(object) else { return None };
        Some(Place::Property(object, self.part_named_by(member)?))
    }

    fn part_named_by(&mut self, member: &'a MemberExpression<'a>) -> Option<Part<'a>> {
        match (member.static_property_name(), member) {
            (Some(name), _) => Some(Part::Field(name)),
            (None, MemberExpression::ComputedMemberExpression(it)) => {
                (self.evaluate(&it.expression)? == Symbolic::Name).then_some(Part::EachField)
            }
            _ => None,
        }
    }

    fn evaluate_member(&mut self, member: &'a MemberExpression<'a>) -> Option<Symbolic<'a>> {
        if self.tree.is_builtin(member.object(), "Number") {
            return match member.static_property_name()? {
                "MAX_VALUE" => Some(Symbolic::Number(f64::MAX)),
                "POSITIVE_INFINITY" => Some(Symbolic::Number(f64::INFINITY)),
                "NEGATIVE_INFINITY" => Some(Symbolic::Number(f64::NEG_INFINITY)),
                _ => None,
            };
        }
        let object = self.evaluate(member.object())?;
        match (self.memory.as_reference(object), member) {
            (Symbolic::Values(_), _) if member.static_property_name() == Some("length") => {
                Some(Symbolic::Count)
            }
            (Symbolic::Values(part), MemberExpression::ComputedMemberExpression(it)) => {
                match self.evaluate(&it.expression)? {
                    Symbolic::Position => Some(Symbolic::Current(part)),
                    Symbolic::Number(0.0) if !self.memory.is_first_replaced => {
                        Some(Symbolic::First(part))
                    }
                    _ => None,
                }
            }
            (Symbolic::Current(Part::Whole), _) => {
                Some(Symbolic::Current(self.part_named_by(member)?))
            }
            (Symbolic::Object(object), _) => {
                let place = Place::Property(object, self.part_named_by(member)?);
                self.memory.read(place)
            }
            _ => None,
        }
    }

    fn evaluate_call(&mut self, call: &'a CallExpression<'a>) -> Option<Symbolic<'a>> {
        let callee = call.callee.as_member_expression()?;
        let (owner, method) = (callee.object(), callee.static_property_name()?);
        if let Some(operation) = self.min_or_max(&call.callee) {
            return match &call.arguments[..] {
                [Argument::SpreadElement(all)] => self.total_of(operation, &all.argument),
                [a, b] => advance(
                    operation,
                    self.evaluate(a.as_expression()?)?,
                    self.evaluate(b.as_expression()?)?,
                ),
                _ => None,
            };
        }
        let arguments: Vec<_> =
            call.arguments.iter().map(Argument::as_expression).collect::<Option<_>>()?;
        match (method, &arguments[..]) {
            ("sum", [array]) if self.tree.is_builtin(owner, "Array") => {
                self.total_of(FoldOperation::Sum, array)
            }
            ("keys", [value]) if self.tree.is_builtin(owner, "Object") => {
                (self.evaluate(value)? == Symbolic::Current(Part::Whole)).then_some(Symbolic::Names)
            }
            ("apply", [this, array]) if this.is_null() || self.tree.is_builtin(this, "Math") => {
                self.total_of(self.min_or_max(owner)?, array)
            }
            ("forEach", [function]) => {
                let (array, function) = (self.evaluate(owner)?, AnyFunction::of(function)?);
                self.for_each(array, |this, element| this.call(function, &[element]).map(drop))?;
                Some(Symbolic::Unknown)
            }
            ("map", [function]) => {
                let (array, function) = (self.evaluate(owner)?, AnyFunction::of(function)?);
                let mut mapped = None;
                self.for_each(array, |this, element| {
                    mapped = this.call(function, &[element]);
                    mapped.map(drop)
                })?;
                match (array, mapped?) {
                    (Symbolic::Values(_), Symbolic::Current(part)) => Some(Symbolic::Values(part)),
                    _ => None,
                }
            }
            ("reduce", [function, rest @ ..]) if rest.len() <= 1 => {
                let Symbolic::Values(part) = self.evaluate(owner)? else { return None };
                let start = match rest.first() {
                    Some(start) => Some(self.evaluate(start)?),
                    None => None,
                };
                self.reduce(part, AnyFunction::of(function)?, start)
            }
            _ => None,
        }
    }

    fn min_or_max(&self, function: &Expression) -> Option<FoldOperation> {
        let member = function.as_member_expression()?;
        match member
            .static_property_name()
            .filter(|_| self.tree.is_builtin(member.object(), "Math"))?
        {
            "min" => Some(FoldOperation::Min),
            "max" => Some(FoldOperation::Max),
            _ => None,
        }
    }

    fn total_of(
        &mut self,
        operation: FoldOperation,
        array: &'a Expression<'a>,
    ) -> Option<Symbolic<'a>> {
        let Symbolic::Values(part) = self.evaluate(array)? else { return None };
        self.memory.values_are_intact()?;
        Some(Symbolic::Total(operation, part))
    }
}

/// The operation on what a place held and on the current value, in either order.
fn advance<'a>(operation: FoldOperation, a: Symbolic<'a>, b: Symbolic<'a>) -> Option<Symbolic<'a>> {
    let ((Symbolic::Carried(place), Symbolic::Current(part))
    | (Symbolic::Current(part), Symbolic::Carried(place))) = (a, b)
    else {
        return None;
    };
    // A total by name takes the field of that name, and no other total does.
    let is_by_name = matches!(place, Place::Property(_, Part::EachField));
    (is_by_name == (part == Part::EachField)).then_some(Symbolic::Advanced(place, operation, part))
}
