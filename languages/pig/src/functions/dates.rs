//! Functions of dates. The default zone is UTC, and formats are Joda's, as in Pig.

use chrono::{
    DateTime, Datelike, FixedOffset, Months, Offset, Timelike, Utc,
    format::{self, Parsed, StrftimeItems},
};

use super::{Evaluated, Function, function, long};
use crate::value::Value;

type Date = DateTime<FixedOffset>;

const SECOND: i64 = 1000;
const MINUTE: i64 = 60 * SECOND;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;

macro_rules! part {
    ($name:literal, $get:expr) => {
        function($name, "t", "int", |it| Ok(Value::Int(date(&it[0]).map($get)? as i32)))
    };
}

macro_rules! between {
    ($name:literal, $unit:expr) => {
        function($name, "tt", "long", |it| {
            Ok(Value::Long(long(&it[0]).saturating_sub(long(&it[1])) / $unit))
        })
    };
}

pub const ALL: &[Function] = &[
    function("ToDate", "a|fz", "datetime", to_date),
    function("ToString", "t|f", "chararray", to_string),
    function("ToUnixTime", "t", "long", |it| Ok(Value::Long(long(&it[0]) / SECOND))),
    function("ToMilliSeconds", "t", "long", |it| Ok(Value::Long(long(&it[0])))),
    function("UnixToISO", "l", "chararray", |it| Ok(Value::utc(long(&it[0])).to_string().into())),
    function("ISOToUnix", "s", "long", |it| Ok(Value::Long(long(&to_date(it)?)))),
    function("AddDuration", "ts", "datetime", |it| shifted(it, 1)),
    function("SubtractDuration", "ts", "datetime", |it| shifted(it, -1)),
    part!("GetYear", |it| it.year()),
    part!("GetMonth", |it| it.month()),
    part!("GetDay", |it| it.day()),
    part!("GetHour", |it| it.hour()),
    part!("GetMinute", |it| it.minute()),
    part!("GetSecond", |it| it.second()),
    part!("GetMilliSecond", |it| it.timestamp_subsec_millis()),
    part!("GetWeek", |it| it.iso_week().week()),
    part!("GetWeekYear", |it| it.iso_week().year()),
    between!("MilliSecondsBetween", 1),
    between!("SecondsBetween", SECOND),
    between!("MinutesBetween", MINUTE),
    between!("HoursBetween", HOUR),
    between!("DaysBetween", DAY),
    between!("WeeksBetween", (7 * DAY)),
    function("MonthsBetween", "tt", "long", |it| months_between(it).map(Value::Long)),
    function("YearsBetween", "tt", "long", |it| {
        months_between(it).map(|months| Value::Long(months / 12))
    }),
];

fn date(value: &Value) -> Result<Date, String> {
    value.date().ok_or_else(|| format!("{value} is too far off for a date"))
}

/// `zone` counts where the text has none.
fn parse_as(text: &str, format: &str, zone: FixedOffset) -> Option<Date> {
    let mut parsed = Parsed::new();
    format::parse(&mut parsed, text, StrftimeItems::new(format)).ok()?;
    let year = parsed
        .year()
        .or(parsed.year_mod_100().map(|it| if it < 69 { 2000 + it } else { 1900 + it }))
        .unwrap_or(1970);
    let day = match parsed.ordinal() {
        Some(ordinal) => chrono::NaiveDate::from_yo_opt(year, ordinal),
        None => chrono::NaiveDate::from_ymd_opt(
            year,
            parsed.month().unwrap_or(1),
            parsed.day().unwrap_or(1),
        ),
    };
    let hour = 12 * parsed.hour_div_12().unwrap_or(0) + parsed.hour_mod_12().unwrap_or(0);
    let time = day?.and_hms_nano_opt(
        hour,
        parsed.minute().unwrap_or(0),
        parsed.second().unwrap_or(0),
        parsed.nanosecond().unwrap_or(0),
    );
    time?.and_local_timezone(parsed.to_fixed_offset().unwrap_or(zone)).single()
}

/// ISO 8601, of which the end may be left out.
pub fn parse(text: &str) -> Option<Date> {
    const FORMATS: [&str; 6] =
        ["%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%d", "%Y-%m-%dT%H:%M", "%Y-%m-%dT%H", "%Y-%m", "%Y"];
    let text = text.replacen(' ', "T", 1);
    // With fewer, 01-02-03 would be taken for a day in the year 1.
    text.get(..4)?.parse::<u32>().ok()?;
    let with_zone = |format: &str| {
        format.contains('T').then(|| parse_as(&text, &format!("{format}%#z"), Utc.fix()))?
    };
    FORMATS
        .iter()
        .find_map(|format| parse_as(&text, format, Utc.fix()).or_else(|| with_zone(format)))
}

/// `fraction` gives what stands for so many digits of a second's fraction.
pub fn strftime(joda: &str, fraction: impl Fn(usize) -> String) -> Result<String, String> {
    let (mut format, letters, mut is_quoted) =
        (String::new(), joda.chars().collect::<Vec<_>>(), false);
    for run in letters.chunk_by(|a, b| a == b) {
        let plain = || run.iter().collect::<String>().replace('%', "%%");
        format += &match (run[0], run.len()) {
            ('\'', count) => {
                is_quoted ^= count % 2 == 1;
                "'".repeat(count / 2)
            }
            (letter, _) if is_quoted || !letter.is_ascii_alphabetic() => plain(),
            (letter @ ('M' | 'd' | 'H' | 'h' | 'm' | 's' | 'w'), count @ 1..=2) => {
                let code = "mdHIMSV"
                    .chars()
                    .nth("MdHhmsw".find(letter).unwrap_or_default())
                    .unwrap_or_default();
                format!("%{}{code}", if count == 1 { "-" } else { "" })
            }
            ('S', digits) => fraction(digits),
            other => match other {
                ('y' | 'Y', 2) => "%y",
                ('y' | 'Y', _) => "%Y",
                ('x', _) => "%G",
                ('M', 3) => "%b",
                ('M', _) => "%B",
                ('D', _) => "%j",
                ('E', ..=3) => "%a",
                ('E', _) => "%A",
                ('e', _) => "%u",
                ('a', _) => "%p",
                ('Z', 1) => "%z",
                ('Z', 2) => "%:z",
                _ => return Err(format!("{} in a format is not supported", plain())),
            }
            .into(),
        };
    }
    Ok(format)
}

pub fn zone(name: &str) -> Result<FixedOffset, String> {
    let offset = if ["UTC", "GMT", "Z"].contains(&name) { "+00:00" } else { name };
    offset
        .parse()
        .map_err(|_| format!("the zone {name} is not supported; use an offset such as +08:00"))
}

/// As in Pig, ISO text keeps its own zone, and what has a format is moved to the given one.
fn to_date(arguments: &[Value]) -> Evaluated {
    let (text, zone) =
        (arguments[0].to_string(), zone(arguments.get(2).map_or("UTC", Value::text))?);
    match (&arguments[0], arguments.get(1)) {
        (_, Some(joda)) => {
            let format = strftime(joda.text(), |digits| format!("%{digits}f"))?;
            let lenient =
                [("%z", "%#z"), ("%:z", "%#z"), (".%1f", "%.f"), (".%2f", "%.f"), (".%3f", "%.f")];
            let format = lenient
                .iter()
                .fold(format, |format, (strict, loose)| format.replace(strict, loose));
            let date = parse_as(&text, &format, zone).map(|date| date.with_timezone(&zone).into());
            date.ok_or_else(|| format!("{text:?} is not a date in the format {joda}"))
        }
        (value, None) => {
            value.long().map(Value::utc).or_else(|| parse(text.trim()).map(Value::from)).ok_or_else(
                || {
                    format!(
                        "{text:?} is not an ISO date; give its format, or cast milliseconds to long"
                    )
                },
            )
        }
    }
}

fn to_string(arguments: &[Value]) -> Evaluated {
    let Some(joda) = arguments.get(1) else { return Ok(arguments[0].to_string().into()) };
    let date = date(&arguments[0])?;
    let fraction =
        |digits| format!("{:0<digits$.digits$}", format!("{:03}", date.timestamp_subsec_millis()));
    Ok(date.format(&strftime(joda.text(), fraction)?).to_string().into())
}

fn plus_months(date: Date, months: i64) -> Option<Date> {
    let count = Months::new(months.unsigned_abs().try_into().ok()?);
    if months < 0 { date.checked_sub_months(count) } else { date.checked_add_months(count) }
}

/// By an ISO 8601 duration, such as `P1Y2M3DT4H`.
fn shifted(arguments: &[Value], sign: i64) -> Evaluated {
    let (start, text) = (date(&arguments[0])?, arguments[1].text());
    let shift = || {
        let (mut months, mut milliseconds, mut is_time) = (0.0, 0.0, false);
        for piece in
            text.strip_prefix('P')?.split_inclusive(|letter: char| letter.is_ascii_alphabetic())
        {
            let (digits, unit) = piece.split_at_checked(piece.len() - 1)?;
            let amount = || digits.parse::<f64>().ok().map(|amount| amount * sign as f64);
            match (unit, is_time) {
                ("T", false) => is_time = true,
                ("Y" | "M", false) => months += amount()? * if unit == "Y" { 12.0 } else { 1.0 },
                _ => {
                    milliseconds +=
                        amount()? * [7 * DAY, DAY, HOUR, MINUTE, SECOND]["WDHMS".find(unit)?] as f64
                }
            }
        }
        plus_months(start, months as i64)?
            .timestamp_millis()
            .checked_add(milliseconds.round() as i64)
    };
    shift()
        .map(|end| Value::Date(end, *start.offset()))
        .ok_or_else(|| format!("{text:?} is not a duration such as P1DT2H"))
}

fn months_between(arguments: &[Value]) -> Result<i64, String> {
    let (end, start) = (date(&arguments[0])?, date(&arguments[1])?);
    let end = end.with_timezone(start.offset());
    let months = i64::from(end.year() - start.year()) * 12 + i64::from(end.month())
        - i64::from(start.month());
    let overshoots =
        plus_months(start, months).is_some_and(|reached| reached.cmp(&end) == months.cmp(&0));
    Ok(months - if overshoots { months.signum() } else { 0 })
}
