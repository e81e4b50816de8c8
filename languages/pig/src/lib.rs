//! Pig Latin without a JVM.
//!
//! A script is parsed (`syntax`), checked into relations with typed expressions, and cut into the stages of a pipeline
//! (`plan`). What a stage's mapper or reducer runs is a *part*, which a worker gives to a [`Machine`].

mod cast;
mod codec;
mod expression;
mod fault;
mod functions;
mod load;
mod machine;
mod plan;
mod store;
mod syntax;
#[cfg(test)]
mod tests;
mod types;
mod value;

use bson::{Document, RawBsonRef};
pub use machine::{Machine, Made};
use plan::{Script, Stages};
use shardmill_common::{
    Failure, Result,
    job::PigPart,
    json,
    settings::{Settings, keys},
};
pub use syntax::substitute;

/// Raise this whenever a script may compile to other parts, since a stored job names its parts by number.
const PLAN_VERSION: u32 = 1;

/// Runs a script's JavaScript.
pub trait Host {
    /// `library` is a position in [`Program::libraries`]. It returns a datum.
    fn call(&self, library: usize, function: &str, arguments: &[RawBsonRef]) -> Result<Vec<u8>>;
}

pub struct Program {
    /// The path and the source of each JavaScript file that it registers.
    pub libraries: Vec<(String, String)>,
    /// What its `DESCRIBE`s say.
    pub descriptions: Vec<String>,
    pub notes: Vec<String>,
    /// What its `SET`s say.
    pub settings: Vec<(String, String)>,
    pub has_dump: bool,
    text: String,
    now: i64,
    stages: Stages,
}

impl Program {
    /// `text` has had its parameters [`substitute`]d. `now` is what `CurrentTime` gives, in milliseconds.
    pub fn compile(
        name: &str,
        text: &str,
        now: i64,
        read: &dyn Fn(&str) -> Result<String, String>,
    ) -> Result<Self> {
        let compiled = syntax::parse(text).and_then(|statements| {
            let script = Script::check(statements, now, read)?;
            let stages = Stages::cut(&script)?;
            let Script { libraries, descriptions, notes, settings, outputs, .. } = script;
            let has_dump = outputs.iter().any(|output| output.place.is_none());
            let libraries =
                libraries.into_iter().map(|library| (library.path, library.source)).collect();
            Ok(Self {
                libraries,
                descriptions,
                notes,
                settings,
                has_dump,
                text: text.into(),
                now,
                stages,
            })
        });
        compiled.map_err(|fault| fault.shown(name, text))
    }

    /// On a worker.
    pub fn again(part: &PigPart) -> Result<Self> {
        let read = |path: &str| {
            part.files.get_str(path).map(Into::into).map_err(|_| "it was not sent".into())
        };
        Self::compile("the Pig script", &part.script, part.now, &read)
    }

    pub fn has_stages(&self) -> bool {
        !self.stages.parts.is_empty()
    }

    /// Makes the pipeline. A filter or a projection among `settings` applies to every collection that it loads.
    pub fn pipeline(&self, settings: &Settings) -> Result<Settings> {
        let mut pipeline = self.stages.settings(settings)?;
        let files: Document =
            self.libraries.iter().map(|(path, source)| (path.clone(), source.into())).collect();
        pipeline.set(keys::PIG.name, &self.text)?;
        pipeline.set(keys::PIG_FILES.name, json::exact(files))?;
        pipeline.set(keys::PIG_TIME.name, self.now.to_string())?;
        Ok(pipeline)
    }

    pub fn machine<'a>(
        &'a self,
        part: &str,
        host: &'a dyn Host,
        memory_bytes: usize,
    ) -> Result<Machine<'a>> {
        let number = part
            .strip_prefix(&format!("{PLAN_VERSION}/"))
            .and_then(|number| number.parse::<usize>().ok());
        let part = number.and_then(|number| self.stages.parts.get(number));
        let part = part.ok_or_else(|| {
            Failure::settings("another release compiled this Pig script; run it again")
        })?;
        Ok(Machine::new(part, host, memory_bytes))
    }
}
