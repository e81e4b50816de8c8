//! The job that a command line describes, checked as far as it can be without a coordinator.

use std::{collections::BTreeSet, path::PathBuf};

use shardmill_builtin_connectors::FileAccess;
use shardmill_common::{
    Result,
    job::{Code, Job},
    settings::Settings,
};
use shardmill_js::Script;

use crate::{args::JobArgs, pig_tools::PigTools, print};

pub struct CheckedJob {
    /// What is submitted.
    pub settings: Settings,
    pub job: Job,
}

impl CheckedJob {
    pub fn needs_python(&self) -> bool {
        uses_language(&self.job, shardmill_builtin_languages::PYTHON)
    }
}

pub struct GatheredJobs {
    /// The settings of each job to run, in order. Only a Pig script may have none, or several.
    pub jobs: Vec<Settings>,
    /// The jars and scripts of their Java functions.
    pub files: Vec<PathBuf>,
}

/// A Pig script does without its Java functions if Java cannot run and built-in ones can stand in.
pub fn gather(args: &JobArgs) -> Result<GatheredJobs> {
    let tools = PigTools::new(&args.session);
    let mut notices = Vec::new();
    let gathered = shardmill_job_files::gather_settings(&args.sources(), &tools, &mut notices);
    for notice in &notices {
        print::notice(notice);
    }
    if let Some(obstacle) = tools.obstacle_to_java() {
        if let Err(failure) = gathered {
            return Err(failure.advise(obstacle));
        }
        eprintln!("note: built-in functions stand in for those of the jars: {obstacle}");
    }
    Ok(GatheredJobs { jobs: gathered?, files: tools.into_files() })
}

pub fn check(settings: Settings) -> Result<CheckedJob> {
    let job = parse(&settings)?;
    check_syntax(&job)?;
    Ok(CheckedJob { settings, job })
}

pub fn parse(settings: &Settings) -> Result<Job> {
    let connectors = shardmill_builtin_connectors::connectors(FileAccess::Any);
    Job::parse(settings, &connectors, &shardmill_builtin_languages::for_parsing())
}

pub fn uses_language(job: &Job, language: &str) -> bool {
    all_code(job).any(|code| code.language == language)
}

fn check_syntax(job: &Job) -> Result<()> {
    // One script usually both maps and reduces.
    let mut checked = BTreeSet::new();
    for code in all_code(job) {
        if checked.insert(&code.spec)
            && let Some(script) = Script::of(code)?
        {
            shardmill_js::check_syntax(&script.name, &script.source)?;
        }
    }
    Ok(())
}

fn all_code(job: &Job) -> impl Iterator<Item = &Code> {
    job.operators().filter_map(|operator| operator.code.as_ref())
}
