//! Turns the `stage.…` settings into a graph.
//!
//! The settings outside the stages are the defaults of each stage, and a stage's are the defaults
//! of each of its sides.

mod draft;
mod method;

use std::{collections::BTreeSet, sync::Arc};

use draft::{Draft, Drafts, SOURCES, TARGETS};

use super::{
    CodeRole, Destination, Feed, Job, JobOptions, Method, Mode, Origin, Stage,
    fingerprint::StageV1,
    ignored,
    order::VALUE_ORDER,
    part::{JobParser, ParsedPart},
};
use crate::{
    Failure, Result,
    ids::{InputId, StageId},
    settings::{Key, Settings, keys, stages, values},
};

/// The built-in mapper that emits each document under one of its fields.
pub const KEYED_MAPPER: &str = "keyed";
/// The setting that names that field.
pub const KEYED_FIELD: &str = "keyed.field";

pub(super) fn parse(parser: JobParser, settings: &Settings) -> Result<Job> {
    let drafts = draft::gather(settings)?;
    let order = draft::in_order(&drafts)?;
    let whole = settings.filtered(|name| !name.starts_with(stages::PREFIX));
    let code_keys = parser.code.code_keys();
    if let Some(key) = code_keys.iter().find(|key| whole.given(key).is_some()) {
        return Err(Failure::settings(format!(
            "the job has stages, so {} belongs in one of them",
            key.name
        )));
    }
    let needed: BTreeSet<_> = drafts.values().flat_map(Draft::needs).collect();
    check_whole_output(&whole, &drafts, &needed)?;

    let is_random = super::is_sample_random(&whole)?;
    let mut pipeline = PipelineParser {
        unsampled_stages: is_random.then(|| draft::matched_against(&drafts, &order)),
        unsampled_inputs: BTreeSet::new(),
        parser,
        whole: &whole,
        code_keys,
        stages: Vec::new(),
        takes_whole_input: false,
    };
    for name in order {
        let added = pipeline.add(name, &drafts[name], needed.contains(name));
        added.map_err(|failure| failure.during(format_args!("stage {name}")))?;
    }
    pipeline.finish(settings)
}

/// An output outside the stages must have exactly one stage to belong to.
fn check_whole_output(whole: &Settings, drafts: &Drafts, needed: &BTreeSet<&str>) -> Result<()> {
    let lacks_output =
        |(name, draft): &(&&str, &Draft)| !needed.contains(**name) && !draft.has(&TARGETS);
    let count = drafts.iter().filter(lacks_output).count();
    if count != 1 && TARGETS.iter().any(|key| whole.given(key).is_some()) {
        return Err(Failure::settings(format!(
            "--output is for the one final stage that has none, and there are {count}"
        )));
    }
    Ok(())
}

struct PipelineParser<'a> {
    parser: JobParser<'a>,
    /// The settings outside the stages.
    whole: &'a Settings,
    code_keys: Vec<&'static Key>,
    stages: Vec<ParsedStage>,
    takes_whole_input: bool,
    /// `None` unless the job is a random sample.
    unsampled_stages: Option<BTreeSet<&'a str>>,
    unsampled_inputs: BTreeSet<InputId>,
}

struct ParsedStage {
    name: String,
    feeds: Vec<ParsedFeed>,
    method: Method,
    reduce: ParsedPart,
    lookups: Vec<StageId>,
    is_final: bool,
}

struct ParsedFeed {
    origin: Origin,
    map: ParsedPart,
}

impl PipelineParser<'_> {
    /// `is_needed` says that other stages read its results.
    fn add(&mut self, name: &str, draft: &Draft, is_needed: bool) -> Result<()> {
        let has_output = draft.has(&TARGETS);
        let mut settings = self.whole.clone();
        if has_output || is_needed {
            settings = settings.without(&TARGETS);
        }
        let settings = settings.overridden_by(&draft.settings);
        let own = if is_needed { settings.without(&TARGETS) } else { settings.clone() };

        let has_code = self.has_code(draft);
        let mut method = method::parse(draft, has_code)?;
        let is_whole = self.unsampled_stages.as_ref().is_some_and(|all| all.contains(name));
        let mut samples_first_side = false;
        if let (Method::Join(join), Some(_), false) =
            (&mut method, &self.unsampled_stages, is_whole)
            && let Some(first) = join.sides.first_mut()
        {
            // Otherwise all that was left out of it would seem to have no match.
            first.is_required = true;
            samples_first_side = true;
        }
        let reduces_sides = has_code && !draft.sides.is_empty();
        let role = if reduces_sides { CodeRole::ReduceOnly } else { CodeRole::MapAndReduce };
        let reduce = self.parser.parse_part(&own, role)?;

        let mut feeds = Vec::new();
        if draft.sides.is_empty() {
            feeds = self.feeds(draft, &own, CodeRole::MapAndReduce, is_whole)?;
        }
        let needs_keys = reduces_sides || method != Method::Union;
        for side in draft.side_names()? {
            let is_whole = is_whole || (samples_first_side && !feeds.is_empty());
            let feed = self.side(&draft.sides[side], &own, needs_keys, is_whole);
            feeds.push(feed.map_err(|failure| failure.during(format_args!("side {side}")))?);
        }
        if matches!(method, Method::Sort(_)) {
            self.copy_inputs_first(name, &mut feeds);
        }

        let lookups: Vec<_> = draft.names("lookup").into_iter().map(|it| self.find(it)).collect();
        if !lookups.is_empty() && !feeds.iter().any(|feed| feed.map.can_look_up) {
            return Err(Failure::settings("lookup needs a map in JavaScript, Python or Rust"));
        }
        let is_final = !is_needed;
        let id =
            self.push(ParsedStage { name: name.into(), feeds, method, reduce, lookups, is_final });
        if is_needed && has_output {
            self.copy_to_output(name, id, &settings)?;
        }
        Ok(())
    }

    fn has_code(&self, draft: &Draft) -> bool {
        draft.has(self.code_keys.iter().copied())
    }

    fn without_code(&self, settings: &Settings) -> Settings {
        settings.without(self.code_keys.iter().copied())
    }

    /// `needs_keys` says that the stage groups what its sides give.
    fn side(
        &mut self,
        side: &Draft,
        stage: &Settings,
        needs_keys: bool,
        is_whole: bool,
    ) -> Result<ParsedFeed> {
        side.refuse(&["lookup", "sides", "join", "sort", "limit"], "belongs to the stage")?;
        if side.has(&VALUE_ORDER) {
            return Err(Failure::settings(
                "shardmill.reduce.sort and its limit belong to the stage",
            ));
        }
        let mut settings = self.without_code(stage).overridden_by(&side.settings);
        if self.has_code(side) {
            side.refuse(&["key"], "is chosen by its code")?;
        } else if needs_keys {
            settings.set(keys::MAPPER.name, KEYED_MAPPER)?;
            settings.set(KEYED_FIELD, side.get("key", values::text)?.unwrap_or("_id".into()))?;
        } else {
            side.refuse(&["key"], "needs a join or a reducer")?;
        }
        let mut feeds = self.feeds(side, &settings, CodeRole::MapOnly, is_whole)?;
        match feeds.pop() {
            Some(only) if feeds.is_empty() && !side.has(&TARGETS) => Ok(only),
            _ => Err(Failure::settings("a side has one input or from, and no output")),
        }
    }

    /// A stage or a side that names no input takes that of the whole job, with its filter.
    /// `is_whole` keeps it out of a sample.
    fn feeds(
        &mut self,
        draft: &Draft,
        settings: &Settings,
        role: CodeRole,
        is_whole: bool,
    ) -> Result<Vec<ParsedFeed>> {
        let for_inputs = |settings: &Settings| settings.without(is_whole.then_some(&keys::SAMPLE));
        let mut map = self.parser.parse_part(settings, role)?;
        let from = draft.names("from");
        let mut inputs = Vec::new();
        if draft.has(&SOURCES) {
            let defaults = self.whole.without(SOURCES.iter().chain(self.parser.narrowing_keys()));
            inputs =
                self.parser.parse_inputs(&for_inputs(&defaults.overridden_by(&draft.settings)))?;
        } else if from.is_empty() {
            if SOURCES.iter().all(|key| self.whole.given(key).is_none()) {
                return Err(Failure::settings(
                    "it reads nothing; give it input or from, or the job --input",
                ));
            }
            inputs = self.parser.parse_inputs(&for_inputs(settings))?;
            self.takes_whole_input = true;
        } else if draft.has(self.parser.narrowing_keys()) {
            return Err(Failure::settings(
                "a query, fields and the like apply to a collection, and it reads none",
            ));
        }

        let mut origins = Vec::new();
        if !inputs.is_empty() {
            origins.push(self.parser.add_inputs(inputs, &mut map));
        }
        if let (Some(Origin::Inputs(inputs)), true) = (origins.first(), is_whole) {
            self.unsampled_inputs.extend(inputs);
        }
        origins.extend(from.into_iter().map(|name| Origin::Stage(self.find(name))));
        Ok(origins.into_iter().map(|origin| ParsedFeed { origin, map: map.clone() }).collect())
    }

    /// A sort reads its input twice, and both times must see the same documents.
    fn copy_inputs_first(&mut self, name: &str, feeds: &mut [ParsedFeed]) {
        for feed in feeds.iter_mut().filter(|feed| matches!(feed.origin, Origin::Inputs(_))) {
            let mut copy = feed.map.clone();
            copy.output = None;
            copy.identity.output = None;
            let stage = ParsedStage::copying(format!("{name} (input)"), feed.origin.clone(), copy);
            feed.origin = Origin::Stage(self.push(stage));
        }
    }

    /// Results that are both written and read go to their output by way of a copy.
    fn copy_to_output(&mut self, name: &str, stage: StageId, settings: &Settings) -> Result<()> {
        let settings = self.without_code(settings).without(&VALUE_ORDER);
        let copy = self.parser.parse_part(&settings, CodeRole::MapAndReduce)?;
        let mode = copy.output.as_ref().map(|output| output.mode);
        if matches!(mode, Some(Mode::Reduce | Mode::Set | Mode::Update)) {
            return Err(Failure::settings(
                "other stages read it, so its mode must be merge, replace or insert",
            ));
        }
        let stage = ParsedStage::copying(format!("{name} (output)"), Origin::Stage(stage), copy);
        self.push(ParsedStage { is_final: true, ..stage });
        Ok(())
    }

    fn push(&mut self, stage: ParsedStage) -> StageId {
        self.stages.push(stage);
        StageId(self.stages.len() - 1)
    }

    /// For a stage that is known to have been added.
    fn find(&self, name: &str) -> StageId {
        StageId(self.stages.iter().position(|stage| stage.name == name).unwrap_or_default())
    }

    fn finish(mut self, settings: &Settings) -> Result<Job> {
        let unused = SOURCES
            .iter()
            .chain(self.parser.narrowing_keys())
            .find(|key| self.whole.is_changed(key));
        if let Some(key) = unused.filter(|_| !self.takes_whole_input) {
            return Err(Failure::settings(format!(
                "every stage names its own input, so {} would have no effect",
                key.name
            )));
        }
        self.check_outputs_differ()?;

        let whole = self.whole.without(&TARGETS);
        let mut identity = self.parser.parse_part(&whole, CodeRole::MapAndReduce)?.identity;
        for feed in self.stages.iter().flat_map(|stage| &stage.feeds) {
            if matches!(feed.origin, Origin::Inputs(_)) {
                identity.inputs.extend_from_slice(&feed.map.identity.inputs);
            }
        }
        identity.stages = self.stages.iter().map(ParsedStage::identity).collect();
        let stages = self.stages.into_iter().map(ParsedStage::into_stage).collect();
        let ignored = ignored::warning(&self.parser.without_place_keys(&whole), &[], None);
        Ok(Job {
            options: Arc::new(JobOptions::parse(&whole)?),
            unsampled_inputs: self.unsampled_inputs,
            ..self.parser.finish(settings, stages, &identity, ignored)?
        })
    }

    fn check_outputs_differ(&self) -> Result<()> {
        let mut places = BTreeSet::new();
        for part in self.stages.iter().filter(|stage| stage.is_final).map(|stage| &stage.reduce) {
            let (Some(output), Some(identity)) = (&part.output, &part.identity.output) else {
                continue;
            };
            if !places.insert(identity.first()) {
                return Err(Failure::settings(format!(
                    "two stages write {}, or a collection of that name; give one stage both as \
                     its inputs, or use two jobs",
                    output.shown
                )));
            }
        }
        Ok(())
    }
}

impl ParsedStage {
    fn copying(name: String, origin: Origin, copy: ParsedPart) -> Self {
        Self {
            name,
            feeds: vec![ParsedFeed { origin, map: copy.clone() }],
            method: Method::Plain,
            reduce: copy,
            lookups: Vec::new(),
            is_final: false,
        }
    }

    fn identity(&self) -> StageV1 {
        let feed = |feed: &ParsedFeed| (feed.origin.clone(), feed.map.identity.clone());
        StageV1 {
            name: self.name.clone(),
            reduce: self.reduce.identity.clone(),
            feeds: self.feeds.iter().map(feed).collect(),
            lookups: self.lookups.clone(),
            method: self.method.clone(),
        }
    }

    fn into_stage(self) -> Stage {
        let feed = |feed: ParsedFeed| Feed { origin: feed.origin, map: feed.map.operator };
        let destination =
            if self.is_final { self.reduce.final_destination() } else { Destination::LaterStages };
        Stage {
            name: self.name,
            feeds: self.feeds.into_iter().map(feed).collect(),
            method: self.method,
            reduce: self.reduce.operator,
            reducers: self.reduce.reducers,
            lookups: self.lookups,
            destination,
        }
    }
}
