//! Statements.

use oxc_ast::ast;
use oxc_span::GetSpan;

use super::{Lowered, Lowering, refuse};
use crate::compiled::program::{Expr, Iteration, Stmt};

impl<'a> Lowering<'_, '_, 'a> {
    pub(super) fn statement(
        &mut self,
        statement: &'a ast::Statement<'a>,
        out: &mut Vec<Stmt>,
    ) -> Lowered<()> {
        self.nested(statement.span(), |this| this.statement_within_limit(statement, out))
    }

    fn statement_within_limit(
        &mut self,
        statement: &'a ast::Statement<'a>,
        out: &mut Vec<Stmt>,
    ) -> Lowered<()> {
        use ast::Statement::*;
        let lowered = match statement {
            EmptyStatement(_) => return Ok(()),
            BlockStatement(block) => return self.statements(&block.body, out),
            VariableDeclaration(declaration) => return self.declaration(declaration, out),
            TryStatement(attempt) => return self.attempt(attempt, out),
            ExpressionStatement(it) => Stmt::Evaluate(self.expression(&it.expression)?),
            IfStatement(it) => self.condition(it)?,
            ForStatement(it) => {
                match &it.init {
                    Some(ast::ForStatementInit::VariableDeclaration(declaration)) => {
                        self.declaration(declaration, out)?;
                    }
                    Some(init) => out.push(Stmt::Evaluate(self.expression(init.to_expression())?)),
                    None => {}
                }
                self.repeat(it.test.as_ref(), &it.body, it.update.as_ref())?
            }
            WhileStatement(it) => self.repeat(Some(&it.test), &it.body, None)?,
            DoWhileStatement(it) => {
                let body = self.perhaps(|this| this.block(&it.body))?;
                let test = self.perhaps(|this| this.expression(&it.test))?;
                Stmt::Loop { tests_first: false, test, body, update: None }
            }
            ForInStatement(it) => self.each(Iteration::Names, &it.left, &it.right, &it.body)?,
            ForOfStatement(it) => self.each(Iteration::Values, &it.left, &it.right, &it.body)?,
            SwitchStatement(it) => self.switch(it)?,
            BreakStatement(it) if it.label.is_none() => Stmt::Break,
            ContinueStatement(it) if it.label.is_none() => Stmt::Continue,
            ReturnStatement(it) => Stmt::Return(self.or_undefined(it.argument.as_ref())?),
            ThrowStatement(it) => self.expression(&it.argument).map(|_| Stmt::Throw)?,
            LabeledStatement(_) | BreakStatement(_) | ContinueStatement(_) => {
                return refuse("a label", statement.span());
            }
            FunctionDeclaration(it) => return refuse("a function declared in a block", it.span),
            ClassDeclaration(it) => return refuse("a class", it.span),
            WithStatement(it) => return refuse("with", it.span),
            _ => return refuse("this kind of statement", statement.span()),
        };
        self.current.assigned.is_unreachable |= statement.is_jump_statement();
        out.push(lowered);
        Ok(())
    }

    fn statements(&mut self, all: &'a [ast::Statement<'a>], out: &mut Vec<Stmt>) -> Lowered<()> {
        all.iter().try_for_each(|statement| self.statement(statement, out))
    }

    fn block(&mut self, statement: &'a ast::Statement<'a>) -> Lowered<Vec<Stmt>> {
        let mut block = Vec::new();
        self.statement(statement, &mut block)?;
        Ok(block)
    }

    fn condition(&mut self, statement: &'a ast::IfStatement<'a>) -> Lowered<Stmt> {
        let test = self.expression(&statement.test)?;
        let (then, if_true) = self.branch(|this| this.block(&statement.consequent))?;
        let (otherwise, if_false) = self.branch(|this| match &statement.alternate {
            Some(alternate) => this.block(alternate),
            None => Ok(Vec::new()),
        })?;
        self.current.assigned = if_true.meet(if_false);
        Ok(Stmt::If { test, then, otherwise })
    }

    fn repeat(
        &mut self,
        test: Option<&'a ast::Expression<'a>>,
        body: &'a ast::Statement<'a>,
        update: Option<&'a ast::Expression<'a>>,
    ) -> Lowered<Stmt> {
        let test = test.map_or(Ok(Expr::Bool(true)), |test| self.expression(test))?;
        let body = self.perhaps(|this| this.block(body))?;
        let update = self.perhaps(|this| update.map(|it| this.expression(it)).transpose())?;
        Ok(Stmt::Loop { tests_first: true, test, body, update })
    }

    fn each(
        &mut self,
        over: Iteration,
        target: &'a ast::ForStatementLeft<'a>,
        source: &'a ast::Expression<'a>,
        statement: &'a ast::Statement<'a>,
    ) -> Lowered<Stmt> {
        let source = self.expression(source)?;
        self.perhaps(|this| {
            let mut body = Vec::new();
            let slot = match target {
                ast::ForStatementLeft::AssignmentTargetIdentifier(name) => this.write(name)?,
                ast::ForStatementLeft::VariableDeclaration(declaration)
                    if let [only] = &declaration.declarations[..]
                        && only.init.is_none()
                        && !declaration.kind.is_using() =>
                {
                    this.receive(&only.id, &mut body)?
                }
                _ => return refuse("this kind of loop variable", target.span()),
            };
            this.statement(statement, &mut body)?;
            Ok(Stmt::Each { over, slot, source, body })
        })
    }

    fn switch(&mut self, statement: &'a ast::SwitchStatement<'a>) -> Lowered<Stmt> {
        let value = self.expression(&statement.discriminant)?;
        let mut cases = Vec::new();
        for case in &statement.cases {
            let test = case.test.as_ref().map(|test| self.perhaps(|this| this.expression(test)));
            let test = test.transpose()?;
            let mut body = Vec::new();
            self.perhaps(|this| this.statements(&case.consequent, &mut body))?;
            cases.push((test, body));
        }
        Ok(Stmt::Switch { value, cases })
    }

    /// Compiled code gives up where QuickJS would throw, so it never catches. The handler is
    /// lowered only to see what it does to variables.
    fn attempt(
        &mut self,
        statement: &'a ast::TryStatement<'a>,
        out: &mut Vec<Stmt>,
    ) -> Lowered<()> {
        let (Some(handler), None) = (&statement.handler, &statement.finalizer) else {
            return refuse("finally", statement.span);
        };
        let ((), if_thrown) = self.branch(|this| {
            if let Some(parameter) = &handler.param {
                this.receive(&parameter.pattern, &mut Vec::new())?;
            }
            this.statements(&handler.body.body, &mut Vec::new())
        })?;
        self.statements(&statement.block.body, out)?;
        self.current.assigned = self.current.assigned.clone().meet(if_thrown);
        Ok(())
    }
}
