//! Finds the functions that each of a script's variables may hold.

use std::collections::HashMap;

use oxc_ast::ast::{
    ArrowFunctionExpression, AssignmentExpression, AssignmentTarget, CallExpression, Class,
    Expression, Function, MemberExpression, VariableDeclarator,
};
use oxc_ast_visit::{Visit, walk};
use oxc_semantic::ScopeFlags;

use super::tree::{AnyFunction, Tree, Variable};
use crate::command::HOLDER;

/// The objects whose properties count as global variables.
const GLOBAL_HOLDERS: [&str; 2] = ["globalThis", HOLDER];

pub struct Definitions<'t, 'a> {
    pub tree: &'t Tree<'a>,
    /// In the order of the source. A function that is stored anywhere within an object counts.
    functions: HashMap<Variable<'a>, Vec<AnyFunction<'a>>>,
    /// The variable whose value is being visited.
    defining: Option<Variable<'a>>,
}

impl<'t, 'a> Definitions<'t, 'a> {
    pub fn collect(tree: &'t Tree<'a>) -> Self {
        let mut definitions = Self { tree, functions: HashMap::new(), defining: None };
        definitions.visit_program(tree.program);
        definitions
    }

    pub fn of(&self, variable: Variable<'a>) -> &[AnyFunction<'a>] {
        self.functions.get(&variable).map_or(&[], Vec::as_slice)
    }

    /// `role` is `map`, `reduce` or `finalize`.
    pub fn of_role(&self, role: &'static str) -> &[AnyFunction<'a>] {
        self.of(Variable::Global(role))
    }

    /// The variable that `expression` names, which it may do as `globalThis.name`.
    pub fn named_by(&self, expression: &Expression<'a>) -> Option<Variable<'a>> {
        match expression {
            Expression::Identifier(name) => Some(self.tree.referred_to(name)),
            _ => global_property(expression.as_member_expression()?),
        }
    }

    /// The variable that holds what `expression` names, or an object that does.
    pub fn root_of(&self, mut expression: &Expression<'a>) -> Option<Variable<'a>> {
        loop {
            match self.named_by(expression) {
                Some(variable) => return Some(variable),
                None => expression = expression.as_member_expression()?.object(),
            }
        }
    }

    fn defining(&mut self, variable: Option<Variable<'a>>, visit: impl FnOnce(&mut Self)) {
        let outer = std::mem::replace(&mut self.defining, variable);
        visit(self);
        self.defining = outer;
    }

    fn add(&mut self, variable: Option<Variable<'a>>, function: AnyFunction<'a>) {
        if let Some(variable) = variable {
            self.functions.entry(variable).or_default().push(function);
        }
    }
}

pub fn global_property<'a>(member: &MemberExpression<'a>) -> Option<Variable<'a>> {
    let is_global = GLOBAL_HOLDERS.iter().any(|holder| member.object().is_specific_id(holder));
    member.static_property_name().filter(|_| is_global).map(Variable::Global)
}

impl<'a> Visit<'a> for Definitions<'_, 'a> {
    fn visit_function(&mut self, function: &Function<'a>, flags: ScopeFlags) {
        let own_name = function.id.as_ref().filter(|_| function.is_declaration());
        let variable = own_name.map(|name| self.tree.declared_by(name)).or(self.defining);
        self.add(variable, AnyFunction::Ordinary(self.alloc(function)));
        self.defining(None, |this| walk::walk_function(this, function, flags));
    }

    fn visit_arrow_function_expression(&mut self, function: &ArrowFunctionExpression<'a>) {
        self.add(self.defining, AnyFunction::Arrow(self.alloc(function)));
        self.defining(None, |this| walk::walk_arrow_function_expression(this, function));
    }

    fn visit_class(&mut self, class: &Class<'a>) {
        let variable = class.id.as_ref().map(|name| self.tree.declared_by(name));
        self.defining(self.defining.or(variable), |this| walk::walk_class(this, class));
    }

    fn visit_variable_declarator(&mut self, declarator: &VariableDeclarator<'a>) {
        let variable = declarator.id.get_binding_identifier().map(|it| self.tree.declared_by(it));
        self.defining(variable, |this| walk::walk_variable_declarator(this, declarator));
    }

    fn visit_assignment_expression(&mut self, assignment: &AssignmentExpression<'a>) {
        let variable = match (&assignment.left, assignment.left.as_member_expression()) {
            (AssignmentTarget::AssignmentTargetIdentifier(name), _) => {
                Some(self.tree.referred_to(name))
            }
            (_, Some(member)) => global_property(member).or_else(|| self.root_of(member.object())),
            _ => None,
        };
        self.defining(variable, |this| walk::walk_assignment_expression(this, assignment));
    }

    /// A function that is called where it stands runs once. It is those inside it that are kept.
    fn visit_call_expression(&mut self, call: &CallExpression<'a>) {
        match AnyFunction::of(self.alloc(&call.callee)) {
            Some(function) => {
                for statement in function.statements() {
                    self.visit_statement(statement);
                }
                if let Some(expression) = function.expression() {
                    self.visit_expression(expression);
                }
            }
            None => self.visit_expression(&call.callee),
        }
        // So may a callback have, by the time that the variable gets its value.
        self.defining(None, |this| this.visit_arguments(&call.arguments));
    }
}
