//! Finds the variables that a function shares with other calls, and whether it depends on them.
//!
//! A variable that a call always sets before it reads it is only scratch. The function is followed
//! in the order in which it runs, into every function that it names. A loop or a callback is taken
//! to run at least once, and either branch of a condition to be possible.

use std::collections::{BTreeSet, HashSet};

use oxc_ast::ast::{
    ArrowFunctionExpression, AssignmentExpression, AssignmentOperator, AssignmentTarget,
    AssignmentTargetPropertyIdentifier, ConditionalExpression, Expression, ForInStatement,
    ForOfStatement, ForStatement, ForStatementLeft, Function, IdentifierReference, IfStatement,
    LogicalExpression, MemberExpression, SimpleAssignmentTarget, Statement, UnaryExpression,
    UnaryOperator, UpdateExpression, VariableDeclarator,
};
use oxc_ast_visit::{Visit, walk};
use oxc_semantic::ScopeFlags;
use oxc_span::Span;

use super::{
    functions::{Definitions, global_property},
    tree::{AnyFunction, Variable},
};

/// A longer chain of functions that name each other is not followed.
const MAX_CALL_DEPTH: usize = 200;

/// By name, the variables that outlast a call.
#[derive(Default)]
pub struct SharedVariables {
    pub assigned: BTreeSet<String>,
    /// Those that it may read while they are as it found them.
    pub read_first: BTreeSet<String>,
    /// Those of `read_first` that it asks `typeof` about, which is no error if they do not exist.
    pub probed: BTreeSet<String>,
    /// Those of either kind that are not globals, but belong to a function around it.
    pub enclosed: BTreeSet<String>,
}

/// `role` is `map`, `reduce` or `finalize`.
pub fn variable_use(definitions: &Definitions, role: &'static str) -> SharedVariables {
    let mut run = RunThrough {
        definitions,
        calls: Vec::new(),
        followed: HashSet::new(),
        set: BTreeSet::new(),
        found: SharedVariables::default(),
    };
    if let Some(function) = definitions.of_role(role).last() {
        run.call(*function);
    }
    run.found
}

struct RunThrough<'d, 't, 'a> {
    definitions: &'d Definitions<'t, 'a>,
    /// The functions that have been entered, whose own variables are fresh.
    calls: Vec<Span>,
    followed: HashSet<Span>,
    /// The variables that are sure to have been set by now.
    set: BTreeSet<Variable<'a>>,
    found: SharedVariables,
}

impl<'a> RunThrough<'_, '_, 'a> {
    fn call(&mut self, function: AnyFunction<'a>) {
        if self.calls.len() == MAX_CALL_DEPTH || !self.followed.insert(function.span()) {
            return;
        }
        self.calls.push(function.span());
        self.visit_formal_parameters(function.parameters());
        for statement in function.statements() {
            self.visit_statement(statement);
        }
        if let Some(expression) = function.expression() {
            self.visit_expression(expression);
        }
        self.calls.pop();
    }

    /// Its name, unless it belongs to one of the present calls.
    fn shared_name(&mut self, variable: Variable<'a>) -> Option<String> {
        let tree = self.definitions.tree;
        if self.calls.iter().any(|call| tree.is_declared_in(variable, *call)) {
            return None;
        }
        let name = tree.name_of(variable).to_owned();
        if let Variable::Inner(_) = variable {
            self.found.enclosed.insert(name.clone());
        }
        Some(name)
    }

    fn read(&mut self, variable: Variable<'a>) {
        if !self.set.contains(&variable) {
            let name = self.shared_name(variable);
            self.found.read_first.extend(name);
        }
        for function in self.definitions.of(variable) {
            self.call(*function);
        }
    }

    fn assign(&mut self, variable: Variable<'a>) {
        if let Some(name) = self.shared_name(variable) {
            self.found.assigned.insert(name);
            self.set.insert(variable);
        }
    }

    fn target_variable(&self, target: &AssignmentTarget<'a>) -> Option<Variable<'a>> {
        match target {
            AssignmentTarget::AssignmentTargetIdentifier(name) => {
                Some(self.definitions.tree.referred_to(name))
            }
            _ => global_property(target.as_member_expression()?),
        }
    }

    /// A function that is only stored runs when its variable is read.
    fn evaluate_to_store(&mut self, value: &Expression<'a>) {
        if !value.is_function() {
            self.visit_expression(value);
        }
    }

    /// Visits a branch, and returns what is set after it. That is then forgotten again.
    fn branch(&mut self, visit: impl FnOnce(&mut Self)) -> BTreeSet<Variable<'a>> {
        let before = self.set.clone();
        visit(self);
        std::mem::replace(&mut self.set, before)
    }

    fn each(&mut self, left: &ForStatementLeft<'a>, right: &Expression<'a>, body: &Statement<'a>) {
        self.visit_expression(right);
        self.visit_for_statement_left(left);
        self.visit_statement(body);
    }
}

/// Whether nothing that follows the statement runs after it.
fn leaves(statement: &Statement) -> bool {
    match statement {
        Statement::BlockStatement(block) => block.body.last().is_some_and(leaves),
        _ => statement.is_jump_statement(),
    }
}

impl<'a> Visit<'a> for RunThrough<'_, '_, 'a> {
    fn visit_identifier_reference(&mut self, name: &IdentifierReference<'a>) {
        self.read(self.definitions.tree.referred_to(name));
    }

    fn visit_member_expression(&mut self, member: &MemberExpression<'a>) {
        match global_property(member) {
            Some(variable) => {
                self.found.probed.insert(self.definitions.tree.name_of(variable).into());
                self.read(variable);
            }
            None => walk::walk_member_expression(self, member),
        }
    }

    fn visit_unary_expression(&mut self, unary: &UnaryExpression<'a>) {
        if let (UnaryOperator::Typeof, Expression::Identifier(name)) =
            (unary.operator, &unary.argument)
        {
            self.found.probed.insert(name.name.as_str().into());
        }
        self.visit_expression(&unary.argument);
    }

    fn visit_assignment_target(&mut self, target: &AssignmentTarget<'a>) {
        match self.target_variable(target) {
            Some(variable) => self.assign(variable),
            None => walk::walk_assignment_target(self, target),
        }
    }

    fn visit_assignment_target_property_identifier(
        &mut self,
        property: &AssignmentTargetPropertyIdentifier<'a>,
    ) {
        self.assign(self.definitions.tree.referred_to(&property.binding));
    }

    fn visit_assignment_expression(&mut self, assignment: &AssignmentExpression<'a>) {
        if assignment.operator != AssignmentOperator::Assign
            && let Some(variable) = self.target_variable(&assignment.left)
        {
            self.read(variable);
        }
        self.evaluate_to_store(&assignment.right);
        self.visit_assignment_target(&assignment.left);
    }

    fn visit_update_expression(&mut self, update: &UpdateExpression<'a>) {
        walk::walk_update_expression(self, update);
        let variable = match update.argument.as_member_expression() {
            Some(member) => global_property(member),
            None => match &update.argument {
                SimpleAssignmentTarget::AssignmentTargetIdentifier(name) => {
                    Some(self.definitions.tree.referred_to(name))
                }
                _ => None,
            },
        };
        if let Some(variable) = variable {
            self.assign(variable);
        }
    }

    fn visit_variable_declarator(&mut self, declarator: &VariableDeclarator<'a>) {
        if let Some(value) = &declarator.init {
            self.evaluate_to_store(value);
        }
        self.visit_binding_pattern(&declarator.id);
    }

    fn visit_function(&mut self, function: &Function<'a>, _: ScopeFlags) {
        if !function.is_declaration() {
            self.call(AnyFunction::Ordinary(self.alloc(function)));
        }
    }

    fn visit_arrow_function_expression(&mut self, function: &ArrowFunctionExpression<'a>) {
        self.call(AnyFunction::Arrow(self.alloc(function)));
    }

    fn visit_if_statement(&mut self, statement: &IfStatement<'a>) {
        let IfStatement { test, consequent, alternate, .. } = statement;
        self.visit_expression(test);
        let if_true = self.branch(|this| this.visit_statement(consequent));
        let if_false = self.branch(|this| alternate.iter().for_each(|it| this.visit_statement(it)));
        self.set = match (leaves(consequent), alternate.as_ref().is_some_and(leaves)) {
            (true, _) => if_false,
            (_, true) => if_true,
            _ => &if_true & &if_false,
        };
    }

    fn visit_conditional_expression(&mut self, conditional: &ConditionalExpression<'a>) {
        self.visit_expression(&conditional.test);
        let if_true = self.branch(|this| this.visit_expression(&conditional.consequent));
        let if_false = self.branch(|this| this.visit_expression(&conditional.alternate));
        self.set = &if_true & &if_false;
    }

    /// In `a && (b = c) && b.d`, what is set is read only if it was.
    fn visit_logical_expression(&mut self, logical: &LogicalExpression<'a>) {
        self.visit_expression(&logical.left);
        if logical.operator.is_and() {
            self.visit_expression(&logical.right);
        } else {
            self.branch(|this| this.visit_expression(&logical.right));
        }
    }

    fn visit_for_statement(&mut self, statement: &ForStatement<'a>) {
        statement.init.iter().for_each(|init| self.visit_for_statement_init(init));
        statement.test.iter().for_each(|test| self.visit_expression(test));
        self.visit_statement(&statement.body);
        statement.update.iter().for_each(|update| self.visit_expression(update));
    }

    fn visit_for_in_statement(&mut self, statement: &ForInStatement<'a>) {
        self.each(&statement.left, &statement.right, &statement.body);
    }

    fn visit_for_of_statement(&mut self, statement: &ForOfStatement<'a>) {
        self.each(&statement.left, &statement.right, &statement.body);
    }
}
