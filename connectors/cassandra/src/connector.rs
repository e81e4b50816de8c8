//! Registers Cassandra with the rest of Shardmill.

use shardmill_common::{
    Result, Spec,
    job::{Input, Output, OutputMode, ParsedInput, ParsedOutput},
    settings::{Key, Settings},
};
use shardmill_connectors::{CertificateRoot, Connector, Sink, Source};

use crate::{
    endpoint::{self, is_cassandra},
    read::{TableInput, TableSource},
    sessions::Sessions,
    settings::{self, INPUT_KEYS, OUTPUT_KEYS},
    write::{TableOutput, TableSink},
};

const NAME: &str = "cassandra";

#[derive(Clone, Default)]
pub struct CassandraConnector {
    sessions: Sessions,
}

impl CassandraConnector {
    /// One whose jobs may name only the certificates and keys under `root`.
    pub fn with_certificates_under(root: CertificateRoot) -> Self {
        Self { sessions: Sessions::with_certificates_under(root) }
    }
}

impl Connector for CassandraConnector {
    fn name(&self) -> &'static str {
        NAME
    }

    fn keys(&self) -> &'static [Key] {
        settings::ALL
    }

    fn narrowing_keys(&self) -> &'static [Key] {
        &[settings::COLUMNS, settings::FILTER, settings::SELECT]
    }

    fn access_keys(&self) -> &'static [Key] {
        settings::ACCESS
    }

    fn add_implied_places(&self, settings: &mut Settings) -> Result<()> {
        endpoint::add_implied_place(&INPUT_KEYS, settings)?;
        endpoint::add_implied_place(&OUTPUT_KEYS, settings)
    }

    fn parse_input(&self, place: &str, settings: &Settings) -> Result<Option<ParsedInput>> {
        if !is_cassandra(place) {
            return Ok(None);
        }
        let spec = TableInput::parse(place, settings)?;
        let input = Input {
            connector: NAME.into(),
            spec: Spec::new(&spec)?,
            shown: spec.place.to_string(),
        };
        Ok(Some(ParsedInput { input, identity: spec.identity().into(), requirements: Vec::new() }))
    }

    fn parse_output(
        &self,
        place: &str,
        mode: OutputMode,
        settings: &Settings,
    ) -> Result<Option<ParsedOutput>> {
        if !is_cassandra(place) {
            return Ok(None);
        }
        let spec = TableOutput::parse(place, mode.mode, settings)?;
        let output = Output {
            connector: NAME.into(),
            spec: Spec::new(&spec)?,
            shown: spec.place.to_string(),
            mode: mode.mode,
        };
        Ok(Some(ParsedOutput { output, identity: spec.identity(), requirements: Vec::new() }))
    }

    fn source(&self, input: &Input, _job_label: &str) -> Result<Box<dyn Source>> {
        Ok(Box::new(TableSource { sessions: self.sessions.clone(), input: input.spec.decode()? }))
    }

    fn sink(&self, output: &Output, _job_label: &str) -> Result<Box<dyn Sink>> {
        Ok(Box::new(TableSink { sessions: self.sessions.clone(), output: output.spec.decode()? }))
    }
}
