//! A compiled script.

use bson::Document;
use shardmill_common::{
    Failure, Result, json,
    settings::{Settings, keys},
    shipped::ShippedFile,
};

use crate::{
    fault::Checked,
    plan::{
        LogicalPlan, PhysicalPlan,
        fragment::{Fragment, PLAN_VERSION},
    },
    surroundings::{FUNCTION_PREFIX, Finder},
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
            found: logical.surroundings.found.take(),
            text: text.into(),
            now,
            plan,
        })
    }

    /// Makes the pipelines that the script runs as, in order. A filter or a projection among
    /// `settings` applies to every collection that it loads.
    pub fn pipelines(&self, settings: &Settings) -> Result<Vec<Settings>> {
        let mut files = Document::new();
        for (name, answer) in &self.found {
            files.insert(name, answer);
        }
        let mut pipelines = self.plan.settings(settings)?;
        let is_in_turn = pipelines.len() > 1;
        for (number, pipeline) in (1..).zip(&mut pipelines) {
            pipeline.set(keys::PIG.name, &self.text)?;
            pipeline.set(keys::PIG_FILES.name, json::exact(&files))?;
            pipeline.set(keys::PIG_TIME.name, self.now.to_string())?;
            pipeline.number_the_id(number);
            if is_in_turn {
                pipeline.set(keys::BACKGROUND.name, "false")?;
            }
        }
        Ok(pipelines)
    }

    /// The files of the functions that it runs in a JVM.
    pub(crate) fn java_files(&self) -> Result<Vec<ShippedFile>> {
        let mut files = Vec::new();
        for (_, answer) in self.found.iter().filter(|(name, _)| name.starts_with(FUNCTION_PREFIX)) {
            let described = json::parse_relaxed(answer).map_err(Failure::settings)?;
            let own: Vec<ShippedFile> =
                bson::deserialize_from_bson(described.get_array("files")?.into())?;
            for file in own {
                if !files.contains(&file) {
                    files.push(file);
                }
            }
        }
        Ok(files)
    }

    /// `name` is what [`pipelines`](Self::pipelines) put in a stage's `shardmill.pig.part`.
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
