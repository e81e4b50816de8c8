//! The functions of a bag that can be computed in parts.

use crate::{cast::cast, types::Type, value::Value};

#[derive(Clone, Copy, PartialEq)]
pub struct Aggregate {
    pub kind: AggregateKind,
    /// Pig takes a `bytearray` for a double here.
    pub is_untyped: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum AggregateKind {
    /// Of the tuples whose first field is not null.
    Count,
    CountAll,
    Sum,
    Mean,
    Least,
    Greatest,
}

#[derive(Clone, Default)]
pub struct Accumulator {
    count: i64,
    pub value: Value,
}

impl Accumulator {
    pub fn partial(&self) -> [Value; 2] {
        [Value::Long(self.count), self.value.clone()]
    }
}

impl Aggregate {
    pub const NAMES: [(&str, AggregateKind); 6] = [
        ("COUNT", AggregateKind::Count),
        ("COUNT_STAR", AggregateKind::CountAll),
        ("SUM", AggregateKind::Sum),
        ("AVG", AggregateKind::Mean),
        ("MIN", AggregateKind::Least),
        ("MAX", AggregateKind::Greatest),
    ];
    pub const SIZE: Self = Self { kind: AggregateKind::CountAll, is_untyped: false };

    /// With the type of its result, if it can take a bag whose first field has this type.
    pub fn new(kind: AggregateKind, of: &Type) -> Option<(Self, Type)> {
        let result = match (kind, of) {
            (AggregateKind::Count | AggregateKind::CountAll, _) => {
                return Some((Self { kind, is_untyped: false }, Type::Long));
            }
            (_, Type::Null | Type::Bytes) => Type::Double,
            (AggregateKind::Sum, Type::Int | Type::Long) => Type::Long,
            (AggregateKind::Sum | AggregateKind::Mean, _) => {
                of.is_number().then_some(Type::Double)?
            }
            (AggregateKind::Least | AggregateKind::Greatest, _) => {
                (!of.is_complex()).then(|| of.clone())?
            }
        };
        Some((Self { kind, is_untyped: of.is_unknown() }, result))
    }

    pub fn of(self, bag: &Value) -> Value {
        let mut tally = Accumulator::default();
        for tuple in bag.items().iter() {
            self.add(&mut tally, tuple.items().first().unwrap_or(&Value::Null));
        }
        if bag.is_null() { Value::Null } else { self.result(tally) }
    }

    #[inline]
    pub fn add(self, tally: &mut Accumulator, value: &Value) {
        match self.kind {
            AggregateKind::Count | AggregateKind::CountAll => {
                tally.count += i64::from(self.kind == AggregateKind::CountAll || !value.is_null())
            }
            _ => {
                let value = if self.is_untyped {
                    cast(value.clone(), &Type::Double)
                } else {
                    value.clone()
                };
                self.merge(tally, &[Value::Long((!value.is_null()).into()), value]);
            }
        }
    }

    pub fn merge(self, tally: &mut Accumulator, [count, value]: &[Value; 2]) {
        tally.count += count.long().unwrap_or_default();
        let total = &mut tally.value;
        let is_first = tally.count == count.long().unwrap_or_default();
        match self.kind {
            _ if value.is_null() => {}
            AggregateKind::Least if is_first || value.compare(total).is_lt() => {
                *total = value.clone()
            }
            AggregateKind::Greatest if is_first || value.compare(total).is_gt() => {
                *total = value.clone()
            }
            AggregateKind::Sum | AggregateKind::Mean => {
                *total = match value.long().filter(|_| self.kind == AggregateKind::Sum) {
                    Some(whole) => {
                        Value::Long(whole.wrapping_add(total.long().unwrap_or_default()))
                    }
                    None => Value::Double(
                        value.double().unwrap_or_default() + total.double().unwrap_or_default(),
                    ),
                }
            }
            _ => {}
        }
    }

    pub fn result(self, Accumulator { count, value }: Accumulator) -> Value {
        match self.kind {
            AggregateKind::Count | AggregateKind::CountAll => Value::Long(count),
            AggregateKind::Mean => {
                value.double().map(|sum| Value::Double(sum / count as f64)).into()
            }
            AggregateKind::Sum | AggregateKind::Least | AggregateKind::Greatest => value,
        }
    }
}
