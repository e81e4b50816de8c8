//! Finds out what earlier runs of a job have published, before this run does anything.

use shardmill_common::{Result, job::Job};

use crate::{
    by_task,
    commit::{Claim, JobRun, PartlyPublished, Published, Recalled},
    registry::Connectors,
};

/// A run's claims on all of its job's targets. They keep other runs of the job waiting, so that
/// what was recalled stays true.
#[derive(Default)]
pub struct Claims {
    held: Vec<Box<dyn Claim>>,
    published: Vec<Option<Published>>,
}

/// What earlier runs have done to a job's outputs as a whole.
#[derive(Debug)]
pub enum EarlierRuns {
    PublishedNothing,
    /// Some outputs, each of them whole. This run makes the rest.
    PublishedSome,
    PublishedAll(Published),
    /// One began to publish an output, and that cannot be finished now.
    PublishedPartly(PartlyPublished),
}

impl Claims {
    /// Claims each target, and finishes any publishing that an earlier run began.
    /// Whatever it returns, the claims that it took must be released.
    pub async fn recall(
        &mut self,
        connectors: &Connectors,
        job: &Job,
        run: &JobRun,
    ) -> Result<EarlierRuns> {
        let mut published = vec![None; job.destinations().count()];
        for (number, output) in job.destinations().enumerate() {
            let Some(output) = output else { continue };
            let sink = connectors.sink(output, &run.label())?;
            let run = &run.for_output(number);
            let mut claim = if by_task::is_written_by_task(job, number) {
                by_task::task_sink(&*sink)?.claim(run).await?
            } else {
                sink.claim(run).await?
            };
            let recalled = claim.recall().await;
            self.held.push(claim);
            match recalled? {
                Recalled::Nothing => {}
                Recalled::Published(record) => {
                    job.check_repeats(&record.fingerprint)?;
                    published[number] = Some(record);
                }
                Recalled::Partly(partly) => return Ok(EarlierRuns::PublishedPartly(partly)),
            }
        }
        self.published = published;
        Ok(match self.published.iter().flatten().next() {
            None => EarlierRuns::PublishedNothing,
            Some(_) if self.published.contains(&None) => EarlierRuns::PublishedSome,
            Some(first) => EarlierRuns::PublishedAll(first.clone()),
        })
    }

    /// What was recalled of each of [`Job::destinations`]. It is empty if nothing was asked.
    pub fn published(&self) -> &[Option<Published>] {
        &self.published
    }

    pub async fn release(self) {
        for claim in self.held {
            claim.release().await;
        }
    }
}
