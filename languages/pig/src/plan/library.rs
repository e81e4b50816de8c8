//! The files of functions that a script registers.

use fancy_regex::Regex;

use crate::{
    syntax,
    types::{Field, Type},
};

/// What a script has registered for the JVM.
#[derive(Default)]
pub struct JavaLibraries {
    pub jars: Vec<String>,
    /// Each file's path, and its namespace.
    pub scripts: Vec<(String, Option<String>)>,
}

impl JavaLibraries {
    pub fn is_empty(&self) -> bool {
        self.jars.is_empty() && self.scripts.is_empty()
    }
}

/// A file of JavaScript functions. It is searched here, and never run.
pub struct Library {
    pub path: String,
    pub source: String,
    pub namespace: Option<String>,
}

impl Library {
    /// The function's own name, and what its `outputSchema` says that it returns.
    pub fn find(&self, called: &str) -> Result<Option<(String, Field)>, String> {
        let name = match &self.namespace {
            Some(namespace) => called.strip_prefix(&format!("{namespace}.")),
            None => Some(called),
        };
        let Some(name) = name.filter(|name| !name.contains(['.', ':'])) else { return Ok(None) };
        if self.search(&format!(r"\b(function|var|let|const)\s+{name}\b")).is_none() {
            return match self.namespace {
                Some(_) => Err(format!("{} defines no function {name}", self.path)),
                None => Ok(None),
            };
        }
        let schema = self.search(&format!(r#"\b{name}\.outputSchema\s*=\s*["']([^"']*)["']"#));
        let result = match schema.map(syntax::parse_fields).transpose()? {
            None => Field::unnamed(Type::Bytes),
            Some(mut only) if only.len() == 1 => only.remove(0),
            Some(several) => Field::unnamed(Type::Tuple(Some(several.into()))),
        };
        Ok(Some((name.into(), result)))
    }

    /// The first group of the first match of `pattern`.
    fn search(&self, pattern: &str) -> Option<&str> {
        // A comment that begins a line is matched too, so that nothing in it is.
        let either = Regex::new(&format!(r"(?m)^\s*(?://.*|/\*(?s:.*?)\*/)|{pattern}")).ok()?;
        let mut matches = either.captures_iter(&self.source).flatten();
        matches.find_map(|found| found.get(1)).map(|group| group.as_str())
    }
}
