//! Turns the `stage.…` settings into a graph. Each stage, and each side of one, is parsed as a job of its own.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{Code, Feed, Input, Job, Join, Method, Mode, Node, Origin, Side, Sort};
use crate::{
    Failure, Result, json,
    settings::{Key, Settings, keys, stages, values},
    text,
};

const MAX_STAGES: usize = 200;
const MAX_SIDES: usize = 32;
/// The built-in mapper that emits each document under one of its fields, and the setting that names that.
pub const KEYED: (&str, &str) = ("keyed", "keyed.field");

const CODE: [Key; 10] = [
    keys::SCRIPT,
    keys::SCRIPT_FILE,
    keys::MAPPER,
    keys::REDUCER,
    keys::STREAM_MAPPER,
    keys::STREAM_COMBINER,
    keys::STREAM_REDUCER,
    keys::PYTHON,
    keys::PYTHON_SOURCE,
    keys::PIG_PART,
];
const OF_THE_WHOLE_JOB: [Key; 8] = [
    keys::ID,
    keys::TITLE,
    keys::SAMPLE,
    keys::INPUT_RATE,
    keys::OUTPUT_RATE,
    keys::WORKER_LABEL,
    keys::MAX_FAILED,
    keys::LOCALITY_WAIT,
];
const SOURCES: [Key; 3] = [keys::INPUT, keys::MULTI_INPUT, keys::INPUT_DIR];
const TARGETS: [Key; 2] = [keys::OUTPUT, keys::OUTPUT_DIR];

/// A stage or a side, as it was written.
#[derive(Default)]
struct Draft {
    settings: Settings,
    structure: BTreeMap<String, String>,
    sides: BTreeMap<String, Draft>,
}

impl Draft {
    fn get<T>(&self, word: &str, parse: impl Fn(&str) -> Result<T, String>) -> Result<Option<T>> {
        let text = self.structure.get(word).map(|text| text.trim()).filter(|text| !text.is_empty());
        text.map(parse).transpose().map_err(|problem| Failure::settings(problem).during(word))
    }

    fn names(&self, word: &str) -> Vec<&str> {
        let names = self.structure.get(word).into_iter().flat_map(|list| list.split([',', '\n']));
        names.map(str::trim).filter(|name| !name.is_empty()).collect()
    }

    fn has(&self, keys: &[Key]) -> bool {
        keys.iter().any(|key| self.settings.given(key).is_some())
    }

    /// The stages whose results it needs.
    fn needs(&self) -> Vec<&str> {
        let of_sides = self.sides.values().flat_map(|side| side.names("from"));
        self.names("from").into_iter().chain(self.names("lookup")).chain(of_sides).collect()
    }

    fn refuse(&self, words: &[&str], why: &str) -> Result<()> {
        let found = words.iter().find(|word| self.structure.contains_key(**word));
        found.map_or(Ok(()), |word| Err(Failure::settings(format!("{word} {why}"))))
    }
}

fn drafts(settings: &Settings) -> Result<BTreeMap<&str, Draft>> {
    let mut drafts = BTreeMap::<_, Draft>::new();
    for (name, value) in settings.iter().filter(|(name, _)| name.starts_with(stages::PREFIX)) {
        let wrong =
            |problem: &str| Failure::settings(format!("{}: {problem}", text::shortened(name, 200)));
        let is_word = |name: &str| {
            !name.is_empty() && name.chars().all(|it| it.is_alphanumeric() || "_-".contains(it))
        };
        let parsed =
            stages::parse(name).filter(|it| is_word(it.stage) && it.side.is_none_or(is_word));
        let parsed = parsed.ok_or_else(|| {
            wrong("expected stage.NAME.KEY, with a name of letters, digits, _ and -")
        })?;
        let stage = drafts.entry(parsed.stage).or_default();
        let draft = match parsed.side {
            Some(side) => stage.sides.entry(side.into()).or_default(),
            None => stage,
        };
        match parsed.key {
            word if stages::STRUCTURE.contains(&word) => {
                drop(draft.structure.insert(word.into(), value.into()))
            }
            key if OF_THE_WHOLE_JOB.iter().any(|own| own.name == key) => {
                return Err(wrong("this applies to the whole job, so set it outside the stages"));
            }
            key if key.contains('.') => {
                draft.settings.set(key, value).map_err(|it| it.during(parsed.stage))?
            }
            word => {
                let (_, guess) = text::nearest(word, stages::short_names()).unwrap_or_default();
                return Err(wrong(&format!("unknown key; did you mean {guess}?")));
            }
        }
    }
    if drafts.len() > MAX_STAGES {
        return Err(Failure::settings(format!("a pipeline may have at most {MAX_STAGES} stages")));
    }
    Ok(drafts)
}

/// Adds `name` to `order`, after all that it needs. `path` is the stages that are waiting for it.
fn visit<'a>(
    name: &'a str,
    drafts: &'a BTreeMap<&str, Draft>,
    path: &mut Vec<&'a str>,
    order: &mut Vec<&'a str>,
) -> Result<()> {
    if let Some(start) = path.iter().position(|waiting| *waiting == name) {
        return Err(Failure::settings(format!(
            "the stages form a cycle: {} needs {name}",
            path[start..].join(" needs ")
        )));
    }
    let Some(draft) = drafts.get(name) else {
        let reader = path.last().unwrap_or(&"");
        let (_, guess) = text::nearest(name, drafts.keys().copied()).unwrap_or_default();
        return Err(Failure::settings(format!(
            "stage {reader}: there is no stage {}; did you mean {guess}? A collection or a file goes in input",
            text::without_login(name)
        )));
    };
    if !order.contains(&name) {
        path.push(name);
        draft.needs().into_iter().try_for_each(|needed| visit(needed, drafts, path, order))?;
        order.extend(path.pop());
    }
    Ok(())
}

pub(super) fn parse(settings: &Settings) -> Result<Job> {
    let (drafts, mut order) = (drafts(settings)?, Vec::new());
    drafts.keys().try_for_each(|name| visit(name, &drafts, &mut Vec::new(), &mut order))?;
    let whole = settings.filtered(|name| !name.starts_with(stages::PREFIX));
    if let Some(key) = CODE.iter().find(|key| whole.given(key).is_some()) {
        return Err(Failure::settings(format!(
            "the job has stages, so {} belongs in one of them",
            key.name
        )));
    }
    let needed: BTreeSet<_> = drafts.values().flat_map(Draft::needs).collect();
    let open: Vec<_> = order
        .iter()
        .filter(|name| !needed.contains(**name) && !drafts[**name].has(&TARGETS))
        .collect();
    if TARGETS.iter().any(|key| whole.given(key).is_some()) && open.len() != 1 {
        let count = open.len();
        return Err(Failure::settings(format!(
            "--output is for the one final stage that has none, and there are {count}"
        )));
    }

    let mut graph =
        Graph { whole: &whole, nodes: Vec::new(), inputs: Vec::new(), takes_whole_input: false };
    for name in &order {
        let added = graph.add(name, &drafts[name], needed.contains(name));
        added.map_err(|failure| failure.during(format_args!("stage {name}")))?;
    }
    if let Some(key) = SOURCES
        .iter()
        .chain(&Input::NARROWING)
        .find(|key| whole.is_changed(key) && !graph.takes_whole_input)
    {
        return Err(Failure::settings(format!(
            "every stage names its own input, so {} would have no effect",
            key.name
        )));
    }
    let Graph { nodes, inputs, .. } = graph;
    let job = Job {
        inputs,
        stages: nodes,
        shown: settings.shown(),
        ..Job::with_inputs(&without(&whole, &TARGETS), Vec::new())?
    };
    let mut outputs = BTreeSet::new();
    if let Some(twice) =
        job.outputs().find(|output| !outputs.insert(output.identity().swap_remove(0)))
    {
        return Err(Failure::settings(format!(
            "two stages write {twice}, or a collection of that name; give one stage both as its inputs, or use two jobs"
        )));
    }
    Ok(job)
}

fn without(settings: &Settings, keys: &[Key]) -> Settings {
    settings.filtered(|name| keys.iter().all(|key| key.name != name))
}

struct Graph<'a> {
    /// The settings outside the stages, which are their defaults.
    whole: &'a Settings,
    nodes: Vec<Node>,
    inputs: Vec<Input>,
    takes_whole_input: bool,
}

impl Graph<'_> {
    fn add(&mut self, name: &str, draft: &Draft, is_needed: bool) -> Result<()> {
        let has_output = draft.has(&TARGETS);
        let defaults = if has_output || is_needed {
            without(self.whole, &TARGETS)
        } else {
            self.whole.clone()
        };
        let settings = defaults.overridden_by(&draft.settings);
        let own = if is_needed { without(&settings, &TARGETS) } else { settings.clone() };
        let method = method(draft)?;
        let reduces_alone = !draft.sides.is_empty() && draft.has(&CODE);
        let job = Arc::new(Job::with_inputs(
            &if reduces_alone { with_idle_mapper(&own)? } else { own.clone() },
            Vec::new(),
        )?);

        let mut feeds = Vec::new();
        for side in side_names(draft)? {
            let (side, within) = (&draft.sides[side], |failure: Failure| {
                failure.during(format_args!("side {side}"))
            });
            side.refuse(&["lookup", "sides", "join", "sort", "limit"], "belongs to the stage")
                .map_err(within)?;
            let mut settings = without(&own, &CODE).overridden_by(&side.settings);
            if side.has(&CODE) {
                side.refuse(&["key"], "is chosen by its code").map_err(within)?;
                settings =
                    lacking(&settings, "reduce", "a side only maps; reduce in a stage of its own")
                        .map_err(within)?;
            } else if reduces_alone || method != Method::Union {
                settings.set(keys::MAPPER.name, KEYED.0)?;
                settings.set(KEYED.1, side.get("key", values::text)?.unwrap_or("_id".into()))?;
            } else {
                side.refuse(&["key"], "needs a join or a reducer").map_err(within)?;
            }
            match <[_; 1]>::try_from(self.feeds(side, &settings).map_err(within)?) {
                Ok(only) if !side.has(&TARGETS) => feeds.extend(only),
                _ => {
                    return Err(within(Failure::settings(
                        "a side has one input or from, and no output",
                    )));
                }
            }
        }
        if draft.sides.is_empty() {
            feeds = self.feeds(draft, &own)?;
        }
        if matches!(method, Method::Sort(_)) {
            // A sort reads its input twice, and both times must see the same documents.
            for feed in feeds.iter_mut().filter(|feed| matches!(feed.origin, Origin::Inputs(_))) {
                let copy = Arc::new(Job { output: None, ..Job::clone(&feed.job) });
                self.push(
                    format!("{name} (input)"),
                    vec![Feed { job: copy.clone(), ..feed.clone() }],
                    copy,
                    false,
                );
                feed.origin = Origin::Node(self.nodes.len() - 1);
            }
        }
        let lookups: Vec<_> =
            draft.names("lookup").into_iter().map(|name| self.find(name)).collect();
        if !lookups.is_empty()
            && feeds.iter().all(|feed| matches!(feed.job.code, Code::Copy | Code::Programs(_)))
        {
            return Err(Failure::settings("lookup needs a map in JavaScript, Python or Rust"));
        }
        self.nodes.push(Node {
            name: name.into(),
            feeds,
            job,
            method,
            lookups,
            is_last: !is_needed,
        });

        // Results that are both written and read go to their output by way of a copy.
        if is_needed && has_output {
            let copy = Arc::new(Job::with_inputs(&without(&settings, &CODE), Vec::new())?);
            if matches!(copy.mode(), Some(Mode::Reduce | Mode::Set | Mode::Update)) {
                return Err(Failure::settings(
                    "other stages read it, so its mode must be merge, replace or insert",
                ));
            }
            let feed = Feed { origin: Origin::Node(self.nodes.len() - 1), job: copy.clone() };
            self.push(format!("{name} (output)"), vec![feed], copy, true);
        }
        Ok(())
    }

    fn push(&mut self, name: String, feeds: Vec<Feed>, job: Arc<Job>, is_last: bool) {
        self.nodes.push(Node {
            name,
            feeds,
            job,
            method: Method::Plain,
            lookups: Vec::new(),
            is_last,
        });
    }

    /// For a stage that is known to have been added.
    fn find(&self, name: &str) -> usize {
        self.nodes.iter().position(|node| node.name == name).unwrap_or_default()
    }

    /// One that names no input takes that of the whole job, with its filter.
    fn feeds(&mut self, draft: &Draft, settings: &Settings) -> Result<Vec<Feed>> {
        let (from, mut inputs) = (draft.names("from"), Vec::new());
        if draft.has(&SOURCES) {
            let defaults = without(&without(self.whole, &SOURCES), &Input::NARROWING);
            inputs = Input::parse_all(&defaults.overridden_by(&draft.settings))?;
        } else if from.is_empty() {
            if SOURCES.iter().all(|key| self.whole.given(key).is_none()) {
                return Err(Failure::settings(
                    "it reads nothing; give it input or from, or the job --input",
                ));
            }
            (inputs, self.takes_whole_input) = (Input::parse_all(settings)?, true);
        } else if draft.has(&Input::NARROWING) {
            return Err(Failure::settings(
                "a query, fields and the like apply to a collection, and it reads none",
            ));
        }
        let (job, first) = (Arc::new(Job::with_inputs(settings, inputs)?), self.inputs.len());
        self.inputs.extend_from_slice(&job.inputs);
        let sources = (!job.inputs.is_empty()).then_some(Origin::Inputs(first..self.inputs.len()));
        let origins =
            sources.into_iter().chain(from.into_iter().map(|name| Origin::Node(self.find(name))));
        Ok(origins.map(|origin| Feed { origin, job: job.clone() }).collect())
    }
}

/// Refuses code that has a `map` or a `reduce` which would never be called. Source can tell only as it loads.
fn lacking(settings: &Settings, function: &str, why: &str) -> Result<Settings> {
    let named = match function {
        "map" => &[keys::MAPPER, keys::STREAM_MAPPER][..],
        _ => &[keys::REDUCER, keys::STREAM_REDUCER, keys::STREAM_COMBINER],
    };
    if named.iter().any(|key| settings.given(key).is_some()) {
        return Err(Failure::settings(why));
    }
    let mut checked = settings.clone();
    for (key, check) in [
        (keys::SCRIPT, format!(";if (typeof {function} == 'function') throw Error('{why}');")),
        (keys::PYTHON_SOURCE, format!("if '{function}' in globals(): raise NameError('{why}')")),
    ] {
        settings
            .given(&key)
            .map(|source| checked.set(key.name, format!("{source}\n{check}")))
            .transpose()?;
    }
    Ok(checked)
}

/// The code of a stage with sides only reduces, and every runtime expects a mapper.
fn with_idle_mapper(settings: &Settings) -> Result<Settings> {
    let mut completed = lacking(
        settings,
        "map",
        "a stage with sides only reduces; map in a side, or in a later stage",
    )?;
    if let Some(source) = completed.given(&keys::SCRIPT) {
        completed.set(keys::SCRIPT.name, format!("{source} globalThis.map = () => {{}};"))?;
    } else if settings.given(&keys::REDUCER).is_some() {
        completed.set(keys::MAPPER.name, KEYED.0)?;
    }
    Ok(completed)
}

fn side_names(draft: &Draft) -> Result<Vec<&str>> {
    let names = draft.names("sides");
    let mut sorted = names.clone();
    sorted.sort_unstable();
    if !sorted.iter().eq(draft.sides.keys()) || names.len() > MAX_SIDES {
        return Err(Failure::settings(format!(
            "sides must list each of its sides once, and at most {MAX_SIDES}"
        )));
    }
    Ok(names)
}

fn method(draft: &Draft) -> Result<Method> {
    draft.refuse(&["key", "broadcast"], "belongs to a side")?;
    let sort = draft.get("sort", sort_fields)?;
    let limit = draft.get("limit", |text| values::count_in(text, 0, i64::MAX as u64))?;
    if sort.is_some() || limit.is_some() {
        if draft.has(&CODE) || !draft.sides.is_empty() {
            return Err(Failure::settings(
                "sort and limit need a stage of their own, with no code or sides",
            ));
        }
        return Ok(Method::Sort(Sort { fields: sort.unwrap_or_default(), limit }));
    }
    let kinds = [
        ("inner", (true, true)),
        ("left", (true, false)),
        ("right", (false, true)),
        ("full", (false, false)),
    ];
    let (names, kind) =
        (side_names(draft)?, draft.get("join", |text| values::one_of(text, &kinds))?);
    if !names.is_empty()
        && (draft.has(&SOURCES) || draft.has(&Input::NARROWING) || !draft.names("from").is_empty())
    {
        return Err(Failure::settings("it has sides, so its inputs and their filters go in those"));
    }
    let Some((first, last)) = kind else {
        draft.sides.values().try_for_each(|side| side.refuse(&["broadcast"], "needs a join"))?;
        return Ok(if names.is_empty() { Method::Plain } else { Method::Union });
    };
    if names.len() < 2 || names.iter().any(|name| ["_id", "key"].contains(name)) {
        return Err(Failure::settings(
            "a join needs two or more sides, named anything but _id and key",
        ));
    }
    let side = |(position, name): (usize, &&str)| {
        let is_required = match (first, last) {
            (true, false) => position == 0,
            (false, true) => position == names.len() - 1,
            _ => first,
        };
        Ok(Side {
            name: (*name).into(),
            is_required,
            is_broadcast: draft.sides[*name].get("broadcast", values::boolean)?,
        })
    };
    let join = Join { sides: names.iter().enumerate().map(side).collect::<Result<_>>()? };
    let is_wrong = |(position, side): (usize, &Side)| {
        side.is_broadcast == Some(true) && (draft.has(&CODE) || !join.can_broadcast(position))
    };
    if join.sides.iter().enumerate().any(is_wrong) {
        return Err(Failure::settings(
            "broadcast needs two sides and no reducer, and cannot keep the unmatched documents of the broadcast side",
        ));
    }
    Ok(Method::Join(join))
}

fn sort_fields(text: &str) -> Result<Vec<(String, bool)>, String> {
    let field = |(path, direction): (String, bson::Bson)| match direction.to_string().as_str() {
        "1" => Ok((path, false)),
        "-1" => Ok((path, true)),
        _ => {
            Err(format!("the direction of {path} must be 1 or -1, and a dotted path needs quotes"))
        }
    };
    json::parse_relaxed(text)?.into_iter().map(field).collect()
}
