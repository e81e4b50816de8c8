//! Turns settings into a [`Job`], with the help of its connectors and languages.

use std::sync::Arc;

use super::{
    CodeParser, CodeRole, Feed, Job, JobOptions, Method, PlaceParser, Stage, ignored,
    part::JobParser, pipeline,
};
use crate::{
    Result, json,
    settings::{Settings, keys, stages},
};

impl Job {
    pub fn parse(
        settings: &Settings,
        places: &dyn PlaceParser,
        code: &dyn CodeParser,
    ) -> Result<Self> {
        let parse = |settings: &Settings| {
            let parser = JobParser::new(places, code);
            if settings.iter().any(|(name, _)| name.starts_with(stages::PREFIX)) {
                pipeline::parse(parser, settings)
            } else {
                parse_one_stage(parser, settings)
            }
        };
        let mut job = parse(&settings.without([&keys::AS_WRITTEN]))?;
        if let Some(Ok(released)) = as_written(settings)?.as_ref().map(parse) {
            job.released_fingerprint = released.released_fingerprint;
        }
        Ok(job)
    }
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
    let ignored = ignored::warning(settings, parser.inputs(), part.output.as_ref());
    let job = parser.finish(settings, vec![stage], &part.identity, ignored);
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
