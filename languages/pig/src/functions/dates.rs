//! Functions of dates.

use chrono::{Datelike, Months, Timelike};

use super::definition::{Evaluated, Function, function, long};
use crate::{
    date_text::{self, Date},
    value::Value,
};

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
    function("ToDate", "a|pz", "datetime", to_date),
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

/// As in Pig, ISO text keeps its own zone, and what has a format is moved to the given one.
fn to_date(arguments: &[Value]) -> Evaluated {
    let text = arguments[0].to_string();
    let zone = date_text::parse_zone(arguments.get(2).map_or("UTC", Value::text))?;
    if let Some(joda) = arguments.get(1) {
        return Ok(date_text::parse_joda(&text, joda.text(), zone)?.into());
    }
    if let Some(milliseconds) = arguments[0].long() {
        return Ok(Value::utc(milliseconds));
    }
    date_text::parse_iso(text.trim()).map(Value::from).ok_or_else(|| {
        format!("{text:?} is not an ISO date; give its format, or cast milliseconds to long")
    })
}

fn to_string(arguments: &[Value]) -> Evaluated {
    let Some(joda) = arguments.get(1) else { return Ok(arguments[0].to_string().into()) };
    Ok(date_text::format_joda(date(&arguments[0])?, joda.text())?.into())
}

fn plus_months(date: Date, months: i64) -> Option<Date> {
    let count = Months::new(months.unsigned_abs().try_into().ok()?);
    if months < 0 { date.checked_sub_months(count) } else { date.checked_add_months(count) }
}

fn shifted(arguments: &[Value], sign: i64) -> Evaluated {
    let start = date(&arguments[0])?;
    let duration = arguments[1].text();
    match shift(start, duration, sign as f64) {
        Some(end) => Ok(Value::Date(end, *start.offset())),
        None => Err(format!("{duration:?} is not a duration such as P1DT2H")),
    }
}

/// Adds an ISO 8601 duration, such as `P1Y2M3DT4H`, and returns milliseconds since 1970.
fn shift(start: Date, duration: &str, sign: f64) -> Option<i64> {
    let mut date = start;
    let mut milliseconds = 0.0;
    let mut is_time = false;
    for piece in duration.strip_prefix('P')?.split_inclusive(|it: char| it.is_ascii_alphabetic()) {
        let (digits, unit) = piece.split_at_checked(piece.len() - 1)?;
        if unit == "T" && !is_time {
            is_time = true;
            continue;
        }
        let amount = sign * digits.parse::<f64>().ok()?;
        match unit {
            "Y" if !is_time => date = plus_months(date, (12.0 * amount) as i64)?,
            "M" if !is_time => date = plus_months(date, amount as i64)?,
            "W" => milliseconds += amount * (7 * DAY) as f64,
            "D" => milliseconds += amount * DAY as f64,
            "H" => milliseconds += amount * HOUR as f64,
            "M" => milliseconds += amount * MINUTE as f64,
            "S" => milliseconds += amount * SECOND as f64,
            _ => return None,
        }
    }
    date.timestamp_millis().checked_add(milliseconds.round() as i64)
}

/// Whole months, towards zero.
fn months_between(arguments: &[Value]) -> Result<i64, String> {
    let end = date(&arguments[0])?;
    let start = date(&arguments[1])?;
    let end = end.with_timezone(start.offset());
    let month_number = |date: Date| i64::from(date.year()) * 12 + i64::from(date.month());
    let months = month_number(end) - month_number(start);
    let reached = plus_months(start, months);
    let overshoots = reached.is_some_and(|reached| reached.cmp(&end) == months.cmp(&0));
    Ok(if overshoots { months - months.signum() } else { months })
}
