//! Writing a result so that the target has all of it or, short of a refusal part-way, none.
//!
//! Workers fill a staging collection beside the target ([`Stager`]). The job then takes the target's
//! lease, checks that the target can take everything staged, and records its decision in the journal.
//! From there the result only rolls forward, in this process or in the next that wants the target.

#[path = "lag.rs"]
mod brake;
mod checks;
mod claim;
mod definition;
mod journal;
mod lease;
mod leftovers;
mod privileges;
mod publish;
mod recall;
mod stager;
mod staging;
mod statements;
mod updates;

pub use brake::{Brake, LagWatch};
pub use claim::{Claim, Published};
use definition::{Definition, Layout};
pub use journal::Author;
use lease::{Decision, Lease};
pub use recall::{Recalled, recall};
use shardmill_common::{
    Failure, Result,
    job::{Mode, MongoOutput},
    key::Collation,
    plan::{Plan, Source, Staging},
};
pub use stager::{Stager, check_id, stored_values};
pub use updates::write_staged_update;

use super::{
    catalog::Kind,
    clients::Clients,
    connection::{Connection, Deployment},
    error::retrying,
};

/// The collection that a job writes, from planning to publishing.
pub struct Target {
    connection: Connection,
    deployment: Deployment,
    output: MongoOutput,
    author: Author,
    /// `None` while the target does not exist.
    definition: Option<Definition>,
    /// For a target that mode `reduce` creates, so that the next job finds its keys as this one groups them.
    new_collation: Option<bson::Document>,
    claim: Option<Claim>,
    staging: Option<Staging>,
    lease: Option<Lease>,
    decision: Option<Decision>,
    /// The journal may hold this job's decision, so its staging must stay.
    is_decided: bool,
    /// Other jobs had staging when this one began. They may have been dead, with claims that had yet to run out.
    has_neighbours: bool,
    pub warnings: Vec<String>,
}

/// Publishing that stopped part-way. The journal asks for the rest to be published.
#[derive(Debug)]
pub struct Partial {
    /// How many of the results the target is known to have.
    pub documents: u64,
    pub failure: Failure,
}

impl Partial {
    fn new(connection: &Connection, decision: &Decision, documents: u64, failure: Failure) -> Self {
        let progress =
            format!("publishing stopped after {documents} of {} results", decision.documents);
        Self {
            documents,
            failure: failure.during(progress).advise(how_to_finish(connection, decision)),
        }
    }
}

impl Target {
    /// Checks all that can be known about the target before any work is done. It writes nothing.
    ///
    /// `spare_routers` belong to the target's cluster, and keep the job going if those of its URI stop.
    pub async fn open(
        clients: &Clients,
        output: &MongoOutput,
        author: Author,
        plan: &Plan,
        spare_routers: &[&str],
    ) -> Result<Self> {
        let uri = output.uri.with_spare_hosts(spare_routers.iter().copied());
        let connection = clients.database(&uri).await?;
        let deployment = connection.deployment().await?;
        privileges::check(&connection, output).await?;
        let definition = Definition::read(&connection, &deployment, &output.uri.collection).await?;
        check_target(output, definition.as_ref(), plan)?;
        let mut warnings = Vec::new();
        if definition.as_ref().is_some_and(|definition| matches!(definition.layout, Layout::Hidden))
        {
            warnings.push(format!(
                "results are not checked against the shard key of {}, which the login may not read; \
                 grant it {{role: \"read\", db: \"config\"}}",
                output.uri.namespace()
            ));
        }
        Ok(Self {
            connection,
            deployment,
            output: output.clone(),
            author,
            new_collation: plan
                .inherited
                .collation
                .clone()
                .filter(|_| definition.is_none() && output.mode == Mode::Reduce),
            definition,
            claim: None,
            staging: None,
            lease: None,
            decision: None,
            is_decided: false,
            has_neighbours: false,
            warnings,
        })
    }

    pub fn name(&self) -> String {
        self.output.uri.namespace()
    }

    /// What publishing will do, in words.
    pub fn describe(&self) -> String {
        let action = match self.output.mode {
            Mode::Update => "each result is an update, and is applied once",
            _ if self.definition.is_none() => "created by renaming the staged result",
            Mode::Replace => "replaced by renaming the staged result",
            Mode::Merge => "results are upserted by _id; its other documents stay",
            Mode::Insert => "results are inserted; an _id that it already has fails the job",
            Mode::Reduce => "results are reduced with its values, then upserted",
            Mode::Set => "the fields of each result are set on the document with its _id",
        };
        format!("{} ({}): {action}", self.output.uri, self.output.mode.word())
    }

    /// Creates an empty staging collection, in place of any earlier one of this job, and drops those of dead jobs.
    pub async fn prepare(&mut self) -> Result<Staging> {
        self.claim = Some(Claim::take(&self.connection, &self.output, &self.author).await?);
        let name = staging::name(&self.author);
        let (connection, definition) = (&self.connection, self.definition.as_ref());
        let (mode, collation) = (self.output.mode, self.new_collation.as_ref());
        let creating = retrying(|| staging::create(connection, &name, definition, mode, collation));
        let (created, has_neighbours) = tokio::join!(creating, self.clear_leftovers());
        let (staging, warning) = created?;
        self.has_neighbours = has_neighbours;
        self.warnings.extend(warning);
        Ok(self.staging.insert(staging).clone())
    }

    async fn clear_leftovers(&self) -> bool {
        leftovers::clear(&self.connection, &self.author.holder()).await.unwrap_or_else(|error| {
            tracing::warn!(error = %error.failure, "could not drop the staging of dead jobs");
            true
        })
    }

    /// Waits for the target's lease, and finishes whatever a dead job had decided to publish.
    /// Then it is certain whether another run of this job has published.
    pub async fn lease(&mut self) -> Result<Option<Published>> {
        let (lease, unfinished) = Lease::take(&self.connection, &self.output, &self.author).await?;
        let lease = self.lease.insert(lease);
        if let Some(decision) = unfinished {
            let Decision { run, target, .. } = &decision;
            publish::roll_forward(&self.connection, &self.deployment, lease, &decision, true)
                .await
                .map_err(|error| {
                    let failure = error
                        .failure
                        .during(format_args!("finishing the interrupted publishing of job {run}"));
                    failure.advise(how_to_finish(&self.connection, &decision))
                })?;
            self.warnings.push(format!(
                "job {run} was interrupted while publishing to {target}, and was finished first"
            ));
        }
        self.claim.as_ref().ok_or_else(claim::displaced)?.published().await
    }

    /// Checks that staging holds exactly `documents` results, and that the target can take them all.
    pub async fn verify(&mut self, documents: u64) -> Result<()> {
        let (connection, output) = (&self.connection, &self.output);
        let staging =
            self.staging.as_ref().ok_or_else(|| Failure::internal("nothing was staged"))?;
        if !self.lease.as_ref().ok_or_else(claim::displaced)?.is_held().await? {
            return Err(claim::displaced());
        }
        let current =
            retrying(|| Definition::read(connection, &self.deployment, &output.uri.collection))
                .await?;
        let rules = |definition: &Option<Definition>| {
            definition.as_ref().map(Definition::rules).unwrap_or_default()
        };
        if rules(&current) != rules(&self.definition)
            || (current.is_none() && output.mode == Mode::Set)
        {
            let target = output.uri.namespace();
            return Err(Failure::data(format!(
                "{target} was dropped, or its options, unique indexes or shard key changed, during the job; run the job again"
            )));
        }
        self.definition = current;
        if !output.indexes.is_empty() {
            // Staging first, so that results which break a unique index leave the target as it is.
            let is_kept = self.definition.is_some() && output.mode != Mode::Replace;
            let holds_documents = !matches!(output.mode, Mode::Set | Mode::Update);
            let staged = holds_documents.then_some(&staging.collection);
            for name in staged
                .into_iter()
                .chain((is_kept || !holds_documents).then_some(&output.uri.collection))
            {
                let create = bson::doc! {"createIndexes": name, "indexes": &output.indexes};
                retrying(|| connection.write(create.clone())).await?;
            }
            self.definition =
                retrying(|| Definition::read(connection, &self.deployment, &output.uri.collection))
                    .await?;
        }
        let current = &self.definition;
        retrying(|| checks::verify(connection, output, staging, current.as_ref(), documents))
            .await?;
        if let Some(definition) = current.as_ref().filter(|_| output.mode == Mode::Replace) {
            retrying(|| {
                staging::add_indexes(connection, &staging.collection, definition.indexes.iter())
            })
            .await?;
        }
        self.decision =
            Some(Decision::new(self.author.run(), output, staging, current.as_ref(), documents));
        Ok(())
    }

    /// Records the decision, then carries it out. After an `Err`, the target is untouched.
    pub async fn publish(&mut self, record: Published) -> Result<Option<Partial>> {
        let (Some(lease), Some(decision)) = (&mut self.lease, &mut self.decision) else {
            return Err(Failure::internal("publishing began before the checks"));
        };
        decision.record = self.author.may_run_again().then_some(record);
        self.is_decided = true;
        let published = match lease.decide(decision).await {
            Ok(()) => {
                publish::roll_forward(&self.connection, &self.deployment, lease, decision, false)
                    .await
            }
            Err(error) => Err(error),
        };
        match published {
            Ok(unmatched) => {
                if unmatched > 0 {
                    self.warnings.push(format!(
                        "{unmatched} results were not set, because no document has their _id"
                    ));
                }
                Ok(None)
            }
            // A refusal is certain to have changed nothing more, where a lost connection is not.
            Err(error) if !error.is_passing() && lease.written == 0 && lease.withdraw().await => {
                self.is_decided = false;
                Err(error.failure)
            }
            Err(error) if lease.written == decision.documents && lease.written > 0 => {
                self.warnings.push(format!(
                    "the next job that writes to the target must tidy its journal: {}",
                    error.failure
                ));
                Ok(None)
            }
            Err(error) => {
                Ok(Some(Partial::new(&self.connection, decision, lease.written, error.failure)))
            }
        }
    }

    /// Gives up the lease and the claim, and drops staging unless the journal still needs it. Returns any warnings.
    pub async fn close(mut self) -> Vec<String> {
        let Some(claim) = self.claim.take() else { return self.warnings };
        if !self.is_decided {
            let name = staging::name(&self.author);
            if let Err(error) = retrying(|| staging::discard(&self.connection, &name)).await {
                self.warnings.push(format!(
                    "{} could not be dropped: {}",
                    self.connection.namespace(&name),
                    error.failure
                ));
            }
        }
        if self.has_neighbours {
            self.clear_leftovers().await;
        }
        let warnings = std::mem::take(&mut self.warnings);
        tokio::join!(claim.release(), self.leave());
        warnings
    }

    /// Gives up only the lease, so that another coordinator can go on with the job at once.
    pub async fn leave(self) {
        if let Some(lease) = self.lease {
            lease.release().await;
        }
    }
}

fn how_to_finish(connection: &Connection, Decision { target, staging, .. }: &Decision) -> String {
    format!(
        "once the cause is removed, the next job that writes to {target} publishes the rest before its own result, \
         and a repeat of this one with the same --id does only that; \
         to abandon the rest, delete {{_id: {target:?}}} from {} and drop {}",
        connection.namespace(journal::COLLECTION),
        connection.namespace(&staging.collection),
    )
}

fn check_target(output: &MongoOutput, definition: Option<&Definition>, plan: &Plan) -> Result<()> {
    let target = output.uri.namespace();
    let refuse =
        |problem: &str| Err(Failure::settings(format!("cannot write to {target}: {problem}")));
    let is_internal =
        ["system.", "shardmill."].iter().any(|prefix| output.uri.collection.starts_with(prefix));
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
    let is_it = |source: &Source| matches!(source, Source::Mongo(source) if source.uuid == definition.collection.uuid);
    let is_the_input = plan.sources.iter().any(is_it);
    let parse = |collation: Option<&bson::Document>| Collation::parse(collation?).ok()?;
    let of_keys = parse(plan.inherited.collation.as_ref());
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
        Kind::Plain
            if output.mode == Mode::Reduce
                && of_keys.is_some()
                && of_keys != parse(definition.collection.collation()) =>
        {
            refuse(
                "mode reduce needs it to have the collation that the job's keys have; see mongo.input.collation",
            )
        }
        Kind::Plain if output.mode == Mode::Replace => {
            definition.obstacle_to_replacing().map_or(Ok(()), refuse)
        }
        Kind::Plain => Ok(()),
    }
}
