//! Where a map task's documents come from.

use std::{rc::Rc, sync::Arc};

use bson::{RawArrayBuf, RawDocument};
use shardmill_common::{
    Failure, MIB, Result, datum,
    job::{Input, Job},
    plan::{Route, Source, Split},
};
use shardmill_connectors::{Batch, Scanned};
use tokio::{sync::mpsc, task::spawn_blocking};

use super::{Task, brake::Brake, joined};
use crate::{
    runtime::Guess,
    shuffle::{BlockReader, Fetched},
};

const BATCH_BYTES: usize = MIB / 2;

#[derive(Clone)]
pub enum Reading {
    Splits {
        input: Input,
        source: Source,
        splits: Vec<Split>,
        route: Route,
    },
    /// The results of an earlier stage's task.
    Sealed(Arc<Fetched>),
}

impl Reading {
    /// A guess at the fields that the job's map reads, and a reading of only those.
    pub fn guessed(&self, job: &Job) -> Option<(Rc<Guess>, Self)> {
        let mut narrowed = self.clone();
        let Self::Splits { input, .. } = &mut narrowed else { return None };
        let guess = Guess::new(job.likely_fields(input)?);
        if let Input::Mongo(input) = input {
            input.fields = guess.projection();
        }
        Some((Rc::new(guess), narrowed))
    }

    /// On a compute thread.
    pub fn for_each_batch(
        self,
        task: &Task,
        take: impl FnMut(Batch) -> Result<()>,
    ) -> Result<Scanned> {
        task.for_each_batch(|out| self.send(task.clone(), out), take)
    }

    pub async fn send(self, task: Task, out: mpsc::Sender<Batch>) -> Result<Scanned> {
        match self {
            Self::Splits { input, source, splits, route } => {
                let connectors = task.connectors();
                let scan = |batches| connectors.scan(&input, &source, splits, &route, batches);
                Brake::new(&task, false).pace(scan, out).await
            }
            Self::Sealed(sealed) => {
                joined(spawn_blocking(move || send_sealed(&sealed, &out))).await
            }
        }
    }
}

fn send_sealed(sealed: &Fetched, out: &mpsc::Sender<Batch>) -> Result<Scanned> {
    let send = |batch: RawArrayBuf| out.blocking_send(batch.into()).map_err(|_| Failure::stopped());
    let mut batch = RawArrayBuf::new();
    each_document(sealed, |document| {
        batch.push(document);
        if batch.as_bytes().len() >= BATCH_BYTES {
            send(std::mem::take(&mut batch))
        } else {
            Ok(())
        }
    })?;
    send(batch).map(|()| Scanned::default())
}

pub fn each_document(
    sealed: &Fetched,
    mut visit: impl FnMut(&RawDocument) -> Result<()>,
) -> Result<()> {
    let mut block = Vec::new();
    for segment in &sealed.segments {
        let mut reader = BlockReader::open(segment.clone())?;
        while reader.read(&mut block)? {
            datum::documents(&block).try_for_each(|document| visit(document?))?;
        }
    }
    Ok(())
}
