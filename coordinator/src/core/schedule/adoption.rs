//! Takes over the maps that a worker kept while it had no coordinator.

use shardmill_common::{
    ids::WorkerId,
    protocol::{KeptMap, Pace},
};

use super::{
    Turn,
    run::Run,
    stage::{Attempt, Marks, State},
};

impl Run {
    /// Returns whether the map is of use. If not, its worker should stop it and delete its file.
    pub fn adopt(&mut self, worker: WorkerId, kept: KeptMap, turn: &mut Turn) -> bool {
        let KeptMap { attempt: id, terms, summary } = kept;
        let Some(task) = self.task(id.task).filter(|_| self.needs_workers()) else { return false };
        let stage = &self.stages[id.task.stage];
        // What a map was given of other stages is not known, and may since have been made differently.
        let fits = stage.reads_splits()
            && stage.needs().next().is_none()
            && terms.shuffle == self.shuffle_of(stage);
        let is_wanted = match (task.state(), &summary) {
            // Another output than the one that was consumed would undo finished work.
            (_, Some(summary))
                if task.consumed.is_some_and(|consumed| consumed != summary.checksum) =>
            {
                false
            }
            (_, None) if self.brakes.is_paused => false,
            (State::Waiting, _) | (State::Lost(_), Some(_)) => true,
            _ => false,
        };
        if !(fits && is_wanted) {
            return false;
        }
        self.holders.insert(worker);
        turn.pool.get(worker).into_iter().for_each(|known| self.chronicle.meet(worker, known));
        let (route, locality) = (terms.route, terms.locality);
        let attempt = Attempt {
            id,
            worker,
            route,
            locality,
            started: turn.now,
            pace: Pace::default(),
            marks: Marks::default(),
        };
        match summary {
            Some(summary) => self.accept(&attempt, summary, turn),
            None => drop(self.change(id.task, State::Running(Box::new(attempt)), turn)),
        }
        true
    }
}
