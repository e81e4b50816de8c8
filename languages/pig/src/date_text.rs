//! Dates as text. The default zone is UTC, and formats are Joda's, as in Pig.

use chrono::{
    DateTime, Datelike, FixedOffset, NaiveDate, Offset, Timelike, Utc,
    format::{self, Parsed, StrftimeItems},
};

pub type Date = DateTime<FixedOffset>;

const ISO_FORMATS: [&str; 8] = [
    "%Y-%m-%dT%H:%M:%S%.f",
    "%Y-%m-%d",
    "%Y-%m-%dT%H:%M",
    "%Y-%m-%dT%H",
    "%Y-%m",
    "%Y",
    "%Y-%j",
    "%G-W%V-%u",
];
/// Joda takes a year of two digits to be at most this many years ago.
const SHORT_YEAR_REACH: i32 = 80;
/// In parsing, Joda takes any spelling of an offset, and any number of digits after the point.
const LENIENT_CODES: [(&str, &str); 5] =
    [("%z", "%#z"), ("%:z", "%#z"), (".%1f", "%.f"), (".%2f", "%.f"), (".%3f", "%.f")];

/// ISO 8601, of which the end may be left out.
pub fn parse_iso(text: &str) -> Option<Date> {
    let text = text.replacen(' ', "T", 1);
    // With fewer digits, 01-02-03 would be taken for a day in the year 1.
    text.get(..4)?.parse::<u32>().ok()?;
    // A day of the year has three digits, so 2020-13 is none.
    for format in ISO_FORMATS.iter().filter(|it| !it.ends_with("%j") || text.len() == 8) {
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
    // The name of any other zone would need its rules.
    let zone_name = if text.contains("GMT") { "GMT" } else { "UTC" };
    let (format, names_zone) = parsing_format(joda, zone_name)?;
    match parse_as(text, &format, if names_zone { Utc.fix() } else { zone }) {
        Some(date) => Ok(date.with_timezone(&zone)),
        None => Err(format!("{text:?} is not a date in the format {joda}")),
    }
}

/// The same format for `strftime`, and whether it has the name of a zone.
pub fn parsing_format(joda: &str, zone_name: &str) -> Result<(String, bool), String> {
    let mut names_zone = false;
    let mut format = strftime(joda, |letter, count| match letter {
        'S' => Some(format!("%{count}f")),
        'z' => {
            names_zone = true;
            Some(zone_name.into())
        }
        _ => strftime_code(letter, count).map(Into::into),
    })?;
    for (strict, lenient) in LENIENT_CODES {
        format = format.replace(strict, lenient);
    }
    Ok((format, names_zone))
}

pub fn format_joda(date: Date, joda: &str) -> Result<String, String> {
    let format = strftime(joda, |letter, count| match (letter, number_in(date, letter, count)) {
        (_, Some(number)) => Some(format!("{number:0count$}")),
        ('S', _) => Some(format!("{:0<count$.count$}", date.format("%3f").to_string())),
        ('z', _) => Some(if *date.offset() == Utc.fix() { "UTC" } else { "%:z" }.into()),
        ('G', _) => Some(if date.year() > 0 { "AD" } else { "BC" }.into()),
        _ => strftime_code(letter, count).map(Into::into),
    })?;
    Ok(date.format(&format).to_string())
}

/// What one of Joda's letters, repeated `count` times, shows, if that is a number.
fn number_in(date: Date, letter: char, count: usize) -> Option<i64> {
    let year = |year: i32| i64::from(if count == 2 { year.rem_euclid(100) } else { year });
    let number = match letter {
        'y' | 'Y' => return Some(year(date.year())),
        'x' => return Some(year(date.iso_week().year())),
        'C' => date.year().unsigned_abs() / 100,
        'M' if count <= 2 => date.month(),
        'w' => date.iso_week().week(),
        'D' => date.ordinal(),
        'd' => date.day(),
        'e' => date.weekday().number_from_monday(),
        'H' => date.hour(),
        'k' => (date.hour() + 23) % 24 + 1,
        'K' => date.hour() % 12,
        'h' => date.hour12().1,
        'm' => date.minute(),
        's' => date.second(),
        _ => return None,
    };
    Some(number.into())
}

pub fn parse_zone(name: &str) -> Result<FixedOffset, String> {
    let offset = if ["UTC", "GMT", "Z"].contains(&name) { "+00:00" } else { name };
    let unsupported = |_| format!("the zone {name} is not supported; use an offset such as +08:00");
    offset.parse().map_err(unsupported)
}

/// What the format leaves out is taken from the start of 1970, or of 2000 if it has a day or a month.
fn parse_as(text: &str, format: &str, zone: FixedOffset) -> Option<Date> {
    let mut parsed = Parsed::new();
    format::parse(&mut parsed, text, StrftimeItems::new(format)).ok()?;
    let year = match (parsed.year(), parsed.year_mod_100()) {
        (Some(year), _) => year,
        (None, Some(short)) => {
            let earliest = Utc::now().year() - SHORT_YEAR_REACH;
            earliest + (short - earliest).rem_euclid(100)
        }
        (None, None) if parsed.month().or(parsed.day()).is_some() => 2000,
        (None, None) => 1970,
    };
    let day = match parsed.ordinal() {
        Some(ordinal) => NaiveDate::from_yo_opt(year, ordinal)?,
        None if parsed.isoweek().is_some() => {
            let weekday = parsed.weekday().unwrap_or(chrono::Weekday::Mon);
            NaiveDate::from_isoywd_opt(
                parsed.isoyear().unwrap_or(year),
                parsed.isoweek()?,
                weekday,
            )?
        }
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

/// `code` gives what stands for a letter that is repeated so many times.
fn strftime(
    joda: &str,
    mut code: impl FnMut(char, usize) -> Option<String>,
) -> Result<String, String> {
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
        } else {
            let unsupported = || format!("{text} in a format is not supported");
            format += &code(letter, run.len()).ok_or_else(unsupported)?;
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
        ('M', ..=2) => "%m",
        ('M', 3) => "%b",
        ('M', _) => "%B",
        ('w', ..=2) => "%V",
        ('d', ..=2) => "%d",
        ('D', _) => "%j",
        ('E', ..=3) => "%a",
        ('E', _) => "%A",
        ('e', _) => "%u",
        ('a', _) => "%p",
        ('H', ..=2) => "%H",
        ('h', ..=2) => "%I",
        ('m', ..=2) => "%M",
        ('s', ..=2) => "%S",
        ('Z', 1) => "%z",
        ('Z', 2) => "%:z",
        _ => return None,
    })
}
