//! Dates in the three kinds of layout that `mongoimport` takes.

use chrono::{
    NaiveTime,
    format::{Parsed, StrftimeItems},
};

/// A word of a layout, and the same for `strftime`. A word comes before any that it starts with.
type Words = &'static [(&'static str, &'static str)];

/// `%.f` takes a fraction if there is one. The name of any other zone than UTC would be ambiguous.
#[rustfmt::skip]
pub const GO: Words = &[
    ("January", "%B"), ("Jan", "%b"), ("Monday", "%A"), ("Mon", "%a"), ("MST", "UTC"), ("2006", "%Y"),
    ("Z07:00", "%#z"), ("Z0700", "%#z"), ("-07:00", "%:z"), ("-0700", "%z"), ("-07", "%#z"),
    (".000000000", ""), (".000000", ""), (".000", ""), (".999999999", ""), (".999999", ""), (".999", ""),
    ("01", "%m"), ("02", "%d"), ("_2", "%e"), ("03", "%I"), ("04", "%M"), ("05", "%S%.f"), ("06", "%y"),
    ("15", "%H"), ("1", "%m"), ("2", "%d"), ("3", "%I"), ("4", "%M"), ("5", "%S%.f"),
    ("PM", "%p"), ("pm", "%p"),
];
#[rustfmt::skip]
pub const MICROSOFT: Words = &[
    ("yyyy", "%Y"), ("yy", "%y"), ("MMMM", "%B"), ("MMM", "%b"), ("MM", "%m"), ("M", "%m"),
    ("dddd", "%A"), ("ddd", "%a"), ("dd", "%d"), ("d", "%d"), ("HH", "%H"), ("H", "%H"),
    ("hh", "%I"), ("h", "%I"), ("mm", "%M"), ("m", "%M"), ("ss", "%S%.f"), ("s", "%S%.f"),
    (".fff", ""), ("tt", "%p"), ("zzz", "%:z"), ("zz", "%#z"),
];
#[rustfmt::skip]
pub const ORACLE: Words = &[
    ("YYYY", "%Y"), ("YY", "%y"), ("MONTH", "%B"), ("MON", "%b"), ("MM", "%m"), ("DAY", "%A"),
    ("DY", "%a"), ("DD", "%d"), ("HH24", "%H"), ("HH12", "%I"), ("HH", "%I"), ("MI", "%M"),
    ("SS", "%S%.f"), ("AM", "%p"), ("PM", "%p"), ("TZH:TZM", "%:z"), ("TZHTZM", "%z"), ("TZH", "%#z"),
];

pub fn to_strftime(mut layout: &str, words: Words) -> String {
    let mut format = String::new();
    while let Some(letter) = layout.chars().next() {
        let itself = &layout[..letter.len_utf8()];
        let literal = (itself, if letter == '%' { "%%" } else { itself });
        let (word, meaning) =
            words.iter().copied().find(|(word, _)| layout.starts_with(word)).unwrap_or(literal);
        format += meaning;
        layout = &layout[word.len()..];
    }
    format
}

/// Since 1970. With no time it is midnight, and with no zone UTC.
pub fn milliseconds(text: &str, format: &str) -> Option<i64> {
    let mut parsed = Parsed::new();
    chrono::format::parse(&mut parsed, text, StrftimeItems::new(format)).ok()?;
    // Go's parser, and so mongoimport, changes century a year earlier than chrono.
    if parsed.year_mod_100() == Some(69) && parsed.year().is_none() {
        parsed.set_year(1969).ok()?;
    }
    let time = match parsed.hour_mod_12() {
        Some(_) => parsed.to_naive_time().ok()?,
        None => NaiveTime::MIN,
    };
    let local = parsed.to_naive_date().ok()?.and_time(time).and_utc().timestamp_millis();
    Some(local - 1000 * i64::from(parsed.offset().unwrap_or(0)))
}
