//! Declarations, assignments and changes to objects.

use oxc_ast::ast::{self, BindingPattern, SimpleAssignmentTarget};
use oxc_span::GetSpan;

use super::{Lowered, Lowering, refuse};
use crate::{
    analysis::{AnyFunction, Variable},
    compiled::{
        library::ONLY_AN_ARRAY,
        program::{Callee, Change, Expr, ListItem, PropertyChange, Slot, Stmt},
    },
};

fn set(slot: Slot, value: Expr) -> Expr {
    Expr::SetVariable(slot, Box::new(value))
}

impl<'a> Lowering<'_, '_, 'a> {
    pub(super) fn declaration(
        &mut self,
        declaration: &'a ast::VariableDeclaration<'a>,
        out: &mut Vec<Stmt>,
    ) -> Lowered<()> {
        if declaration.kind.is_using() {
            return refuse("using", declaration.span);
        }
        for ast::VariableDeclarator { id, init, .. } in &declaration.declarations {
            match (id.get_binding_identifier(), init.as_ref().and_then(AnyFunction::of)) {
                (Some(name), Some(function)) => self.declare_helper(name, function, false)?,
                _ if init.is_none() && declaration.kind.is_var() => {}
                _ => {
                    let value = self.or_undefined(init.as_ref())?;
                    self.bind(id, value, out)?;
                }
            }
        }
        Ok(())
    }

    fn bind(
        &mut self,
        pattern: &'a BindingPattern<'a>,
        value: Expr,
        out: &mut Vec<Stmt>,
    ) -> Lowered<()> {
        let mut parts = Vec::new();
        let slot = self.receive(pattern, &mut parts)?;
        out.push(Stmt::Evaluate(set(slot, value)));
        out.append(&mut parts);
        Ok(())
    }

    /// Returns the slot in which to put the value for a pattern. `out` then takes that apart.
    pub(super) fn receive(
        &mut self,
        pattern: &'a BindingPattern<'a>,
        out: &mut Vec<Stmt>,
    ) -> Lowered<Slot> {
        let mut parts = Vec::new();
        let whole = match pattern {
            BindingPattern::BindingIdentifier(name) => return self.initialize(name),
            BindingPattern::ObjectPattern(it) if it.rest.is_none() && !it.properties.is_empty() => {
                for property in &it.properties {
                    parts.push((self.property_name(&property.key)?, &property.value));
                }
                self.temporary()
            }
            BindingPattern::ArrayPattern(it) if it.rest.is_none() => {
                for (index, element) in it.elements.iter().enumerate() {
                    parts.extend(element.as_ref().map(|it| (Expr::Number(index as f64), it)));
                }
                let whole = self.temporary();
                let arguments = vec![ListItem::One(Expr::Variable(whole))];
                let check = Expr::Call(Callee::Builtin(ONLY_AN_ARRAY), arguments);
                out.push(Stmt::Evaluate(check));
                whole
            }
            _ => return refuse("a pattern with a default or a rest", pattern.span()),
        };
        for (name, part) in parts {
            let value = self.member(Expr::Variable(whole), name, part.span())?;
            self.nested(part.span(), |this| this.bind(part, value, out))?;
        }
        Ok(whole)
    }

    pub(super) fn assignment(&mut self, it: &'a ast::AssignmentExpression<'a>) -> Lowered<Expr> {
        if it.operator.is_logical() {
            return refuse(it.operator.as_str(), it.span);
        }
        let operator = it.operator.to_binary_operator();
        match (&it.left, it.left.as_member_expression()) {
            (ast::AssignmentTarget::AssignmentTargetIdentifier(name), _) => {
                let value = match operator {
                    Some(operator) => {
                        let old = Expr::Variable(self.read(name)?);
                        Expr::Binary(operator, Box::new([old, self.expression(&it.right)?]))
                    }
                    None => self.expression(&it.right)?,
                };
                Ok(set(self.write(name)?, value))
            }
            (_, Some(member)) => self.change(member, |this| {
                let value = this.expression(&it.right)?;
                Ok(match operator {
                    Some(operator) => Change::Combine(operator, value),
                    None => Change::Assign(value),
                })
            }),
            _ => refuse("an assignment to a pattern", it.span),
        }
    }

    pub(super) fn step(&mut self, it: &'a ast::UpdateExpression<'a>) -> Lowered<Expr> {
        let by = if it.operator == ast::UpdateOperator::Increment { 1.0 } else { -1.0 };
        let gives_old = !it.prefix;
        match (&it.argument, it.argument.as_member_expression()) {
            (SimpleAssignmentTarget::AssignmentTargetIdentifier(name), _) => {
                self.read(name)?;
                Ok(Expr::Step { slot: self.write(name)?, by, gives_old })
            }
            (_, Some(member)) => self.change(member, |_| Ok(Change::Step { by, gives_old })),
            _ => refuse(it.operator.as_str(), it.span),
        }
    }

    pub(super) fn change(
        &mut self,
        member: &'a ast::MemberExpression<'a>,
        lower_change: impl FnOnce(&mut Self) -> Lowered<Change>,
    ) -> Lowered<Expr> {
        self.note_change(member.object());
        let object = self.expression(member.object())?;
        let name = self.member_name(member)?;
        let change = lower_change(self)?;
        Ok(Expr::SetProperty(Box::new(PropertyChange { object, name, change })))
    }

    /// A change to a constant by another name is refused when it is tried.
    pub(super) fn note_change(&mut self, object: &'a ast::Expression<'a>) {
        self.program.changes_objects = true;
        if let Some(Variable::Global(name)) = self.definitions.root_of(object) {
            self.changed_globals.entry(name).or_insert(object.span());
        }
    }
}
