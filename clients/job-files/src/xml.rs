//! Hadoop's XML configuration files.

use std::path::Path;

use roxmltree::{Document, Node, ParsingOptions};
use shardmill_common::{Failure, Result};

use super::read_text;

/// Also ends a file that includes itself.
const MAX_INCLUDES: u32 = 64;
const MAX_DEPTH: i32 = 100;

pub struct Property {
    pub name: String,
    /// `None` leaves the key as it was.
    pub value: Option<String>,
    pub is_final: bool,
}

pub fn properties(path: &Path, text: &str) -> Result<Vec<Property>> {
    let mut reader = Reader::default();
    reader.file(path, text).map(|()| reader.properties)
}

#[derive(Default)]
struct Reader {
    properties: Vec<Property>,
    includes: u32,
}

impl Reader {
    fn file(&mut self, path: &Path, text: &str) -> Result<()> {
        refuse_deep_nesting(text)?;
        // A declaration must come first, so space before it moves behind it, and lines keep their numbers.
        let text = match text.trim_start().split_once("?>") {
            Some((declaration, rest)) => {
                format!("{declaration}?>{}{rest}", &text[..text.len() - text.trim_start().len()])
            }
            None => text.into(),
        };
        let options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
        let document = Document::parse_with_options(&text, options).map_err(Failure::settings)?;
        self.element(path, document.root_element())
    }

    fn element(&mut self, path: &Path, node: Node) -> Result<()> {
        match name_of(node).as_str() {
            "configuration" => self.children(path, node),
            "property" => property(node).map(|property| self.properties.push(property)),
            "include" => self.include(path, node),
            _ => Err(unexpected(node, "<configuration>, <property> or <xi:include>")),
        }
    }

    fn children(&mut self, path: &Path, node: Node) -> Result<()> {
        node.children().filter(Node::is_element).try_for_each(|child| self.element(path, child))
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
        match node
            .children()
            .find(|child| name_of(*child) == "fallback")
            .filter(|_| !included.exists())
        {
            Some(fallback) => self.children(path, fallback),
            None => read_text(&included).and_then(|text| self.file(&included, &text)).map_err(
                |failure| {
                    if failure.message.starts_with(target) {
                        failure
                    } else {
                        failure.during(target)
                    }
                },
            ),
        }
    }
}

fn property(node: Node) -> Result<Property> {
    let attribute = |name| node.attribute(name).map(String::from);
    let (mut name, mut value, mut is_final) =
        (attribute("name"), attribute("value"), attribute("final"));
    for child in node.children().filter(Node::is_element) {
        let text: String =
            child.children().filter(Node::is_text).filter_map(|text| text.text()).collect();
        let field = match (name_of(child).as_str(), child.first_element_child()) {
            ("description" | "source" | "tag", _) => continue,
            (_, Some(inner)) => return Err(unexpected(inner, "text, with &lt; for <")),
            ("name", _) => &mut name,
            ("value", _) => &mut value,
            ("final", _) => &mut is_final,
            _ => return Err(unexpected(child, "<name>, <value>, <final> or <description>")),
        };
        *field = Some(text).filter(|text| !text.is_empty()).or(field.take());
    }
    let name = name.map(|name| name.trim().to_owned()).filter(|name| !name.is_empty());
    Ok(Property {
        name: name.ok_or_else(|| unexpected(node, "one with a <name>"))?,
        value,
        is_final: is_final.is_some_and(|flag| flag.trim().eq_ignore_ascii_case("true")),
    })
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

/// The parser recurses.
fn refuse_deep_nesting(text: &str) -> Result<()> {
    let step = |tag: &str| match tag.chars().next() {
        Some('/') => -1,
        Some(first) if first.is_alphabetic() || "_:".contains(first) => {
            i32::from(!tag.split('>').next().is_some_and(|inside| inside.ends_with('/')))
        }
        _ => 0,
    };
    let mut depths = text
        .split('<')
        .skip(1)
        .scan(0, |depth, tag| Some(0.max(*depth + step(tag))).inspect(|it| *depth = *it));
    match depths.any(|depth| depth > MAX_DEPTH) {
        true => Err(Failure::settings(format!("nested more than {MAX_DEPTH} levels deep"))),
        false => Ok(()),
    }
}
