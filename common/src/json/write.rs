//! Writes BSON as relaxed Extended JSON, one value at a time, so that no tree is made of it.

use bson::{Bson, DateTime, RawBsonRef, RawDocument};
use serde_json::Value;

use crate::{Result, datum};

/// The last moment of the year 9999, after which a date has no ISO form.
const LAST_ISO_MILLISECOND: i64 = 253_402_300_799_999;
const FIRST_ISO_MILLISECOND: i64 = -62_167_219_200_000;

/// Text that is not UTF-8 gets replacement characters.
pub fn relaxed(value: RawBsonRef) -> Result<String> {
    let mut out = String::new();
    write_value(value, &mut out)?;
    Ok(out)
}

/// A value as a table's cell or a line of text has it.
pub fn plain_text(value: RawBsonRef) -> Result<String> {
    Ok(match value {
        RawBsonRef::String(text) => text.into(),
        RawBsonRef::Null | RawBsonRef::Undefined => String::new(),
        RawBsonRef::Double(number) if number.fract() == 0.0 && number.abs() < 1e16 => {
            number.to_string()
        }
        RawBsonRef::Double(number) => format!("{number:?}"),
        RawBsonRef::Decimal128(number) => number.to_string(),
        RawBsonRef::ObjectId(id) => id.to_hex(),
        RawBsonRef::DateTime(date) => {
            iso_date(date).unwrap_or_else(|| Bson::from(date).into_canonical_extjson().to_string())
        }
        other => relaxed(other)?,
    })
}

/// `None` for a date outside the years 0 to 9999, which the `bson` crate would move into them.
pub fn iso_date(date: DateTime) -> Option<String> {
    let is_iso = (FIRST_ISO_MILLISECOND..=LAST_ISO_MILLISECOND).contains(&date.timestamp_millis());
    date.try_to_rfc3339_string().ok().filter(|_| is_iso)
}

fn write_value(value: RawBsonRef, out: &mut String) -> Result<()> {
    let scalar = match (value, datum::as_container(value)) {
        (RawBsonRef::Array(_), Some(elements)) => return write_fields(elements, ['[', ']'], out),
        (_, Some(fields)) => return write_fields(fields, ['{', '}'], out),
        (RawBsonRef::DateTime(date), _) if date.timestamp_millis() > LAST_ISO_MILLISECOND => {
            Bson::from(date).into_canonical_extjson()
        }
        _ => Bson::try_from(value)?.into_relaxed_extjson(),
    };
    *out += &scalar.to_string();
    Ok(())
}

fn write_fields(fields: &RawDocument, [open, close]: [char; 2], out: &mut String) -> Result<()> {
    out.push(open);
    for (position, field) in fields.iter_elements().enumerate() {
        let field = field?;
        if position > 0 {
            out.push(',');
        }
        if open == '{' {
            *out += &format!("{}:", Value::from(field.key().as_str()));
        }
        match field.value() {
            Ok(value) => write_value(value, out)?,
            Err(_) => write_value(field.value_utf8_lossy()?.as_raw_bson_ref(), out)?,
        }
    }
    out.push(close);
    Ok(())
}
