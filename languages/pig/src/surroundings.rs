//! What compiling a script needs from outside it.
//!
//! The client finds each thing, and sends it along with the script. So every worker compiles the
//! same plan.

use std::{cell::RefCell, collections::HashMap};

use bson::Document;
use shardmill_common::{json, uri::DatabaseUri};

/// The names of [`Needed::Function`]s start so.
pub const FUNCTION_PREFIX: &str = "java ";

pub enum Needed<'a> {
    /// The text of a file that the script registers.
    JavaScript(&'a str),
    /// The text of a file of macros.
    Import(&'a str),
    /// The value of an environment variable.
    Variable(&'a str),
    /// What a shell command prints, with these variables set.
    Output { command: &'a str, variables: &'a HashMap<String, String> },
    /// The fields that a table gives with these settings, as a JSON array of `{name, type, role}`.
    Columns { place: &'a str, settings: &'a [(&'static str, String)] },
    /// For `{class, arguments, input}`, JSON with the `call` to make, the types of its `input` and
    /// `output`, and the `files` that it needs. A script has its path and its namespace.
    Function { call: &'a Document, jars: &'a [String], scripts: &'a [(String, Option<String>)] },
}

impl Needed<'_> {
    /// What the answer is sent under. It shows no login.
    pub fn name(&self) -> String {
        match self {
            Self::JavaScript(path) | Self::Import(path) => (*path).into(),
            Self::Variable(name) => format!("${name}"),
            Self::Output { command, .. } => format!("`{command}`"),
            Self::Columns { place, settings } => {
                let table = DatabaseUri::parse(place).map(|uri| uri.to_string());
                format!("{} {settings:?}", table.unwrap_or_default())
            }
            Self::Function { call, .. } => format!("{FUNCTION_PREFIX}{}", json::exact(*call)),
        }
    }
}

/// `None` says that there is no such variable or function. An error says why nothing can be told.
pub type Finder<'a> = &'a dyn Fn(&Needed) -> Result<Option<String>, String>;

/// For what must be there.
pub fn require(finder: Finder, needed: &Needed) -> Result<String, String> {
    finder(needed)?.ok_or_else(|| "it was not sent".into())
}

pub struct ScriptSurroundings<'a> {
    finder: Finder<'a>,
    /// Each name, with its answer.
    pub found: RefCell<Vec<(String, String)>>,
}

impl<'a> ScriptSurroundings<'a> {
    pub fn new(finder: Finder<'a>) -> Self {
        Self { finder, found: RefCell::default() }
    }

    pub fn find(&self, needed: &Needed) -> Result<Option<String>, String> {
        let name = needed.name();
        if let Some((_, answer)) = self.found.borrow().iter().find(|(known, _)| *known == name) {
            return Ok(Some(answer.clone()));
        }
        let answer = (self.finder)(needed)?;
        self.found.borrow_mut().extend(answer.clone().map(|answer| (name, answer)));
        Ok(answer)
    }

    pub fn require(&self, needed: &Needed) -> Result<String, String> {
        require(&|needed| self.find(needed), needed)
    }

    pub fn has_function(&self) -> bool {
        self.found.borrow().iter().any(|(name, _)| name.starts_with(FUNCTION_PREFIX))
    }
}

impl Default for ScriptSurroundings<'_> {
    fn default() -> Self {
        Self::new(&|_| Ok(None))
    }
}
