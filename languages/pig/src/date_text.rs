//! Dates as text. The default zone is UTC, and formats are Joda's, as in Pig.

use chrono::{
    DateTime, FixedOffset, NaiveDate, Offset, Utc,
    format::{self, Parsed, StrftimeItems},
};

pub type Date = DateTime<FixedOffset>;

const ISO_FORMATS: [&str; 6] =
    ["%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%d", "%Y-%m-%dT%H:%M", "%Y-%m-%dT%H", "%Y-%m", "%Y"];
/// In parsing, Joda takes any spelling of an offset, and any number of digits after the point.
const LENIENT_CODES: [(&str, &str); 5] =
    [("%z", "%#z"), ("%:z", "%#z"), (".%1f", "%.f"), (".%2f", "%.f"), (".%3f", "%.f")];

/// ISO 8601, of which the end may be left out.
pub fn parse_iso(text: &str) -> Option<Date> {
    let text = text.replacen(' ', "T", 1);
    // With fewer digits, 01-02-03 would be taken for a day in the year 1.
    text.get(..4)?.parse::<u32>().ok()?;
    for format in ISO_FORMATS {
        let mut date = parse_as(&text, format, Utc.fix());
        if date.is_none() && format.contains('T') {
            date = parse_as(&text, &format!("{format}%#z"), Utc.fix());
        }
        if date.is_some() {
            return date;
        }
    }
    None
}

/// `zone` counts where the text has none, and the date is then moved to it.
pub fn parse_joda(text: &str, joda: &str, zone: FixedOffset) -> Result<Date, String> {
    let mut format = strftime(joda, |digits| format!("%{digits}f"))?;
    for (strict, lenient) in LENIENT_CODES {
        format = format.replace(strict, lenient);
    }
    match parse_as(text, &format, zone) {
        Some(date) => Ok(date.with_timezone(&zone)),
        None => Err(format!("{text:?} is not a date in the format {joda}")),
    }
}

pub fn format_joda(date: Date, joda: &str) -> Result<String, String> {
    let milliseconds = format!("{:03}", date.timestamp_subsec_millis());
    let format = strftime(joda, |digits| format!("{milliseconds:0<digits$.digits$}"))?;
    Ok(date.format(&format).to_string())
}

pub fn parse_zone(name: &str) -> Result<FixedOffset, String> {
    let offset = if ["UTC", "GMT", "Z"].contains(&name) { "+00:00" } else { name };
    let unsupported = |_| format!("the zone {name} is not supported; use an offset such as +08:00");
    offset.parse().map_err(unsupported)
}

/// What the format leaves out is taken from the start of 1970.
fn parse_as(text: &str, format: &str, zone: FixedOffset) -> Option<Date> {
    let mut parsed = Parsed::new();
    format::parse(&mut parsed, text, StrftimeItems::new(format)).ok()?;
    let year = match (parsed.year(), parsed.year_mod_100()) {
        (Some(year), _) => year,
        (None, Some(short @ ..69)) => 2000 + short,
        (None, Some(short)) => 1900 + short,
        (None, None) => 1970,
    };
    let day = match parsed.ordinal() {
        Some(ordinal) => NaiveDate::from_yo_opt(year, ordinal)?,
        None => {
            NaiveDate::from_ymd_opt(year, parsed.month().unwrap_or(1), parsed.day().unwrap_or(1))?
        }
    };
    let hour = 12 * parsed.hour_div_12().unwrap_or(0) + parsed.hour_mod_12().unwrap_or(0);
    let minute = parsed.minute().unwrap_or(0);
    let second = parsed.second().unwrap_or(0);
    let time = day.and_hms_nano_opt(hour, minute, second, parsed.nanosecond().unwrap_or(0))?;
    time.and_local_timezone(parsed.to_fixed_offset().unwrap_or(zone)).single()
}

/// `fraction` gives what stands for so many digits of a second's fraction.
pub fn strftime(joda: &str, fraction: impl Fn(usize) -> String) -> Result<String, String> {
    let letters: Vec<char> = joda.chars().collect();
    let mut format = String::new();
    let mut is_quoted = false;
    for run in letters.chunk_by(|a, b| a == b) {
        let letter = run[0];
        let text = String::from_iter(run);
        if letter == '\'' {
            is_quoted ^= run.len() % 2 == 1;
            format += &"'".repeat(run.len() / 2);
        } else if is_quoted || !letter.is_ascii_alphabetic() {
            format += &text.replace('%', "%%");
        } else if letter == 'S' {
            format += &fraction(run.len());
        } else {
            let unsupported = || format!("{text} in a format is not supported");
            format += strftime_code(letter, run.len()).ok_or_else(unsupported)?;
        }
    }
    Ok(format)
}

/// What stands for one of Joda's letters, repeated `count` times.
fn strftime_code(letter: char, count: usize) -> Option<&'static str> {
    Some(match (letter, count) {
        ('y' | 'Y', 2) => "%y",
        ('y' | 'Y', _) => "%Y",
        ('x', _) => "%G",
        ('M', 1) => "%-m",
        ('M', 2) => "%m",
        ('M', 3) => "%b",
        ('M', _) => "%B",
        ('w', 1) => "%-V",
        ('w', 2) => "%V",
        ('d', 1) => "%-d",
        ('d', 2) => "%d",
        ('D', _) => "%j",
        ('E', ..=3) => "%a",
        ('E', _) => "%A",
        ('e', _) => "%u",
        ('a', _) => "%p",
        ('H', 1) => "%-H",
        ('H', 2) => "%H",
        ('h', 1) => "%-I",
        ('h', 2) => "%I",
        ('m', 1) => "%-M",
        ('m', 2) => "%M",
        ('s', 1) => "%-S",
        ('s', 2) => "%S",
        ('Z', 1) => "%z",
        ('Z', 2) => "%:z",
        _ => return None,
    })
}
