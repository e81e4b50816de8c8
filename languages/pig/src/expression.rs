//! Expressions once they have been checked, and their evaluation. Casts have given each operand its
//! type.

use bson::{RawBson, RawBsonRef};
use shardmill_common::{Failure, Result, datum::Datum};

use crate::{
    allowance::Allowance,
    cast,
    functions::{Aggregate, Function},
    load,
    rank::{Numbering, RowCounter},
    store,
    types::Type,
    value::{Value, distinct, first_difference},
};

#[derive(Clone)]
pub enum Expression {
    Constant(Value),
    Column(usize),
    /// All the columns, as a tuple.
    Row,
    /// A name that the block of a `FOREACH` has defined.
    Local(usize),
    /// In a nested operation: an expression of the row around it.
    Outer(Box<Self>),
    Apply(Operation, Vec<Self>),
    /// An operation on each tuple of a bag, with that tuple as its row.
    Nested(Box<Self>, Box<RowStep>),
}

#[derive(Clone)]
pub enum Operation {
    /// Of a tuple.
    Field(usize),
    /// Of each tuple of a bag.
    Project(Vec<usize>),
    /// Some fields of a tuple. Those of a null tuple are null.
    Fields(Vec<usize>),
    /// A tuple's fields from this one on.
    From(usize),
    /// The one tuple of a bag that holds all of the relation of this name.
    Only(String),
    /// A value of no declared type, as a bag that flattens to one column of this type.
    OneColumn(Type),
    Key(String),
    Cast(Type),
    Arithmetic(char),
    /// Whether it is true if the first is less, equal and greater.
    Compare([bool; 3]),
    And,
    Or,
    Not,
    IsNull,
    If,
    /// The first operand, and then others that it may equal.
    In,
    /// Each test and its value, and then the value for the rest. A subject, if it has one, comes
    /// before them.
    Case {
        has_subject: bool,
    },
    Call(&'static Function),
    Aggregate(Aggregate),
    Udf {
        library: usize,
        name: String,
        arguments: Vec<Type>,
        result: Type,
    },
    /// `call` is what the JVM knows it by.
    Java {
        name: String,
        call: String,
    },
    /// Of a row with these keys.
    Number(Numbering),
    Distinct,
    Limit,
}

/// What is done with each row.
#[derive(Clone)]
pub enum RowStep {
    Filter(Expression),
    Generate {
        locals: Vec<Expression>,
        items: Vec<Item>,
    },
    /// Only within a bag. Each key comes with whether it descends.
    Order(Vec<(Expression, bool)>),
    /// A step whose row has this many more columns at its end, which it sees as the row around it.
    Beside(usize, Box<RowStep>),
}

#[derive(Clone)]
pub struct Item {
    pub expression: Expression,
    pub form: Form,
}

#[derive(Clone, Copy)]
pub enum Form {
    Column,
    /// Into so many columns, if that is known.
    Flattened(Option<usize>),
}

#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub row: &'a [Value],
    pub locals: &'a [Value],
    pub outer: Option<&'a Scope<'a>>,
    pub host: &'a dyn UdfHost,
    pub allowance: &'a Allowance,
    pub counter: &'a RowCounter,
}

impl Expression {
    pub fn of(operation: Operation, operands: impl Into<Vec<Self>>) -> Self {
        Self::Apply(operation, operands.into())
    }

    /// Shows `visit` each part that is evaluated on the row `depth` levels out, and then its parts
    /// if `visit` says so.
    pub fn walk(&mut self, depth: usize, visit: &mut dyn FnMut(&mut Self) -> bool) {
        if depth == 0 && !visit(self) {
            return;
        }
        match self {
            Self::Outer(outer) if depth > 0 => outer.walk(depth - 1, visit),
            Self::Apply(_, operands) => {
                for operand in operands.iter_mut() {
                    operand.walk(depth, visit);
                }
            }
            Self::Nested(bag, step) => {
                bag.walk(depth, visit);
                for inner in step.expressions() {
                    inner.walk(depth + 1, visit);
                }
            }
            _ => {}
        }
    }

    pub fn evaluate(&self, scope: &Scope) -> Result<Value> {
        match self {
            Self::Constant(value) => Ok(value.clone()),
            Self::Column(position) => Ok(scope.row.get(*position).cloned().unwrap_or_default()),
            Self::Row => scope.allowance.admit(Value::Tuple(scope.row.into())),
            Self::Local(position) => Ok(scope.locals[*position].clone()),
            Self::Outer(outer) => outer.evaluate(scope.outer.unwrap_or(scope)),
            Self::Apply(operation, operands) => operation.apply(operands, scope),
            Self::Nested(bag, step) => match bag.evaluate(scope)? {
                Value::Bag(tuples) => {
                    scope.allowance.admit(Value::Bag(step.within(&tuples, scope)?.into()))
                }
                _ => Ok(Value::Null),
            },
        }
    }
}

impl Operation {
    fn apply(&self, operands: &[Expression], scope: &Scope) -> Result<Value> {
        let operand = |position: usize| operands[position].evaluate(scope);
        let all =
            || operands.iter().map(|operand| operand.evaluate(scope)).collect::<Result<Vec<_>>>();
        Ok(match self {
            Self::Field(position) => operand(0)?.field(*position),
            Self::Project(positions) => {
                let project = |tuple: &Value| {
                    Value::Tuple(positions.iter().map(|it| tuple.field(*it)).collect())
                };
                match operand(0)? {
                    Value::Bag(tuples) => Value::Bag(tuples.iter().map(project).collect()),
                    _ => Value::Null,
                }
            }
            Self::Fields(positions) => {
                let tuple = operand(0)?;
                Value::Tuple(positions.iter().map(|it| tuple.field(*it)).collect())
            }
            Self::From(first) => {
                Value::Tuple(operand(0)?.items().get(*first..).unwrap_or_default().into())
            }
            Self::Only(name) => match operand(0)?.items() {
                [only] => only.clone(),
                rows => {
                    let count = rows.len();
                    return Err(Failure::job_code(format!(
                        "{name} is used as one value, and has {count} rows; JOIN it"
                    )));
                }
            },
            Self::OneColumn(kind) => {
                let one = |row: &Value| match row {
                    Value::Tuple(fields) if fields.len() > 1 => Err(Failure::job_code(
                        "FLATTEN found several fields where no type is declared; cast to bag{} \
                         for rows, or name the fields with AS",
                    )),
                    Value::Tuple(_) => Ok(Value::Tuple([cast::cast(row.field(0), kind)].into())),
                    _ => Ok(Value::Tuple([cast::cast(row.clone(), kind)].into())),
                };
                Value::Bag(match operand(0)? {
                    Value::Bag(tuples) => tuples.iter().map(one).collect::<Result<_>>()?,
                    value => [one(&value)?].into(),
                })
            }
            Self::Key(key) => operand(0)?.get(key).cloned().into(),
            Self::Cast(kind) => match operand(0)? {
                text @ Value::Text(_) => cast::cast(text, kind),
                other => scope.allowance.admit(cast::cast(other, kind))?,
            },
            Self::Arithmetic(sign) => arithmetic(*sign, &operand(0)?, &operand(1)?).into(),
            Self::Compare(holds) => match (operand(0)?, operand(1)?) {
                (Value::Null, _) | (_, Value::Null) => Value::Null,
                (a, b) => Value::Boolean(holds[(a.compare(&b) as isize + 1) as usize]),
            },
            Self::And | Self::Or => {
                let decisive = matches!(self, Self::Or);
                let mut result = Value::Boolean(matches!(self, Self::And));
                for operand in operands {
                    match operand.evaluate(scope)? {
                        Value::Boolean(flag) if flag == decisive => {
                            return Ok(Value::Boolean(flag));
                        }
                        Value::Boolean(_) => {}
                        _ => result = Value::Null,
                    }
                }
                result
            }
            Self::Not => {
                if let Value::Boolean(flag) = operand(0)? {
                    Value::Boolean(!flag)
                } else {
                    Value::Null
                }
            }
            Self::IsNull => Value::Boolean(operand(0)?.is_null()),
            Self::If => {
                if let Value::Boolean(flag) = operand(0)? {
                    operand(if flag { 1 } else { 2 })?
                } else {
                    Value::Null
                }
            }
            Self::In => {
                let subject = operand(0)?;
                let mut result = Value::Boolean(false);
                for choice in &operands[1..] {
                    match (&subject, choice.evaluate(scope)?) {
                        (Value::Null, _) | (_, Value::Null) => result = Value::Null,
                        (_, choice) if subject.compare(&choice).is_eq() => {
                            return Ok(Value::Boolean(true));
                        }
                        _ => {}
                    }
                }
                result
            }
            Self::Case { has_subject } => {
                let subject = if *has_subject { operand(0)? } else { Value::Boolean(true) };
                for [test, value] in operands[usize::from(*has_subject)..].as_chunks().0 {
                    // Pig makes a chain of `? :` of it, so a null test gives null.
                    match test.evaluate(scope)? {
                        test if test.is_null() || subject.is_null() => return Ok(Value::Null),
                        test if test.compare(&subject).is_eq() => return value.evaluate(scope),
                        _ => {}
                    }
                }
                operand(operands.len() - 1)?
            }
            Self::Call(function) => {
                scope.allowance.admit(function.call(&all()?).map_err(Failure::job_code)?)?
            }
            Self::Aggregate(aggregate) => aggregate.of(&operand(0)?),
            Self::Udf { library, name, arguments, result } => {
                let bson = all()?
                    .into_iter()
                    .zip(arguments)
                    .map(|(value, kind)| store::to_bson(&for_javascript(&value), kind, None));
                let bson = bson.collect::<Result<Vec<_>>>()?;
                let returned = scope.host.call(
                    *library,
                    name,
                    &bson.iter().map(RawBson::as_raw_bson_ref).collect::<Vec<_>>(),
                );
                let returned = returned.map_err(|failure| failure.during(name))?;
                scope.allowance.admit(load::returned(Datum::first(&returned)?.value()?, result)?)?
            }
            Self::Java { name, call } => {
                let returned = scope.host.call_java(call, &all()?);
                scope.allowance.admit(returned.map_err(|failure| failure.during(name))?)?
            }
            Self::Number(numbering) => Value::Long(scope.counter.next(*numbering, all()?)),
            Self::Distinct | Self::Limit => {
                let Value::Bag(tuples) = operand(0)? else { return Ok(Value::Null) };
                let mut tuples = tuples.to_vec();
                if let Self::Limit = self {
                    tuples.truncate(operand(1)?.long().unwrap_or(0).max(0) as usize);
                } else {
                    tuples = distinct(tuples);
                }
                Value::Bag(tuples.into())
            }
        })
    }
}

/// A `long` goes as a plain number, unless that would round it.
fn for_javascript(value: &Value) -> Value {
    match value {
        Value::Long(number) if number.unsigned_abs() <= 1 << f64::MANTISSA_DIGITS => {
            Value::Double(*number as f64)
        }
        Value::Tuple(fields) => Value::Tuple(fields.iter().map(for_javascript).collect()),
        Value::Bag(tuples) => Value::Bag(tuples.iter().map(for_javascript).collect()),
        Value::Map(entries) => {
            Value::Map(entries.iter().map(|(key, it)| (key.clone(), for_javascript(it))).collect())
        }
        other => other.clone(),
    }
}

/// Whole numbers wrap around, as in Java. Dividing by zero gives null.
fn arithmetic(sign: char, a: &Value, b: &Value) -> Option<Value> {
    if matches!(sign, '/' | '%') && b.double()? == 0.0 {
        return None;
    }
    if let Some((x, y)) = a.long().zip(b.long()) {
        let operations = [
            i64::wrapping_add,
            i64::wrapping_sub,
            i64::wrapping_mul,
            i64::wrapping_div,
            i64::wrapping_rem,
        ];
        let whole = operations["+-*/%".find(sign)?](x, y);
        return Some(if let Value::Int(_) = a {
            Value::Int(whole as i32)
        } else {
            Value::Long(whole)
        });
    }
    let (x, y) = a.double().zip(b.double())?;
    let double = match sign {
        '+' => x + y,
        '-' => x - y,
        '*' => x * y,
        '/' => x / y,
        _ => x % y,
    };
    Some(if let Value::Float(_) = a { Value::Float(double as f32) } else { Value::Double(double) })
}

type Take<'a> = &'a mut dyn FnMut(&[Value]) -> Result<()>;

impl RowStep {
    pub fn expressions(&mut self) -> Vec<&mut Expression> {
        match self {
            Self::Filter(condition) => vec![condition],
            Self::Generate { locals, items } => {
                locals.iter_mut().chain(items.iter_mut().map(|it| &mut it.expression)).collect()
            }
            Self::Order(keys) => keys.iter_mut().map(|(key, _)| key).collect(),
            Self::Beside(_, step) => step.expressions(),
        }
    }

    /// Gives `take` the rows that this makes of the scope's.
    pub fn run(&self, scope: &Scope, take: Take) -> Result<()> {
        match self {
            Self::Filter(condition) if condition.evaluate(scope)? != Value::Boolean(true) => Ok(()),
            Self::Filter(_) | Self::Order(_) => take(scope.row),
            Self::Beside(count, step) => {
                let (row, scalars) = scope.row.split_at(scope.row.len().saturating_sub(*count));
                step.run(
                    &Scope { row, outer: Some(&Scope { row: scalars, ..*scope }), ..*scope },
                    take,
                )
            }
            Self::Generate { locals: definitions, items } => {
                let mut locals = Vec::new();
                for definition in definitions {
                    locals.push(definition.evaluate(&Scope { locals: &locals, ..*scope })?);
                }
                let values = items
                    .iter()
                    .map(|item| item.expression.evaluate(&Scope { locals: &locals, ..*scope }));
                cross(
                    items,
                    &values.collect::<Result<Vec<_>>>()?,
                    &mut Vec::with_capacity(items.len()),
                    take,
                )
            }
        }
    }

    fn within(&self, tuples: &[Value], outer: &Scope) -> Result<Vec<Value>> {
        let scope = |row| Scope { row, locals: &[], outer: Some(outer), ..*outer };
        if let Self::Order(keys) = self {
            let keys_of = |row| {
                keys.iter().map(|(key, _)| key.evaluate(&scope(row))).collect::<Result<Vec<_>>>()
            };
            let mut keyed = tuples
                .iter()
                .map(|tuple| Ok((keys_of(tuple.items())?, tuple)))
                .collect::<Result<Vec<_>>>()?;
            keyed.sort_by(|(a, _), (b, _)| {
                let orders = keys.iter().zip(a.iter().zip(b));
                first_difference(orders.map(
                    |((_, descends), (a, b))| if *descends { b.compare(a) } else { a.compare(b) },
                ))
            });
            return Ok(keyed.into_iter().map(|(_, tuple)| tuple.clone()).collect());
        }
        let mut made = Vec::new();
        for tuple in tuples {
            self.run(&scope(tuple.items()), &mut |row| {
                made.push(Value::Tuple(row.into()));
                Ok(())
            })?;
        }
        Ok(made)
    }
}

/// Makes a row for each way of taking one tuple from every bag that is flattened.
fn cross(items: &[Item], values: &[Value], row: &mut Vec<Value>, take: Take) -> Result<()> {
    let plain = items.iter().take_while(|item| matches!(item.form, Form::Column)).count();
    row.extend_from_slice(&values[..plain]);
    let Some(Item { form: Form::Flattened(width), .. }) = items.get(plain) else {
        return take(row);
    };
    let start = row.len();
    let mut with = |fields: &[Value]| {
        row.truncate(start);
        row.extend_from_slice(fields);
        row.resize(start + width.unwrap_or(fields.len()), Value::Null);
        cross(&items[plain + 1..], &values[plain + 1..], row, take)
    };
    match &values[plain] {
        Value::Bag(tuples) => tuples.iter().try_for_each(|tuple| with(tuple.items())),
        Value::Map(entries) => {
            entries.iter().try_for_each(|(name, it)| with(&[Value::Text(name.clone()), it.clone()]))
        }
        Value::Tuple(fields) => with(fields),
        other => with(std::slice::from_ref(other)),
    }
}

/// Runs a script's user-defined functions.
pub trait UdfHost {
    /// `library` is a position among the files that the script registers. It returns a datum.
    fn call(&self, library: usize, function: &str, arguments: &[RawBsonRef]) -> Result<Vec<u8>>;

    fn call_java(&self, _call: &str, _arguments: &[Value]) -> Result<Value> {
        Err(Failure::internal("a function in Java was called with no JVM"))
    }
}
