//! `IMPORT`, and macros, which are written out before parameters are filled in.
//!
//! What takes a statement's place is put on its line, so that the script's lines keep their numbers.

use std::collections::{HashMap, HashSet};

use shardmill_common::MIB;

use super::tokens::{closing_quote, comment_length, line_length, starts_directive};
use crate::fault::{Checked, at, fault};

const MAX_DEPTH: usize = 32;
const MAX_BYTES: usize = 2 * MIB;

/// Gives the text of the file that an `IMPORT` names, given the script as far as that.
pub type Import<'a> = &'a dyn Fn(&str, &str) -> Result<String, String>;

/// A word, a string, a comment, a directive or one other character.
#[derive(Clone, Copy)]
struct MacroToken<'a> {
    at: usize,
    text: &'a str,
}

impl MacroToken<'_> {
    fn is_trivia(self) -> bool {
        self.text.trim().is_empty() || self.is_comment() || self.is_directive()
    }

    fn is_comment(self) -> bool {
        self.text.starts_with("--") || self.text.starts_with("/*")
    }

    fn is_directive(self) -> bool {
        self.text.len() > 1 && self.text.starts_with('%')
    }

    fn is(self, word: &str) -> bool {
        self.text.eq_ignore_ascii_case(word)
    }
}

fn is_of_word(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_' || letter == '$'
}

fn lexemes(text: &str) -> Vec<MacroToken<'_>> {
    let mut all = Vec::new();
    let mut at = 0;
    while let Some(first) = text[at..].chars().next() {
        let rest = &text[at..];
        let length = match first {
            _ if let Some(length) = comment_length(rest) => length,
            _ if starts_directive(&text[..at], rest) => line_length(rest),
            '\'' => closing_quote(rest).map_or(rest.len(), |end| end + 1),
            _ if is_of_word(first) => rest.find(|it| !is_of_word(it)).unwrap_or(rest.len()),
            _ => first.len_utf8(),
        };
        all.push(MacroToken { at, text: &rest[..length] });
        at += length;
    }
    all
}

fn significant(text: &str) -> Vec<MacroToken<'_>> {
    lexemes(text).into_iter().filter(|lexeme| !lexeme.is_trivia()).collect()
}

/// Directives keep lines of their own.
fn on_one_line(text: &str) -> String {
    let flattened = |lexeme: MacroToken| match lexeme {
        _ if lexeme.is_directive() => format!("\n{}\n", lexeme.text),
        _ if lexeme.is_trivia() => " ".into(),
        _ => lexeme.text.into(),
    };
    lexemes(text).into_iter().map(flattened).collect()
}

#[derive(Clone)]
struct Macro {
    /// Its parameters, and then the relations that it returns.
    names: Vec<String>,
    parameters: usize,
    body: String,
}

struct Expander<'a> {
    import: Import<'a>,
    macros: HashMap<String, Macro>,
    imported: HashSet<String>,
    expansions: usize,
    bytes: usize,
}

pub fn expand(script: &str, import: Import) -> Checked<String> {
    Expander { import, macros: HashMap::new(), imported: HashSet::new(), expansions: 0, bytes: 0 }
        .expand(script, 0)
}

impl Expander<'_> {
    fn expand(&mut self, text: &str, depth: usize) -> Checked<String> {
        let words = significant(text);
        let mut out = String::new();
        let mut copied = 0;
        let mut rest = &words[..];
        while let Some(first) = rest.first() {
            let (statement, later) = rest.split_at(statement_length(rest));
            rest = later;
            let replacement = self.replacement(text, statement).map_err(at(first.at))?;
            let Some(replacement) = replacement else { continue };
            self.bytes += replacement.len() + 1;
            if depth >= MAX_DEPTH || self.bytes > MAX_BYTES {
                return fault(
                    first.at,
                    "macros and imports call each other without end, or come to over 2 MiB",
                );
            }
            let inner =
                self.expand(&replacement, depth + 1).map_err(|it| at(first.at)(it.message))?;
            let end = statement.last().map_or(first.at, |last| last.at + last.text.len());
            out += &text[copied..first.at];
            out += &on_one_line(&inner);
            out.extend(text[first.at..end].matches('\n'));
            copied = end;
        }
        Ok(out + &text[copied..])
    }

    /// `None` for a statement that stays as it is.
    fn replacement(
        &mut self,
        text: &str,
        statement: &[MacroToken],
    ) -> Result<Option<String>, String> {
        match statement {
            [word, path, ..] if word.is("import") && path.text.starts_with('\'') => {
                let path = path.text.trim_matches('\'');
                if !self.imported.insert(path.into()) {
                    return Ok(Some(String::new()));
                }
                (self.import)(path, &text[..word.at]).map(Some)
            }
            [word, name, open, rest @ ..] if word.is("define") && open.is("(") => {
                self.macros.insert(name.text.into(), definition(text, rest)?);
                Ok(Some(String::new()))
            }
            _ => self.invocation(text, statement),
        }
    }

    fn invocation(
        &mut self,
        text: &str,
        statement: &[MacroToken],
    ) -> Result<Option<String>, String> {
        let Some(open) = statement.iter().position(|it| it.is("(")) else { return Ok(None) };
        let (name, results) = match &statement[..open] {
            [name] => (name, &[][..]),
            [results @ .., equals, name] if equals.is("=") => (name, results),
            _ => return Ok(None),
        };
        let Some(called) = self.macros.get(name.text).cloned() else { return Ok(None) };
        let close = statement.iter().rposition(|it| it.is(")")).unwrap_or(statement.len());
        let mut values = items(text, statement.get(open + 1..close).unwrap_or_default());
        let arguments = values.len();
        values.extend(items(text, results));
        if arguments != called.parameters || values.len() != called.names.len() {
            let returned = called.names.len() - called.parameters;
            return Err(format!(
                "{} takes {} arguments, and returns {returned} relations",
                name.text, called.parameters
            ));
        }
        self.expansions += 1;
        let body = with_own_aliases(&called.body, &format!("macro_{}", name.text), self.expansions);
        Ok(Some(filled(&body, &called.names.iter().map(String::as_str).zip(values).collect())))
    }
}

/// It ends at a semicolon, or at a closing brace that ends a block.
fn statement_length(words: &[MacroToken]) -> usize {
    let mut depth = 0;
    let mut is_block = false;
    for (position, word) in words.iter().enumerate() {
        match word.text {
            "{" => depth += 1,
            "}" => depth -= 1,
            ";" => is_block |= depth > 0,
            _ => {}
        }
        let is_ended = words.get(position + 1).is_some_and(|next| next.is(";"));
        if depth <= 0 && (word.is(";") || (word.is("}") && is_block && !is_ended)) {
            return position + 1;
        }
    }
    words.len()
}

/// `words` follow the opening bracket of its parameters.
fn definition(text: &str, words: &[MacroToken]) -> Result<Macro, String> {
    let find = |wanted| words.iter().position(|word| word.is(wanted));
    let (Some(close), Some(open), Some(end)) =
        (find(")"), find("{"), words.iter().rposition(|it| it.is("}")))
    else {
        return Err("expected DEFINE name(parameters) RETURNS relations { … }".into());
    };
    let mut names = items(text, &words[..close]);
    let parameters = names.len();
    names.extend(
        items(text, words.get(close + 2..open).unwrap_or_default())
            .into_iter()
            .filter(|it| !it.eq_ignore_ascii_case("void")),
    );
    let body = text.get(words[open].at + 1..words[end].at).unwrap_or_default();
    Ok(Macro { names: names.into_iter().map(Into::into).collect(), parameters, body: body.into() })
}

/// What lies between commas. A string loses its quotes.
fn items<'a>(text: &'a str, words: &[MacroToken]) -> Vec<&'a str> {
    let item = |words: &[MacroToken]| {
        let (first, last) = words.first().zip(words.last())?;
        let whole = &text[first.at..last.at + last.text.len()];
        Some(whole.strip_prefix('\'').and_then(|it| it.strip_suffix('\'')).unwrap_or(whole))
    };
    words.split(|word| word.is(",")).filter_map(item).collect()
}

/// Renames the relations that a body makes, so that they hide none of the script's.
fn with_own_aliases(body: &str, prefix: &str, number: usize) -> String {
    let words = significant(body);
    let text = |position: usize| words.get(position).map_or("", |word| word.text);
    let is_made = |&position: &usize| {
        let is_assigned = text(position + 1) == "=" && text(position + 2) != "=";
        let is_branch = ["if", "otherwise"].contains(&&*text(position + 1).to_lowercase());
        let starts_statement = position == 0 || [";", "{", "}"].contains(&text(position - 1));
        ((is_assigned && starts_statement) || is_branch) && !text(position).starts_with('$')
    };
    let aliases: HashSet<_> = (0..words.len()).filter(is_made).map(text).collect();

    let mut out = String::new();
    let mut copied = 0;
    for (position, word) in words.iter().enumerate().filter(|(_, word)| aliases.contains(word.text))
    {
        let names_a_field = (position > 0 && words[position - 1].is("as"))
            || (text(position + 1) == ":" && text(position + 2) != ":");
        if !names_a_field {
            out += &format!("{}{prefix}_{}_{number}", &body[copied..word.at], word.text);
            copied = word.at + word.text.len();
        }
    }
    out + &body[copied..]
}

/// Any other `$name` is left for the script's parameters.
fn filled(body: &str, values: &HashMap<&str, &str>) -> String {
    let mut pieces = body.split('$');
    let mut out = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (name, rest) = match piece.strip_prefix('{').and_then(|it| it.split_once('}')) {
            Some(braced) => braced,
            None => piece.split_at(piece.find(|it| !is_of_word(it)).unwrap_or(piece.len())),
        };
        match values.get(name).filter(|_| !out.ends_with('\\')) {
            Some(value) => out += &format!("{value}{rest}"),
            None => out += &format!("${piece}"),
        }
    }
    out
}
