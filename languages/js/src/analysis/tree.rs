//! A script's syntax tree, with its names resolved.

use oxc_allocator::Allocator;
use oxc_ast::ast::{
    ArrowFunctionExpression, BindingIdentifier, Expression, FormalParameters, Function,
    IdentifierReference, Program, Statement,
};
use oxc_ast_visit::{Visit, walk};
use oxc_parser::{ParseOptions, Parser};
use oxc_semantic::{ScopeId, Scoping, SemanticBuilder, SymbolId};
use oxc_span::{SourceType, Span};
use shardmill_common::MIB;

/// The parser recurses as deeply as QuickJS's may. Only the pages that it touches take memory.
const STACK_BYTES: usize = 128 * MIB;
/// A long chain of operators is a deep tree, though no parser recurses for it.
const MAX_DEPTH: usize = 2000;

pub struct Tree<'a> {
    pub program: &'a Program<'a>,
    pub scoping: Scoping,
}

/// What a name refers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Variable<'a> {
    /// One that is declared at the top of the script, or not at all.
    Global(&'a str),
    Inner(SymbolId),
}

/// A function of either syntax.
#[derive(Clone, Copy)]
pub enum AnyFunction<'a> {
    Ordinary(&'a Function<'a>),
    Arrow(&'a ArrowFunctionExpression<'a>),
}

/// `None` if the source does not parse, or is nested too deeply.
pub fn with_tree<T: Send>(source: &str, look: impl FnOnce(&Tree) -> T + Send) -> Option<T> {
    let parse_and_look = || {
        let allocator = Allocator::default();
        let options = ParseOptions { preserve_parens: false, ..ParseOptions::default() };
        let parsed =
            Parser::new(&allocator, source, SourceType::script()).with_options(options).parse();
        let program = allocator.alloc(parsed.program);
        let mut gauge = DepthGauge::default();
        gauge.visit_program(program);
        if !parsed.diagnostics.is_empty() || gauge.is_too_deep {
            return None;
        }
        let scoping = SemanticBuilder::new().build(program).semantic.into_scoping();
        Some(look(&Tree { program, scoping }))
    };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
        thread.spawn_scoped(scope, parse_and_look).ok()?.join().ok()?
    })
}

impl<'a> Tree<'a> {
    pub fn referred_to(&self, name: &IdentifierReference<'a>) -> Variable<'a> {
        let symbol = self.scoping.get_reference(name.reference_id()).symbol_id();
        self.variable(name.name.as_str(), symbol)
    }

    pub fn declared_by(&self, name: &BindingIdentifier<'a>) -> Variable<'a> {
        self.variable(name.name.as_str(), name.symbol_id.get())
    }

    fn variable(&self, name: &'a str, symbol: Option<SymbolId>) -> Variable<'a> {
        let is_inner =
            |it: &SymbolId| self.scoping.symbol_scope_id(*it) != self.scoping.root_scope_id();
        symbol.filter(is_inner).map_or(Variable::Global(name), Variable::Inner)
    }

    pub fn name_of(&self, variable: Variable<'a>) -> &str {
        match variable {
            Variable::Global(name) => name,
            Variable::Inner(symbol) => self.scoping.symbol_name(symbol),
        }
    }

    /// Whether each call of the function at `span` has a variable of its own.
    pub fn is_declared_in(&self, variable: Variable, span: Span) -> bool {
        matches!(variable, Variable::Inner(it) if span.contains_inclusive(self.scoping.symbol_span(it)))
    }

    pub fn is_declared(&self, name: &IdentifierReference) -> bool {
        self.scoping.has_binding(name.reference_id())
    }

    /// Whether an assignment to it would throw, or be ignored.
    pub fn is_constant(&self, name: &IdentifierReference) -> bool {
        let symbol = self.scoping.get_reference(name.reference_id()).symbol_id();
        let flags = symbol.map(|symbol| self.scoping.symbol_flags(symbol));
        flags.is_some_and(|flags| flags.is_const_variable() || flags.is_class())
    }

    /// Whether nothing but its one declaration gives it a value.
    pub fn is_set_once(&self, symbol: SymbolId) -> bool {
        !self.scoping.symbol_is_mutated(symbol)
            && self.scoping.symbol_redeclarations(symbol).is_empty()
    }

    /// Whether the script declares the global `name`, or assigns to it anywhere.
    pub fn defines(&self, name: &str) -> bool {
        let is_write = |&reference| self.scoping.get_reference(reference).is_write();
        self.scoping.get_root_binding(name.into()).is_some()
            || self
                .scoping
                .root_unresolved_references()
                .get(name)
                .is_some_and(|all| all.iter().any(is_write))
    }

    /// Whether the script declares the global `name`, or uses it in any way.
    pub fn mentions(&self, name: &str) -> bool {
        self.defines(name) || self.scoping.root_unresolved_references().contains_key(name)
    }

    /// That of the function to which a variable belongs.
    pub fn function_scope_of(&self, symbol: SymbolId) -> Option<ScopeId> {
        let mut scopes = self.scoping.scope_ancestors(self.scoping.symbol_scope_id(symbol));
        scopes.find(|&scope| self.scoping.scope_flags(scope).is_function())
    }

    /// That of the function whose `this` is meant within `scope`.
    pub fn scope_of_this(&self, scope: ScopeId) -> Option<ScopeId> {
        self.scoping.scope_ancestors(scope).find(|&scope| {
            let flags = self.scoping.scope_flags(scope);
            flags.is_function() && !flags.is_arrow()
        })
    }

    pub fn text_of(&self, function: AnyFunction) -> &'a str {
        function.span().source_text(self.program.source_text)
    }

    /// Its text, if any function that has that text must mean the same. That is so if it stands at
    /// the top of the script, and nothing else there has that text.
    pub fn identifying_text(&self, function: AnyFunction) -> Option<&'a str> {
        let text = self.text_of(function);
        let parent = self.scoping.scope_parent_id(function.scope());
        let is_unique =
            self.program.source_text.matches(text).count() == 1 && !self.mentions("eval");
        (parent == Some(self.scoping.root_scope_id()) && is_unique).then_some(text)
    }

    /// Whether `expression` is the global `name`, which the script does not declare.
    pub fn is_builtin(&self, expression: &Expression, name: &str) -> bool {
        let Expression::Identifier(it) = expression else { return false };
        it.name == name && self.scoping.get_reference(it.reference_id()).symbol_id().is_none()
    }
}

impl<'a> AnyFunction<'a> {
    pub fn of(expression: &'a Expression<'a>) -> Option<Self> {
        match expression {
            Expression::FunctionExpression(function) => Some(Self::Ordinary(function)),
            Expression::ArrowFunctionExpression(function) => Some(Self::Arrow(function)),
            _ => None,
        }
    }

    pub fn span(self) -> Span {
        match self {
            Self::Ordinary(function) => function.span,
            Self::Arrow(function) => function.span,
        }
    }

    pub fn scope(self) -> ScopeId {
        match self {
            Self::Ordinary(function) => function.scope_id(),
            Self::Arrow(function) => function.scope_id(),
        }
    }

    pub fn is_plain(self) -> bool {
        match self {
            Self::Ordinary(function) => !function.r#async && !function.generator,
            Self::Arrow(function) => !function.r#async,
        }
    }

    pub fn parameters(self) -> &'a FormalParameters<'a> {
        match self {
            Self::Ordinary(function) => &function.params,
            Self::Arrow(function) => &function.params,
        }
    }

    /// There are none if it is an arrow with an [`expression`](Self::expression).
    pub fn statements(self) -> &'a [Statement<'a>] {
        let body = match self {
            Self::Ordinary(function) => function.body.as_deref(),
            Self::Arrow(function) => function.get_function_body(),
        };
        body.map_or(&[], |body| &body.statements)
    }

    pub fn expression(self) -> Option<&'a Expression<'a>> {
        match self {
            Self::Ordinary(_) => None,
            Self::Arrow(function) => function.get_expression(),
        }
    }
}

#[derive(Default)]
struct DepthGauge {
    depth: usize,
    is_too_deep: bool,
}

impl<'a> Visit<'a> for DepthGauge {
    fn visit_expression(&mut self, expression: &Expression<'a>) {
        self.is_too_deep |= self.depth == MAX_DEPTH;
        if !self.is_too_deep {
            self.depth += 1;
            walk::walk_expression(self, expression);
            self.depth -= 1;
        }
    }
}
