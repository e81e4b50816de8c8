//! What compiling a script needs from outside it.
//!
//! The client finds each thing, and sends it along with the script. So every worker compiles the
//! same plan.

use shardmill_common::uri::DatabaseUri;

pub enum Needed<'a> {
    /// The text of a file that the script registers.
    File(&'a str),
    /// The value of an environment variable.
    Variable(&'a str),
    /// The fields that a table gives with these settings, as a JSON array of `{name, type, role}`.
    Columns { place: &'a str, settings: &'a [(&'static str, String)] },
}

impl Needed<'_> {
    /// What the answer is sent under. It shows no login.
    pub fn name(&self) -> String {
        match self {
            Self::File(path) => (*path).into(),
            Self::Variable(name) => format!("${name}"),
            Self::Columns { place, settings } => {
                let table = DatabaseUri::parse(place).map(|uri| uri.namespace());
                format!("{} {settings:?}", table.unwrap_or_default())
            }
        }
    }
}

/// Gives what is needed, or says why it cannot.
pub type Finder<'a> = &'a dyn Fn(&Needed) -> Result<String, String>;

pub struct Surroundings<'a> {
    finder: Finder<'a>,
    /// Each name, with its answer.
    pub found: Vec<(String, String)>,
}

impl<'a> Surroundings<'a> {
    pub fn new(finder: Finder<'a>) -> Self {
        Self { finder, found: Vec::new() }
    }

    pub fn find(&mut self, needed: &Needed) -> Result<String, String> {
        let name = needed.name();
        if let Some((_, answer)) = self.found.iter().find(|(known, _)| *known == name) {
            return Ok(answer.clone());
        }
        let answer = (self.finder)(needed)?;
        self.found.push((name, answer.clone()));
        Ok(answer)
    }
}

impl Default for Surroundings<'_> {
    fn default() -> Self {
        Self::new(&|_| Err("it is not known".into()))
    }
}
