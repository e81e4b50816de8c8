//! The graph of a pipeline, for `explain` and the web page.

use shardmill_common::{
    ids::StageId,
    job::{Destination, Job, Origin, Stage},
};
use shardmill_proto::StageOutline;

/// Empty unless the job is a pipeline.
pub fn outline(job: &Job) -> Vec<StageOutline> {
    if !job.is_pipeline() {
        return Vec::new();
    }
    job.stages.iter().map(|stage| outline_stage(job, stage)).collect()
}

fn outline_stage(job: &Job, stage: &Stage) -> StageOutline {
    let name_of = |&id: &StageId| job.stages[id].name.clone();
    let mut from = Vec::new();
    let mut inputs = Vec::new();
    for feed in &stage.feeds {
        match &feed.origin {
            Origin::Stage(earlier) => from.push(name_of(earlier)),
            Origin::Inputs(ids) => {
                inputs.extend(ids.iter().map(|&id| job.inputs[id].shown.clone()))
            }
        }
    }
    StageOutline {
        name: stage.name.clone(),
        work: stage.describe_work(),
        from,
        inputs,
        lookups: stage.lookups.iter().map(name_of).collect(),
        output: match &stage.destination {
            Destination::LaterStages => None,
            Destination::Client => Some("the client".into()),
            Destination::Store(output) => Some(output.shown.clone()),
        },
    }
}
