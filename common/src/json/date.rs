//! Dates as people and older tools write them.

use jiff::{civil, fmt::temporal::Pieces, tz::Offset};

use crate::text;

const EPOCH: civil::DateTime = civil::datetime(1970, 1, 1, 0, 0, 0, 0);

/// Reads ISO 8601, with or without its separators, as milliseconds since 1970. What is left off at
/// the end is 0, and the zone UTC.
pub fn milliseconds(text: &str) -> Result<i64, String> {
    // Only RFC 3339's parser takes a fraction of more than nine digits.
    let as_rfc_3339 = || Some(bson::DateTime::parse_rfc3339_str(text).ok()?.timestamp_millis());
    parse(text).or_else(as_rfc_3339).ok_or_else(|| {
        let text = text::shortened(text, 100);
        format!("{text:?} is not a date such as 2020-02-29T12:00:00Z")
    })
}

fn parse(text: &str) -> Option<i64> {
    // Many programs print a space before the zone, which the standard does not allow.
    let text = match text.trim().rsplit_once(' ') {
        Some((local, zone)) if zone.starts_with(['+', '-', 'Z', 'z']) => [local, zone].concat(),
        _ => text.trim().into(),
    };
    let pieces = Pieces::parse(&text).ok()?;
    let offset = match pieces.to_numeric_offset() {
        Some(offset) => offset,
        // The name of a zone alone, as in [Europe/Paris], must not be taken for UTC.
        None if pieces.time_zone_annotation().is_some() => return None,
        None => Offset::UTC,
    };
    // A `Timestamp` would not hold 9999-12-31, which often stands for "never".
    let local = pieces.date().to_datetime(pieces.time().unwrap_or_default());
    let since_epoch = local.duration_since(EPOCH) - offset.duration_since(Offset::UTC);
    since_epoch.as_nanos().div_euclid(1_000_000).try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_iso_8601_are_read_and_ambiguous_dates_are_refused() {
        for text in [
            "1970-01-02",
            "19700102",
            " 1970-01-02t00z ",
            "1970-01-02 00:00",
            "1970-01-02 01:30:00 +01:30",
            "1970-01-01T2300-0100",
            "1970-01-02T00:00:00.000999 Z",
            "1970-01-02T00:00:00.000999999999Z",
        ] {
            assert_eq!(milliseconds(text), Ok(86_400_000), "{text}");
        }
        assert_eq!(milliseconds("1969-12-31T23:59:59.9995Z"), Ok(-1));
        assert_eq!(milliseconds("9999-12-31T23:59:59.999Z"), Ok(253_402_300_799_999));
        for text in ["", "1970", "01-02-03", "1970-01-02T25:00", "1970-01-02T00:00[Europe/Paris]"] {
            assert!(milliseconds(text).is_err(), "{text}");
        }
    }
}
