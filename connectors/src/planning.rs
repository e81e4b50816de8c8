//! Makes one plan, and one explanation, of all of a job's inputs.

use std::sync::Arc;

use bson::Document;
use shardmill_common::{
    Failure, Result,
    ids::{IdVec, InputId},
    job::Job,
    key::Collation,
    plan::{CodeContext, Plan},
};

use crate::source::{ExplainRequest, InputCollation, InputNotes, Source};

pub type Sources = IdVec<InputId, Arc<dyn Source>>;

pub async fn plan(job: &Job, sources: &Sources) -> Result<Plan> {
    let mut plan = Plan::default();
    let assumes_utc = job.operators().filter_map(|it| it.code.as_ref()).any(|it| it.assumes_utc);
    let mut other_zone = None;
    for source in sources {
        if job.options.commits_by_task {
            source.as_resumable()?;
        }
        let zone = async { if assumes_utc { source.time_zone().await } else { None } };
        let (planned, zone) = tokio::join!(source.plan(), zone);
        plan.append(planned?);
        other_zone = other_zone.or(zone);
    }

    let planned = sources.iter().zip(&plan.inputs);
    let collations = planned.map(|(source, input)| source.collation(&input.spec));
    let collations = collations.collect::<Result<_>>()?;
    plan.context = Arc::new(code_context(job, sources, collations, &mut plan.warnings).await?);

    if job.options.sample.is_some() {
        // They are about cutting, and a sample is not cut.
        plan.warnings.clear();
    }
    if let Some(zone) = other_zone {
        let difference = format!(
            "dates are in UTC here, but code in the server would see its local time, {zone}; set \
             shardmill.timezone to the server's zone, or to UTC"
        );
        if job.options.is_strict {
            return Err(Failure::settings(difference));
        }
        plan.warnings.push(difference);
    }
    plan.warnings.extend_from_slice(&job.warnings);
    Ok(plan)
}

/// `collations` are those of the sources.
pub async fn code_context(
    job: &Job,
    sources: &Sources,
    collations: Vec<InputCollation>,
    warnings: &mut Vec<String>,
) -> Result<CodeContext> {
    let mut context =
        CodeContext { collation: job.options.collation.clone(), stored: Document::new() };
    if inherits_from_input(job) {
        context.stored = stored_code(sources, warnings).await?;
        if context.collation.is_none() && !job.is_pipeline() {
            context.collation = shared_collation(collations)?;
        }
    }
    Ok(context)
}

fn inherits_from_input(job: &Job) -> bool {
    let mut codes = job.operators().filter_map(|operator| operator.code.as_ref());
    codes.any(|code| code.inherits_from_input)
}

/// That of the first input whose store can keep any.
async fn stored_code(sources: &Sources, warnings: &mut Vec<String>) -> Result<Document> {
    for source in sources {
        if let Some(stored) = source.stored_code(warnings).await? {
            return Ok(stored);
        }
    }
    Ok(Document::new())
}

/// The collation that the inputs have by default, by which code in their server would group keys.
fn shared_collation(of_inputs: Vec<InputCollation>) -> Result<Option<Document>> {
    let mut collations = Vec::new();
    for collation in of_inputs {
        match collation {
            InputCollation::Unknown => {}
            InputCollation::Simple => collations.push(None),
            InputCollation::Custom(collation) => collations.push(Some(collation)),
        }
    }
    let Some((first, others)) = collations.split_first() else { return Ok(None) };
    let meaning = |collation: &Option<Document>| collation.as_ref().map(Collation::parse);
    if others.iter().any(|other| meaning(other) != meaning(first)) {
        return Err(Failure::settings(
            "the inputs have different collations; choose one in mongo.input.collation",
        ));
    }
    Ok(first.clone())
}

pub fn explain(job: &Job, plan: &Plan, sources: &Sources, read_seconds: u64) -> Result<InputNotes> {
    let mut all = InputNotes::default();
    for (input, source) in sources.iter_enumerated() {
        let notes = source.explain(ExplainRequest { job, plan, input, read_seconds })?;
        add_new(&mut all.cautions, notes.cautions);
        add_new(&mut all.shortcuts, notes.shortcuts);
        add_new(&mut all.suggestions, notes.suggestions);
    }
    Ok(all)
}

fn add_new(said: &mut Vec<String>, sentences: Vec<String>) {
    for sentence in sentences {
        if !said.contains(&sentence) {
            said.push(sentence);
        }
    }
}
