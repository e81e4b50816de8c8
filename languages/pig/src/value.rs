//! Pig's values: how they compare, and how they are written as text.

use std::{cmp::Ordering, fmt, rc::Rc};

use bson::RawBson;
use chrono::{DateTime, FixedOffset, Offset, SecondsFormat, Utc};
use shardmill_common::{json, key};

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Value {
    #[default]
    Null,
    Boolean(bool),
    Int(i32),
    Long(i64),
    Float(f32),
    Double(f64),
    /// A `chararray`, or a `bytearray` that was read from text.
    Text(Rc<str>),
    /// Milliseconds since 1970, and the zone in which its parts are told.
    Date(i64, FixedOffset),
    Tuple(Rc<[Value]>),
    /// Of tuples.
    Bag(Rc<[Value]>),
    Map(Rc<[(Rc<str>, Value)]>),
    /// What only BSON has a type for.
    Bson(Rc<RawBson>),
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(text.into())
    }
}

impl From<DateTime<FixedOffset>> for Value {
    fn from(date: DateTime<FixedOffset>) -> Self {
        Self::Date(date.timestamp_millis(), *date.offset())
    }
}

impl<T: Into<Self>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl Value {
    /// A bag with a tuple for each of `values` that is not one already.
    pub fn bag_of(values: impl Iterator<Item = Self>) -> Self {
        Self::Bag(
            values
                .map(
                    |value| {
                        if let Self::Tuple(_) = value {
                            value
                        } else {
                            Self::Tuple(Rc::new([value]))
                        }
                    },
                )
                .collect(),
        )
    }

    pub fn utc(milliseconds: i64) -> Self {
        Self::Date(milliseconds, Utc.fix())
    }

    /// `None` if it is no date, or one too far off for the calendar.
    pub fn date(&self) -> Option<DateTime<FixedOffset>> {
        let Self::Date(milliseconds, zone) = self else { return None };
        let date = DateTime::from_timestamp_millis(*milliseconds)?;
        date.naive_utc().checked_add_offset(*zone).map(|_| date.with_timezone(zone))
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// Of a tuple, or the tuples of a bag.
    pub fn items(&self) -> &[Self] {
        if let Self::Tuple(items) | Self::Bag(items) = self { items } else { &[] }
    }

    pub fn entries(&self) -> &[(Rc<str>, Self)] {
        if let Self::Map(entries) = self { entries } else { &[] }
    }

    /// Null if a tuple has none there.
    pub fn field(&self, position: usize) -> Self {
        self.items().get(position).cloned().unwrap_or_default()
    }

    /// Of a map.
    pub fn get(&self, key: &str) -> Option<&Self> {
        self.entries().iter().find(|(name, _)| **name == *key).map(|(_, value)| value)
    }

    pub fn text(&self) -> &str {
        if let Self::Text(text) = self { text } else { "" }
    }

    pub fn long(&self) -> Option<i64> {
        match *self {
            Self::Int(number) => Some(number.into()),
            Self::Long(number) | Self::Date(number, _) => Some(number),
            _ => None,
        }
    }

    pub fn double(&self) -> Option<f64> {
        match *self {
            Self::Int(number) => Some(number.into()),
            Self::Long(number) => Some(number as f64),
            Self::Float(number) => Some(number.into()),
            Self::Double(number) => Some(number),
            _ => None,
        }
    }

    fn rank(&self) -> u8 {
        match self {
            Self::Null => 0,
            Self::Int(_) | Self::Long(_) | Self::Float(_) | Self::Double(_) => 1,
            Self::Text(_) => 2,
            Self::Map(_) => 3,
            Self::Tuple(_) => 4,
            Self::Bag(_) => 5,
            Self::Bson(_) => 6,
            Self::Boolean(_) => 7,
            Self::Date(..) => 8,
        }
    }

    /// A total order, in which null is least and, as in Java, NaN is the greatest number.
    pub fn compare(&self, other: &Self) -> Ordering {
        match (self, other) {
            _ if self.rank() != other.rank() => self.rank().cmp(&other.rank()),
            (Self::Text(a), Self::Text(b)) => a.cmp(b),
            (Self::Boolean(a), Self::Boolean(b)) => a.cmp(b),
            (Self::Tuple(a), Self::Tuple(b)) | (Self::Bag(a), Self::Bag(b)) => a
                .len()
                .cmp(&b.len())
                .then_with(|| first_difference(a.iter().zip(b.iter()).map(|(a, b)| a.compare(b)))),
            (Self::Map(a), Self::Map(b)) => {
                let entries = sorted(a).into_iter().zip(sorted(b));
                a.len().cmp(&b.len()).then_with(|| {
                    first_difference(entries.map(|(a, b)| a.0.cmp(&b.0).then(a.1.compare(&b.1))))
                })
            }
            (Self::Bson(a), Self::Bson(b)) => {
                key::encoded(a.as_raw_bson_ref()).ok().cmp(&key::encoded(b.as_raw_bson_ref()).ok())
            }
            _ => match (self.long().zip(other.long()), self.double().zip(other.double())) {
                (Some((a, b)), _) => a.cmp(&b),
                (_, Some((a, b))) => a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan())),
                _ => Ordering::Equal,
            },
        }
    }
}

pub fn sorted(entries: &[(Rc<str>, Value)]) -> Vec<&(Rc<str>, Value)> {
    let mut entries: Vec<_> = entries.iter().collect();
    entries.sort_by_key(|(name, _)| name);
    entries
}

/// In order.
pub fn distinct(mut values: Vec<Value>) -> Vec<Value> {
    values.sort_by(Value::compare);
    values.dedup_by(|a, b| a.compare(b).is_eq());
    values
}

pub fn first_difference(mut orders: impl Iterator<Item = Ordering>) -> Ordering {
    orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
}

pub fn joined(values: &[Value], separator: &str) -> String {
    values.iter().map(ToString::to_string).collect::<Vec<_>>().join(separator)
}

/// As Java writes it.
fn fraction(
    f: &mut fmt::Formatter,
    number: f64,
    shortest: impl fmt::Debug + fmt::UpperExp,
) -> fmt::Result {
    match number {
        _ if number.is_infinite() => {
            f.write_str(if number < 0.0 { "-Infinity" } else { "Infinity" })
        }
        _ if number.is_nan() || number == 0.0 || (1e-3..1e7).contains(&number.abs()) => {
            write!(f, "{shortest:?}")
        }
        _ => match format!("{shortest:E}") {
            text if text.contains('.') => f.write_str(&text),
            text => f.write_str(&text.replace('E', ".0E")),
        },
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Null => Ok(()),
            Self::Boolean(flag) => flag.fmt(f),
            Self::Int(number) => number.fmt(f),
            Self::Long(number) => number.fmt(f),
            Self::Float(number) => fraction(f, (*number).into(), number),
            Self::Double(number) => fraction(f, *number, number),
            Self::Text(text) => f.write_str(text),
            Self::Date(milliseconds, _) => match self.date() {
                Some(date) => date.to_rfc3339_opts(SecondsFormat::Millis, true).fmt(f),
                None => milliseconds.fmt(f),
            },
            Self::Tuple(fields) => write!(f, "({})", joined(fields, ",")),
            Self::Bag(tuples) => write!(f, "{{{}}}", joined(tuples, ",")),
            Self::Map(entries) => {
                write!(
                    f,
                    "[{}]",
                    entries
                        .iter()
                        .map(|(name, value)| format!("{name}#{value}"))
                        .collect::<Vec<_>>()
                        .join(",")
                )
            }
            Self::Bson(value) => match &**value {
                RawBson::ObjectId(id) => id.fmt(f),
                RawBson::Decimal128(number) => number.fmt(f),
                RawBson::Binary(binary) => String::from_utf8_lossy(&binary.bytes).fmt(f),
                other => json::relaxed(other.as_raw_bson_ref()).unwrap_or_default().fmt(f),
            },
        }
    }
}
