//! The splits that one of Hadoop's own input formats has made.
//!
//! Only that format can read them. So the one document of such a split is `{split}`, its number.

use std::collections::BTreeMap;

use async_trait::async_trait;
use bson::{RawArrayBuf, rawdoc};
use serde::{Deserialize, Serialize};
use shardmill_common::{
    Failure, Result, Spec,
    batch::Batch,
    host::Host,
    job::{Input, Output, OutputMode, ParsedInput, ParsedOutput},
    plan::{Location, Plan, PlannedInput, Split},
    settings::{Settings, keys},
    text,
};
use shardmill_connectors::{Connector, ReadOutcome, ReadRequest, Sink, Source};
use tokio::sync::mpsc;

const NAME: &str = "listed splits";

pub struct ListedConnector;

#[derive(Serialize, Deserialize)]
struct ListedSplits {
    splits: Vec<ListedSplit>,
}

#[derive(Serialize, Deserialize)]
struct ListedSplit {
    bytes: u64,
    hosts: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct SplitNumber {
    split: i32,
}

impl Connector for ListedConnector {
    fn name(&self) -> &'static str {
        NAME
    }

    fn parse_input(&self, place: &str, settings: &Settings) -> Result<Option<ParsedInput>> {
        let parse = |text: &str| serde_json::from_str(text).map_err(|error| error.to_string());
        let Some(splits) = settings.optional(&keys::JAVA_SPLITS, parse)? else { return Ok(None) };
        let shown = text::without_secrets(place);
        let input =
            Input { connector: NAME.into(), spec: Spec::new(&ListedSplits { splits })?, shown };
        Ok(Some(ParsedInput {
            identity: input.shown.as_str().into(),
            input,
            requirements: Vec::new(),
        }))
    }

    fn parse_output(&self, _: &str, _: OutputMode, _: &Settings) -> Result<Option<ParsedOutput>> {
        Ok(None)
    }

    fn source(&self, input: &Input, _job_label: &str) -> Result<Box<dyn Source>> {
        Ok(Box::new(input.spec.decode::<ListedSplits>()?))
    }

    fn sink(&self, _output: &Output, _job_label: &str) -> Result<Box<dyn Sink>> {
        Err(Failure::internal("splits were taken for an output"))
    }
}

#[async_trait]
impl Source for ListedSplits {
    async fn plan(&self) -> Result<Plan> {
        let mut plan = Plan { method: "by the job's input format".into(), ..Plan::default() };
        plan.inputs.push(PlannedInput::default());
        let mut locations = BTreeMap::new();
        for (number, ListedSplit { bytes, hosts }) in self.splits.iter().enumerate() {
            // That is what Hadoop says of any file on a disk.
            let mut hosts: Vec<_> = hosts.iter().filter(|host| *host != "localhost").collect();
            hosts.sort();
            let location = *locations
                .entry(hosts)
                .or_insert_with_key(|hosts| plan.locations.push_and_get_key(location(hosts)));
            let spec = Spec::new(&SplitNumber { split: number as i32 })?;
            plan.splits.push(Split { location, bytes: (*bytes).max(1), spec });
        }
        Ok(plan)
    }

    async fn read(
        &self,
        request: ReadRequest,
        batches: mpsc::Sender<Batch>,
    ) -> Result<ReadOutcome> {
        let mut numbers = RawArrayBuf::new();
        for split in request.splits {
            numbers.push(rawdoc! {"split": split.decode::<SplitNumber>()?.split});
        }
        batches.send(numbers.into()).await.map_err(|_| Failure::stopped())?;
        Ok(ReadOutcome::default())
    }
}

fn location(hosts: &[&String]) -> Location {
    if hosts.is_empty() {
        return Location::nowhere("the input format names no host for them");
    }
    Location { hosts: hosts.iter().map(|name| Host::named(name)).collect(), ..Location::default() }
}
