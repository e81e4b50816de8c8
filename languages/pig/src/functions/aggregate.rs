//! The functions of a bag that can be computed in parts.

use crate::{cast::cast, types::Type, value::Value};

#[derive(Clone, Copy, PartialEq)]
pub struct Aggregate {
    pub kind: Kind,
    /// Pig takes a `bytearray` for a double here.
    pub is_untyped: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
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
    pub const NAMES: [(&str, Kind); 6] = [
        ("COUNT", Kind::Count),
        ("COUNT_STAR", Kind::CountAll),
        ("SUM", Kind::Sum),
        ("AVG", Kind::Mean),
        ("MIN", Kind::Least),
        ("MAX", Kind::Greatest),
    ];
    pub const SIZE: Self = Self { kind: Kind::CountAll, is_untyped: false };

    /// With the type of its result, if it can take a bag whose first field has this type.
    pub fn new(kind: Kind, of: &Type) -> Option<(Self, Type)> {
        let result = match (kind, of) {
            (Kind::Count | Kind::CountAll, _) => {
                return Some((Self { kind, is_untyped: false }, Type::Long));
            }
            (_, Type::Null | Type::Bytes) => Type::Double,
            (Kind::Sum, Type::Int | Type::Long) => Type::Long,
            (Kind::Sum | Kind::Mean, _) => of.is_number().then_some(Type::Double)?,
            (Kind::Least | Kind::Greatest, _) => (!of.is_complex()).then(|| of.clone())?,
        };
        Some((Self { kind, is_untyped: of.is_unknown() }, result))
    }

    pub fn of(self, bag: &Value) -> Value {
        let mut tally = Accumulator::default();
        bag.items()
            .iter()
            .for_each(|tuple| self.add(&mut tally, tuple.items().first().unwrap_or(&Value::Null)));
        if bag.is_null() { Value::Null } else { self.result(tally) }
    }

    #[inline]
    pub fn add(self, tally: &mut Accumulator, value: &Value) {
        match self.kind {
            Kind::Count | Kind::CountAll => {
                tally.count += i64::from(self.kind == Kind::CountAll || !value.is_null())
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
        let (total, is_first) = (&mut tally.value, tally.count == count.long().unwrap_or_default());
        match self.kind {
            _ if value.is_null() => {}
            Kind::Least if is_first || value.compare(total).is_lt() => *total = value.clone(),
            Kind::Greatest if is_first || value.compare(total).is_gt() => *total = value.clone(),
            Kind::Sum | Kind::Mean => {
                *total = match value.long().filter(|_| self.kind == Kind::Sum) {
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
            Kind::Count | Kind::CountAll => Value::Long(count),
            Kind::Mean => value.double().map(|sum| Value::Double(sum / count as f64)).into(),
            Kind::Sum | Kind::Least | Kind::Greatest => value,
        }
    }
}
