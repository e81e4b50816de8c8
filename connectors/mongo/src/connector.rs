//! Registers MongoDB with the rest of Shardmill.

use shardmill_common::{
    Result, Spec,
    job::{Input, Output, OutputMode, ParsedInput, ParsedOutput, is_uri},
    settings::{Key, Settings, keys},
};
use shardmill_connectors::{CertificateRoot, Connector, Sink, Source};

use crate::{
    clients::Clients,
    gridfs::GridFsSource,
    input::{MongoInputSpec, NAME},
    output::{self, MongoSink},
    source::CollectionSource,
};

/// Takes every URI that no other connector has, so that a mistyped scheme is explained as one.
#[derive(Clone, Default)]
pub struct MongoConnector {
    clients: Clients,
}

impl MongoConnector {
    /// One whose jobs may name only the certificates and keys under `root`.
    pub fn with_certificates_under(root: CertificateRoot) -> Self {
        Self { clients: Clients::with_certificates_under(root) }
    }
}

impl Connector for MongoConnector {
    fn name(&self) -> &'static str {
        NAME
    }

    fn access_keys(&self) -> &'static [Key] {
        &[keys::MONGOS_HOSTS, keys::AUTH, keys::DIRECT_AUTH]
    }

    fn parse_input(&self, place: &str, settings: &Settings) -> Result<Option<ParsedInput>> {
        if !is_uri(place) {
            return Ok(None);
        }
        let spec = MongoInputSpec::parse(place, settings)?;
        let input = Input {
            connector: NAME.into(),
            spec: Spec::new(&spec)?,
            shown: spec.uri().to_string(),
        };
        Ok(Some(ParsedInput { input, identity: spec.identity().into(), requirements: Vec::new() }))
    }

    fn parse_output(
        &self,
        place: &str,
        mode: OutputMode,
        settings: &Settings,
    ) -> Result<Option<ParsedOutput>> {
        if !is_uri(place) {
            return Ok(None);
        }
        output::parse(place, mode, settings).map(Some)
    }

    fn source(&self, input: &Input, job_label: &str) -> Result<Box<dyn Source>> {
        let spec: MongoInputSpec = input.spec.decode()?;
        let clients =
            self.clients.commenting(job_label).waiting_at_most(spec.collection().time_limit);
        Ok(match spec {
            MongoInputSpec::Collection(input) => Box::new(CollectionSource::new(clients, *input)),
            MongoInputSpec::GridFs(input) => Box::new(GridFsSource::new(clients, *input)),
        })
    }

    fn sink(&self, output: &Output, job_label: &str) -> Result<Box<dyn Sink>> {
        Ok(Box::new(MongoSink::new(self.clients.commenting(job_label), output)?))
    }
}
