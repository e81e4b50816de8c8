//! A compiled script.

use bson::Document;
use shardmill_common::{
    Failure, Result, json,
    settings::{Settings, keys},
};

use crate::{
    fault::Checked,
    plan::{
        LogicalPlan, PhysicalPlan,
        fragment::{Fragment, PLAN_VERSION},
    },
    surroundings::Finder,
    syntax,
};

pub struct Program {
    /// The path and the source of each JavaScript file that it registers.
    pub libraries: Vec<(String, String)>,
    /// What its `DESCRIBE`s say.
    pub descriptions: Vec<String>,
    pub notes: Vec<String>,
    /// What its `SET`s say.
    pub settings: Vec<(String, String)>,
    pub has_dump: bool,
    /// What it needed from its surroundings.
    found: Vec<(String, String)>,
    text: String,
    now: i64,
    plan: PhysicalPlan,
}

impl Program {
    /// `text` has had its parameters [substituted](crate::substitute). `now` is what `CurrentTime`
    /// gives, in milliseconds.
    pub fn compile(name: &str, text: &str, now: i64, finder: Finder) -> Result<Self> {
        Self::check(text, now, finder).map_err(|fault| fault.shown(name, text))
    }

    fn check(text: &str, now: i64, finder: Finder) -> Checked<Self> {
        let logical = LogicalPlan::check(syntax::parse(text)?, now, finder)?;
        let plan = PhysicalPlan::cut(&logical)?;
        let libraries = logical.libraries.into_iter();
        Ok(Self {
            libraries: libraries.map(|library| (library.path, library.source)).collect(),
            descriptions: logical.descriptions,
            notes: logical.notes,
            settings: logical.settings,
            has_dump: logical.outputs.iter().any(|output| output.place.is_none()),
            found: logical.surroundings.found,
            text: text.into(),
            now,
            plan,
        })
    }

    pub fn has_stages(&self) -> bool {
        !self.plan.fragments.is_empty()
    }

    /// Makes the pipeline. A filter or a projection among `settings` applies to every collection
    /// that it loads.
    pub fn pipeline(&self, settings: &Settings) -> Result<Settings> {
        let mut files = Document::new();
        for (name, answer) in &self.found {
            files.insert(name, answer);
        }
        let mut pipeline = self.plan.settings(settings)?;
        pipeline.set(keys::PIG.name, &self.text)?;
        pipeline.set(keys::PIG_FILES.name, json::exact(files))?;
        pipeline.set(keys::PIG_TIME.name, self.now.to_string())?;
        Ok(pipeline)
    }

    /// `name` is what [`pipeline`](Self::pipeline) put in a stage's `shardmill.pig.part`.
    pub(crate) fn fragment(&self, name: &str) -> Result<&Fragment> {
        if let Some(number) = name.strip_prefix(&format!("{PLAN_VERSION}/"))
            && let Ok(number) = number.parse::<usize>()
            && let Some(fragment) = self.plan.fragments.get(number)
        {
            return Ok(fragment);
        }
        Err(Failure::settings("another release compiled this Pig script; run it again"))
    }
}
