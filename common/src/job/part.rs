//! Parses the code and the output of a stage or a side, and gathers what the whole job needs.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    CodeParser, CodeRole, Combine, Destination, Incremental, Input, Job, JobOptions, MAX_REDUCERS,
    Mode, NARROWING, Operator, Origin, Output, OutputMode, ParsedCode, ParsedInput, ParsedOutput,
    PlaceKeys, PlaceParser, Shape, Sort, Stage, cannot_be_incremental,
    fingerprint::{PartV1, Version},
    hadoop, place, sample_size,
};
use crate::{
    Failure, Result,
    capability::{self, Requirement},
    ids::{IdVec, InputId},
    settings::{Key, Settings, keys, values},
};

/// Gathers a job's inputs and requirements while its parts are parsed.
pub(super) struct JobParser<'a> {
    places: &'a dyn PlaceParser,
    pub code: &'a dyn CodeParser,
    inputs: IdVec<InputId, Input>,
    /// Those of the connectors that the job uses. Another's are job code's.
    place_keys: PlaceKeys,
    requirements: Vec<Requirement>,
    warnings: Vec<String>,
    /// Those that the job would write if it were not a sample, by their identities.
    unwritten_outputs: BTreeMap<Vec<String>, Output>,
}

/// What the settings of one stage, or of one side, say about code and output.
#[derive(Clone)]
pub(super) struct ParsedPart {
    pub operator: Arc<Operator>,
    pub reducers: Option<u64>,
    pub output: Option<Output>,
    pub can_look_up: bool,
    /// Its inputs are for the caller to fill in.
    pub identity: PartV1,
}

impl ParsedPart {
    /// For a stage that no other reads.
    pub fn final_destination(&self) -> Destination {
        self.output.clone().map_or(Destination::Client, Destination::Store)
    }
}

impl<'a> JobParser<'a> {
    pub fn new(
        places: &'a dyn PlaceParser,
        code: &'a dyn CodeParser,
        place_keys: PlaceKeys,
    ) -> Self {
        Self {
            places,
            code,
            inputs: IdVec::new(),
            place_keys,
            requirements: Vec::new(),
            warnings: Vec::new(),
            unwritten_outputs: BTreeMap::new(),
        }
    }

    /// The job, but for its options. `ignored` is a warning about settings that have no effect.
    pub fn finish(
        mut self,
        settings: &Settings,
        stages: Vec<Stage>,
        identity: &PartV1,
        ignored: Option<String>,
    ) -> Result<Job> {
        self.warnings.extend(ignored);
        let failed_output = self.parse_failed_output(settings)?;
        let previewed_output = self.unwritten_outputs.pop_first().map(|(_, output)| output);
        let has_one_result = stages.iter().filter(|stage| stage.is_final()).count() == 1;
        Ok(Job {
            failed_output,
            previewed_output: previewed_output.filter(|_| has_one_result),
            inputs: self.inputs,
            stages: stages.into(),
            requirements: self.requirements,
            fingerprint: identity.fingerprint(Version::Two),
            released_fingerprint: identity.fingerprint(Version::One),
            shown_settings: settings.shown(),
            warnings: self.warnings,
            ..Job::default()
        })
    }

    fn parse_failed_output(&mut self, settings: &Settings) -> Result<Option<Output>> {
        let Some(place) = settings.given(&keys::FAILED_OUTPUT) else { return Ok(None) };
        // The others describe the job's own target.
        let waits = [keys::TASK_TIMEOUT.name, keys::LEASE_WAIT.name];
        let settings_for_it = settings.filtered(|name| waits.contains(&name));
        let mode = OutputMode { mode: Mode::Insert, is_named: false, is_key_and_value: false };
        let parsed = self.places.parse_output(place.trim(), mode, &settings_for_it);
        let parsed = parsed.map_err(|failure| failure.during(keys::FAILED_OUTPUT.name))?;
        Ok(sample_size(settings)?.is_none().then_some(parsed.output))
    }

    pub fn inputs(&self) -> &[Input] {
        self.inputs.as_ref()
    }

    pub fn parse_inputs(&self, settings: &Settings) -> Result<Vec<ParsedInput>> {
        place::parse_inputs(settings, self.places, &self.place_keys.all)
    }

    pub fn without_place_keys(&self, settings: &Settings) -> Settings {
        settings.without(self.place_keys.all.iter().copied())
    }

    /// The settings that choose what is read of an input.
    pub fn narrowing_keys(&self) -> Vec<&'static Key> {
        NARROWING.iter().chain(self.place_keys.narrowing.iter().copied()).collect()
    }

    /// Makes `inputs` the job's, and those of the part that maps them.
    pub fn add_inputs(&mut self, inputs: Vec<ParsedInput>, part: &mut ParsedPart) -> Origin {
        let mut ids = Vec::new();
        for ParsedInput { input, identity, requirements } in inputs {
            self.require_by_name(capability::CONNECTOR, &input.connector);
            self.require(requirements);
            part.identity.inputs.push(identity);
            ids.push(self.inputs.push_and_get_key(input));
        }
        Origin::Inputs(ids)
    }

    pub fn parse_part(&mut self, settings: &Settings, role: CodeRole) -> Result<ParsedPart> {
        let code = self.code.parse_code(settings, role)?;
        let has_code = code.is_some();
        self.note_stand_ins(settings);
        let code = code.unwrap_or_default();
        if has_code {
            self.require_by_name(capability::LANGUAGE, &code.code.language);
            self.require(code.requirements.clone());
            code.warnings.iter().for_each(|warning| self.warn(warning.clone()));
        }
        if code.is_documents_only && Incremental::parse(settings)?.is_some() {
            return Err(cannot_be_incremental(
                "its code does not show which document gave which result; write it in \
                 JavaScript, Python or Rust",
            ));
        }
        let reducers =
            settings.optional(&keys::REDUCERS, |text| values::count_in(text, 0, MAX_REDUCERS))?;
        let reducers = reducers.or(code.default_reducers);
        let shape = Shape::parse(settings, code.default_shape)?;
        let output = self.parse_output(settings, &code, reducers, shape)?;
        let value_order = Sort::of_values(settings)?;
        let operator = Operator {
            code: has_code.then_some(code.code),
            parameters: self.without_place_keys(settings).for_job_code(),
            combine: Combine::parse(settings, value_order.is_some())?,
            value_order: value_order.clone(),
            shortcuts: settings.get(&keys::SHORTCUTS, values::boolean)?,
            shape,
            task_timeout: settings.get(&keys::TASK_TIMEOUT, values::timeout)?,
        };
        let identity = PartV1 {
            code: code.identity,
            output: output.as_ref().map(|output| output.identity.clone()),
            parameters: operator.parameters.clone(),
            // This also refuses a wrong value of an option that a stage repeats.
            collation: JobOptions::parse(settings)?.collation,
            shape,
            value_order,
            ..PartV1::default()
        };
        Ok(ParsedPart {
            operator: Arc::new(operator),
            reducers,
            output: output.map(|parsed| parsed.output),
            can_look_up: has_code && !code.is_documents_only,
            identity,
        })
    }

    fn parse_output(
        &mut self,
        settings: &Settings,
        code: &ParsedCode,
        reducers: Option<u64>,
        shape: Shape,
    ) -> Result<Option<ParsedOutput>> {
        let gives_pairs = !code.code.language.is_empty() && !code.is_documents_only;
        let is_key_and_value = gives_pairs && shape == Shape::Value;
        let mode = OutputMode::parse(settings, code.makes_updates(reducers), is_key_and_value)?;
        let Some(parsed) = place::parse_output(settings, mode, self.places)? else {
            return Ok(None);
        };
        if mode.mode == Mode::Reduce && (shape == Shape::Fields || code.is_documents_only) {
            return Err(Failure::settings(
                "mongo.output.mode=reduce needs results of the form {_id, value}, from \
                 JavaScript, Python or Rust; use update",
            ));
        }
        // A sample's results go to the client.
        if sample_size(settings)?.is_some() {
            self.unwritten_outputs.insert(parsed.identity, parsed.output);
            return Ok(None);
        }
        self.require_by_name(capability::CONNECTOR, &parsed.output.connector);
        self.require(parsed.requirements.clone());
        Ok(Some(parsed))
    }

    /// Hadoop's identity classes leave no code behind, so no language can speak of them.
    fn note_stand_ins(&mut self, settings: &Settings) {
        for key in [keys::STREAM_MAPPER, keys::STREAM_REDUCER] {
            if let Some(class) =
                settings.given(&key).map(str::trim).filter(|it| hadoop::is_identity(it))
            {
                self.warn(hadoop::stand_in(class, "identity"));
            }
        }
    }

    fn warn(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    fn require_by_name(&mut self, capability: &str, name: &str) {
        let requirement = Requirement::new(capability, format!("the {capability} {name:?}"));
        self.require(vec![requirement.with_value(name)]);
    }

    fn require(&mut self, requirements: Vec<Requirement>) {
        for requirement in requirements {
            if !self.requirements.contains(&requirement) {
                self.requirements.push(requirement);
            }
        }
    }
}
