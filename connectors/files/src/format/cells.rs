//! The types that a table's columns can be given, by the names that `mongoimport` has for them.

use bson::{Binary, DateTime, RawBson, spec::BinarySubtype};
use serde::{Deserialize, Serialize};
use shardmill_common::json;

use super::date_layout;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum CellType {
    String,
    /// A number if it looks like one.
    Auto,
    Boolean,
    Int32,
    Int64,
    Double,
    Decimal,
    ObjectId,
    Base64,
    Hex,
    IsoDate,
    /// With a format for `strftime`.
    Date(String),
}

impl CellType {
    /// Takes `int32`, `int32()` or `date(2006-01-02)`.
    pub fn parse(text: &str) -> Result<Self, String> {
        let called = text.strip_suffix(')').and_then(|it| it.split_once('('));
        let (name, argument) = called.unwrap_or((text, ""));
        let argument = &argument.replace("\\(", "(").replace("\\)", ")");
        Ok(match (name.to_lowercase().as_str(), argument.as_str()) {
            ("string", "") => Self::String,
            ("auto", "") => Self::Auto,
            ("boolean" | "bool", "") => Self::Boolean,
            ("int32" | "int", "") => Self::Int32,
            ("int64" | "long", "") => Self::Int64,
            ("double", "") => Self::Double,
            ("decimal", "") => Self::Decimal,
            ("objectid", "") => Self::ObjectId,
            ("binary", "base64") => Self::Base64,
            ("binary", "hex") => Self::Hex,
            ("date", "") => Self::IsoDate,
            ("date" | "date_go", _) => {
                Self::Date(date_layout::to_strftime(argument, date_layout::GO))
            }
            ("date_ms", _) => {
                Self::Date(date_layout::to_strftime(argument, date_layout::MICROSOFT))
            }
            ("date_oracle", _) => {
                Self::Date(date_layout::to_strftime(&argument.to_uppercase(), date_layout::ORACLE))
            }
            _ => {
                return Err(format!(
                    "{text:?} is no type; use string, auto, boolean, int32, int64, double, decimal, \
                     objectId, date, date(LAYOUT), binary(base64) or binary(hex)"
                ));
            }
        })
    }

    /// Splits a header's `qty.int32()` into a name and a type. Any other name has none.
    pub fn of_header(name: &str) -> Result<(&str, Option<Self>), String> {
        const NAMES: &str = "auto binary boolean date date_go date_ms date_oracle decimal double int32 int64 objectId string";
        let is_call = |at: &usize| {
            let called = name[at + 1..].split_once('(');
            called
                .is_some_and(|(it, _)| NAMES.split(' ').any(|known| known.eq_ignore_ascii_case(it)))
        };
        match name
            .match_indices('.')
            .map(|(at, _)| at)
            .find(is_call)
            .filter(|_| name.ends_with(')'))
        {
            Some(at) => Ok((&name[..at], Some(Self::parse(&name[at + 1..])?))),
            None => Ok((name, None)),
        }
    }

    pub fn name(&self) -> String {
        match self {
            Self::IsoDate => {
                "a date in ISO 8601; give any other layout, as in date(02/01/2006)".into()
            }
            Self::Date(format) => format!("a date of the form {format}"),
            other => format!("{other:?}").to_lowercase(),
        }
    }

    /// `None` if the cell is no value of this type.
    pub fn convert(&self, cell: &str) -> Option<RawBson> {
        let text = cell.trim();
        Some(match self {
            Self::String => cell.into(),
            Self::Auto => {
                let numbers = [Self::Int32, Self::Int64, Self::Double];
                let has_digit = text.contains(|letter: char| letter.is_ascii_digit());
                numbers
                    .iter()
                    .filter(|_| has_digit)
                    .find_map(|it| it.convert(text))
                    .unwrap_or(cell.into())
            }
            Self::Boolean => match text.to_lowercase().as_str() {
                "true" | "1" => true.into(),
                "false" | "0" => false.into(),
                _ => return None,
            },
            Self::Int32 => RawBson::Int32(text.parse().ok()?),
            Self::Int64 => RawBson::Int64(text.parse().ok()?),
            Self::Double => RawBson::Double(text.parse().ok()?),
            Self::Decimal => RawBson::Decimal128(text.parse().ok()?),
            Self::ObjectId => RawBson::ObjectId(text.parse().ok()?),
            Self::Base64 => Binary::from_base64(text, None).ok()?.into(),
            Self::Hex => {
                Binary { subtype: BinarySubtype::Generic, bytes: hex::decode(text).ok()? }.into()
            }
            Self::IsoDate => DateTime::from_millis(json::parse_date(text).ok()?).into(),
            Self::Date(format) => {
                DateTime::from_millis(date_layout::milliseconds(text, format)?).into()
            }
        })
    }
}
