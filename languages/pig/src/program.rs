//! A compiled script.

use bson::Document;
use shardmill_common::{
    Failure, Result, json,
    settings::{Settings, keys},
};

use crate::{
    fault::Checked,
    plan::{
        LogicalPlan, PhysicalPlan, ReadFile,
        fragment::{Fragment, PLAN_VERSION},
    },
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
    text: String,
    now: i64,
    plan: PhysicalPlan,
}

impl Program {
    /// `text` has had its parameters [substituted](crate::substitute). `now` is what `CurrentTime`
    /// gives, in milliseconds.
    pub fn compile(name: &str, text: &str, now: i64, read: ReadFile) -> Result<Self> {
        Self::check(text, now, read).map_err(|fault| fault.shown(name, text))
    }

    fn check(text: &str, now: i64, read: ReadFile) -> Checked<Self> {
        let logical = LogicalPlan::check(syntax::parse(text)?, now, read)?;
        let plan = PhysicalPlan::cut(&logical)?;
        let libraries = logical.libraries.into_iter();
        Ok(Self {
            libraries: libraries.map(|library| (library.path, library.source)).collect(),
            descriptions: logical.descriptions,
            notes: logical.notes,
            settings: logical.settings,
            has_dump: logical.outputs.iter().any(|output| output.place.is_none()),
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
        for (path, source) in &self.libraries {
            files.insert(path, source);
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
