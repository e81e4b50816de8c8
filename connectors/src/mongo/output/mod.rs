//! Writing a result so that the target has all of it or, short of a refusal part-way, none.
//!
//! Workers fill a staging collection beside the target ([`Stager`]). The job then takes the target's
//! lease, checks that the target can take everything staged, and records its decision in the journal.
//! From there the result only rolls forward, in this process or in the next that wants the target.

mod checks;
mod definition;
mod journal;
mod privileges;
mod publish;
mod stager;
mod staging;
mod statements;

use definition::Definition;
use journal::{Decision, Lease};
use shardmill_common::{
    Failure, Result,
    ids::JobId,
    job::{Mode, Output},
    plan::{Route, Source, Staging},
};
pub use stager::{Stager, check_id, stored_values};
use tokio_util::sync::CancellationToken;

use super::{
    catalog::Kind,
    clients::{Clients, Login},
    connection::{Connection, Deployment},
    error::retrying,
};

/// The collection that a job writes, from planning to publishing.
pub struct Target {
    connection: Connection,
    deployment: Deployment,
    output: Output,
    job: JobId,
    /// `None` while the target does not exist.
    definition: Option<Definition>,
    staging: Option<Staging>,
    lease: Option<Lease>,
    decision: Option<Decision>,
    /// The journal may hold this job's decision, so its staging must stay.
    is_decided: bool,
    warnings: Vec<String>,
}

/// Publishing that stopped part-way. The journal asks for the rest to be published.
#[derive(Debug)]
pub struct Partial {
    /// How many of the results the target is known to have.
    pub documents: u64,
    pub failure: Failure,
}

impl Target {
    /// Checks all that can be known about the target before any work is done. It writes nothing.
    pub async fn open(clients: &Clients, output: &Output, job: JobId, source: &Source) -> Result<Self> {
        let connection = clients.connect(&output.uri, Login::Own, &Route::Uri).await?;
        let deployment = connection.deployment().await?;
        if connection.write_concern.w == Some(0.into()) {
            return Err(Failure::settings("mongo.output.uri: with w=0 no write is confirmed; use w=1 or w=majority"));
        }
        privileges::check(&connection, output).await?;
        let definition = Definition::read(&connection, &deployment, &output.uri.collection).await?;
        check_target(output, definition.as_ref(), source)?;
        let (output, warnings) = (output.clone(), Vec::new());
        Ok(Self {
            connection,
            deployment,
            output,
            job,
            definition,
            staging: None,
            lease: None,
            decision: None,
            is_decided: false,
            warnings,
        })
    }

    /// What publishing will do, in words.
    pub fn describe(&self) -> String {
        let action = match self.output.mode {
            _ if self.definition.is_none() => "created by renaming the staged result",
            Mode::Replace => "replaced by renaming the staged result",
            Mode::Merge => "results are upserted by _id; its other documents stay",
            Mode::Insert => "results are inserted; an _id that it already has fails the job",
            Mode::Reduce => "results are reduced with its values, then upserted",
            Mode::Set => "the fields of each result are set on the document with its _id",
        };
        format!("{} ({}): {action}", self.output.uri, self.output.mode.word())
    }

    /// Creates an empty staging collection, in place of any earlier one of this job.
    pub async fn prepare(&mut self) -> Result<Staging> {
        let name = staging::name(self.job);
        let (connection, definition) = (&self.connection, self.definition.as_ref());
        let (staging, warning) = retrying(|| staging::create(connection, &name, definition, self.output.mode)).await?;
        self.warnings.extend(warning);
        Ok(self.staging.insert(staging).clone())
    }

    /// Waits for the target's lease, and finishes whatever a dead job had decided to publish.
    pub async fn lease(&mut self, stop: &CancellationToken) -> Result<()> {
        let name = &self.output.uri.collection;
        let (lease, unfinished) = Lease::take(&self.connection, name, self.job, self.output.lease_wait, stop).await?;
        let lease = self.lease.insert(lease);
        if let Some(decision) = unfinished {
            let earlier = &decision.job;
            publish::roll_forward(&self.connection, &self.deployment, lease, &decision).await.map_err(|error| {
                let failure =
                    error.failure.during(format_args!("finishing the interrupted publishing of job {earlier}"));
                failure.advise(how_to_finish(&self.connection, name, &decision))
            })?;
            self.warnings
                .push(format!("job {earlier} was interrupted while publishing to {name}, and was finished first"));
        }
        Ok(())
    }

    /// Checks that staging holds exactly `documents` results, and that the target can take them all.
    pub async fn verify(&mut self, documents: u64) -> Result<()> {
        let (connection, output) = (&self.connection, &self.output);
        let staging = self.staging.as_ref().ok_or_else(|| Failure::internal("nothing was staged"))?;
        let current = retrying(|| Definition::read(connection, &self.deployment, &output.uri.collection)).await?;
        let rules = |definition: &Option<Definition>| definition.as_ref().map(Definition::rules).unwrap_or_default();
        if rules(&current) != rules(&self.definition) || (current.is_none() && output.mode == Mode::Set) {
            let target = output.uri.namespace();
            return Err(Failure::data(format!(
                "{target} was dropped, or its options, unique indexes or shard key changed, during the job; run the job again"
            )));
        }
        retrying(|| checks::verify(connection, output, staging, current.as_ref(), documents)).await?;
        if let Some(definition) = current.as_ref().filter(|_| output.mode == Mode::Replace) {
            retrying(|| staging::add_indexes(connection, &staging.collection, definition.indexes.iter())).await?;
        }
        self.decision = Some(Decision::new(self.job, output, staging, current.as_ref(), documents));
        Ok(())
    }

    /// Records the decision, then carries it out. After an `Err`, the target is untouched.
    pub async fn publish(&mut self) -> Result<Option<Partial>> {
        let (Some(lease), Some(decision)) = (&mut self.lease, &self.decision) else {
            return Err(Failure::internal("publishing began before the checks"));
        };
        self.is_decided = true;
        let published = match lease.decide(decision).await {
            Ok(()) => publish::roll_forward(&self.connection, &self.deployment, lease, decision).await,
            Err(error) => Err(error),
        };
        match published {
            Ok(unmatched) => {
                if unmatched > 0 {
                    self.warnings.push(format!("{unmatched} results were not set, because no document has their _id"));
                }
                Ok(None)
            }
            // A refusal is certain to have changed nothing more, where a lost connection is not.
            Err(error) if !error.is_passing() && lease.written == 0 && lease.withdraw().await => {
                self.is_decided = false;
                Err(error.failure)
            }
            Err(error) => {
                let progress = format!("publishing stopped after {} of {} results", lease.written, decision.documents);
                let advice = how_to_finish(&self.connection, &self.output.uri.collection, decision);
                Ok(Some(Partial { documents: lease.written, failure: error.failure.during(progress).advise(advice) }))
            }
        }
    }

    /// Gives up the lease, and drops staging unless the journal still needs it. Returns any warnings.
    pub async fn close(mut self) -> Vec<String> {
        if !self.is_decided {
            let name = staging::name(self.job);
            if let Err(error) = retrying(|| staging::discard(&self.connection, &name)).await {
                self.warnings.push(format!(
                    "{} could not be dropped: {}",
                    self.connection.namespace(&name),
                    error.failure
                ));
            }
        }
        if let Some(lease) = self.lease {
            lease.release().await;
        }
        self.warnings
    }
}

fn how_to_finish(connection: &Connection, target: &str, decision: &Decision) -> String {
    format!(
        "once the cause is removed, the next job that writes to {target} publishes the rest before its own result; \
         to abandon the rest, delete {{_id: {target:?}}} from {} and drop {}",
        connection.namespace(journal::COLLECTION),
        connection.namespace(&decision.staging.collection),
    )
}

fn check_target(output: &Output, definition: Option<&Definition>, source: &Source) -> Result<()> {
    let target = output.uri.namespace();
    let refuse = |problem: &str| Err(Failure::settings(format!("cannot write to {target}: {problem}")));
    let is_internal = ["system.", "shardmill."].iter().any(|prefix| output.uri.collection.starts_with(prefix));
    if is_internal || ["admin", "config", "local"].contains(&output.uri.database.as_str()) {
        return refuse("that name belongs to MongoDB or to Shardmill");
    }
    let Some(definition) = definition else {
        return if output.mode == Mode::Set {
            refuse("it does not exist, and mode set inserts nothing")
        } else {
            Ok(())
        };
    };
    let is_the_input = matches!(source, Source::Mongo(source) if source.uuid == definition.collection.uuid);
    match definition.collection.kind {
        Kind::View { .. } => refuse("it is a view; write to a collection"),
        Kind::TimeSeries { .. } => {
            refuse("a time series cannot be written all at once; write to an ordinary collection")
        }
        Kind::Plain if definition.collection.is_capped() => {
            refuse("a capped collection would drop results; write to an ordinary collection")
        }
        Kind::Plain if is_the_input && !output.mode_is_named => refuse(
            "it is also the input, so say what should happen to it in mongo.output.mode; `set` changes fields in place",
        ),
        Kind::Plain if output.mode == Mode::Replace => definition.obstacle_to_replacing().map_or(Ok(()), refuse),
        Kind::Plain => Ok(()),
    }
}
