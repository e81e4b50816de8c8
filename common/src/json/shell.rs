//! Rewrites what the MongoDB shell adds to JSON, such as `ISODate(…)` and `/regex/`, as Extended
//! JSON.

use serde_json::{Value, json};

use crate::text;

/// The parser that follows recurses, so depth is bounded here. This is MongoDB's own limit.
const MAX_DEPTH: u32 = 100;

/// One token of the source.
struct Lexeme {
    length: usize,
    /// The value to put in its place, if it is not JSON5 as it stands.
    replacement: Option<Value>,
}

impl Lexeme {
    fn kept(length: usize) -> Self {
        Self { length, replacement: None }
    }
}

pub fn to_json5(mut source: &str) -> Result<String, String> {
    let mut out = String::new();
    let mut depth = 0_u32;
    while let Some(first) = source.chars().next() {
        let lexeme = lexeme(source, first)?;
        match first {
            '{' | '[' => depth += 1,
            '}' | ']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth > MAX_DEPTH {
            return Err(format!("nested more than {MAX_DEPTH} levels deep"));
        }
        match lexeme.replacement {
            Some(value) => out += &value.to_string(),
            None => out += &source[..lexeme.length],
        }
        source = &source[lexeme.length..];
    }
    Ok(out)
}

/// The token that `source` starts with. A string or a comment that never ends takes all the rest.
fn lexeme(source: &str, first: char) -> Result<Lexeme, String> {
    let length = match first {
        '"' | '\'' => closing(source, first).map(|at| at + 1),
        '/' if source.starts_with("//") => source.find(['\n', '\r', '\u{2028}', '\u{2029}']),
        '/' if source.starts_with("/*") => source[2..].find("*/").map(|at| at + "/**/".len()),
        '/' => return regex(source),
        _ if is_in_word(first) => return word(source),
        _ => Some(first.len_utf8()),
    };
    Ok(Lexeme::kept(length.unwrap_or(source.len())))
}

fn is_in_word(letter: char) -> bool {
    letter.is_alphanumeric() || "_$+-.".contains(letter)
}

fn word_at(source: &str) -> &str {
    &source[..source.find(|letter| !is_in_word(letter)).unwrap_or(source.len())]
}

/// Where the string or regular expression that starts `source` has its last `mark`.
fn closing(source: &str, mark: char) -> Option<usize> {
    let mut letters = source.char_indices().skip(1);
    let mut is_in_class = false;
    loop {
        match letters.next()? {
            (_, '\\') => {
                letters.next();
            }
            (_, bracket @ ('[' | ']')) if mark == '/' => is_in_class = bracket == '[',
            (at, letter) if letter == mark && !is_in_class => return Some(at),
            _ => {}
        }
    }
}

fn regex(source: &str) -> Result<Lexeme, String> {
    let end =
        closing(source, '/').ok_or("not valid JSON: a regular expression has no closing /")?;
    let flags = word_at(&source[end + 1..]);
    let mut options: Vec<_> = flags.chars().filter(|flag| *flag != 'g').collect();
    options.sort_unstable();
    let regex = json!({"pattern": source[1..end], "options": String::from_iter(options)});
    let replacement = Some(json!({"$regularExpression": regex}));
    Ok(Lexeme { length: end + 1 + flags.len(), replacement })
}

/// A bare word, or a call such as `new Date(0)`.
fn word(source: &str) -> Result<Lexeme, String> {
    let start = without_new(source);
    let name = word_at(start);
    let after_name = &start[name.len()..];
    let rest = after_name.trim_start();
    let Some(in_call) = rest.strip_prefix('(') else {
        let is_field_name = rest.starts_with(':');
        let replacement = if is_field_name { None } else { construct(name, &[]) };
        return Ok(Lexeme { length: source.len() - after_name.len(), replacement });
    };
    if let Some((arguments, after_call)) = in_call.split_once(')')
        && !arguments.contains(['[', '{'])
        && let Ok(arguments) = json5::from_str::<Vec<Value>>(&format!("[{arguments}]"))
        && let Some(value) = construct(name, &arguments)
    {
        return Ok(Lexeme { length: source.len() - after_call.len(), replacement: Some(value) });
    }
    let name = text::shortened(name, 50);
    Err(format!(
        "{name}(…) is not a constant such as ObjectId(\"…\"), ISODate(\"…\") or NumberLong(5)"
    ))
}

fn without_new(source: &str) -> &str {
    if let Some(rest) = source.strip_prefix("new")
        && rest.starts_with(char::is_whitespace)
        && rest.trim_start().starts_with(is_in_word)
    {
        return rest.trim_start();
    }
    source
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
