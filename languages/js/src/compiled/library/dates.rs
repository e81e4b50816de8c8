//! Dates, in the years up to 9999.

use jiff::{
    Timestamp,
    civil::{self, DateTime},
    tz::Offset,
};

use super::{Arguments, Builtin, DateMethod};
use crate::{
    compiled::{
        machine::Machine,
        values::{GiveUp, JsDate, JsValue, OrGiveUp, require},
    },
    zone,
};

/// The year, the month from 0, the day, and the time down to milliseconds. Any may overflow.
type Parts = [i64; 7];

/// How a date in ISO 8601 may be spelt, or be cut short, to be parsed here.
const ISO_SHAPE: &str = "0000-00-00T00:00:00.000";
const ISO_LENGTHS: [usize; 3] = ["0000-00-00".len(), "0000-00-00T00:00:00".len(), ISO_SHAPE.len()];

pub fn function(path: &str) -> Option<Builtin> {
    Some(match path {
        "new Date" => |m, a| {
            let time = match *a.0 {
                [] => now(),
                [only] => match only.to_primitive(m.arena)? {
                    JsValue::String(text) => parse(m, text)?,
                    other => other.to_number(m.arena)?,
                },
                _ => time_of::<true>(m, parts_of_arguments(m, a)?)?,
            };
            JsValue::new_date(m.arena, time)
        },
        "ISODate" | "new ISODate" => |m, a| match *a.0 {
            [JsValue::String(text)] => JsValue::new_date(m.arena, parse(m, text)?),
            _ => Err(GiveUp),
        },
        "Date.UTC" => |m, a| time_of::<false>(m, parts_of_arguments(m, a)?).map(JsValue::Number),
        "Date.parse" => |m, a| parse(m, a.text(m, 0)?).map(JsValue::Number),
        "Date.now" => |_, _| Ok(JsValue::Number(now())),
        "instanceof Date" => |_, a| Ok(JsValue::Bool(matches!(a.at(0), JsValue::Date(_)))),
        _ => return None,
    })
}

pub fn method(name: &str) -> Option<DateMethod> {
    Some(match name {
        "getTime" => |_, date, _| Ok(JsValue::Number(date.milliseconds.get() as f64)),
        "setTime" => |m, date, a| set_time(date, a.number(m, 0)?),
        "getTimezoneOffset" => |m, date, _| {
            Ok(JsValue::Number(0.0 - f64::from(offset::<true>(m, date).seconds()) / 60.0))
        },
        "toISOString" | "toJSON" => |m, date, _| iso_text(m, date).map(JsValue::String),
        "toDateString" => |m, date, _| format::<true>(m, date, "%a %b %d %Y").map(JsValue::String),
        "toUTCString" => {
            |m, date, _| format::<false>(m, date, "%a, %d %b %Y %H:%M:%S GMT").map(JsValue::String)
        }
        _ => match name.split_once("UTC") {
            Some((verb @ ("get" | "set"), part)) if part != "Year" => {
                accessor::<false>(&format!("{verb}{part}"))?
            }
            _ => accessor::<true>(name)?,
        },
    })
}

fn accessor<const IS_LOCAL: bool>(name: &str) -> Option<DateMethod> {
    Some(match name {
        "getFullYear" => |m, date, _| get::<IS_LOCAL>(m, date, |it| it.year()),
        "getYear" => |m, date, _| get::<IS_LOCAL>(m, date, |it| it.year() - 1900),
        "getMonth" => |m, date, _| get::<IS_LOCAL>(m, date, |it| (it.month() - 1).into()),
        "getDate" => |m, date, _| get::<IS_LOCAL>(m, date, |it| it.day().into()),
        "getDay" => {
            |m, date, _| get::<IS_LOCAL>(m, date, |it| it.weekday().to_sunday_zero_offset().into())
        }
        "getHours" => |m, date, _| get::<IS_LOCAL>(m, date, |it| it.hour().into()),
        "getMinutes" => |m, date, _| get::<IS_LOCAL>(m, date, |it| it.minute().into()),
        "getSeconds" => |m, date, _| get::<IS_LOCAL>(m, date, |it| it.second().into()),
        "getMilliseconds" => |m, date, _| get::<IS_LOCAL>(m, date, |it| it.millisecond()),
        "setFullYear" => |m, date, a| set::<IS_LOCAL>(m, date, a, 0..3),
        "setMonth" => |m, date, a| set::<IS_LOCAL>(m, date, a, 1..3),
        "setDate" => |m, date, a| set::<IS_LOCAL>(m, date, a, 2..3),
        "setHours" => |m, date, a| set::<IS_LOCAL>(m, date, a, 3..7),
        "setMinutes" => |m, date, a| set::<IS_LOCAL>(m, date, a, 4..7),
        "setSeconds" => |m, date, a| set::<IS_LOCAL>(m, date, a, 5..7),
        "setMilliseconds" => |m, date, a| set::<IS_LOCAL>(m, date, a, 6..7),
        _ => return None,
    })
}

impl<'a> Machine<'a> {
    /// `String(value)`.
    #[inline]
    pub fn to_text(&self, value: JsValue<'a>) -> OrGiveUp<&'a str> {
        let JsValue::Date(date) = value else { return value.to_text(self.arena) };
        require(self.surroundings.zone.is_none())?;
        format::<false>(self, date, "%a %b %d %Y %H:%M:%S GMT+0000 (UTC)")
    }
}

pub fn iso_text<'a>(machine: &Machine<'a>, date: &JsDate) -> OrGiveUp<&'a str> {
    format::<false>(machine, date, "%Y-%m-%dT%H:%M:%S.%3fZ")
}

fn now() -> f64 {
    Timestamp::now().as_millisecond() as f64
}

#[inline]
fn offset<const IS_LOCAL: bool>(machine: &Machine, date: &JsDate) -> Offset {
    match &machine.surroundings.zone {
        Some(zone) if IS_LOCAL => zone::offset_at(zone, date.milliseconds.get() as f64),
        _ => Offset::UTC,
    }
}

/// What a clock shows at that date.
#[inline]
fn clock<const IS_LOCAL: bool>(machine: &Machine, date: &JsDate) -> OrGiveUp<DateTime> {
    let instant = Timestamp::from_millisecond(date.milliseconds.get()).map_err(|_| GiveUp)?;
    Ok(offset::<IS_LOCAL>(machine, date).to_datetime(instant))
}

#[inline]
fn get<'a, const IS_LOCAL: bool>(
    machine: &Machine,
    date: &JsDate,
    part: impl Fn(DateTime) -> i16,
) -> OrGiveUp<JsValue<'a>> {
    Ok(JsValue::Number(part(clock::<IS_LOCAL>(machine, date)?).into()))
}

fn format<'a, const IS_LOCAL: bool>(
    machine: &Machine<'a>,
    date: &JsDate,
    pattern: &str,
) -> OrGiveUp<&'a str> {
    let clock = clock::<IS_LOCAL>(machine, date)?;
    require(clock.year() >= 0)?;
    machine.arena.text(&clock.strftime(pattern).to_string())
}

/// Sets as many of the parts in `settable` as there are arguments.
fn set<'a, const IS_LOCAL: bool>(
    machine: &Machine<'a>,
    date: &JsDate,
    arguments: Arguments<'_, 'a>,
    settable: std::ops::Range<usize>,
) -> OrGiveUp<JsValue<'a>> {
    let it = clock::<IS_LOCAL>(machine, date)?;
    let small = [it.month() - 1, it.day(), it.hour(), it.minute(), it.second()];
    let [month, day, hour, minute, second] = small.map(i64::from);
    let mut parts = [it.year().into(), month, day, hour, minute, second, it.millisecond().into()];
    fill(machine, &mut parts[settable], arguments)?;
    set_time(date, time_of::<IS_LOCAL>(machine, parts)?)
}

fn set_time<'a>(date: &JsDate, time: f64) -> OrGiveUp<JsValue<'a>> {
    require(!date.is_constant)?;
    date.milliseconds.set(JsDate::checked(time)?);
    Ok(JsValue::Number(date.milliseconds.get() as f64))
}

fn fill<'a>(
    machine: &Machine<'a>,
    parts: &mut [i64],
    arguments: Arguments<'_, 'a>,
) -> OrGiveUp<()> {
    /// Below this, no sum of parts is too large for a double to hold exactly.
    const MAX_PART: f64 = 1e7;
    require((1..=parts.len()).contains(&arguments.0.len()))?;
    for (part, argument) in parts.iter_mut().zip(arguments.0) {
        let number = argument.to_number(machine.arena)?;
        require(number.abs() < MAX_PART)?;
        *part = number as i64;
    }
    Ok(())
}

fn parts_of_arguments<'a>(machine: &Machine<'a>, arguments: Arguments<'_, 'a>) -> OrGiveUp<Parts> {
    let mut parts = [0, 0, 1, 0, 0, 0, 0];
    fill(machine, &mut parts, arguments)?;
    if (0..100).contains(&parts[0]) {
        parts[0] += 1900;
    }
    Ok(parts)
}

fn time_of<const IS_LOCAL: bool>(machine: &Machine, parts: Parts) -> OrGiveUp<f64> {
    let [year, month, day, hour, minute, second, millisecond] = parts;
    let year = i16::try_from(year + month.div_euclid(12)).map_err(|_| GiveUp)?;
    let first = civil::Date::new(year, month.rem_euclid(12) as i8 + 1, 1).map_err(|_| GiveUp)?;
    let month_start = first.duration_since(civil::date(1970, 1, 1)).as_secs();
    let seconds = month_start + (((day - 1) * 24 + hour) * 60 + minute) * 60 + second;
    let clock = (seconds * 1000 + millisecond) as f64;
    Ok(match &machine.surroundings.zone {
        Some(zone) if IS_LOCAL => clock - zone::offset_of_clock(zone, clock) * 1000.0,
        _ => clock,
    })
}

fn parse(machine: &Machine, text: &str) -> OrGiveUp<f64> {
    let clock = text.strip_suffix('Z').filter(|clock| clock.contains('T')).unwrap_or(text);
    let fits = |(byte, shape): (u8, u8)| byte == shape || (shape == b'0' && byte.is_ascii_digit());
    require(ISO_LENGTHS.contains(&clock.len()) && clock.bytes().zip(ISO_SHAPE.bytes()).all(fits))?;
    let is_local = clock == text && text.contains('T');
    require(!is_local || machine.surroundings.zone.is_none())?;
    // The library would take a leap second for the second before it.
    require(!clock.contains(":60"))?;
    let instant = clock.parse().and_then(|clock| Offset::UTC.to_timestamp(clock));
    Ok(instant.map_err(|_| GiveUp)?.as_millisecond() as f64)
}
