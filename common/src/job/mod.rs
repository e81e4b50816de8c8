//! A job with its settings parsed and checked against each other.

mod code;
mod format;
mod graph;
mod hadoop;
mod input;
mod output;
mod pipeline;
#[path = "../../../languages/streaming/src/code.rs"]
mod programs;
#[path = "../../../languages/python/src/code.rs"]
mod python;

use std::{collections::BTreeMap, time::Duration};

use bson::{Bson, Document, doc};
pub use code::{Code, PigPart};
pub use format::Format;
pub use graph::{Feed, Join, Method, Node, Origin, Side, Sort};
pub use input::{
    FileInput, GridFsInput, Input, MongoInput, Records, is_uri, one_path_a_line, places,
};
pub use output::{FolderOutput, Mode, MongoOutput, Output, Shape};
pub use pipeline::KEYED;
pub use programs::{Framing, Program, Programs};
pub use python::{Functions as PythonFunctions, Python};
use serde::{Deserialize, Serialize};

use crate::{
    Failure, Result,
    ids::JobId,
    script,
    settings::{Settings, keys, stages, values},
};

/// Every map output has an index entry, and at least one block, for each reducer.
pub const MAX_REDUCERS: u64 = 4096;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    /// Given by the user, so that the job happens once.
    pub name: Option<String>,
    pub title: Option<String>,
    /// Of a pipeline, those of all its stages. A stage that reads only other stages has none.
    pub inputs: Vec<Input>,
    /// Empty unless it is a pipeline, which has no code or output of its own. Workers are sent only a stage's job.
    #[serde(skip)]
    pub stages: Vec<Node>,
    /// How keys compare text, if the job says.
    pub collation: Option<Document>,
    pub code: Code,
    pub combine: Combine,
    pub shortcuts: bool,
    /// Only workers that have this label run it.
    pub worker_label: Option<String>,
    pub reducers: Option<u64>,
    pub map_attempts: u64,
    pub reduce_attempts: u64,
    pub task_timeout: Option<Duration>,
    pub max_failed_documents: u64,
    pub speculates_maps: bool,
    pub speculates_reduces: bool,
    /// `None` waits for as long as a local worker is alive.
    pub locality_wait: Option<Duration>,
    /// `None` returns the results to the client.
    pub output: Option<Output>,
    pub shape: Shape,
    /// As the job starts with. An operator may change them.
    pub rates: Rates,
    pub readers_per_shard: u64,
    pub max_lag: Option<Duration>,
    /// How many documents of each input to try the job on.
    pub sample: Option<u64>,
    /// The settings without their secrets. Workers have no use for them.
    #[serde(skip)]
    pub shown: Vec<(String, String)>,
    /// Says which settings have no effect, if any has none.
    pub ignored: Option<String>,
    /// The settings that are for job code.
    pub parameters: BTreeMap<String, String>,
}

/// Documents a second over the whole job, where 0 is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rates {
    pub input: u64,
    pub output: u64,
}

impl Rates {
    /// Far above what any cluster does, and small enough to store as any kind of number.
    pub const MAX: u64 = 1_000_000_000;
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Combine {
    Auto,
    Always,
    Never,
}

impl Combine {
    pub fn word(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Always => "always",
            Self::Never => "never",
        }
    }
}

impl Job {
    pub fn parse(settings: &Settings) -> Result<Self> {
        match settings.iter().any(|(name, _)| name.starts_with(stages::PREFIX)) {
            true => pipeline::parse(settings),
            false => Self::with_inputs(settings, Input::parse_all(settings)?),
        }
    }

    fn with_inputs(settings: &Settings, mut inputs: Vec<Input>) -> Result<Self> {
        let code = Code::parse(settings)?;
        let reducers =
            settings.optional(&keys::REDUCERS, |text| values::count_in(text, 0, MAX_REDUCERS))?;
        // A program that was written for Hadoop may count on seeing every key.
        let reducers = reducers.or(code.programs().map(|_| 1));
        let output = Output::parse(settings, code.makes_updates(reducers))?;
        let combine = [Combine::Auto, Combine::Always, Combine::Never].map(|it| (it.word(), it));
        let attempts = |text: &str| values::count_in(text, 1, 1000);
        let shape = Shape::parse(settings, &code)?;
        let folds =
            matches!(&output, Some(Output::Collection(target)) if target.mode == Mode::Reduce);
        if folds && (shape == Shape::Fields || code.programs().is_some()) {
            return Err(Failure::settings(
                "mongo.output.mode=reduce needs results of the form {_id, value}, from JavaScript, Python or Rust; use update",
            ));
        }
        let sample =
            settings.optional(&keys::SAMPLE, |text| values::count_in(text, 1, 1_000_000))?;
        if let Some(documents) = sample {
            inputs.iter_mut().for_each(|input| input.narrow_to(documents));
        }
        let rate = |key| settings.get(key, |text| values::count_in(text, 0, Rates::MAX));
        Ok(Self {
            name: settings.optional(&keys::ID, values::job_name)?.filter(|_| sample.is_none()),
            rates: Rates { input: rate(&keys::INPUT_RATE)?, output: rate(&keys::OUTPUT_RATE)? },
            readers_per_shard: settings
                .get(&keys::READERS, |text| values::count_in(text, 1, 100_000))?,
            max_lag: settings.get(&keys::MAX_LAG, values::duration)?,
            sample,
            shown: settings.shown(),
            title: settings.optional(&keys::TITLE, values::job_name)?,
            collation: settings.optional(&keys::COLLATION, values::collation)?.flatten(),
            combine: settings.get(&keys::COMBINE, |text| values::one_of(text, &combine))?,
            shortcuts: settings.get(&keys::SHORTCUTS, values::boolean)?,
            worker_label: settings.optional(&keys::WORKER_LABEL, values::job_name)?,
            reducers,
            map_attempts: settings.get(&keys::MAP_ATTEMPTS, attempts)?,
            reduce_attempts: settings.get(&keys::REDUCE_ATTEMPTS, attempts)?,
            task_timeout: settings.get(&keys::TASK_TIMEOUT, values::timeout)?,
            max_failed_documents: settings
                .get(&keys::MAX_FAILED, |text| values::count_in(text, 0, 1000))?,
            speculates_maps: settings.get(&keys::SPECULATE_MAPS, values::boolean)?,
            speculates_reduces: settings.get(&keys::SPECULATE_REDUCES, values::boolean)?,
            locality_wait: settings.get(&keys::LOCALITY_WAIT, values::duration)?,
            shape,
            ignored: hadoop::ignored(settings, &inputs, output.as_ref()),
            parameters: settings.for_job_code(),
            inputs,
            stages: Vec::new(),
            code,
            output: output.filter(|_| sample.is_none()),
        })
    }

    /// What users, and the database's logs, know a run of it by.
    pub fn label(&self, id: JobId) -> String {
        self.name.clone().unwrap_or_else(|| id.to_string())
    }

    /// The target, if it is a collection.
    pub fn target(&self) -> Option<&MongoOutput> {
        if let Some(Output::Collection(target)) = &self.output { Some(target) } else { None }
    }

    pub fn mode(&self) -> Option<Mode> {
        self.target().map(|target| target.mode)
    }

    pub fn outputs(&self) -> impl Iterator<Item = &Output> {
        self.lasts().filter_map(|last| last.output.as_ref())
    }

    /// Whether any results go to the client.
    pub fn has_results(&self) -> bool {
        self.lasts().any(|last| last.output.is_none())
    }

    pub fn uses_files(&self) -> bool {
        matches!(self.output, Some(Output::Folder(_)))
            || self.inputs.iter().any(|input| input.uri().is_none())
    }

    /// Whether `hosts` are those of the first collection read, whose routers are the ones that a plan lists.
    pub fn is_at_home(&self, hosts: &str) -> bool {
        self.inputs
            .iter()
            .find_map(Input::collection)
            .is_some_and(|input| input.uri.hosts() == hosts)
    }

    /// The inputs, without logins or options.
    pub fn describe_inputs(&self) -> String {
        self.inputs.iter().map(Input::to_string).collect::<Vec<_>>().join(", ")
    }

    /// The only fields of `input` that map is likely to read, if the job names none itself and they can be guessed.
    pub fn likely_fields(&self, input: &Input) -> Option<Vec<String>> {
        let (Input::Mongo(input), Code::JavaScript { source, .. }) = (input, &self.code) else {
            return None;
        };
        (self.shortcuts && input.fields.is_empty()).then(|| script::likely_fields(source))?
    }

    /// Stands for what the job computes, and not for how: hosts, logins and tuning do not count.
    /// It is stored, so a job must have the same one in every release.
    pub fn fingerprint(&self) -> String {
        let input: Bson = match &self.inputs[..] {
            [only] => only.identity().into(),
            several => several.iter().map(Input::identity).collect(),
        };
        let output = self.output.as_ref().map(Output::identity);
        let parameters: Vec<_> =
            self.parameters.iter().flat_map(|(name, value)| [name, value]).collect();
        let mut all = doc! {"input": input, "code": self.code.identity(), "output": output, "parameters": parameters};
        all.extend(
            self.collation.iter().map(|collation| ("collation".to_owned(), collation.into())),
        );
        all.extend((self.shape == Shape::Fields).then(|| ("shape".to_owned(), "fields".into())));
        let stages: Vec<_> = self.stages.iter().map(Node::identity).collect();
        all.extend((!stages.is_empty()).then(|| ("stages".to_owned(), stages.into())));
        format!("{:016x}", xxhash_rust::xxh3::xxh3_64(&all.to_vec().unwrap_or_default()))
    }

    /// Refuses to pass this job off as a repeat of an earlier one that had its name, unless it is one.
    pub fn check_repeats(&self, earlier_fingerprint: &str) -> Result<()> {
        match &self.name {
            Some(name) if self.fingerprint() != earlier_fingerprint => {
                Err(Failure::settings(format!(
                    "the id {name:?} belongs to a job with other input, code or output; give this one its own"
                )))
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn problem(pairs: &[(&str, &str)]) -> String {
        let pairs = pairs.iter().map(|&(name, value)| (name.to_owned(), value.to_owned()));
        Job::parse(&Settings::from_pairs(pairs).unwrap()).unwrap_err().message
    }

    #[test]
    fn a_wrong_value_is_reported_with_its_key() {
        let input = ("mongo.input.uri", "mongodb://host/a.b");
        for key in [
            "mongo.input.query",
            "mongo.input.split_size",
            "mongo.output.mode",
            "mongo.input.collation",
            "mongo.job.output.format",
            "shardmill.combine",
        ] {
            assert!(problem(&[input, (key, "nonsense")]).starts_with(key));
        }
        assert!(problem(&[]).contains("--input"));
    }

    #[test]
    fn a_fingerprint_ignores_logins_and_tuning_and_is_the_same_in_every_release() {
        let fingerprint = |uri: &str, key: &str, value: &str| {
            let pairs =
                [("mongo.input.uri", uri), ("shardmill.script", "function map() {}"), (key, value)];
            let settings =
                Settings::from_pairs(pairs.map(|(name, value)| (name.into(), value.into())));
            Job::parse(&settings.unwrap()).unwrap().fingerprint()
        };
        let stored = "00ddeca36820f6cb";
        assert_eq!(fingerprint("mongodb://host/a.b", "mongo.input.split_size", "1"), stored);
        assert_eq!(
            fingerprint("mongodb://user:secret@other/a.b", "shardmill.combine", "never"),
            stored
        );
        assert_ne!(fingerprint("mongodb://host/a.b", "mongo.input.query", "{n: 1}"), stored);
    }

    #[test]
    fn a_filter_on_a_file_is_refused_rather_than_ignored() {
        assert!(
            problem(&[("mongo.input.uri", "a.json"), ("mongo.input.query", "{n: 1}")])
                .contains("is a file")
        );
    }
}
