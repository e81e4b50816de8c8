//! The plans of an incremental job.

use std::sync::Arc;

use shardmill_common::{
    Result,
    job::Job,
    plan::{Baseline, CodeContext, Plan},
};

use super::signature;
use crate::{
    planning::{self, Sources},
    source::InputCollation,
    watched_source::InputIdentity,
};

/// An ordinary plan, with a baseline that is older than it.
pub async fn plan_build(job: &Job, sources: &Sources) -> Result<Plan> {
    let inputs = identify(sources).await?;
    for source in sources {
        source.as_watched()?.open_feed().await?.check().await?;
    }
    let plan = planning::plan(job, sources).await?;
    Ok(Plan { baseline: Some(baseline(job, &plan.context, inputs)?), ..plan })
}

/// It has no splits, and takes only a few requests.
pub async fn plan_refresh(job: &Job, sources: &Sources) -> Result<Plan> {
    let inputs = identify(sources).await?;
    let mut warnings = job.warnings.clone();
    let collations = inputs.iter().map(|it| InputCollation::of(it.collation.clone())).collect();
    let context = planning::code_context(job, sources, collations, &mut warnings).await?;
    Ok(Plan {
        baseline: Some(baseline(job, &context, inputs)?),
        context: Arc::new(context),
        warnings,
        ..Plan::default()
    })
}

async fn identify(sources: &Sources) -> Result<Vec<InputIdentity>> {
    let mut identities = Vec::new();
    for source in sources {
        identities.push(source.as_watched()?.identify().await?);
    }
    Ok(identities)
}

fn baseline(job: &Job, context: &CodeContext, inputs: Vec<InputIdentity>) -> Result<Baseline> {
    Ok(Baseline {
        signature: signature::of(job, context, &inputs)?,
        positions: inputs.into_iter().map(|input| input.position).collect(),
    })
}
