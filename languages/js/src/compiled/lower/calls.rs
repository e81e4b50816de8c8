//! Calls of the script's own functions, of built-in ones, and of methods.

use oxc_ast::ast;
use oxc_span::{GetSpan, Span};

use super::{Lowered, Lowering, refuse};
use crate::{
    analysis::{AnyFunction, Variable},
    compiled::{
        library::{self, JsMethod, ONLY_AN_ARRAY},
        program::{Callee, Expr, FunctionId, ListItem, MethodCall},
    },
};

impl<'a> Lowering<'_, '_, 'a> {
    /// `Math.floor` or its like, if `expression` starts with a global that the job does not define.
    pub(super) fn builtin_path(&self, expression: &ast::Expression<'a>) -> Option<String> {
        match expression {
            ast::Expression::Identifier(it) => {
                let name = it.name.as_str();
                let is_own = self.tree.is_declared(it) || self.tree.defines(name);
                (!is_own && !self.provided.contains(name)).then(|| name.into())
            }
            ast::Expression::StaticMemberExpression(member) if !member.optional => {
                Some(format!("{}.{}", self.builtin_path(&member.object)?, member.property.name))
            }
            _ => None,
        }
    }

    pub(super) fn call(&mut self, call: &'a ast::CallExpression<'a>) -> Lowered<Expr> {
        if call.optional {
            return refuse("?.()", call.span);
        }
        if let Some(path) = self.builtin_path(&call.callee) {
            return self.builtin_call(&path, &call.arguments, call.span);
        }
        if let Some(member) = call.callee.as_member_expression() {
            let Some(name) = member.static_property_name() else {
                return refuse("a method whose name is computed", call.span);
            };
            if library::changes_its_object(name) {
                self.note_change(member.object());
            }
            let receiver = self.object_of(member)?;
            let arguments = self.arguments(name, &call.arguments)?;
            let name_span = member.static_property_info().map_or(call.span, |(span, _)| span);
            return self.method_call(receiver, name, arguments, name_span);
        }
        let Some(id) = self.script_function(&call.callee)? else {
            return refuse("a call of a function that is not known beforehand", call.span);
        };
        let arguments = self.arguments("", &call.arguments)?;
        self.meet_needs(id)?;
        Ok(Expr::Call(Callee::Script(id), arguments))
    }

    pub(super) fn construct(&mut self, it: &'a ast::NewExpression<'a>) -> Lowered<Expr> {
        match self.builtin_path(&it.callee) {
            Some(path) => self.builtin_call(&format!("new {path}"), &it.arguments, it.span),
            None => refuse("a constructor of its own", it.span),
        }
    }

    pub(super) fn instance_of(&mut self, it: &'a ast::BinaryExpression<'a>) -> Lowered<Expr> {
        match self.builtin_path(&it.right) {
            Some(path) => self.apply(&format!("instanceof {path}"), &it.left),
            None => refuse("a constructor of its own", it.span),
        }
    }

    /// Calls a built-in function with one argument.
    pub(super) fn apply(&mut self, path: &str, argument: &'a ast::Expression<'a>) -> Lowered<Expr> {
        let callee = builtin(path, argument.span())?;
        Ok(Expr::Call(callee, vec![ListItem::One(self.expression(argument)?)]))
    }

    pub(super) fn method_call(
        &mut self,
        receiver: Expr,
        name: &str,
        arguments: Vec<ListItem>,
        span: Span,
    ) -> Lowered<Expr> {
        let Some(method) = JsMethod::named(name) else {
            return refuse(format!("the method {name}"), span);
        };
        Ok(Expr::CallMethod(Box::new(MethodCall { receiver, method, arguments })))
    }

    fn builtin_call(
        &mut self,
        path: &str,
        arguments: &'a [ast::Argument<'a>],
        span: Span,
    ) -> Lowered<Expr> {
        let plain: Option<Vec<_>> = arguments.iter().map(ast::Argument::as_expression).collect();
        match (path, plain.as_deref()) {
            ("emit", Some(&[key, value])) => {
                Ok(Expr::Emit(Box::new([self.expression(key)?, self.expression(value)?])))
            }
            ("emit", _) => refuse("an emit without two arguments", span),
            ("Math.min.apply" | "Math.max.apply", Some(&[this, array]))
                if this.is_null_or_undefined() || this.is_specific_id("Math") =>
            {
                let callee = builtin(path.trim_end_matches(".apply"), span)?;
                Ok(Expr::Call(callee, self.applied(array)?))
            }
            ("Array.prototype.push.apply", Some(&[target, array])) => {
                self.note_change(target);
                let (receiver, arguments) = (self.expression(target)?, self.applied(array)?);
                self.method_call(receiver, "push", arguments, span)
            }
            _ => {
                let callee = builtin(path, span)?;
                if library::changes_its_object(path) {
                    self.program.changes_objects = true;
                }
                Ok(Expr::Call(callee, self.arguments(path, arguments)?))
            }
        }
    }

    /// The arguments that `apply` makes of an array.
    fn applied(&mut self, array: &'a ast::Expression<'a>) -> Lowered<Vec<ListItem>> {
        let array = vec![ListItem::One(self.expression(array)?)];
        Ok(vec![ListItem::Spread(Expr::Call(Callee::Builtin(ONLY_AN_ARRAY), array))])
    }

    /// Those of a call of the built-in function or method `name`.
    fn arguments(
        &mut self,
        name: &str,
        arguments: &'a [ast::Argument<'a>],
    ) -> Lowered<Vec<ListItem>> {
        let mut lowered = Vec::new();
        for (position, argument) in arguments.iter().enumerate() {
            if let ast::Argument::SpreadElement(spread) = argument {
                lowered.push(ListItem::Spread(self.expression(&spread.argument)?));
                continue;
            }
            // After a spread, the position is not known.
            let is_at_callback = library::callback_position(name) == Some(position)
                && lowered.iter().all(|it| matches!(it, ListItem::One(_)));
            let argument = argument.to_expression();
            let callback = if is_at_callback { self.callback(argument)? } else { None };
            lowered.push(ListItem::One(match callback {
                Some(callee) => Expr::Callback(callee),
                None => self.expression(argument)?,
            }));
        }
        Ok(lowered)
    }

    /// `None` if `argument` is not a function.
    fn callback(&mut self, argument: &'a ast::Expression<'a>) -> Lowered<Option<Callee>> {
        if let Some(path) = self.builtin_path(argument) {
            let stands_alone = !library::changes_its_object(&path) && !path.ends_with(".call");
            return Ok(library::function(&path).filter(|_| stands_alone).map(Callee::Builtin));
        }
        let Some(id) = self.script_function(argument)? else { return Ok(None) };
        self.meet_needs(id)?;
        Ok(Some(Callee::Script(id)))
    }

    /// The function that `expression` is, or is sure to name.
    fn script_function(
        &mut self,
        expression: &'a ast::Expression<'a>,
    ) -> Lowered<Option<FunctionId>> {
        let ast::Expression::Identifier(name) = expression else {
            return AnyFunction::of(expression).map(|function| self.function(function)).transpose();
        };
        let variable = self.tree.referred_to(name);
        let Some(function) = self.function_named(variable) else { return Ok(None) };
        Ok(Some(match variable {
            Variable::Global(name) => self.global_function(name, function, false)?,
            Variable::Inner(_) => {
                self.require(variable, name.span)?;
                self.function(function)?
            }
        }))
    }
}

fn builtin(path: &str, span: Span) -> Lowered<Callee> {
    library::function(path).map_or_else(|| refuse(path, span), |it| Ok(Callee::Builtin(it)))
}
