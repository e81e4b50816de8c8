//! Expressions, but for calls and assignments.

use std::{collections::HashSet, mem};

use oxc_ast::ast;
use oxc_span::{GetSpan, Span};

use super::{Lowered, Lowering, refuse};
use crate::compiled::{
    library,
    program::{
        BinaryOperator, Change, Expr, ListItem, LiteralProperty, RegexSource, UnaryOperator,
    },
    regex::Regex,
    values::array_index,
};

/// The names by which a script could reach a prototype.
const REFLECTION: [&str; 3] = ["__proto__", "constructor", "prototype"];

impl<'a> Lowering<'_, '_, 'a> {
    pub(super) fn expression(&mut self, expression: &'a ast::Expression<'a>) -> Lowered<Expr> {
        self.nested(expression.span(), |this| this.expression_within_limit(expression))
    }

    pub(super) fn or_undefined(&mut self, it: Option<&'a ast::Expression<'a>>) -> Lowered<Expr> {
        it.map_or(Ok(Expr::Undefined), |expression| self.expression(expression))
    }

    fn expression_within_limit(&mut self, expression: &'a ast::Expression<'a>) -> Lowered<Expr> {
        use ast::Expression::*;
        if let Some(path) = self.builtin_path(expression) {
            return match library::constant(&path) {
                Some(number) => Ok(Expr::Number(number)),
                None if path == "undefined" => Ok(Expr::Undefined),
                None => refuse(path, expression.span()),
            };
        }
        Ok(match expression {
            NullLiteral(_) => Expr::Null,
            BooleanLiteral(it) => Expr::Bool(it.value),
            NumericLiteral(it) => Expr::Number(it.value),
            StringLiteral(it) if !it.lone_surrogates => Expr::String(it.value.to_string()),
            RegExpLiteral(it) => self.regex(it)?,
            TemplateLiteral(it) => self.template(it)?,
            Identifier(name) => Expr::Variable(self.read(name)?),
            ThisExpression(it) => Expr::This(self.this_slot(it.span)?),
            ArrayExpression(it) => self.array(it)?,
            ObjectExpression(it) => self.object(it)?,
            StaticMemberExpression(_) | ComputedMemberExpression(_) => {
                self.read_member(expression.to_member_expression())?
            }
            ChainExpression(it) => self.chain(it)?,
            UnaryExpression(it) => match (it.operator, it.argument.as_member_expression()) {
                (UnaryOperator::Delete, Some(member)) => {
                    self.change(member, |_| Ok(Change::Delete))?
                }
                (UnaryOperator::Delete, None) => return refuse("this kind of delete", it.span),
                (operator, _) => Expr::Unary(operator, Box::new(self.expression(&it.argument)?)),
            },
            BinaryExpression(it) if it.operator == BinaryOperator::Instanceof => {
                self.instance_of(it)?
            }
            BinaryExpression(it) => {
                let operands = [self.expression(&it.left)?, self.expression(&it.right)?];
                Expr::Binary(it.operator, Box::new(operands))
            }
            LogicalExpression(it) => {
                let left = self.expression(&it.left)?;
                let right = self.perhaps(|this| this.expression(&it.right))?;
                Expr::Logical(it.operator, Box::new([left, right]))
            }
            ConditionalExpression(it) => {
                let test = self.expression(&it.test)?;
                let (then, if_true) = self.branch(|this| this.expression(&it.consequent))?;
                let (otherwise, if_false) = self.branch(|this| this.expression(&it.alternate))?;
                self.current.assigned = if_true.meet(if_false);
                Expr::Conditional(Box::new([test, then, otherwise]))
            }
            SequenceExpression(it) => {
                let parts = it.expressions.iter().map(|part| self.expression(part));
                Expr::Sequence(parts.collect::<Lowered<_>>()?)
            }
            AssignmentExpression(it) => self.assignment(it)?,
            UpdateExpression(it) => self.step(it)?,
            CallExpression(it) => self.call(it)?,
            NewExpression(it) => self.construct(it)?,
            FunctionExpression(_) | ArrowFunctionExpression(_) => {
                return refuse("a function as a value", expression.span());
            }
            ClassExpression(it) => return refuse("a class", it.span),
            BigIntLiteral(it) => return refuse("a BigInt", it.span),
            _ => return refuse("this kind of expression", expression.span()),
        })
    }

    fn regex(&mut self, literal: &ast::RegExpLiteral) -> Lowered<Expr> {
        let (pattern, flags) =
            (literal.regex.pattern.text.to_string(), literal.regex.flags.to_string());
        if !Regex::is_supported(&pattern, &flags) {
            return refuse(format!("the regular expression /{pattern}/{flags}"), literal.span);
        }
        self.program.regexes.push(RegexSource { pattern, flags });
        Ok(Expr::Regex(self.program.regexes.len() - 1))
    }

    /// As `"".concat(…)`, with each value made text as soon as it is known.
    fn template(&mut self, literal: &'a ast::TemplateLiteral<'a>) -> Lowered<Expr> {
        let mut pieces = Vec::new();
        for (position, quasi) in literal.quasis.iter().enumerate() {
            let Some(text) = quasi.value.cooked.filter(|_| !quasi.lone_surrogates) else {
                return refuse("half of a surrogate pair", quasi.span);
            };
            pieces.push(ListItem::One(Expr::String(text.to_string())));
            if let Some(value) = literal.expressions.get(position) {
                pieces.push(ListItem::One(self.apply("String", value)?));
            }
        }
        self.method_call(Expr::String(String::new()), "concat", pieces, literal.span)
    }

    fn array(&mut self, literal: &'a ast::ArrayExpression<'a>) -> Lowered<Expr> {
        let mut elements = Vec::new();
        for element in &literal.elements {
            elements.push(match element {
                ast::ArrayExpressionElement::Elision(hole) => return refuse("a hole", hole.span),
                ast::ArrayExpressionElement::SpreadElement(spread) => {
                    ListItem::Spread(self.expression(&spread.argument)?)
                }
                _ => ListItem::One(self.expression(element.to_expression())?),
            });
        }
        Ok(Expr::Array(elements))
    }

    fn object(&mut self, literal: &'a ast::ObjectExpression<'a>) -> Lowered<Expr> {
        let mut properties = Vec::new();
        for property in &literal.properties {
            properties.push(match property {
                ast::ObjectPropertyKind::SpreadProperty(spread) => {
                    LiteralProperty::Spread(self.expression(&spread.argument)?)
                }
                ast::ObjectPropertyKind::ObjectProperty(it) => {
                    let name = self.property_name(&it.key)?;
                    LiteralProperty::One { name, value: self.expression(&it.value)? }
                }
            });
        }
        Ok(as_record(properties))
    }

    pub(super) fn property_name(&mut self, key: &'a ast::PropertyKey<'a>) -> Lowered<Expr> {
        let name = match key {
            ast::PropertyKey::StaticIdentifier(name) => Expr::String(name.name.to_string()),
            ast::PropertyKey::PrivateIdentifier(it) => return refuse("a private name", it.span),
            _ => self.expression(key.to_expression())?,
        };
        match &name {
            Expr::String(text) if text == "__proto__" => refuse(text, key.span()),
            _ => Ok(name),
        }
    }

    pub(super) fn member_name(&mut self, member: &'a ast::MemberExpression<'a>) -> Lowered<Expr> {
        match member {
            ast::MemberExpression::ComputedMemberExpression(it) => self.expression(&it.expression),
            ast::MemberExpression::StaticMemberExpression(it) => {
                Ok(Expr::String(it.property.name.to_string()))
            }
            ast::MemberExpression::PrivateFieldExpression(it) => refuse("a private name", it.span),
        }
    }

    pub(super) fn member(&mut self, object: Expr, name: Expr, span: Span) -> Lowered<Expr> {
        Ok(match name {
            Expr::String(name) if REFLECTION.contains(&&*name) => return refuse(name, span),
            Expr::String(name) if array_index(&name).is_none() => {
                Expr::Field(Box::new(object), name)
            }
            name => {
                self.program.computes_names |= !matches!(name, Expr::Number(_));
                Expr::Index(Box::new([object, name]))
            }
        })
    }

    fn read_member(&mut self, member: &'a ast::MemberExpression<'a>) -> Lowered<Expr> {
        let object = self.object_of(member)?;
        let name = self.member_name(member)?;
        self.member(object, name, member.span())
    }

    /// Before a `?.`, all that comes earlier in the chain is computed by a guard.
    pub(super) fn object_of(&mut self, member: &'a ast::MemberExpression<'a>) -> Lowered<Expr> {
        let object = self.expression(member.object())?;
        if !member.optional() {
            return Ok(object);
        }
        let slot = self.temporary();
        let operands = [Expr::SetVariable(slot, Box::new(object)), Expr::Null];
        self.current.guards.push(Expr::Binary(BinaryOperator::Equality, Box::new(operands)));
        Ok(Expr::Variable(slot))
    }

    fn chain(&mut self, chain: &'a ast::ChainExpression<'a>) -> Lowered<Expr> {
        let outer = mem::take(&mut self.current.guards);
        let mut lowered = self.perhaps(|this| match &chain.expression {
            ast::ChainElement::CallExpression(call) => this.call(call),
            other if let Some(member) = other.as_member_expression() => this.read_member(member),
            _ => refuse("this kind of expression", chain.span),
        })?;
        for guard in mem::replace(&mut self.current.guards, outer).into_iter().rev() {
            lowered = Expr::Conditional(Box::new([guard, Expr::Undefined, lowered]));
        }
        Ok(lowered)
    }
}

/// The cheaper form of an object literal, if it has one.
fn as_record(properties: Vec<LiteralProperty>) -> Expr {
    let mut names = HashSet::new();
    let has_new_name = |property| matches!(property, &LiteralProperty::One { name: Expr::String(ref name), .. } if names.insert(name));
    if !properties.iter().all(has_new_name) {
        return Expr::Object(properties);
    }
    let fields = properties.into_iter().filter_map(|property| match property {
        LiteralProperty::One { name: Expr::String(name), value } => Some((name, value)),
        _ => None,
    });
    Expr::Record(fields.collect())
}
