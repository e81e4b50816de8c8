//! Makes a [`JsProgram`] of a script's syntax tree, or says which construct prevents that.
//!
//! A function is lowered where it is first used. On the way, `variables` proves that no call can
//! see what an earlier one has left.

mod assigned;
mod assignments;
mod calls;
mod expressions;
mod statements;
mod variables;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use oxc_ast::ast;
use oxc_semantic::ScopeId;
use oxc_span::Span;

use self::assigned::Assigned;
use super::program::{Expr, FunctionId, JsFunction, JsProgram, Slot, SourceFunction, Stmt};
use crate::analysis::{AnyFunction, Definitions, Tree, Variable};

/// The most that statements and expressions may be nested, through all the functions being lowered.
const MAX_NESTING: usize = 400;

/// Why a script is not compiled.
pub struct Refusal {
    /// It completes "because of …".
    pub construct: String,
    pub span: Span,
}

pub type Lowered<T> = Result<T, Refusal>;

fn refuse<T>(construct: impl Into<String>, span: Span) -> Lowered<T> {
    Err(Refusal { construct: construct.into(), span })
}

struct Lowering<'d, 't, 'a> {
    definitions: &'d Definitions<'t, 'a>,
    tree: &'t Tree<'a>,
    /// The globals that come from outside the script's text.
    provided: &'d BTreeSet<String>,
    program: JsProgram,
    slots: HashMap<Variable<'a>, Slot>,
    /// The local variables that only ever hold one function.
    helpers: HashMap<Variable<'a>, AnyFunction<'a>>,
    lowered: HashMap<Span, FunctionId>,
    recursive: BTreeSet<FunctionId>,
    /// For each function, the outer variables that must have been set when it is called.
    needs: Vec<BTreeMap<Variable<'a>, Span>>,
    /// The functions being lowered, each of which uses the next.
    open: Vec<OpenFunction<'a>>,
    current: OpenFunction<'a>,
    assigned_globals: BTreeSet<&'a str>,
    /// Where an object is changed that a global leads to.
    changed_globals: BTreeMap<&'a str, Span>,
    nesting: usize,
}

#[derive(Default)]
struct OpenFunction<'a> {
    /// `None` outside any function.
    scope: Option<ScopeId>,
    span: Span,
    id: FunctionId,
    function: JsFunction,
    own_slots: Vec<Slot>,
    assigned: Assigned<'a>,
    /// For each `?.` of the chain being lowered, what makes it end early.
    guards: Vec<Expr>,
    deepest: usize,
}

/// Lowers the functions that the script defines under the names `roles`.
pub fn lower<'a>(
    definitions: &Definitions<'_, 'a>,
    provided: &BTreeSet<String>,
    roles: &[&'static str],
) -> Lowered<JsProgram> {
    let mut lowering = Lowering {
        definitions,
        tree: definitions.tree,
        provided,
        program: JsProgram::default(),
        slots: HashMap::new(),
        helpers: HashMap::new(),
        lowered: HashMap::new(),
        recursive: BTreeSet::new(),
        needs: Vec::new(),
        open: Vec::new(),
        current: OpenFunction::default(),
        assigned_globals: BTreeSet::new(),
        changed_globals: BTreeMap::new(),
        nesting: 0,
    };
    lowering.refuse_patches()?;
    let mut read_first = BTreeMap::new();
    for role in roles {
        let Some(&function) = definitions.of_role(role).last() else {
            return refuse(format!("the way in which {role} is defined"), Span::default());
        };
        let id = lowering.global_function(role, function, true)?;
        read_first.extend(lowering.needs[id].clone());
    }
    let Lowering { program, recursive, .. } = &mut lowering;
    let is_only_given_documents = |id| id == 0 && roles == ["map"] && !recursive.contains(&id);
    program.reaches_globals = (0..program.functions.len())
        .any(|id| program.functions[id].this.is_some() && !is_only_given_documents(id));
    lowering.settle_globals(read_first)?;
    Ok(lowering.program)
}

impl<'a> Lowering<'_, '_, 'a> {
    /// The patches that the tree does not show are found when the script has been run.
    fn refuse_patches(&self) -> Lowered<()> {
        for statement in &self.tree.program.body {
            if let ast::Statement::ExpressionStatement(statement) = statement
                && let ast::Expression::AssignmentExpression(assignment) = &statement.expression
                && let Some(member) = assignment.left.as_member_expression()
                && let Some(path) = self.builtin_path(member.object())
                && path != "globalThis"
            {
                return refuse(format!("a change to {path}"), assignment.span);
            }
        }
        Ok(())
    }

    fn global_function(
        &mut self,
        name: &str,
        function: AnyFunction<'a>,
        is_role: bool,
    ) -> Lowered<FunctionId> {
        let Some(text) = self.tree.identifying_text(function) else {
            return refuse(format!("the way in which {name} is defined"), function.span());
        };
        let id = self.function(function)?;
        let is_it = |it: &SourceFunction| it.name == name && it.is_role == is_role;
        if !self.program.sources.iter().any(is_it) {
            let source = SourceFunction { name: name.into(), text: text.into(), is_role, id };
            self.program.sources.push(source);
        }
        Ok(id)
    }

    fn function(&mut self, function: AnyFunction<'a>) -> Lowered<FunctionId> {
        let span = function.span();
        if let Some(&id) = self.lowered.get(&span) {
            return self.note_recursion(id).map(|()| id);
        }
        if !function.is_plain() {
            return refuse("an async function or a generator", span);
        }
        let id = self.program.functions.len();
        self.program.functions.push(JsFunction::default());
        self.needs.push(BTreeMap::new());
        self.lowered.insert(span, id);
        let scope = Some(function.scope());
        let opened = OpenFunction { scope, span, id, deepest: self.nesting, ..Default::default() };
        self.open.push(std::mem::replace(&mut self.current, opened));

        let body = self.nested(span, |this| this.function_body(function))?;

        let caller = self.open.pop().unwrap_or_default();
        let done = std::mem::replace(&mut self.current, caller);
        let saved = if self.recursive.contains(&id) { done.own_slots } else { Vec::new() };
        let nesting = done.deepest - self.nesting;
        self.program.functions[id] = JsFunction { body, saved, nesting, ..done.function };
        Ok(id)
    }

    /// For a use of a function that has been met before. Any that may be running when it is entered
    /// again must save its slots.
    ///
    /// A function may be called again only from within its own text, so that it needs no more than
    /// when it was first entered.
    fn note_recursion(&mut self, used: FunctionId) -> Lowered<()> {
        let user = self.current.span;
        // It may lead back to one that is open now.
        let leads_back = self.recursive.contains(&used);
        let mut text_of_used: Option<Span> = None;
        let mut is_in_cycle = false;
        for open in self.open.iter().chain([&self.current]).filter(|it| it.scope.is_some()) {
            if open.id == used {
                text_of_used = Some(open.span);
            }
            if text_of_used.is_some_and(|text| !text.contains_inclusive(open.span)) {
                return refuse("functions that call each other", user);
            }
            is_in_cycle |= open.id == used || (leads_back && self.recursive.contains(&open.id));
            if is_in_cycle {
                self.recursive.insert(open.id);
            }
        }
        Ok(())
    }

    fn function_body(&mut self, function: AnyFunction<'a>) -> Lowered<Vec<Stmt>> {
        let mut body = self.parameters(function.parameters())?;
        if let AnyFunction::Ordinary(ordinary) = function
            && let Some(own_name) = ordinary.id.as_ref().filter(|_| ordinary.is_expression())
        {
            self.declare_helper(own_name, function, true)?;
        }
        for statement in function.statements() {
            if let ast::Statement::FunctionDeclaration(inner) = statement
                && let Some(name) = &inner.id
            {
                self.declare_helper(name, AnyFunction::Ordinary(inner), true)?;
            }
        }
        for statement in function.statements() {
            if !matches!(statement, ast::Statement::FunctionDeclaration(_)) {
                self.statement(statement, &mut body)?;
            }
        }
        if let Some(expression) = function.expression() {
            body.push(Stmt::Return(self.expression(expression)?));
        }
        Ok(body)
    }

    /// Returns the statements that take patterns apart.
    fn parameters(&mut self, parameters: &'a ast::FormalParameters<'a>) -> Lowered<Vec<Stmt>> {
        if parameters.rest.is_some() || parameters.items.iter().any(|it| it.initializer.is_some()) {
            return refuse("a default or rest parameter", parameters.span);
        }
        let mut prologue = Vec::new();
        for parameter in &parameters.items {
            let slot = self.receive(&parameter.pattern, &mut prologue)?;
            self.current.function.parameters.push(slot);
        }
        Ok(prologue)
    }

    fn nested<T>(&mut self, span: Span, lower: impl FnOnce(&mut Self) -> Lowered<T>) -> Lowered<T> {
        if self.nesting == MAX_NESTING {
            return refuse("very deep nesting", span);
        }
        self.nesting += 1;
        self.current.deepest = self.current.deepest.max(self.nesting);
        let lowered = lower(self);
        self.nesting -= 1;
        lowered
    }
}
