//! The connectors that a process has.

use std::sync::Arc;

use shardmill_common::{
    Failure, Result,
    capability::{self, Capabilities},
    ids::TaskId,
    job::{
        Destination, Input, Job, Output, OutputMode, ParsedInput, ParsedOutput, PlaceKeys,
        PlaceParser, Shape,
    },
    plan::Plan,
    settings::{Key, Settings, keys},
};

use crate::{
    connector::Connector,
    encoder::ResultEncoder,
    incremental,
    planning::{self, Sources},
    sink::Sink,
    source::{InputNotes, Source},
};

/// Clones share the connectors, and so their connections. The default has none.
#[derive(Clone, Default)]
pub struct Connectors {
    /// In order of precedence.
    connectors: Vec<Arc<dyn Connector>>,
}

impl Connectors {
    /// Adds a connector, which is offered each place before those that were there already, and
    /// replaces one of the same name.
    #[must_use]
    pub fn with(self, connector: impl Connector + 'static) -> Self {
        self.overridden_by(&Self { connectors: vec![Arc::new(connector)] })
    }

    /// Adds all of `others` in the same way.
    #[must_use]
    pub fn overridden_by(mut self, others: &Self) -> Self {
        self.connectors.retain(|own| others.find(own.name()).is_err());
        self.connectors.splice(..0, others.connectors.iter().cloned());
        self
    }

    /// Adds what a worker with these connectors offers.
    pub fn add_capabilities(&self, capabilities: &mut Capabilities) {
        for connector in &self.connectors {
            capabilities.add(capability::CONNECTOR, [connector.name().to_owned()]);
            connector.add_capabilities(capabilities);
        }
    }

    pub fn source(&self, input: &Input, job_label: &str) -> Result<Arc<dyn Source>> {
        Ok(self.find(&input.connector)?.source(input, job_label)?.into())
    }

    pub fn sink(&self, output: &Output, job_label: &str) -> Result<Arc<dyn Sink>> {
        Ok(self.find(&output.connector)?.sink(output, job_label)?.into())
    }

    /// See [`Connector::access_keys`].
    pub fn access_keys(&self, connector: &str) -> &'static [Key] {
        self.find(connector).map_or(&[], Connector::access_keys)
    }

    /// For the results that `task` gives to `destination`.
    pub fn encoder(
        &self,
        destination: &Destination,
        shape: Shape,
        task: TaskId,
    ) -> Result<ResultEncoder> {
        // Encoding reaches no store, so it needs no label.
        let sink = destination.output().map(|output| self.sink(output, "")).transpose()?;
        Ok(ResultEncoder::new(sink, shape, task))
    }

    /// Cuts all of a job's inputs into splits.
    pub async fn plan(&self, job: &Job, job_label: &str) -> Result<Plan> {
        let sources = self.sources(job, job_label)?;
        match job.options.incremental {
            Some(_) => incremental::plan_build(job, &sources).await,
            None => planning::plan(job, &sources).await,
        }
    }

    /// Finds out what an incremental job must know of its inputs in order to refresh its target.
    pub async fn plan_refresh(&self, job: &Job, job_label: &str) -> Result<Plan> {
        for output in job.outputs() {
            self.sink(output, job_label)?.as_stateful()?;
        }
        incremental::plan_refresh(job, &self.sources(job, job_label)?).await
    }

    /// What all of a job's inputs have to say in `explain`, if reading them takes `read_seconds`.
    pub fn explain(&self, job: &Job, plan: &Plan, read_seconds: u64) -> Result<InputNotes> {
        // Explaining reaches no store, so it needs no label.
        planning::explain(job, plan, &self.sources(job, "")?, read_seconds)
    }

    fn sources(&self, job: &Job, job_label: &str) -> Result<Sources> {
        job.inputs.iter().map(|input| self.source(input, job_label)).collect()
    }

    fn find(&self, name: &str) -> Result<&dyn Connector> {
        match self.connectors.iter().find(|connector| connector.name() == name) {
            Some(connector) => Ok(connector.as_ref()),
            None => Err(Failure::settings(format!("this process has no connector {name:?}"))),
        }
    }

    /// It does not show the place, which may be a mistyped URI with a password in it.
    fn unknown_place(&self, key: &Key) -> Failure {
        let names: Vec<_> = self.connectors.iter().map(|connector| connector.name()).collect();
        let known = names.join(", ");
        Failure::settings(format!("no connector takes this place (known: {known})"))
            .during(key.name)
    }
}

impl PlaceParser for Connectors {
    fn place_keys(&self, connector: &str) -> PlaceKeys {
        let Ok(connector) = self.find(connector) else { return PlaceKeys::default() };
        PlaceKeys {
            all: connector.keys().iter().collect(),
            narrowing: connector.narrowing_keys().iter().collect(),
        }
    }

    fn add_implied_places(&self, settings: &mut Settings) -> Result<()> {
        self.connectors.iter().try_for_each(|connector| connector.add_implied_places(settings))
    }

    fn parse_input(&self, place: &str, settings: &Settings) -> Result<ParsedInput> {
        for connector in &self.connectors {
            if let Some(input) = connector.parse_input(place, settings)? {
                return Ok(input);
            }
        }
        Err(self.unknown_place(&keys::INPUT))
    }

    fn parse_output(
        &self,
        place: &str,
        mode: OutputMode,
        settings: &Settings,
    ) -> Result<ParsedOutput> {
        for connector in &self.connectors {
            if let Some(output) = connector.parse_output(place, mode, settings)? {
                return Ok(output);
            }
        }
        Err(self.unknown_place(&keys::OUTPUT))
    }
}
