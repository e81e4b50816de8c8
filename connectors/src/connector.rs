//! One kind of store.

use shardmill_common::{
    Result,
    capability::Capabilities,
    job::{Input, Output, OutputMode, ParsedInput, ParsedOutput},
    settings::{Key, Settings},
};

use crate::{sink::Sink, source::Source};

/// Turns the places that users name into inputs and outputs, and opens those.
///
/// One value serves every job of its process, so it is where connections are pooled. None of its
/// methods connects to anything or reads a file, and parsing gives the same answer in every
/// process.
///
/// The coordinator and every worker of a job need a connector of the same name. They tell each
/// other everything through [`Spec`](shardmill_common::Spec)s, which nothing else reads.
pub trait Connector: Send + Sync {
    /// What it puts in [`Input::connector`] and [`Output::connector`].
    fn name(&self) -> &'static str;

    /// Its settings, other than those in the common table. In a job that uses it, they are kept
    /// from job code, and count in the fingerprint only through the identities that parsing gives.
    fn keys(&self) -> &'static [Key] {
        &[]
    }

    /// Those of its settings that choose what is read. One that would have no effect is refused.
    fn narrowing_keys(&self) -> &'static [Key] {
        &[]
    }

    /// The settings with which a job would bring a login, or choose where one goes. They are refused
    /// with a named connection.
    fn access_keys(&self) -> &'static [Key] {
        &[]
    }

    /// Sets the job's input or output, if it has none and the connector's own settings name one.
    fn add_implied_places(&self, _settings: &mut Settings) -> Result<()> {
        Ok(())
    }

    /// Adds what this process offers towards the requirements that parsing gives.
    fn add_capabilities(&self, _capabilities: &mut Capabilities) {}

    /// `None` if `place` is not its own. An error must not show a password that `place` may hold.
    fn parse_input(&self, place: &str, settings: &Settings) -> Result<Option<ParsedInput>>;

    /// The same for an output. It must refuse a `mode` that its sink cannot keep.
    fn parse_output(
        &self,
        place: &str,
        mode: OutputMode,
        settings: &Settings,
    ) -> Result<Option<ParsedOutput>>;

    /// `job_label` should mark the source's operations in the store's logs, if it has any.
    fn source(&self, input: &Input, job_label: &str) -> Result<Box<dyn Source>>;

    /// `job_label` should mark the sink's operations likewise.
    fn sink(&self, output: &Output, job_label: &str) -> Result<Box<dyn Sink>>;
}
