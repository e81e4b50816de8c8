//! Pig's types and schemas.

use std::{fmt, rc::Rc};

use crate::fault::suggestion;

/// The numbers come in order of width.
#[derive(Clone, Debug, PartialEq)]
pub enum Type {
    /// Of the constant `null`, which fits anywhere.
    Null,
    /// `bytearray`: nothing is known until it is used.
    Bytes,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Text,
    Date,
    Tuple(Schema),
    Bag(Schema),
    Map(Rc<Type>),
}

/// `None` if it is unknown.
pub type Schema = Option<Rc<[Field]>>;

#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    pub name: Option<String>,
    pub kind: Type,
}

pub const SCALARS: [(&str, Type); 8] = [
    ("bytearray", Type::Bytes),
    ("boolean", Type::Boolean),
    ("int", Type::Int),
    ("long", Type::Long),
    ("float", Type::Float),
    ("double", Type::Double),
    ("chararray", Type::Text),
    ("datetime", Type::Date),
];

impl Field {
    pub fn named(name: &str, kind: Type) -> Self {
        Self { name: Some(name.into()), kind }
    }

    pub fn unnamed(kind: Type) -> Self {
        Self { name: None, kind }
    }

    /// As `JOIN` and `FLATTEN` name it.
    pub fn within(&self, parent: Option<&str>) -> Self {
        let name = self
            .name
            .as_ref()
            .map(|name| parent.map_or(name.clone(), |parent| format!("{parent}::{name}")));
        Self { name, kind: self.kind.clone() }
    }

    pub fn short_name(&self) -> Option<&str> {
        self.name.as_deref()?.rsplit("::").next()
    }
}

/// A name may leave out its prefixes, as long as it then means one field.
pub fn position(fields: &[Field], name: &str) -> Result<Option<usize>, String> {
    let suffix = format!("::{name}");
    let names = || fields.iter().map(|field| field.name.as_deref().unwrap_or_default());
    let mut found: Vec<_> = names().enumerate().filter(|(_, own)| *own == name).collect();
    if found.is_empty() {
        found = names().enumerate().filter(|(_, own)| own.ends_with(&suffix)).collect();
    }
    match found[..] {
        [(_, first), (_, second), ..] => {
            Err(format!("{name} could be {first} or {second}; say which"))
        }
        _ => Ok(found.first().map(|(position, _)| *position)),
    }
}

/// The same, for a field that must be there.
pub fn required_position(schema: Option<&[Field]>, name: &str) -> Result<usize, String> {
    position(schema.unwrap_or_default(), name)?.ok_or_else(|| no_such_field(schema, name))
}

pub fn no_such_field(schema: Option<&[Field]>, name: &str) -> String {
    let Some(fields) = schema else {
        return format!("{name} is unknown, since there is no schema here; use $0, $1 and so on");
    };
    format!(
        "there is no field {name} in ({}){}",
        list(fields),
        suggestion(name, fields.iter().filter_map(Field::short_name))
    )
}

pub fn list(fields: &[Field]) -> String {
    let show = |field: &Field| {
        field.name.as_ref().map_or(field.kind.to_string(), |name| format!("{name}: {}", field.kind))
    };
    fields.iter().map(show).collect::<Vec<_>>().join(",")
}

impl Type {
    fn width(&self) -> Option<usize> {
        [Self::Int, Self::Long, Self::Float, Self::Double].iter().position(|number| number == self)
    }

    pub fn is_number(&self) -> bool {
        self.width().is_some()
    }

    pub fn is_unknown(&self) -> bool {
        matches!(self, Self::Null | Self::Bytes)
    }

    pub fn is_complex(&self) -> bool {
        matches!(self, Self::Tuple(_) | Self::Bag(_) | Self::Map(_))
    }

    /// The type that both are cast to where they meet.
    pub fn common(&self, other: &Self) -> Option<Self> {
        let of_both = |a: &Schema, b: &Schema| match (a, b) {
            (Some(a), Some(b)) if a.len() == b.len() => common_fields(a, b).map(Some),
            _ => Some(None),
        };
        match (self, other) {
            (Self::Null, known)
            | (known, Self::Null)
            | (Self::Bytes, known)
            | (known, Self::Bytes) => Some(known.clone()),
            (Self::Tuple(a), Self::Tuple(b)) => of_both(a, b).map(Self::Tuple),
            (Self::Bag(a), Self::Bag(b)) => of_both(a, b).map(Self::Bag),
            (Self::Map(a), Self::Map(b)) => {
                Some(Self::Map(if a == b { a.clone() } else { Self::Bytes.into() }))
            }
            (a, b) if a.is_number() && b.is_number() => {
                Some(if a.width() > b.width() { a } else { b }.clone())
            }
            (a, b) => (a == b).then(|| a.clone()),
        }
    }

    /// Counts itself and its parts off `room`. A few statements could otherwise double a schema
    /// beyond any memory.
    pub fn fits(&self, room: &mut usize, depth: usize) -> bool {
        let Some((left, depth)) = room.checked_sub(1).zip(depth.checked_sub(1)) else {
            return false;
        };
        *room = left;
        match self {
            Self::Tuple(Some(fields)) | Self::Bag(Some(fields)) => fields.iter().all(|field| {
                *room = room.saturating_sub(field.name.as_ref().map_or(0, |name| name.len() / 64));
                field.kind.fits(room, depth)
            }),
            Self::Map(value) => value.fits(room, depth),
            _ => true,
        }
    }
}

pub fn common_fields(a: &[Field], b: &[Field]) -> Option<Rc<[Field]>> {
    let both = |(a, b): (&Field, &Field)| {
        Some(Field { name: a.name.clone().or(b.name.clone()), kind: a.kind.common(&b.kind)? })
    };
    a.iter().zip(b).map(both).collect()
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tuple(schema) => write!(f, "({})", list(schema.as_deref().unwrap_or_default())),
            Self::Bag(schema) => write!(f, "{{({})}}", list(schema.as_deref().unwrap_or_default())),
            Self::Map(value) if value.is_unknown() => f.write_str("map[]"),
            Self::Map(value) => write!(f, "map[{value}]"),
            scalar => f.write_str(
                SCALARS
                    .iter()
                    .find(|(_, kind)| kind == scalar)
                    .map_or("bytearray", |(word, _)| word),
            ),
        }
    }
}
