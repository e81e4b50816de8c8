//! A script as the compiled tier runs it: a tree in which every name has been resolved.
//!
//! No function outlives the call that it is written in. Each variable can therefore have one fixed
//! slot, and there are no closures to make.

pub use oxc_ast::ast::{BinaryOperator, LogicalOperator, UnaryOperator};

use super::library::{Builtin, JsMethod};

/// The position of a variable among the machine's.
pub type Slot = usize;
/// A position in [`JsProgram::functions`].
pub type FunctionId = usize;

#[derive(Default)]
pub struct JsProgram {
    pub functions: Vec<JsFunction>,
    pub slot_count: usize,
    /// The global functions that it is made of.
    pub sources: Vec<SourceFunction>,
    /// The global variables that it only reads.
    pub constants: Vec<(String, Slot)>,
    /// The global variables that it always sets before it reads them.
    pub scratch: Vec<String>,
    pub regexes: Vec<RegexSource>,
    pub changes_objects: bool,
    /// Whether it has an `a[b]`, by which data could lead it to a prototype.
    pub computes_names: bool,
    /// Whether it has a `this` that may, in QuickJS, be the global object.
    pub reaches_globals: bool,
}

#[derive(Clone)]
pub struct SourceFunction {
    pub name: String,
    pub text: String,
    /// Whether it is map, reduce or finalize, and not a function that those call.
    pub is_role: bool,
    pub id: FunctionId,
}

pub struct RegexSource {
    pub pattern: String,
    pub flags: String,
}

#[derive(Default)]
pub struct JsFunction {
    /// Set only if the function uses `this`.
    pub this: Option<Slot>,
    pub parameters: Vec<Slot>,
    /// Those that a call starts with as undefined.
    pub hoisted: Vec<Slot>,
    /// All its own slots if it calls itself, and so must put them back afterwards.
    pub saved: Vec<Slot>,
    /// How deeply its tree is nested, which bounds the stack that a call takes.
    pub nesting: usize,
    pub body: Vec<Stmt>,
}

pub enum Stmt {
    Evaluate(Expr),
    If {
        test: Expr,
        then: Vec<Stmt>,
        otherwise: Vec<Stmt>,
    },
    Loop {
        tests_first: bool,
        test: Expr,
        body: Vec<Stmt>,
        update: Option<Expr>,
    },
    Each {
        over: Iteration,
        slot: Slot,
        source: Expr,
        body: Vec<Stmt>,
    },
    /// A case with no test is the default.
    Switch {
        value: Expr,
        cases: Vec<(Option<Expr>, Vec<Stmt>)>,
    },
    Break,
    Continue,
    Return(Expr),
    Throw,
}

#[derive(Clone, Copy)]
pub enum Iteration {
    Names,
    Values,
}

/// Its tag is explicit because a `match` on that is the machine's innermost step.
#[repr(u8)]
pub enum Expr {
    Undefined,
    Null,
    Bool(bool),
    Number(f64),
    String(String),
    /// A position in [`JsProgram::regexes`].
    Regex(usize),
    /// Only ever an argument of a built-in that calls it.
    Callback(Callee),
    Variable(Slot),
    This(Slot),
    Array(Vec<ListItem>),
    Object(Vec<LiteralProperty>),
    /// An object literal whose names are fixed and distinct.
    Record(Vec<(String, Expr)>),
    Field(Box<Expr>, String),
    Index(Box<[Expr; 2]>),
    Unary(UnaryOperator, Box<Expr>),
    Binary(BinaryOperator, Box<[Expr; 2]>),
    Logical(LogicalOperator, Box<[Expr; 2]>),
    Conditional(Box<[Expr; 3]>),
    Sequence(Vec<Expr>),
    SetVariable(Slot, Box<Expr>),
    /// `i++` or its like, on a variable.
    Step {
        slot: Slot,
        by: f64,
        gives_old: bool,
    },
    SetProperty(Box<PropertyChange>),
    Emit(Box<[Expr; 2]>),
    Call(Callee, Vec<ListItem>),
    CallMethod(Box<MethodCall>),
}

#[derive(Clone, Copy)]
pub enum Callee {
    Script(FunctionId),
    Builtin(Builtin),
}

/// Of an array literal, or of a call's arguments.
pub enum ListItem {
    One(Expr),
    Spread(Expr),
}

pub enum LiteralProperty {
    One { name: Expr, value: Expr },
    Spread(Expr),
}

pub struct PropertyChange {
    pub object: Expr,
    pub name: Expr,
    pub change: Change,
}

pub enum Change {
    Assign(Expr),
    /// `+=` or its like.
    Combine(BinaryOperator, Expr),
    Step {
        by: f64,
        gives_old: bool,
    },
    Delete,
}

pub struct MethodCall {
    pub receiver: Expr,
    pub method: JsMethod,
    pub arguments: Vec<ListItem>,
}
