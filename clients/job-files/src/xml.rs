//! Hadoop's XML configuration files.

use std::path::Path;

use roxmltree::{Document, Node, ParsingOptions};
use shardmill_common::{Failure, Result};

use crate::file::{MAX_FILE_BYTES, read_text};

/// Also ends a file that includes itself.
const MAX_INCLUDES: u32 = 64;
const MAX_DEPTH: u32 = 100;
/// It is well above the limit on a job, since [`expanded_bytes`] errs on the high side.
const MAX_EXPANDED_BYTES: usize = 8 * MAX_FILE_BYTES;

pub struct Property {
    pub name: String,
    /// `None` leaves the key as it was.
    pub value: Option<String>,
    pub is_final: bool,
}

/// The properties in the `text` of the file at `path`, and in the files that it includes.
pub fn properties(path: &Path, text: &str) -> Result<Vec<Property>> {
    let mut reader = XmlReader::default();
    reader.file(path, text)?;
    Ok(reader.properties)
}

#[derive(Default)]
struct XmlReader {
    properties: Vec<Property>,
    includes: u32,
    /// The most that the files so far can have come to.
    bytes: usize,
}

impl XmlReader {
    fn file(&mut self, path: &Path, text: &str) -> Result<()> {
        refuse_deep_nesting(text)?;
        self.bytes = self.bytes.saturating_add(expanded_bytes(text));
        if self.bytes > MAX_EXPANDED_BYTES {
            return Err(Failure::settings(
                "with its entities and includes filled in, it may be larger than a job may be",
            ));
        }
        let text = with_declaration_first(text);
        let options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
        let document = Document::parse_with_options(&text, options).map_err(Failure::settings)?;
        self.element(path, document.root_element())
    }

    fn element(&mut self, path: &Path, node: Node) -> Result<()> {
        match name_of(node).as_str() {
            "configuration" => self.children(path, node),
            "property" => {
                self.properties.push(property(node)?);
                Ok(())
            }
            "include" => self.include(path, node),
            _ => Err(unexpected(node, "<configuration>, <property> or <xi:include>")),
        }
    }

    fn children(&mut self, path: &Path, node: Node) -> Result<()> {
        for child in node.children().filter(Node::is_element) {
            self.element(path, child)?;
        }
        Ok(())
    }

    fn include(&mut self, path: &Path, node: Node) -> Result<()> {
        let target = node.attribute("href").ok_or_else(|| unexpected(node, "one with an href"))?;
        let included =
            path.parent().unwrap_or(path).join(target.strip_prefix("file://").unwrap_or(target));
        self.includes += 1;
        if self.includes > MAX_INCLUDES {
            return Err(Failure::settings(format!(
                "there are over {MAX_INCLUDES} includes; does a file include itself?"
            )));
        }
        let fallback = node.children().find(|child| name_of(*child) == "fallback");
        if let Some(fallback) = fallback
            && !included.exists()
        {
            return self.children(path, fallback);
        }
        match read_text(&included).and_then(|text| self.file(&included, &text)) {
            // A file that includes itself is named once.
            Err(failure) if !failure.message.starts_with(target) => Err(failure.during(target)),
            outcome => outcome,
        }
    }
}

/// XML allows no space before its declaration. Moving the space behind it keeps the lines' numbers.
fn with_declaration_first(text: &str) -> String {
    let (space, content) = text.split_at(text.len() - text.trim_start().len());
    match content.split_once("?>") {
        Some((declaration, rest)) => format!("{declaration}?>{space}{rest}"),
        None => text.into(),
    }
}

/// Each of a property's fields may be an attribute or an element.
fn property(node: Node) -> Result<Property> {
    let mut name = node.attribute("name").map(String::from);
    let mut value = node.attribute("value").map(String::from);
    let mut is_final = node.attribute("final").map(String::from);
    for child in node.children().filter(Node::is_element) {
        let field = match (name_of(child).as_str(), child.first_element_child()) {
            ("description" | "source" | "tag", _) => continue,
            (_, Some(inner)) => return Err(unexpected(inner, "text, with &lt; for <")),
            ("name", _) => &mut name,
            ("value", _) => &mut value,
            ("final", _) => &mut is_final,
            _ => return Err(unexpected(child, "<name>, <value>, <final> or <description>")),
        };
        let text: String =
            child.children().filter(Node::is_text).filter_map(|text| text.text()).collect();
        if !text.is_empty() {
            *field = Some(text);
        }
    }
    let name = name.unwrap_or_default().trim().to_owned();
    if name.is_empty() {
        return Err(unexpected(node, "one with a <name>"));
    }
    let is_final = is_final.is_some_and(|flag| flag.trim().eq_ignore_ascii_case("true"));
    Ok(Property { name, value, is_final })
}

fn name_of(node: Node) -> String {
    node.tag_name().name().to_lowercase()
}

/// Hadoop would pass over a misspelt element, and with it a filter.
fn unexpected(node: Node, expected: &str) -> Failure {
    let line = node.document().text_pos_at(node.range().start).row;
    Failure::settings(format!(
        "line {line}: found <{}>, expected {expected}",
        node.tag_name().name()
    ))
}

/// An upper bound, from before the parser has spent any memory on it.
fn expanded_bytes(text: &str) -> usize {
    /// What the parser allows one reference to lead to.
    const MAX_INNER_REFERENCES: usize = 255;
    /// An element takes this many times the room of its shortest spelling.
    const BYTES_PER_MARKUP_BYTE: usize = 32;
    let mut longest = 0;
    let mut factor = 1;
    for declaration in text.split("<!ENTITY").skip(1) {
        let Some(opening) = declaration.find(['"', '\'']) else { continue };
        let (quote, rest) = declaration[opening..].split_at(1);
        // One that does not close here has another declaration in it, and may be of any length.
        let value = rest.split_once(quote).map_or(text, |(value, _)| value);
        longest =
            longest.max(value.len() * if value.contains('<') { BYTES_PER_MARKUP_BYTE } else { 1 });
        if references(value) > 0 {
            factor = MAX_INNER_REFERENCES;
        }
    }
    text.len().saturating_add(references(text).saturating_mul(longest * factor))
}

/// How many references there are to entities that a file declares itself.
fn references(text: &str) -> usize {
    let is_predefined = |rest: &&str| {
        ["#", "amp;", "apos;", "gt;", "lt;", "quot;"].iter().any(|it| rest.starts_with(it))
    };
    text.split('&').skip(1).filter(|rest| !is_predefined(rest)).count()
}

/// The parser recurses, so depth is estimated before it runs.
fn refuse_deep_nesting(text: &str) -> Result<()> {
    let starts_name = |letter: char| letter.is_alphabetic() || "_:".contains(letter);
    let mut depth: u32 = 0;
    for after_bracket in text.split('<').skip(1) {
        let tag = after_bracket.split('>').next().unwrap_or_default();
        if tag.starts_with('/') {
            depth = depth.saturating_sub(1);
        } else if tag.starts_with(starts_name) && !tag.ends_with('/') {
            depth += 1;
        }
        if depth > MAX_DEPTH {
            return Err(Failure::settings(format!("nested more than {MAX_DEPTH} levels deep")));
        }
    }
    Ok(())
}
