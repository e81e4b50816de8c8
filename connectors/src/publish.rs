//! The one sequence by which results reach their targets.
//!
//! ```text
//! open -> prepare -> (workers write) -> lease -> verify -> publish -> close
//! ```
//!
//! A job's outputs take each step together, so none is published until all are written, leased and
//! checked. They are then published one after another. A run that finds some of them published by
//! an earlier run makes only the rest. In mode `reduce` the lease comes before the writing, since
//! the results depend on what the target holds.

use std::{mem, sync::Arc};

use shardmill_common::{
    Failure, Result,
    job::Job,
    plan::{Plan, PreparedOutput, Staging},
    protocol::WriteCounts,
};

use crate::{
    by_task,
    commit::{Committer, JobRun, PartlyPublished, Published, StagedOutput},
    registry::Connectors,
};

/// Lists that it takes and gives have an entry for each of [`Job::destinations`]. It must end in
/// [`close`](Self::close) or [`hand_over`](Self::hand_over), once it has prepared.
#[derive(Default)]
pub struct Publisher {
    job: Arc<Job>,
    outputs: Vec<OutputState>,
}

enum OutputState {
    /// The results go to the client, and the caller sees to that.
    ForClient,
    Open(Box<dyn Committer>),
    /// Another run of the job has published it.
    Done(Published),
}

impl Publisher {
    /// Checks the targets that no `earlier` run has published. It writes nothing.
    pub async fn open(
        connectors: &Connectors,
        job: Arc<Job>,
        plan: &Plan,
        run: &JobRun,
        earlier: &[Option<Published>],
    ) -> Result<Self> {
        let mut outputs = Vec::new();
        for (number, output) in job.destinations().enumerate() {
            let published = earlier.get(number).cloned().flatten();
            outputs.push(match (published, output) {
                (Some(published), _) => OutputState::Done(published),
                (None, None) => OutputState::ForClient,
                (None, Some(output)) => {
                    let sink = connectors.sink(output, &run.label())?;
                    let run = &run.for_output(number);
                    OutputState::Open(if by_task::is_written_by_task(&job, number) {
                        by_task::task_sink(&*sink)?.open(run, &job, plan).await?
                    } else {
                        sink.open(run, plan).await?
                    })
                }
            });
        }
        refuse_nested_folders(&outputs)?;
        Ok(Self { job, outputs })
    }

    /// What publishing will do, a line for each output.
    pub fn describe(&self) -> String {
        let mut lines = Vec::new();
        for output in &self.outputs {
            lines.push(match output.committer() {
                Some(committer) => committer.describe(),
                None => "returned to the client".into(),
            });
        }
        lines.dedup();
        lines.join("\n")
    }

    /// The warnings that have come up since the last call.
    pub fn take_warnings(&mut self) -> Vec<String> {
        self.committers().flat_map(|(_, committer)| committer.take_warnings()).collect()
    }

    /// Makes empty staging for each output, in place of any that it has made before.
    pub async fn prepare(&mut self) -> Result<Vec<PreparedOutput>> {
        let mut prepared = Vec::new();
        for output in &mut self.outputs {
            prepared.push(output.prepare().await?);
        }
        Ok(prepared)
    }

    /// The same for only the last output.
    pub async fn prepare_last(&mut self) -> Result<Staging> {
        let last = self.outputs.last_mut().ok_or_else(|| Failure::internal("no output is open"))?;
        Ok(last.prepare().await?.staging)
    }

    /// Waits for every target's lease. Returns the record of another run of this job, if that has
    /// published everything meanwhile.
    pub async fn lease(&mut self) -> Result<Option<Published>> {
        // In order of name, so that two jobs cannot wait for each other.
        let mut by_name: Vec<_> = self.outputs.iter_mut().collect();
        by_name.sort_by_key(|output| output.committer().map(Committer::name));
        for output in by_name {
            output.lease().await?;
        }

        let mut last = None;
        for output in &self.outputs {
            let OutputState::Done(published) = output else { return Ok(None) };
            last = Some(published);
        }
        if let Some(published) = last {
            self.job.check_repeats(&published.fingerprint)?;
        }
        Ok(last.cloned())
    }

    /// Checks that each output's staging holds its number of `documents`, fit for its target.
    /// Returns false if they [must all be written again](Committer::has_only_surveyed).
    pub async fn verify(&mut self, documents: &[u64]) -> Result<bool> {
        let mut are_ready = true;
        for (number, committer) in self.committers() {
            committer.verify(documents[number]).await?;
            are_ready &= !committer.has_only_surveyed();
        }
        Ok(are_ready)
    }

    /// Publishes each output, leaving `receipt` for later runs of the job.
    ///
    /// After an `Err` no target is touched. `Some` means that it stopped part-way.
    pub async fn publish(
        &mut self,
        staged: &[StagedOutput],
        receipt: Vec<u8>,
    ) -> Result<Option<PartlyPublished>> {
        let record = Published { fingerprint: self.job.fingerprint.clone(), receipt };
        let mut finished = Vec::new();
        let mut documents = 0;
        // Failed records go first, so that a result is never without them.
        let stages = self.job.final_stages().count();
        let mut committers: Vec<_> = self.committers().collect();
        committers.sort_by_key(|&(number, _)| number < stages);
        for (number, committer) in committers {
            let stopped = match committer.publish(staged[number], &record).await {
                Ok(None) => {
                    finished.push(committer.name());
                    documents += if number < stages { staged[number].documents } else { 0 };
                    continue;
                }
                outcome if finished.is_empty() => return outcome,
                Ok(Some(partly)) => partly,
                Err(failure) => PartlyPublished { documents: 0, failure },
            };
            let finished = finished.join(" and ");
            let activity = format!("after publishing {finished}, publishing {}", committer.name());
            return Ok(Some(PartlyPublished {
                documents: documents + stopped.documents,
                failure: stopped.failure.during(activity),
            }));
        }
        Ok(None)
    }

    /// What publishing did, if that is known of every final stage's output.
    pub fn writes(&self) -> Option<WriteCounts> {
        let of_stages = self.outputs.iter().take(self.job.final_stages().count());
        of_stages.map(|output| output.committer()?.writes()).reduce(|a, b| Some(a? + b?))?
    }

    /// Cleans up after a job that has ended, well or badly. Returns any warnings.
    pub async fn close(self) -> Vec<String> {
        let mut warnings = Vec::new();
        for output in self.outputs {
            if let OutputState::Open(committer) = output {
                warnings.extend(committer.close().await);
            }
        }
        warnings
    }

    /// Leaves the job to the next coordinator, which prepares afresh.
    pub async fn hand_over(self) {
        for output in self.outputs {
            if let OutputState::Open(committer) = output {
                committer.hand_over().await;
            }
        }
    }

    /// Those of the outputs that are still to be published, with each output's number.
    fn committers(&mut self) -> impl Iterator<Item = (usize, &mut Box<dyn Committer>)> {
        self.outputs.iter_mut().enumerate().filter_map(|(number, output)| match output {
            OutputState::Open(committer) => Some((number, committer)),
            OutputState::ForClient | OutputState::Done(_) => None,
        })
    }
}

impl OutputState {
    fn committer(&self) -> Option<&(dyn Committer + 'static)> {
        match self {
            Self::Open(committer) => Some(committer.as_ref()),
            Self::ForClient | Self::Done(_) => None,
        }
    }

    async fn prepare(&mut self) -> Result<PreparedOutput> {
        let staging = match self {
            Self::ForClient => Staging::Coordinator,
            Self::Open(committer) => Staging::Store(committer.prepare().await?),
            Self::Done(_) => Staging::Nowhere,
        };
        Ok(PreparedOutput {
            staging,
            routes: self.committer().map(Committer::routes).unwrap_or_default(),
        })
    }

    /// Takes the lease, or closes the output if another run has published it meanwhile.
    async fn lease(&mut self) -> Result<()> {
        let Self::Open(committer) = self else { return Ok(()) };
        let Some(published) = committer.lease().await? else { return Ok(()) };
        if let Self::Open(committer) = mem::replace(self, Self::Done(published)) {
            committer.close().await;
        }
        Ok(())
    }
}

fn refuse_nested_folders(outputs: &[OutputState]) -> Result<()> {
    let mut folders: Vec<_> =
        outputs.iter().filter_map(|output| output.committer()?.folder()).collect();
    folders.sort();
    match folders.windows(2).find(|pair| pair[1].starts_with(pair[0])) {
        Some(pair) => Err(Failure::settings(format!(
            "two stages write in {}; give each its own folder",
            pair[0].display()
        ))),
        None => Ok(()),
    }
}
