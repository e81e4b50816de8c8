//! Gives the names in an expression their columns, and each operand the type that its operator
//! needs.

use std::cell::RefCell;

use bson::RawBsonRef;
use shardmill_common::Failure;

use super::logical::{LogicalPlan, MAX_TYPE_PARTS, check_size};
use crate::{
    allowance::Allowance,
    cast,
    expression::{Expression, Operation, Scope, UdfHost},
    fault::{Checked, at, fault},
    syntax::{Kind, Term},
    types::{self, Field, Schema, Type},
    value::Value,
};
use shardmill_common::MIB;

#[derive(Clone)]
pub struct Typed {
    pub expression: Expression,
    pub field: Field,
}

/// What names mean at one place in a script.
#[derive(Clone, Copy)]
pub struct Names<'a> {
    pub script: &'a LogicalPlan<'a>,
    pub schema: &'a Schema,
    pub locals: &'a [Field],
    pub outer: Option<&'a Names<'a>>,
    /// `None` where a relation cannot be used as a value.
    pub scalars: Option<&'a Scalars>,
}

/// The relations that one step uses as values.
pub struct Scalars {
    pub input: usize,
    pub used: RefCell<Vec<usize>>,
}

impl LogicalPlan<'_> {
    /// What names mean in a step that reads `relation`.
    pub fn names(&self, relation: usize) -> Names<'_> {
        let schema = &self.relations[relation].schema;
        Names { script: self, schema, locals: &[], outer: None, scalars: None }
    }
}

struct NoHost;

impl UdfHost for NoHost {
    fn call(&self, _: usize, _: &str, _: &[RawBsonRef]) -> Result<Vec<u8>, Failure> {
        Err(Failure::internal("JavaScript was called while compiling"))
    }
}

impl Typed {
    pub fn new(expression: Expression, kind: Type) -> Self {
        Self { expression, field: Field::unnamed(kind) }
    }

    pub fn constant(value: Value) -> Self {
        let kind = match value {
            Value::Boolean(_) => Type::Boolean,
            Value::Int(_) => Type::Int,
            Value::Long(_) => Type::Long,
            Value::Float(_) => Type::Float,
            Value::Double(_) => Type::Double,
            Value::Text(_) => Type::Text,
            Value::Date(..) => Type::Date,
            _ => Type::Null,
        };
        Self::new(Expression::Constant(value), kind)
    }

    /// What has only constants for operands is worked out now, so that a filter can be pushed down.
    pub fn apply(operation: Operation, operands: Vec<Self>, kind: Type) -> Result<Self, String> {
        let is_known = |operand: &Self| matches!(operand.expression, Expression::Constant(_));
        let is_pure = !operands.is_empty()
            && !matches!(
                operation,
                Operation::Udf { .. } | Operation::Java { .. } | Operation::Number(_)
            )
            && operands.iter().all(is_known);
        let expression = Expression::Apply(
            operation,
            operands.into_iter().map(|operand| operand.expression).collect(),
        );
        let worked_out = is_pure.then(|| {
            expression.evaluate(&Scope {
                row: &[],
                locals: &[],
                outer: None,
                counter: &Default::default(),
                host: &NoHost,
                allowance: &Allowance::new(MIB, 0),
            })
        });
        let value = worked_out.transpose().map_err(|failure| failure.message)?;
        Ok(Self::new(value.map_or(expression, Expression::Constant), kind))
    }

    pub fn kind(&self) -> &Type {
        &self.field.kind
    }

    pub fn cast(self, to: &Type) -> Self {
        let expression = match self.expression {
            same if self.field.kind == *to || to.is_unknown() => same,
            Expression::Constant(value) => Expression::Constant(cast::cast(value, to)),
            other => Expression::of(Operation::Cast(to.clone()), [other]),
        };
        Self { expression, field: Field { kind: to.clone(), ..self.field } }
    }

    /// Casts it only as Pig would without being asked.
    pub fn expect(self, wanted: &Type, place: usize) -> Checked<Self> {
        match self.kind().common(wanted) {
            Some(_) if self.kind().is_complex() => Ok(self),
            Some(common) if common == *wanted => Ok(self.cast(wanted)),
            _ => fault(place, format!("expected {wanted}, found {}; cast it", self.kind())),
        }
    }
}

/// Casts them all to the type that they have in common.
pub fn unify(all: Vec<Typed>, place: usize) -> Checked<(Vec<Typed>, Type)> {
    let meet = |common: Type, next: &Typed| {
        let has_bag = [&common, next.kind()].iter().any(|kind| matches!(kind, Type::Bag(_)));
        let advice = if has_bag { "FLATTEN the bag, or aggregate it" } else { "cast one" };
        common.common(next.kind()).map_or_else(
            || fault(place, format!("{common} and {} do not go together; {advice}", next.kind())),
            Ok,
        )
    };
    let common = all.iter().try_fold(Type::Null, meet)?;
    Ok((all.into_iter().map(|one| one.cast(&common)).collect(), common))
}

fn field_at(schema: &Schema, position: usize, place: usize) -> Checked<Field> {
    let Some(fields) = schema else { return Ok(Field::unnamed(Type::Bytes)) };
    fields.get(position).cloned().map_or_else(
        || fault(place, format!("there is no ${position} in ({})", types::list(fields))),
        Ok,
    )
}

fn position_in(schema: &Schema, term: &Term) -> Checked<usize> {
    match &term.kind {
        Kind::Position(position) => Ok(*position),
        Kind::Name(name) => types::required_position(schema.as_deref(), name).map_err(at(term.at)),
        _ => fault(term.at, "expected the name or the position of a field"),
    }
}

impl Names<'_> {
    pub fn condition(&self, term: &Term) -> Checked<Typed> {
        self.check(term)?.expect(&Type::Boolean, term.at)
    }

    fn column(&self, position: usize, place: usize) -> Checked<Typed> {
        Ok(Typed {
            expression: Expression::Column(position),
            field: field_at(self.schema, position, place)?,
        })
    }

    /// A term, or each column of a range.
    pub fn several(&self, term: &Term) -> Checked<Vec<Typed>> {
        let Kind::Range(has_first, has_last) = term.kind else {
            return Ok(vec![self.check(term)?]);
        };
        let bound =
            |bound: Option<&Term>| bound.map(|bound| position_in(self.schema, bound)).transpose();
        let first = bound(term.operands.first().filter(|_| has_first))?.unwrap_or(0);
        let last = bound(term.operands.last().filter(|_| has_last))?;
        match last.map(|last| last + 1).or(self.schema.as_ref().map(|fields| fields.len())) {
            Some(end) if first < end => {
                (first..end).map(|position| self.column(position, term.at)).collect()
            }
            Some(_) => fault(term.at, "this range has no fields"),
            None if first == 0 => Ok(vec![Typed::new(Expression::Row, Type::Tuple(None))]),
            None => Ok(vec![Typed::new(
                Expression::of(Operation::From(first), [Expression::Row]),
                Type::Tuple(None),
            )]),
        }
    }

    pub fn all(&self, terms: &[Term]) -> Checked<Vec<Typed>> {
        let mut all = Vec::new();
        for term in terms {
            all.extend(self.several(term)?);
            if all.len() > MAX_TYPE_PARTS {
                return fault(term.at, format!("a list may have at most {MAX_TYPE_PARTS} values"));
            }
        }
        Ok(all)
    }

    pub fn named(&self, name: &str) -> Result<Option<Typed>, String> {
        if let Some(local) =
            self.locals.iter().rposition(|local| local.name.as_deref() == Some(name))
        {
            return Ok(Some(Typed {
                expression: Expression::Local(local),
                field: self.locals[local].clone(),
            }));
        }
        let fields = self.schema.as_deref().unwrap_or_default();
        if let Some(position) = types::position(fields, name)? {
            return Ok(Some(Typed {
                expression: Expression::Column(position),
                field: fields[position].clone(),
            }));
        }
        let outer = self.outer.map(|outer| outer.named(name)).transpose()?.flatten();
        Ok(outer.map(|outer| Typed {
            expression: Expression::Outer(Box::new(outer.expression)),
            ..outer
        }))
    }

    pub fn check(&self, term: &Term) -> Checked<Typed> {
        let place = term.at;
        let first = || self.check(&term.operands[0]);
        let typed = match &term.kind {
            Kind::Constant(value) => Typed::constant(value.clone()),
            Kind::Position(position) => self.column(*position, place)?,
            Kind::Name(name) => match self.named(name).map_err(at(place))? {
                Some(found) => found,
                None if self.script.aliases.contains_key(name) => {
                    return fault(
                        place,
                        format!(
                            "{name} is a relation; GROUP it to aggregate it or, if it has one \
                             row, use {name}.field in FILTER, FOREACH or SPLIT"
                        ),
                    );
                }
                None => return fault(place, types::no_such_field(self.schema.as_deref(), name)),
            },
            Kind::Range(..) => return fault(place, "expected one value, found several fields"),
            Kind::Fields => fields(
                self.scalar(&term.operands[0])?.map_or_else(first, Ok)?,
                &term.operands[1..],
                place,
            )?,
            Kind::Key(key) => {
                let map = first()?.expect(&Type::Map(Type::Bytes.into()), place)?;
                let kind =
                    if let Type::Map(kind) = map.kind() { Type::clone(kind) } else { Type::Bytes };
                Typed::apply(Operation::Key(key.clone()), vec![map], kind).map_err(at(place))?
            }
            Kind::Cast(to) => match first()? {
                value if cast::is_allowed(value.kind(), to) => value.cast(to),
                value => return fault(place, format!("{} cannot be cast to {to}", value.kind())),
            },
            Kind::Sign(sign) => self.operator(sign, term)?,
            Kind::Call(name) => self.call(name, self.all(&term.operands)?, place)?,
        };
        check_size(typed.kind(), place).map(|()| typed)
    }

    fn operator(&self, sign: &str, term: &Term) -> Checked<Typed> {
        let place = term.at;
        let terms = &term.operands[..];
        let values = |terms: &mut dyn Iterator<Item = &Term>| {
            unify(terms.map(|it| self.check(it)).collect::<Checked<_>>()?, place)
        };
        let conditions = |terms: &mut dyn Iterator<Item = &Term>| {
            terms.map(|it| self.condition(it)).collect::<Checked<Vec<_>>>()
        };
        let (operation, operands, kind) = match sign {
            "and" => (Operation::And, conditions(&mut terms.iter())?, Type::Boolean),
            "or" => (Operation::Or, conditions(&mut terms.iter())?, Type::Boolean),
            "not" => (Operation::Not, conditions(&mut terms.iter())?, Type::Boolean),
            "null" => (Operation::IsNull, self.all(terms)?, Type::Boolean),
            "in" => (Operation::In, values(&mut terms.iter())?.0, Type::Boolean),
            "==" | "!=" | "<" | "<=" | ">" | ">=" => {
                let holds = ['<', '=', '>']
                    .map(|order| if sign == "!=" { order != '=' } else { sign.contains(order) });
                (Operation::Compare(holds), values(&mut terms.iter())?.0, Type::Boolean)
            }
            "?" => {
                let (choices, kind) = values(&mut terms[1..].iter())?;
                (Operation::If, [vec![self.condition(&terms[0])?], choices].concat(), kind)
            }
            "when" | "case" => {
                let has_subject = sign == "case";
                let last = terms.len() - 1;
                let is_test = |at: usize| {
                    at < last
                        && (at < usize::from(has_subject) || at % 2 == usize::from(has_subject))
                };
                let those = |wanted: bool| {
                    (0..=last).filter(move |&at| is_test(at) == wanted).map(|at| &terms[at])
                };
                let tests = if has_subject {
                    values(&mut those(true))?.0
                } else {
                    conditions(&mut those(true))?
                };
                let (results, kind) = values(&mut those(false))?;
                let mut both = [results.into_iter(), tests.into_iter()];
                (
                    Operation::Case { has_subject },
                    (0..=last).filter_map(|at| both[usize::from(is_test(at))].next()).collect(),
                    kind,
                )
            }
            _ => {
                let operands = self.all(terms)?;
                // Where no other operand says what a `bytearray` is, it is a double.
                let (operands, kind) = match operands[0].kind().is_unknown()
                    && (sign == "negate" || operands[1].kind().is_unknown())
                {
                    true => (operands, Type::Double),
                    false => unify(operands, place)?,
                };
                if !kind.is_number() {
                    return fault(place, format!("arithmetic needs numbers, not {kind}"));
                }
                let sign =
                    if sign == "negate" { '*' } else { sign.chars().next().unwrap_or_default() };
                (
                    Operation::Arithmetic(sign),
                    operands.into_iter().map(|it| it.cast(&kind)).collect(),
                    kind,
                )
            }
        };
        Typed::apply(operation, operands, kind).map_err(at(place))
    }
}

/// `tuple.field`, `bag.field` or `either.(a, b)`.
fn fields(of: Typed, wanted: &[Term], place: usize) -> Checked<Typed> {
    let of = if of.kind().is_unknown() { of.cast(&Type::Tuple(None)) } else { of };
    let (Type::Tuple(schema) | Type::Bag(schema)) = of.kind().clone() else {
        return fault(
            place,
            format!("{} has no fields; a map's values are reached with #'key'", of.kind()),
        );
    };
    let positions =
        wanted.iter().map(|term| position_in(&schema, term)).collect::<Checked<Vec<_>>>()?;
    let fields = positions
        .iter()
        .map(|&position| field_at(&schema, position, place))
        .collect::<Checked<Vec<_>>>()?;
    let name = if let [only] = &fields[..] { only.name.clone() } else { of.field.name.clone() };
    let (operation, kind) = match (of.kind(), &positions[..]) {
        (Type::Tuple(_), &[only]) => (Operation::Field(only), fields[0].kind.clone()),
        (Type::Tuple(_), _) => (Operation::Fields(positions), Type::Tuple(Some(fields.into()))),
        _ => (Operation::Project(positions), Type::Bag(Some(fields.into()))),
    };
    Ok(Typed {
        expression: Expression::of(operation, [of.expression]),
        field: Field { name, kind },
    })
}
