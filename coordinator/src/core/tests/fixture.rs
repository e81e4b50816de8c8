//! Jobs, plans and workers for a store and a language that do not exist.

use std::{sync::Arc, time::Duration};

use shardmill_common::{
    Result, Spec,
    capability::{self, Capabilities},
    host::Host,
    ids::JobId,
    job::{
        Code, CodeParser, CodeRole, Input, Job, Output, OutputMode, ParsedCode, ParsedInput,
        ParsedOutput, PlaceParser,
    },
    plan::{
        Location, Plan, PlannedInput, PreferredRoute, PreparedOutput, Route, Routes, Scan, Split,
        Staging,
    },
    protocol::{
        ApplyWork, Assignment, Counts, KeptMap, MapInput, MapWork, Outcome, Registration, Summary,
        Work,
    },
    settings::{Key, Settings, keys},
};

use crate::core::{Decision, SavedJob};

pub const JOB: JobId = JobId(1);
pub const DOCUMENTS_PER_SPLIT: usize = 10;
const STORE: &str = "store";
const LANGUAGE: &str = "usual";

/// Takes any place, and takes the mapper's name for the name of its language.
struct AnyParser;

impl PlaceParser for AnyParser {
    fn parse_input(&self, place: &str, _: &Settings) -> Result<ParsedInput> {
        let input = Input { connector: STORE.into(), spec: Spec::default(), shown: place.into() };
        Ok(ParsedInput { input, identity: place.into(), requirements: Vec::new() })
    }

    fn parse_output(&self, place: &str, mode: OutputMode, _: &Settings) -> Result<ParsedOutput> {
        let output = Output {
            connector: STORE.into(),
            spec: Spec::default(),
            shown: place.into(),
            mode: mode.mode,
        };
        Ok(ParsedOutput { output, identity: vec![place.into()], requirements: Vec::new() })
    }
}

impl CodeParser for AnyParser {
    fn code_keys(&self) -> Vec<&'static Key> {
        vec![&keys::MAPPER, &keys::REDUCER]
    }

    fn parse_code(&self, settings: &Settings, _: CodeRole) -> Result<Option<ParsedCode>> {
        let Some(language) = settings.given(&keys::MAPPER) else { return Ok(None) };
        let has_reduce = Some(settings.given(&keys::REDUCER).is_some());
        let code = Code { language: language.into(), has_reduce, ..Code::default() };
        Ok(Some(ParsedCode { code, ..ParsedCode::default() }))
    }
}

/// Parses `name=value` pairs, of which the last for each name counts.
pub fn parse_job(pairs: &str) -> Arc<Job> {
    let mut settings = Settings::default();
    for pair in pairs.split_whitespace() {
        let (name, value) = pair.split_once('=').unwrap();
        settings.set(name, value).unwrap();
    }
    Arc::new(Job::parse(&settings, &AnyParser, &AnyParser).unwrap())
}

/// A job of one stage that reduces into a store.
pub fn job(settings: &str) -> Arc<Job> {
    parse_job(&format!(
        "mongo.input.uri=in mongo.output.uri=out mongo.job.mapper={LANGUAGE} \
         mongo.job.reducer={LANGUAGE} {settings}"
    ))
}

pub fn through(host: &str) -> Route {
    Route::Chosen { gateway: Some(format!("{host}:27017")), spec: Spec::default() }
}

/// A location and a gateway on each host, with that many splits. Each is large enough for a task.
///
/// Documents are numbers, and the spec of a split lists those that it holds.
pub fn plan(locations: &[(&str, usize)]) -> Plan {
    let mut routes = Routes::default();
    for (host, _) in locations {
        let route = through(host);
        routes.preferred.push(PreferredRoute { host: Some(Host::named(host)), route });
    }

    let mut plan = Plan::default();
    let input = PlannedInput { spec: Spec::default(), limits_readers: true };
    let input = plan.inputs.push_and_get_key(input);
    for &(host, splits) in locations {
        let location = plan.locations.push_and_get_key(Location {
            input,
            name: Some(format!("shard-{host}")),
            hosts: vec![Host::named(host)],
            routes: routes.clone(),
            ..Location::default()
        });
        for _ in 0..splits {
            let first = plan.splits.len() * DOCUMENTS_PER_SPLIT;
            let documents: Vec<_> = (first..first + DOCUMENTS_PER_SPLIT).collect();
            plan.splits.push(Split { location, bytes: 1 << 30, spec: spec_of(&documents) });
        }
    }
    plan
}

/// Gives each location that many scans, each of which cuts across all of its splits.
pub fn with_scans(mut plan: Plan, scans: usize) -> Plan {
    for (id, location) in plan.locations.iter_mut_enumerated() {
        let splits = plan.splits.iter().filter(|split| split.location == id);
        let documents: Vec<_> = splits.flat_map(|split| documents_of(&split.spec)).collect();
        for scan in 0..scans {
            let own: Vec<_> = documents.iter().copied().skip(scan).step_by(scans).collect();
            location.scans.push(Scan { bytes: 1 << 30, spec: spec_of(&own) });
        }
    }
    plan
}

fn spec_of(documents: &[usize]) -> Spec {
    Spec::from_bytes(&serde_json::to_vec(documents).unwrap())
}

pub fn documents_of(spec: &Spec) -> Vec<usize> {
    serde_json::from_slice(spec.as_bytes()).unwrap()
}

/// The documents of the job's input that `work` reads.
pub fn documents_read(work: &Work) -> Vec<usize> {
    match work {
        Work::Map(MapWork { input: MapInput::Splits(input), .. })
        | Work::Apply(ApplyWork { input, .. }) => {
            input.splits.iter().flat_map(documents_of).collect()
        }
        _ => Vec::new(),
    }
}

pub fn registration(host: &str, slots: u32) -> Registration {
    let mut capabilities = Capabilities::default();
    capabilities.add(capability::CONNECTOR, [STORE.into()]);
    capabilities.add(capability::LANGUAGE, [LANGUAGE.into()]);
    Registration {
        host: Host::named(host),
        address: format!("{host}:7071"),
        serves_tls: false,
        is_draining: false,
        slots,
        memory_bytes: 0,
        capabilities,
        labels: Vec::new(),
    }
}

pub fn staging(generation: u8) -> PreparedOutput {
    let staging = Staging::Store(Spec::from_bytes(&[generation]));
    PreparedOutput { staging, routes: Routes::default() }
}

/// What a worker reports when `work` goes well. A task that reads no split gives one document.
pub fn success(work: &Work, checksum: i64) -> Result<Outcome> {
    let input = documents_read(work).len() as u64;
    let counts = Counts { input, emitted: 2 * input, output: u64::from(input == 0) };
    Ok(match work {
        Work::Inspect => Outcome::Inspected { has_reduce: true },
        Work::Map(_) | Work::Reduce(_) | Work::Apply(_) => {
            Outcome::Computed(Summary { counts, checksum, ..Summary::default() })
        }
        Work::Write(_) => Outcome::Written,
        Work::Refresh(_) => Outcome::Refreshed { summary: Summary::default(), state_bytes: 1 },
    })
}

/// What a state store holds of a job that has just been submitted.
pub fn accepted(job: Arc<Job>) -> SavedJob {
    SavedJob {
        job,
        submitted: Duration::ZERO,
        layout: None,
        uncombined: Vec::new(),
        abandoned_scans: Vec::new(),
        was_publishing: false,
        throttle: None,
    }
}

pub fn record(saved: &mut SavedJob, decision: &Decision) {
    match decision {
        Decision::LayOut(layout) => saved.layout = Some(layout.clone()),
        Decision::Uncombine(stage) => saved.uncombined.push(*stage),
        Decision::AbandonScans(location) => saved.abandoned_scans.push(*location),
        Decision::Publish => saved.was_publishing = true,
        Decision::Throttle(settings) => saved.throttle = Some(*settings),
        Decision::End(_) => {}
    }
}

/// What a worker offers of an assignment when it registers again.
pub fn kept(assignment: &Assignment, summary: Option<Summary>) -> Option<KeptMap> {
    let Work::Map(map) = &assignment.work else { return None };
    let is_kept = matches!(map.input, MapInput::Splits(_));
    is_kept.then(|| KeptMap { attempt: assignment.attempt, terms: map.terms.clone(), summary })
}
