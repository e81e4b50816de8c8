//! A script as it is written. Each `at` is a byte of it.

use crate::{
    types::{Field, Schema, Type},
    value::Value,
};

#[derive(Clone)]
pub struct Name {
    pub at: usize,
    pub text: String,
}

/// A loader, a storer, or what `DEFINE` names.
#[derive(Clone)]
pub struct Using {
    pub name: Name,
    pub arguments: Vec<String>,
}

pub enum Statement {
    Assign(Name, RelationSyntax),
    /// A branch with no condition is `OTHERWISE`, which takes the rows that have only null ones if
    /// it says `ALL`.
    Split {
        input: RelationInput,
        branches: Vec<(Name, Option<Term>)>,
        takes_nulls: bool,
    },
    Store {
        input: RelationInput,
        place: Name,
        using: Option<Using>,
    },
    Dump(RelationInput),
    Describe(Name),
    Define(Name, Using),
    /// With the language and the namespace of a script.
    Register {
        path: Name,
        script: Option<(Name, Option<String>)>,
    },
    Set(Name, String),
    Remove(Name),
}

pub enum RelationInput {
    Alias(Name),
    Inline(Box<RelationSyntax>),
}

pub struct RelationSyntax {
    pub at: usize,
    pub operator: RelationalOperator,
    pub parallel: Option<u64>,
}

pub enum RelationalOperator {
    Alias(Name),
    Load {
        place: Name,
        using: Option<Using>,
        schema: Schema,
    },
    Filter(RelationInput, Term),
    Foreach {
        input: RelationInput,
        has_braces: bool,
        block: Vec<(Name, Nested)>,
        items: Vec<Generated>,
    },
    /// A side with no keys is `ALL`.
    Group(Vec<Keyed>),
    Join {
        sides: Vec<Keyed>,
        kind: &'static str,
        is_replicated: bool,
    },
    Distinct(RelationInput),
    Order(RelationInput, Vec<(Term, bool)>),
    Rank {
        input: RelationInput,
        keys: Vec<(Term, bool)>,
        is_dense: bool,
    },
    Limit(RelationInput, Term),
    Sample(RelationInput, Term),
    Union {
        inputs: Vec<RelationInput>,
        by_name: bool,
    },
}

pub struct Keyed {
    pub input: RelationInput,
    pub keys: Vec<Term>,
    pub is_inner: bool,
}

pub enum Nested {
    Value(Term),
    Filter(Term, Term),
    Distinct(Term),
    Order(Term, Vec<(Term, bool)>),
    Limit(Term, Term),
    Foreach(Term, Vec<Generated>),
}

pub struct Generated {
    pub term: Term,
    pub is_flattened: bool,
    /// What follows `AS`. A field with no type has [`Type::Bytes`].
    pub fields: Option<Vec<Field>>,
}

#[derive(Clone)]
pub struct Term {
    pub at: usize,
    pub kind: Kind,
    pub operands: Vec<Term>,
    pub(super) depth: usize,
}

#[derive(Clone)]
pub enum Kind {
    Constant(Value),
    Name(String),
    Position(usize),
    /// `*`, or the columns from one operand to the other, where it says that it has each.
    Range(bool, bool),
    /// Of its first operand, the fields that the others name.
    Fields,
    Key(String),
    Cast(Type),
    /// An operator, in lower case.
    Sign(&'static str),
    Call(String),
}
