//! Runs the steps that the core asks for against a job's inputs and outputs.
//!
//! Each job has a task that takes its steps one at a time, and answers each with one
//! [`Event::StepEnded`]. A step is never abandoned half-way: a connector's futures must not be
//! dropped, and cleaning up must come after whatever it cleans up.

mod context;
mod pacing;
mod runner;
mod spooled;

pub use context::{CoreLink, StepContext};
use runner::StepRunner;
use shardmill_common::ids::JobId;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::core::{Event, Step, StepOutcome};

/// One job's steps. Dropping it before [`Step::Close`] leaves the job to the next leader.
pub struct StepQueue {
    /// The core has at most one step of each kind outstanding, which bounds it.
    steps: mpsc::UnboundedSender<Step>,
    closing: CancellationToken,
}

impl StepQueue {
    pub fn start(job: JobId, context: StepContext) -> Self {
        let (steps, queued) = mpsc::unbounded_channel();
        let closing = context.retired.child_token();
        tokio::spawn(run_all(job, context, closing.clone(), queued));
        Self { steps, closing }
    }

    pub fn push(&self, step: Step) {
        // The steps before it should wait for nothing more.
        if matches!(step, Step::Close) {
            self.closing.cancel();
        }
        self.steps.send(step).ok();
    }
}

async fn run_all(
    job: JobId,
    context: StepContext,
    closing: CancellationToken,
    mut steps: mpsc::UnboundedReceiver<Step>,
) {
    let mut runner = StepRunner::new(job, context.clone(), closing);
    while let Some(step) = steps.recv().await
        && !context.retired.is_cancelled()
    {
        let outcome = runner.run(step).await.unwrap_or_else(StepOutcome::Failed);
        context.core.report(Event::StepEnded(job, outcome));
    }
    runner.hand_over().await;
}
