//! Rewrites what the MongoDB shell adds to JSON, such as `ISODate(…)` and `/regex/`, as Extended JSON.

use serde_json::{Value, json};

use crate::text;

/// The parser that follows recurses, so depth is bounded here. This is MongoDB's own limit.
const MAX_DEPTH: u32 = 100;

pub fn to_json5(mut source: &str) -> Result<String, String> {
    let (mut out, mut depth) = (String::new(), 0_u32);
    while let Some(first) = source.chars().next() {
        let (length, replacement) = match first {
            '"' | '\'' => (closing(source, first).map_or(source.len(), |at| at + 1), None),
            '/' if source.starts_with("//") => {
                (source.find(['\n', '\r', '\u{2028}', '\u{2029}']).unwrap_or(source.len()), None)
            }
            '/' if source.starts_with("/*") => {
                (source[2..].find("*/").map_or(source.len(), |at| at + 4), None)
            }
            '/' => regex(source)?,
            _ if is_in_word(first) => word(source)?,
            _ => (first.len_utf8(), None),
        };
        depth =
            (depth + u32::from("{[".contains(first))).saturating_sub("}]".contains(first).into());
        if depth > MAX_DEPTH {
            return Err(format!("nested more than {MAX_DEPTH} levels deep"));
        }
        match replacement {
            Some(value) => out += &value.to_string(),
            None => out += &source[..length],
        }
        source = &source[length..];
    }
    Ok(out)
}

/// The length of what `source` starts with, and the value to put in its place.
type Piece = (usize, Option<Value>);

fn is_in_word(letter: char) -> bool {
    letter.is_alphanumeric() || "_$+-.".contains(letter)
}

fn word_at(source: &str) -> &str {
    &source[..source.find(|letter| !is_in_word(letter)).unwrap_or(source.len())]
}

/// Where the string or regular expression that starts `source` has its last `mark`.
fn closing(source: &str, mark: char) -> Option<usize> {
    let (mut letters, mut is_in_class) = (source.char_indices().skip(1), false);
    loop {
        match letters.next()? {
            (_, '\\') => drop(letters.next()),
            (_, bracket @ ('[' | ']')) if mark == '/' => is_in_class = bracket == '[',
            (at, letter) if letter == mark && !is_in_class => return Some(at),
            _ => {}
        }
    }
}

fn regex(source: &str) -> Result<Piece, String> {
    let end =
        closing(source, '/').ok_or("not valid JSON: a regular expression has no closing /")?;
    let flags = word_at(&source[end + 1..]);
    let mut options: Vec<_> = flags.chars().filter(|flag| *flag != 'g').collect();
    options.sort_unstable();
    let regex = json!({"pattern": source[1..end], "options": String::from_iter(options)});
    Ok((end + 1 + flags.len(), Some(json!({"$regularExpression": regex}))))
}

fn word(source: &str) -> Result<Piece, String> {
    let after_new = source.strip_prefix("new").filter(|rest| rest.starts_with(char::is_whitespace));
    let start = after_new
        .map(str::trim_start)
        .filter(|rest| rest.starts_with(is_in_word))
        .unwrap_or(source);
    let name = word_at(start);
    let (end, rest) = (source.len() - start.len() + name.len(), start[name.len()..].trim_start());
    if !rest.starts_with('(') {
        return Ok((end, construct(name, &[]).filter(|_| !rest.starts_with(':'))));
    }
    let inside = rest[1..]
        .split_once(')')
        .map(|(inside, _)| inside)
        .filter(|inside| !inside.contains(['[', '{']));
    let call = inside.and_then(|inside| {
        let arguments: Vec<Value> = json5::from_str(&format!("[{inside}]")).ok()?;
        Some((source.len() - rest.len() + inside.len() + 2, Some(construct(name, &arguments)?)))
    });
    call.ok_or_else(|| {
        let name = text::shortened(name, 50);
        format!(
            "{name}(…) is not a constant such as ObjectId(\"…\"), ISODate(\"…\") or NumberLong(5)"
        )
    })
}

fn construct(name: &str, arguments: &[Value]) -> Option<Value> {
    let digits = |number: &Value| number.as_str().map_or_else(|| number.to_string(), Into::into);
    Some(match (name, arguments) {
        ("MinKey", []) => json!({"$minKey": 1}),
        ("MaxKey", []) => json!({"$maxKey": 1}),
        ("NaN" | "Infinity" | "-Infinity", []) => json!({"$numberDouble": name}),
        ("ObjectId", [hex]) => json!({"$oid": hex}),
        ("ISODate" | "Date", [date]) => json!({"$date": date}),
        ("NumberInt" | "Int32", [number]) => json!({"$numberInt": digits(number)}),
        ("NumberLong" | "Long", [number]) => json!({"$numberLong": digits(number)}),
        ("NumberDecimal" | "Decimal128", [number]) => json!({"$numberDecimal": digits(number)}),
        ("UUID", [text]) => json!({"$uuid": text}),
        ("Timestamp", [t, i]) => json!({"$timestamp": {"t": t, "i": i}}),
        ("BinData", [subtype, base64]) => {
            json!({"$binary": {"base64": base64, "subType": format!("{:02x}", subtype.as_u64()?)}})
        }
        _ => return None,
    })
}
