//! Dates as people and older tools write them.

use bson::DateTime;

use crate::text;

/// Reads ISO 8601, with or without its separators, as milliseconds since 1970. What is left off at
/// the end is 0, and the zone UTC.
pub fn milliseconds(text: &str) -> Result<i64, String> {
    let parse = |text: &str| DateTime::parse_rfc3339_str(text).ok();
    match parse(text).or_else(|| parse(&to_rfc3339(text)?)) {
        Some(date) => Ok(date.timestamp_millis()),
        None => {
            let text = text::shortened(text, 100);
            Err(format!("{text:?} is not a date such as 2020-02-29T12:00:00Z"))
        }
    }
}

fn to_rfc3339(text: &str) -> Option<String> {
    let upper = text.trim().to_ascii_uppercase();
    let (date, time) = upper.split_once(['T', ' ']).unwrap_or((&upper, ""));
    let (time, zone) = time.split_at(time.find(['Z', '+', '-']).unwrap_or(time.len()));
    let time = time.trim();
    let (time, fraction) = time.split_once('.').unwrap_or((time, "0"));

    let date = date.replace('-', "");
    let time = time.replace(':', "");
    let offset = zone.replace(['Z', '+', '-', ':'], "");
    let has_whole_fields =
        date.len() == 8 && matches!(time.len(), 0 | 2 | 4 | 6) && matches!(offset.len(), 0 | 2 | 4);
    if !has_whole_fields || !date.is_ascii() || !time.is_ascii() || !offset.is_ascii() {
        return None;
    }
    let time = format!("{time:0<6}");
    let offset = format!("{offset:0<4}");

    let date = [&date[..4], &date[4..6], &date[6..]].join("-");
    let time = [&time[..2], &time[2..4], &time[4..]].join(":");
    let offset = [&offset[..2], &offset[2..]].join(":");
    let sign = if zone.starts_with('-') { '-' } else { '+' };
    Some(format!("{date}T{time}.{fraction}{sign}{offset}"))
}
