//! One form for all the values that the server takes to be the same.

use scylla::value::CqlValue;

use super::numbers;

/// Sets and maps are put in an order. With `ignores_scale`, 1.0 and 1.00 become one decimal.
pub fn canonical(mut value: CqlValue, ignores_scale: bool) -> CqlValue {
    normalize(&mut value, ignores_scale);
    value
}

fn normalize(value: &mut CqlValue, ignores_scale: bool) {
    let each = |part: &mut CqlValue| normalize(part, ignores_scale);
    match value {
        CqlValue::Decimal(number) if ignores_scale => *number = numbers::normalized(number),
        CqlValue::List(items) | CqlValue::Vector(items) => items.iter_mut().for_each(each),
        CqlValue::Tuple(parts) => parts.iter_mut().flatten().for_each(each),
        CqlValue::UserDefinedType { fields, .. } => {
            fields.iter_mut().filter_map(|(_, field)| field.as_mut()).for_each(each);
        }
        CqlValue::Set(items) => {
            items.iter_mut().for_each(each);
            items.sort_by_cached_key(|item| format!("{item:?}"));
            items.dedup();
        }
        CqlValue::Map(entries) => {
            entries.iter_mut().flat_map(|(key, value)| [key, value]).for_each(each);
            entries.sort_by_cached_key(|(key, _)| format!("{key:?}"));
        }
        _ => {}
    }
}
