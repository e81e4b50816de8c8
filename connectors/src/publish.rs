//! A job's outputs, taken through each step together. None is published until all are staged, leased and checked.
//!
//! They are then published one after another. A run that finds some published by an earlier one makes only the rest.

use shardmill_common::{Failure, Result, job::Job, plan::Plan, protocol::Depot};
use shardmill_connectors::{
    Connectors,
    mongo::{Author, Claim, Partial, Published, Recalled},
};

use crate::target::{self, Target};

/// One for each of [`Job::lasts`].
#[derive(Default)]
pub struct Targets(Vec<Sink>);

enum Sink {
    Client,
    Open(Target),
    /// An earlier run has published it.
    Done(Published),
}

fn author_of(output: usize, author: &Author) -> Author {
    Author { output, ..author.clone() }
}

/// What earlier runs have published of each output. The caller releases the claims.
pub async fn recall(
    connectors: &Connectors,
    job: &Job,
    author: &Author,
    claims: &mut Vec<Claim>,
) -> Result<Result<Vec<Option<Published>>, Partial>> {
    let mut records = Vec::new();
    for (number, last) in job.lasts().enumerate() {
        let (mut claim, mut recalled) = (None, Ok(Recalled::Nothing));
        if let Some(output) = &last.output {
            recalled =
                target::recall(connectors, output, author_of(number, author), &mut claim).await;
        }
        claims.extend(claim);
        records.push(match recalled? {
            Recalled::Nothing => None,
            Recalled::Published(published) => {
                job.check_repeats(&published.fingerprint).map(|()| Some(published))?
            }
            Recalled::Partial(partial) => return Ok(Err(partial)),
        });
    }
    Ok(Ok(records))
}

impl Targets {
    /// Checks all that can be known before any work is done. It writes nothing.
    pub async fn open(
        connectors: &Connectors,
        job: &Job,
        plan: &Plan,
        author: &Author,
        earlier: &[Option<Published>],
    ) -> Result<Self> {
        let mut sinks = Vec::new();
        for (number, last) in job.lasts().enumerate() {
            sinks.push(match (earlier.get(number).cloned().flatten(), &last.output) {
                (Some(published), _) => Sink::Done(published),
                (None, None) => Sink::Client,
                (None, Some(output)) => Sink::Open(
                    Target::open(connectors, job, output, plan, author_of(number, author)).await?,
                ),
            });
        }
        let folder = |sink: &Sink| {
            if let Sink::Open(Target::Folder(it)) = sink { Some(it.path()) } else { None }
        };
        let mut folders: Vec<_> = sinks.iter().filter_map(folder).collect();
        folders.sort();
        match folders.windows(2).find(|pair| pair[1].starts_with(&pair[0])) {
            Some(pair) => Err(Failure::settings(format!(
                "two stages write in {}; give each its own folder",
                pair[0].display()
            ))),
            None => Ok(Self(sinks)),
        }
    }

    fn open_ones(&mut self) -> impl Iterator<Item = (usize, &mut Target)> {
        let sinks = self.0.iter_mut().enumerate();
        sinks.filter_map(
            |(number, sink)| {
                if let Sink::Open(target) = sink { Some((number, target)) } else { None }
            },
        )
    }

    pub fn describe(&self) -> String {
        let describe = |sink: &Sink| {
            if let Sink::Open(it) = sink { it.describe() } else { "returned to the client".into() }
        };
        let mut lines: Vec<_> = self.0.iter().map(describe).collect();
        lines.dedup();
        lines.join("\n")
    }

    pub fn take_warnings(&mut self) -> Vec<String> {
        self.open_ones().flat_map(|(_, target)| target.take_warnings()).collect()
    }

    pub async fn prepare(&mut self) -> Result<Vec<Depot>> {
        let mut depots = Vec::new();
        for sink in &mut self.0 {
            depots.push(match sink {
                Sink::Client => Depot::Coordinator,
                Sink::Open(target) => target.prepare().await?,
                Sink::Done(_) => Depot::Nowhere,
            });
        }
        Ok(depots)
    }

    /// Returns the record of another run of this job, if that has published everything meanwhile.
    pub async fn lease(&mut self) -> Result<Option<Published>> {
        let mut sinks: Vec<_> = self.0.iter_mut().collect();
        // In order of name, so that two jobs cannot wait for each other.
        sinks.sort_by_key(|sink| {
            if let Sink::Open(Target::Collection(it)) = sink { Some(it.name()) } else { None }
        });
        for sink in sinks {
            let Sink::Open(target) = sink else { continue };
            if let Some(published) = target.lease().await?
                && let Sink::Open(needless) = std::mem::replace(sink, Sink::Done(published))
            {
                needless.close().await;
            }
        }
        let record = |sink: &Sink| {
            if let Sink::Done(published) = sink { Some(published.clone()) } else { None }
        };
        Ok(self.0.iter().map(record).collect::<Option<Vec<_>>>().and_then(|mut all| all.pop()))
    }

    pub async fn verify(&mut self, documents: &[u64]) -> Result<()> {
        for (number, target) in self.open_ones() {
            target.verify(documents[number]).await?;
        }
        Ok(())
    }

    /// For each output, `staged` has the number of its parts and of its documents. After an `Err`, none is touched.
    pub async fn publish(
        &mut self,
        staged: &[(usize, u64)],
        record: &Published,
    ) -> Result<Option<Partial>> {
        let (mut published, mut documents) = (Vec::new(), 0);
        for (number, target) in self.open_ones() {
            let partial = match target.publish(staged[number].0, record.clone()).await {
                Ok(None) => {
                    published.push(target.name());
                    documents += staged[number].1;
                    continue;
                }
                outcome if published.is_empty() => return outcome,
                Ok(Some(partial)) => partial,
                Err(failure) => Partial { documents: 0, failure },
            };
            let activity = format!(
                "after publishing {}, publishing {}",
                published.join(" and "),
                target.name()
            );
            let failure = Failure::during(partial.failure, activity);
            return Ok(Some(Partial { documents: documents + partial.documents, failure }));
        }
        Ok(None)
    }

    /// Cleans up after a job that has ended. Returns any warnings.
    pub async fn close(self) -> Vec<String> {
        let mut warnings = Vec::new();
        for sink in self.0 {
            if let Sink::Open(target) = sink {
                warnings.extend(target.close().await);
            }
        }
        warnings
    }

    /// Leaves the job to the next coordinator, which stages afresh.
    pub async fn leave(self) {
        for sink in self.0 {
            if let Sink::Open(target) = sink {
                target.leave().await;
            }
        }
    }
}
