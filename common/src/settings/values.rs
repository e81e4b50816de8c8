//! Parsers for the types of settings. Each error says what was expected.

use std::time::Duration;

use crate::{MIB, host::split_address};

type Parsed<T> = Result<T, String>;

pub fn text(text: &str) -> Parsed<String> {
    Ok(text.to_owned())
}

pub fn one_of<T: Copy>(text: &str, choices: &[(&str, T)]) -> Parsed<T> {
    let chosen = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
    chosen.map(|&(_, value)| value).ok_or_else(|| {
        let words: Vec<_> = choices.iter().map(|&(word, _)| word).collect();
        format!("expected one of {}, found {text:?}", words.join(", "))
    })
}

pub fn boolean(text: &str) -> Parsed<bool> {
    one_of(text, &[("true", true), ("false", false)])
}

pub fn count(text: &str) -> Parsed<u64> {
    count_in(text, 0, i64::MAX as u64)
}

pub fn count_in(text: &str, least: u64, most: u64) -> Parsed<u64> {
    match text.parse::<u64>() {
        Ok(count) if count > most => Err(format!("expected at most {most}, found {text}")),
        Ok(count) if count >= least => Ok(count),
        _ => Err(format!("expected a whole number from {least} up, found {text:?}")),
    }
}

/// Megabytes, as bytes.
pub fn megabytes(text: &str) -> Parsed<u64> {
    let megabytes = text.parse::<f64>().ok().filter(|size| *size > 0.0 && *size <= 1e9);
    let bytes = megabytes.map(|size| (size * MIB as f64).ceil() as u64);
    bytes.ok_or_else(|| {
        format!("expected a number of megabytes above 0, such as 8 or 0.5, found {text:?}")
    })
}

/// A duration, where `None` is without end. A bare number other than 0 is refused: Hadoop would
/// read it as milliseconds, and most people as seconds.
pub fn duration(text: &str) -> Parsed<Option<Duration>> {
    const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
    if text.eq_ignore_ascii_case("unlimited") {
        return Ok(None);
    }
    let parsed = humantime::parse_duration(text)
        .map(|duration| Some(duration).filter(|length| *length < YEAR));
    parsed.map_err(|_| {
        format!(
            "expected a duration with its unit, such as 3s or 500ms, or unlimited; found {text:?}"
        )
    })
}

/// A limit that Hadoop gives in bare milliseconds, where 0 is none.
pub fn timeout(text: &str) -> Parsed<Option<Duration>> {
    let is_bare = text.bytes().all(|byte| byte.is_ascii_digit());
    Ok(duration(&if is_bare { format!("{text}ms") } else { text.into() })?
        .filter(|limit| !limit.is_zero()))
}

pub fn job_name(text: &str) -> Parsed<String> {
    const MAX_BYTES: usize = 200;
    let is_plain = text.len() <= MAX_BYTES && !text.contains(char::is_control);
    is_plain
        .then(|| text.into())
        .ok_or_else(|| format!("expected one line of at most {MAX_BYTES} bytes"))
}

/// `host:port` addresses, separated by commas or spaces, with or without `mongodb://`.
pub fn addresses(text: &str) -> Parsed<Vec<String>> {
    if text.contains('@') {
        return Err("give only host:port here; the login is that of mongo.input.uri".into());
    }
    let text = text.to_lowercase().replace("mongodb://", " ");
    let words = text.split(|letter: char| letter == ',' || letter.is_whitespace());
    words
        .map(|word| word.trim_end_matches('/'))
        .filter(|word| !word.is_empty())
        .map(address)
        .collect()
}

fn address(word: &str) -> Parsed<String> {
    let (host, port) = split_address(word);
    match port.unwrap_or("27017").parse::<u16>() {
        Ok(port) if !host.is_empty() && !host.contains('/') => Ok(format!("{host}:{port}")),
        _ => Err(format!("expected host:port, found {word:?}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn routers_may_be_listed_in_any_of_the_known_ways() {
        for list in [
            "a:1 b",
            "a:1,b",
            "mongodb://a:1,mongodb://B:27017/",
            " a:1 ,\n mongodb://b",
            "mongodb://a:1mongodb://b",
        ] {
            assert_eq!(addresses(list).unwrap(), ["a:1", "b:27017"], "{list}");
        }
        assert_eq!(addresses("[::1] [::2]:5").unwrap(), ["[::1]:27017", "[::2]:5"]);
        assert!(addresses("a:port").is_err());
    }

    #[test]
    fn a_duration_needs_its_unit() {
        assert_eq!(duration("1.5s"), Ok(Some(Duration::from_millis(1500))));
        assert_eq!(duration("0"), Ok(Some(Duration::ZERO)));
        assert_eq!(duration("Unlimited"), Ok(None));
        assert!(duration("3000").is_err());
        assert_eq!(
            [timeout("2000"), timeout("2s"), timeout("0")],
            [duration("2s"), duration("2s"), Ok(None)]
        );
    }

    #[test]
    fn a_split_size_may_be_a_fraction() {
        assert_eq!(megabytes("0.5"), Ok(512 * 1024));
        assert!(["0", "-1", "NaN", "inf", "8MB"].iter().all(|text| megabytes(text).is_err()));
    }
}
