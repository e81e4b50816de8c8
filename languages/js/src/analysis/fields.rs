//! Proves which fields of its document map can read.
//!
//! That is possible when the document is only ever asked for a field by its name: as `this.a`, by a
//! pattern, or through a variable that holds nothing else.

use std::collections::{BTreeSet, HashSet};

use oxc_ast::ast::{
    BinaryExpression, BinaryOperator, BindingPattern, CallExpression, Class, Expression, Function,
    IdentifierReference, MemberExpression, TaggedTemplateExpression, ThisExpression,
    VariableDeclarator, WithStatement,
};
use oxc_ast_visit::{Visit, walk};
use oxc_semantic::ScopeFlags;

use super::tree::{AnyFunction, Tree, Variable};

/// With more, a projection saves little, and is slow to apply.
const MAX_FIELDS: usize = 256;

/// `None` if it may read any. `_id` is always among them, since errors cite it.
pub fn fields_read<'a>(tree: &Tree<'a>, map: AnyFunction<'a>) -> Option<Vec<String>> {
    let AnyFunction::Ordinary(map) = map else { return None };
    let mut reads = FieldReads {
        tree,
        aliases: HashSet::new(),
        other_variables: HashSet::new(),
        names: BTreeSet::from(["_id".into()]),
        has_own_this: true,
        may_read_any: false,
    };
    walk::walk_function(&mut reads, map, ScopeFlags::Function);
    let is_projectable = |name: &String| !name.is_empty() && !name.contains(['.', '$', '\0']);
    let is_proven = !reads.may_read_any
        && reads.aliases.is_disjoint(&reads.other_variables)
        && reads.names.len() <= MAX_FIELDS
        && reads.names.iter().all(is_projectable);
    is_proven.then(|| reads.names.into_iter().collect())
}

struct FieldReads<'t, 'a> {
    tree: &'t Tree<'a>,
    /// The variables that are declared with the document as their value.
    aliases: HashSet<Variable<'a>>,
    /// Those that are used in another way than to ask the document for a field.
    other_variables: HashSet<Variable<'a>>,
    names: BTreeSet<String>,
    /// Whether `this` is the document here.
    has_own_this: bool,
    may_read_any: bool,
}

impl<'a> FieldReads<'_, 'a> {
    fn is_document(&self, expression: &Expression<'a>) -> bool {
        match expression {
            Expression::ThisExpression(_) => self.has_own_this,
            Expression::Identifier(name) => self.aliases.contains(&self.tree.referred_to(name)),
            _ => false,
        }
    }

    fn note(&mut self, name: Option<&str>) {
        match name {
            Some(name) => drop(self.names.insert(name.into())),
            None => self.may_read_any = true,
        }
    }
}

fn text_of<'a>(expression: &Expression<'a>) -> Option<&'a str> {
    match expression {
        Expression::StringLiteral(literal) if !literal.lone_surrogates => {
            Some(literal.value.as_str())
        }
        _ => None,
    }
}

impl<'a> Visit<'a> for FieldReads<'_, 'a> {
    fn visit_this_expression(&mut self, _: &ThisExpression) {
        self.may_read_any |= self.has_own_this;
    }

    fn visit_identifier_reference(&mut self, name: &IdentifierReference<'a>) {
        self.may_read_any |= name.name == "eval";
        self.other_variables.insert(self.tree.referred_to(name));
    }

    fn visit_member_expression(&mut self, member: &MemberExpression<'a>) {
        let name = member.static_property_name();
        // A getter on a prototype would be given the document.
        self.may_read_any |= matches!(name, Some("prototype" | "__proto__"));
        if self.is_document(member.object()) {
            self.note(name);
        } else {
            walk::walk_member_expression(self, member);
        }
    }

    /// A method is given the document as its own `this`.
    fn visit_call_expression(&mut self, call: &CallExpression<'a>) {
        let Some(method) = call.callee.get_member_expr().filter(|it| self.is_document(it.object()))
        else {
            return walk::walk_call_expression(self, call);
        };
        self.note(method.static_property_name().filter(|name| *name == "hasOwnProperty"));
        match &call.arguments[..] {
            [only] => self.note(only.as_expression().and_then(text_of)),
            _ => self.note(None),
        }
    }

    fn visit_binary_expression(&mut self, binary: &BinaryExpression<'a>) {
        if binary.operator == BinaryOperator::In && self.is_document(&binary.right) {
            self.note(text_of(&binary.left));
        } else {
            walk::walk_binary_expression(self, binary);
        }
    }

    fn visit_variable_declarator(&mut self, declarator: &VariableDeclarator<'a>) {
        if !declarator.init.as_ref().is_some_and(|value| self.is_document(value)) {
            return walk::walk_variable_declarator(self, declarator);
        }
        match &declarator.id {
            BindingPattern::BindingIdentifier(name) => {
                self.aliases.insert(self.tree.declared_by(name));
            }
            BindingPattern::ObjectPattern(pattern) if pattern.rest.is_none() => {
                for property in &pattern.properties {
                    self.note(property.key.static_name().filter(|_| !property.computed).as_deref());
                    self.visit_binding_pattern(&property.value);
                }
            }
            _ => self.may_read_any = true,
        }
    }

    fn visit_function(&mut self, function: &Function<'a>, flags: ScopeFlags) {
        let outer = std::mem::replace(&mut self.has_own_this, false);
        walk::walk_function(self, function, flags);
        self.has_own_this = outer;
    }

    fn visit_class(&mut self, _: &Class<'a>) {
        self.may_read_any = true;
    }

    fn visit_with_statement(&mut self, _: &WithStatement<'a>) {
        self.may_read_any = true;
    }

    fn visit_tagged_template_expression(&mut self, _: &TaggedTemplateExpression<'a>) {
        self.may_read_any = true;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::with_definitions;

    fn fields_of(body: &str) -> Option<String> {
        let fields = with_definitions(&format!("function map() {{ {body}\n}}"), |definitions| {
            fields_read(definitions.tree, definitions.of_role("map")[0])
        });
        fields.unwrap().map(|names| names.join(" "))
    }

    #[test]
    fn a_document_that_is_only_asked_by_name_has_known_fields() {
        for (body, fields) in [
            ("emit(this.at.getDay(), this['b'][0]) // this[c]", "_id at b"),
            ("var self = this; [1].forEach(function () { emit(self.a, this.b) })", "_id a"),
            ("[1].forEach(() => this?.a); const {b, c: [d = this.e]} = this", "_id a b c e"),
            ("if ('a' in this && this.hasOwnProperty('b')) this.c = 1", "_id a b c hasOwnProperty"),
        ] {
            assert_eq!(fields_of(body).as_deref(), Some(fields), "{body}");
        }
    }

    #[test]
    fn a_document_that_is_used_in_any_other_way_is_read_whole() {
        for body in [
            "f(this)",
            "this[name]",
            "this.method()",
            "(this?.method)()",
            "for (var name in this);",
            "var self = this; emit(1, self)",
            "function early() { return self.a } var self = this; early()",
            "var {a, ...rest} = this",
            "eval('this.a')",
            "this['a.b']",
            "this.$a",
        ] {
            assert_eq!(fields_of(body), None, "{body}");
        }
    }
}
