//! The job that a command line describes, checked as far as it can be without a coordinator.

use std::collections::BTreeSet;

use shardmill_builtin_connectors::FileAccess;
use shardmill_common::{
    Result,
    job::{Code, Job},
    json,
    settings::Settings,
};
use shardmill_js::Script;
use tokio::{runtime::Handle, task::block_in_place};

use crate::{args::JobArgs, print};

pub struct CheckedJob {
    /// What is submitted.
    pub settings: Settings,
    pub job: Job,
}

/// `None` if there is nothing to run.
pub fn load(args: &JobArgs) -> Result<Option<CheckedJob>> {
    let mut notices = Vec::new();
    let gathered =
        shardmill_job_files::gather_settings(&args.sources(), &describe_table, &mut notices);
    for notice in &notices {
        print::notice(notice);
    }
    let Some(settings) = gathered? else { return Ok(None) };
    let job = parse(&settings)?;
    check_syntax(&job)?;
    Ok(Some(CheckedJob { settings, job }))
}

/// Compiling a Pig script is not asynchronous, so this waits on its thread.
fn describe_table(place: &str, settings: &Settings) -> Result<String> {
    let describing = shardmill_cassandra::describe(place, settings);
    block_in_place(|| Handle::current().block_on(describing)).map(json::exact)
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
