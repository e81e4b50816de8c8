//! The connector for every place that is not a URI, and for those in S3.

use shardmill_common::{
    Result,
    capability::Capabilities,
    job::{Input, Output, OutputMode, ParsedInput, ParsedOutput, is_uri},
    settings::Settings,
    uri::is_in_bucket,
};
use shardmill_connectors::{Connector, Sink, Source};

use crate::{
    access::FileAccess,
    input, output,
    settings::{FILE_ROOT, NAME},
    sink::FileSink,
    source::FileSource,
};

pub struct FilesConnector {
    access: FileAccess,
}

impl FilesConnector {
    pub fn new(access: FileAccess) -> Self {
        Self { access }
    }
}

impl Connector for FilesConnector {
    fn name(&self) -> &'static str {
        NAME
    }

    fn add_capabilities(&self, capabilities: &mut Capabilities) {
        if !matches!(self.access, FileAccess::None) {
            capabilities.add(FILE_ROOT, []);
        }
    }

    fn parse_input(&self, place: &str, settings: &Settings) -> Result<Option<ParsedInput>> {
        if is_uri(place) && !is_in_bucket(place) {
            return Ok(None);
        }
        input::parse(place, settings).map(Some)
    }

    fn parse_output(
        &self,
        place: &str,
        mode: OutputMode,
        settings: &Settings,
    ) -> Result<Option<ParsedOutput>> {
        if is_uri(place) && !is_in_bucket(place) {
            return Ok(None);
        }
        output::parse(place, mode.mode, settings).map(Some)
    }

    fn source(&self, input: &Input, _job_label: &str) -> Result<Box<dyn Source>> {
        Ok(Box::new(FileSource { access: self.access.clone(), input: input.spec.decode()? }))
    }

    fn sink(&self, output: &Output, _job_label: &str) -> Result<Box<dyn Sink>> {
        Ok(Box::new(FileSink { access: self.access.clone(), output: output.spec.decode()? }))
    }
}
