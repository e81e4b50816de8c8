//! A layout, as plain data, and the rules that it obeys.

use std::{collections::BTreeMap, sync::Arc};

use shardmill_common::{
    Failure, Result,
    ids::{IdVec, LocationId, SplitId, StageId},
    job::{Job, MAX_REDUCERS, Method, Stage},
    plan::Plan,
};

/// All that a job's tasks are derived from.
#[derive(Clone, Debug)]
pub struct Layout {
    pub plan: Arc<Plan>,
    pub stages: IdVec<StageId, StageLayout>,
}

#[derive(Clone, Debug)]
pub struct StageLayout {
    /// One for each of the stage's feeds.
    pub feeds: Vec<FeedLayout>,
    /// `None` if it only maps.
    pub reducers: Option<u32>,
    /// The side of a join that goes whole to every map task of the other.
    pub broadcast: Option<usize>,
}

#[derive(Clone, Debug, Default)]
pub struct FeedLayout {
    /// Empty for a feed from an earlier stage, which has a map for each of that stage's results.
    pub maps: Vec<MapLayout>,
}

/// What one map task reads.
#[derive(Clone, Debug, PartialEq)]
pub struct MapLayout {
    pub location: LocationId,
    /// With a scan, these are only its share of the location's splits. They need not hold the
    /// scan's documents, and there may be none.
    pub splits: Vec<SplitId>,
    /// Which of the location's scans it reads in place of its splits.
    pub scan: Option<usize>,
}

impl MapLayout {
    /// An estimate.
    pub fn bytes(&self, plan: &Plan) -> u64 {
        match self.scan {
            Some(scan) => plan.locations[self.location].scans[scan].bytes,
            None => {
                let sizes = self.splits.iter().map(|&split| plan.splits[split].bytes);
                sizes.fold(0, u64::saturating_add)
            }
        }
    }
}

impl Layout {
    /// Checks that tasks can be derived from it for `job`. A stored layout may be damaged.
    pub fn check(&self, job: &Job) -> Result<()> {
        match self.problem(job) {
            Some(problem) => Err(Failure::data(format!("the job's layout is damaged: {problem}"))),
            None => Ok(()),
        }
    }

    fn problem(&self, job: &Job) -> Option<&'static str> {
        let plan = &self.plan;
        if plan.inputs.len() != job.inputs.len()
            || plan.locations.iter().any(|location| location.input.0 >= plan.inputs.len())
        {
            return Some("it has other inputs than the job");
        }
        if self.stages.len() != job.stages.len() {
            return Some("it has other stages than the job");
        }
        let mut stages = self.stages.iter().zip(&job.stages);
        stages.find_map(|(layout, stage)| layout.problem(stage, plan))
    }
}

impl StageLayout {
    fn problem(&self, stage: &Stage, plan: &Plan) -> Option<&'static str> {
        if self.feeds.len() != stage.feeds.len() {
            return Some("a stage has other feeds than in the job");
        }
        if self.reducers.is_some_and(|count| !(1..=MAX_REDUCERS).contains(&count.into())) {
            return Some("a stage has an impossible number of reducers");
        }
        let can_broadcast = |side| match &stage.method {
            Method::Join(join) => side < 2 && join.can_broadcast(side),
            Method::Plain | Method::Union | Method::Sort(_) => false,
        };
        if self.broadcast.is_some_and(|side| !can_broadcast(side)) {
            return Some("a stage broadcasts what it cannot");
        }
        self.feeds.iter().find_map(|feed| feed.problem(plan))
    }
}

impl FeedLayout {
    fn problem(&self, plan: &Plan) -> Option<&'static str> {
        let mut scans_by_location: BTreeMap<LocationId, Vec<Option<usize>>> = BTreeMap::new();
        for map in &self.maps {
            let is_there = |&split: &SplitId| plan.splits.get(split).is_some();
            if plan.locations.get(map.location).is_none() || !map.splits.iter().all(is_there) {
                return Some("a task reads what is not in the plan");
            }
            scans_by_location.entry(map.location).or_default().push(map.scan);
        }
        for (location, scans) in scans_by_location {
            let all = (0..plan.locations[location].scans.len()).map(Some);
            if scans.iter().any(Option::is_some) && !scans.into_iter().eq(all) {
                return Some("a location is read by only some of its scans");
            }
        }
        None
    }
}
