//! Turns settings into a [`Job`], with the help of its connectors and languages.

use std::sync::Arc;

use super::{
    CodeParser, CodeRole, Feed, Job, JobOptions, Method, PlaceParser, Stage, ignored,
    part::JobParser, pipeline,
};
use crate::{
    Result,
    settings::{Settings, stages},
};

impl Job {
    pub fn parse(
        settings: &Settings,
        places: &dyn PlaceParser,
        code: &dyn CodeParser,
    ) -> Result<Self> {
        let parser = JobParser::new(places, code);
        if settings.iter().any(|(name, _)| name.starts_with(stages::PREFIX)) {
            pipeline::parse(parser, settings)
        } else {
            parse_one_stage(parser, settings)
        }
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
    let job = parser.finish(settings, vec![stage], &part.identity);
    Ok(Job {
        options: Arc::new(JobOptions::parse(settings)?),
        ignored_settings: ignored::warning(settings, job.inputs.as_ref(), part.output.as_ref()),
        ..job
    })
}
