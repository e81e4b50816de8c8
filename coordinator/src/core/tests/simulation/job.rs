//! What lies outside the core for one job: its record in the state store, its staging and its
//! target.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use shardmill_common::{
    Failure, FailureKind,
    ids::{AttemptId, SplitId, TaskId},
    job::Job,
    plan::{Plan, Staging},
    protocol::ApplyWork,
};
use shardmill_proto::Receipt;

use crate::core::{
    Decision, SavedJob, Step, StepOutcome,
    tests::fixture::{DOCUMENTS_PER_SPLIT, accepted, documents_of, record, staging},
};

/// What one run of a task adds to the outputs that it has read.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TaskVersion {
    pub task: TaskId,
    pub number: u32,
    pub documents: Vec<usize>,
    /// The version of the target that it read, if it did.
    pub target: Option<u32>,
}

pub type Versions = BTreeSet<TaskVersion>;

pub struct Publication {
    /// For each task of a final stage, all that any attempt at it has written.
    pub results: BTreeMap<TaskId, Versions>,
    /// The version of the target that they were written over.
    pub target: u32,
    receipt: Box<Receipt>,
}

/// A split's entry in the journal.
#[derive(Default)]
struct SimulatedSplit {
    holder: Option<AttemptId>,
    position: usize,
}

/// What an attempt that commits by task believes of the split that it holds.
#[derive(Clone, Copy)]
pub struct Hold {
    split: SplitId,
    position: usize,
}

pub struct SimulatedJob {
    pub saved: SavedJob,
    pub steps: VecDeque<Step>,
    /// On their way to the core, in order.
    pub step_outcomes: VecDeque<StepOutcome>,
    pub decisions: VecDeque<Decision>,
    pub stored_receipt: Option<Box<Receipt>>,
    pub published: Vec<Publication>,
    /// It rises whenever another job writes to the target.
    pub target: u32,
    pub was_cancelled: bool,
    /// Whether a step has failed in a way that may end the job.
    pub has_cause_to_fail: bool,
    /// The documents whose results tasks have committed themselves, once for each time.
    pub applied: Vec<usize>,
    splits: BTreeMap<SplitId, SimulatedSplit>,
    plan: Arc<Plan>,
    has_lease: bool,
    lost_leases: u32,
    staging_generation: u8,
    staged: BTreeMap<TaskId, Versions>,
}

impl SimulatedJob {
    pub fn new(job: Arc<Job>, plan: Plan) -> Self {
        Self {
            saved: accepted(job),
            steps: VecDeque::new(),
            step_outcomes: VecDeque::new(),
            decisions: VecDeque::new(),
            stored_receipt: None,
            published: Vec::new(),
            target: 0,
            was_cancelled: false,
            has_cause_to_fail: false,
            applied: Vec::new(),
            splits: BTreeMap::new(),
            plan: Arc::new(plan),
            has_lease: false,
            lost_leases: 0,
            staging_generation: 0,
            staged: BTreeMap::new(),
        }
    }

    pub fn lose_coordinator(&mut self) {
        self.steps.clear();
        self.step_outcomes.clear();
        self.decisions.clear();
        self.has_lease = false;
    }

    /// Another job takes the target's lease, and writes.
    pub fn displace(&mut self) {
        if self.saved.job.options.commits_by_task {
            return;
        }
        self.lost_leases += u32::from(self.has_lease);
        self.has_cause_to_fail |= self.lost_leases > 3;
        self.has_lease = false;
        self.target += 1;
    }

    pub fn persist_a_decision(&mut self) -> Option<Decision> {
        let decision = self.decisions.pop_front()?;
        record(&mut self.saved, &decision);
        if let Decision::End(receipt) = &decision {
            self.stored_receipt = Some(receipt.clone());
        }
        Some(decision)
    }

    pub fn take_a_step(&mut self, fails: bool) {
        let Some(step) = self.steps.pop_front() else { return };
        let outcome = if fails && !matches!(step, Step::Close) {
            self.has_cause_to_fail = true;
            StepOutcome::Failed(Failure::unavailable("the step failed"))
        } else {
            self.outcome_of(step)
        };
        self.step_outcomes.push_back(outcome);
    }

    fn outcome_of(&mut self, step: Step) -> StepOutcome {
        match step {
            Step::Recall(_) => match self.published.first() {
                Some(earlier) => StepOutcome::PublishedEarlier(earlier.receipt.clone()),
                None => StepOutcome::NotPublished,
            },
            Step::Plan(_, saved) => StepOutcome::Planned(saved.unwrap_or(self.plan.clone())),
            Step::PlanRefresh(_) => unreachable!("no simulated job is incremental"),
            Step::Prepare => {
                self.staging_generation += 1;
                self.staged.clear();
                let outputs = self.saved.job.final_stages().count();
                StepOutcome::Prepared(vec![staging(self.staging_generation); outputs])
            }
            Step::Lease => {
                // Others were free to write until now.
                self.target += 1;
                self.has_lease = true;
                StepOutcome::Leased
            }
            Step::Verify { .. } if self.has_lease => StepOutcome::Verified,
            Step::Verify { .. } => StepOutcome::Failed(displaced()),
            Step::Publish { receipt, .. } if self.has_lease => {
                let results = self.staged.clone();
                self.published.push(Publication { results, target: self.target, receipt });
                StepOutcome::Published { warnings: Vec::new(), writes: None }
            }
            Step::Publish { .. } => {
                self.has_cause_to_fail = true;
                StepOutcome::Failed(displaced())
            }
            Step::Close => StepOutcome::Closed { warnings: Vec::new() },
        }
    }

    /// Takes the attempt's next split, or commits one batch of it. Returns whether it has ended.
    pub fn apply_some(
        &mut self,
        attempt: AttemptId,
        work: &ApplyWork,
        hold: &mut Option<Hold>,
        is_fenced: bool,
    ) -> bool {
        const BATCH: usize = 5;
        assert!(self.staging_generation > 0, "a task ran before the plan was stored");
        let Some(Hold { split, position }) = hold.take() else {
            let is_open = |id: &&SplitId| {
                self.splits.get(id).is_none_or(|it| it.position < DOCUMENTS_PER_SPLIT)
            };
            let Some(&split) = work.split_ids.iter().find(is_open) else { return true };
            let entry = self.splits.entry(split).or_default();
            entry.holder = Some(attempt);
            *hold = Some(Hold { split, position: entry.position });
            return false;
        };
        let entry = self.splits.entry(split).or_default();
        if !is_fenced || (entry.holder == Some(attempt) && entry.position == position) {
            entry.position = position + BATCH;
            self.applied
                .extend(&documents_of(&self.plan.splits[split].spec)[position..entry.position]);
            *hold = (entry.position < DOCUMENTS_PER_SPLIT)
                .then_some(Hold { split, position: entry.position });
        }
        false
    }

    pub fn stage(&mut self, to: &Staging, task: TaskId, versions: Versions) -> Result<(), Failure> {
        if *to != staging(self.staging_generation).staging {
            return Err(displaced());
        }
        self.staged.entry(task).or_default().extend(versions);
        Ok(())
    }
}

fn displaced() -> Failure {
    Failure::new(FailureKind::Displaced, "staging or the lease is gone")
}
