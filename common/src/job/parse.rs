//! Turns settings into a [`Job`], with the help of its connectors and languages.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    CodeParser, CodeRole, Feed, Job, JobOptions, Method, Mode, PlaceKeys, PlaceParser, Stage,
    cannot_be_incremental, cannot_commit_by_task, ignored, part::JobParser, pipeline,
};
use crate::{
    Failure, Result, json,
    settings::{Settings, keys, stages},
};

impl Job {
    pub fn parse(
        settings: &Settings,
        places: &dyn PlaceParser,
        code: &dyn CodeParser,
    ) -> Result<Self> {
        let parse = |mut settings: Settings| {
            places.add_implied_places(&mut settings)?;
            // Which keys are a connector's is known only once the places have been parsed.
            let job = parse_with(JobParser::new(places, code, PlaceKeys::default()), &settings)?;
            match keys_of_connectors(&job, places) {
                keys if keys.all.is_empty() => Ok(job),
                keys => parse_with(JobParser::new(places, code, keys), &settings),
            }
        };
        let mut job = parse(settings.without([&keys::AS_WRITTEN]))?;
        if let Some(Ok(released)) = as_written(settings)?.map(parse) {
            job.released_fingerprint = released.released_fingerprint;
        }
        if job.options.incremental.is_some() {
            check_incremental(&job)?;
        }
        if job.options.commits_by_task {
            check_commit_by_task(&job)?;
        }
        if let Some(failed) = &job.failed_output
            && (job.outputs().any(|it| it.shown == failed.shown)
                || job.inputs.iter().any(|it| it.shown == failed.shown))
        {
            return Err(Failure::settings(
                "shardmill.failed.uri must differ from the job's inputs and outputs",
            ));
        }
        Ok(job)
    }
}

fn parse_with(parser: JobParser, settings: &Settings) -> Result<Job> {
    if settings.iter().any(|(name, _)| name.starts_with(stages::PREFIX)) {
        pipeline::parse(parser, settings)
    } else {
        parse_one_stage(parser, settings)
    }
}

fn keys_of_connectors(job: &Job, places: &dyn PlaceParser) -> PlaceKeys {
    let mut connectors: BTreeSet<_> = job.inputs.iter().map(|input| &input.connector).collect();
    connectors.extend(job.outputs().chain(&job.previewed_output).map(|output| &output.connector));
    let mut keys = PlaceKeys::default();
    for own in connectors.into_iter().map(|connector| places.place_keys(connector)) {
        keys.all.extend(own.all);
        keys.narrowing.extend(own.narrowing);
    }
    keys
}

/// Whether its code reduces is known only once that is loaded.
fn check_commit_by_task(job: &Job) -> Result<()> {
    match job.outputs().next().map(|output| output.mode) {
        _ if job.is_pipeline() => {
            Err(cannot_commit_by_task("it is for a map-only job, not a pipeline"))
        }
        None => Err(cannot_commit_by_task("the job has no output")),
        Some(Mode::Replace | Mode::Reduce) => {
            Err(cannot_commit_by_task("the mode must be set, update, merge or insert"))
        }
        Some(_) => Ok(()),
    }
}

/// Its inputs and its target have rules of their own.
fn check_incremental(job: &Job) -> Result<()> {
    let reason = match job.outputs().next().map(|output| output.mode) {
        _ if job.is_pipeline() => "it is a pipeline, and only a job of one stage can be",
        None => "it has no target to keep up to date; give it an --output",
        Some(mode) if mode != Mode::Replace => {
            "the target must hold only the job's results, so the mode must be replace, or not set"
        }
        _ if job.failed_output.is_some() => {
            "it has a shardmill.failed.uri, which would not be kept up to date"
        }
        _ if job.operators().any(|it| it.value_order.is_some()) => {
            "it has a shardmill.reduce.sort; sort the values in reduce"
        }
        _ if job.options.commits_by_task => "it has shardmill.output.commit=task",
        _ => return Ok(()),
    };
    Err(cannot_be_incremental(reason))
}

fn parse_one_stage(mut parser: JobParser, settings: &Settings) -> Result<Job> {
    let inputs = parser.parse_inputs(settings)?;
    let mut part = parser.parse_part(settings, CodeRole::MapAndReduce)?;
    let origin = parser.add_inputs(inputs, &mut part);
    let stage = Stage {
        name: String::new(),
        feeds: vec![Feed { origin, map: part.operator.clone() }],
        method: Method::Plain,
        reduce: part.operator.clone(),
        reducers: part.reducers,
        lookups: Vec::new(),
        destination: part.final_destination(),
    };
    let unclaimed = parser.without_place_keys(settings);
    let ignored = ignored::warning(&unclaimed, parser.inputs(), part.output.as_ref());
    let job = parser.finish(settings, vec![stage], &part.identity, ignored)?;
    Ok(Job { options: Arc::new(JobOptions::parse(settings)?), ..job })
}

/// The settings as the first release would have sent them, if that is otherwise.
fn as_written(settings: &Settings) -> Result<Option<Settings>> {
    let Some(texts) = settings.optional(&keys::AS_WRITTEN, json::parse_relaxed)? else {
        return Ok(None);
    };
    let mut written = settings.without([&keys::AS_WRITTEN]);
    for (name, text) in &texts {
        written.set(name, text.as_str().unwrap_or_default())?;
    }
    Ok(Some(written))
}
