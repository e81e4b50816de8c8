//! `verify`: runs a job over the same few documents here and on the server, and compares.
//!
//! Nothing is written. Both engines return their results, and a job in mode `reduce` gets the
//! target's values through its scope.

mod scripts;
mod verdict;

use std::{collections::HashMap, process::ExitCode, time::Instant};

use bson::{Bson, Document, doc};
use shardmill_builtin_connectors::FileAccess;
use shardmill_common::{
    Failure, Result,
    comparison::{encoded_key, key_of},
    job::{Job, Mode},
    json,
    key::Order,
    settings::{Settings, keys},
};
use shardmill_js::Script;
use shardmill_mongo::{Clients, MongoInput, oracle, output::MongoOutput};
use shardmill_proto::{Receipt, ResultsRequest, receipt::State, results_request::Format};
use shardmill_rpc::{JobClient, process::Interrupts};

use self::verdict::{BothRuns, EngineRun, Verdict};
use crate::{
    args::JobArgs,
    follow::{Verbosity, follow},
    job::{self, CheckedJob},
    print,
    session::JobSession,
};

const DEFAULT_SAMPLE: u64 = 1000;

pub async fn run(mut args: JobArgs) -> Result<ExitCode> {
    // The sample is chosen here, so that both engines get the same one.
    let sample_size = args.sample.take().unwrap_or(DEFAULT_SAMPLE);
    let Some(settings) = job::gather(&args)?.jobs.into_iter().next() else {
        return Ok(ExitCode::SUCCESS);
    };
    let checked = job::check(settings)?;
    let mut session = JobSession::open(&args.session, checked.needs_python()).await?;
    let mut engines = Engines { shardmill: &mut session.client, server: Clients::default() };
    let verdict = verify(&mut engines, checked, sample_size).await;
    session.close().await;

    let verdict = verdict?;
    print::json_or_text(args.json, &verdict, Verdict::describe);
    Ok(if verdict.same { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn verify(
    engines: &mut Engines<'_>,
    CheckedJob { mut settings, job }: CheckedJob,
    sample_size: u64,
) -> Result<Verdict> {
    let ServerJob { input, script, .. } = ServerJob::of(&job)?;
    let ids = oracle::sample(&engines.server, &input, sample_size).await?;
    let order = key_order(&job).await?;
    let documents = ids.len();
    if documents == 0 {
        return Err(Failure::data("the job reads no document, so there is nothing to compare"));
    }
    confine_to_sample(&mut settings, &input, ids)?;
    let mut runs = engines.run(&settings).await?;

    let mut folded = 0;
    if let Some(output) = job.outputs().next()
        && let Some(target) = MongoOutput::of(output)
    {
        if output.mode == Mode::Reduce {
            let results = &runs.shardmill.documents;
            let stored = stored_values(&engines.server, &target, results, &order).await?;
            folded = stored.len();
            if folded > 0 {
                scripts::fold_in(&mut settings, &script, stored)?;
                // The times stay those of the job as it was written.
                let mut reruns = engines.run(&settings).await?;
                reruns.map_reduce.seconds = runs.map_reduce.seconds;
                reruns.shardmill.seconds = runs.shardmill.seconds;
                runs = reruns;
            }
        }
        if let Err(failure) = check_ids(&runs.shardmill.documents) {
            runs.shardmill.error = Some(failure.message);
        }
    }
    Verdict::new(runs, &order, documents, folded)
}

/// A job that the server's `mapReduce` could run too.
struct ServerJob {
    input: MongoInput,
    script: Script,
    /// What its code knows as `settings`.
    parameters: Document,
}

impl ServerJob {
    fn of(job: &Job) -> Result<Self> {
        if !job.is_pipeline()
            && let [input] = &job.inputs.raw[..]
            && let Some(input) = MongoInput::of(input)
            && !input.is_confined()
            && let Some(operator) = job.operators().next()
            && let Some(code) = &operator.code
            && let Some(script) = Script::of(code)?
        {
            let parameters = bson::serialize_to_document(&operator.parameters)?;
            return Ok(Self { input, script, parameters });
        }
        Err(Failure::settings(
            "verify compares with mapReduce, so it needs JavaScript, and one collection with no \
             split_key_min or max",
        ))
    }
}

struct Engines<'a> {
    shardmill: &'a mut JobClient,
    server: Clients,
}

impl Engines<'_> {
    async fn run(&mut self, settings: &Settings) -> Result<BothRuns> {
        let ServerJob { input, script, parameters } = ServerJob::of(&job::parse(settings)?)?;
        let code = scripts::for_the_server(&script, parameters);

        let started = Instant::now();
        let outcome = oracle::map_reduce(&self.server, &input, code).await;
        let map_reduce = EngineRun::new(started, outcome);

        let started = Instant::now();
        let outcome = self.run_on_shardmill(settings.clone()).await;
        Ok(BothRuns { map_reduce, shardmill: EngineRun::new(started, outcome) })
    }

    async fn run_on_shardmill(&mut self, settings: Settings) -> Result<Vec<Document>> {
        let mut interrupts = Interrupts::catch()?;
        let job = self.shardmill.submit(settings).await?;
        let mut receipt = Receipt::default();
        follow(self.shardmill, &job, &mut receipt, Verbosity::default(), &mut interrupts).await?;
        if receipt.state() != State::Succeeded {
            return Err(Failure::job_code(receipt.error.as_deref().unwrap_or("it was cancelled")));
        }

        let request =
            ResultsRequest { job_id: receipt.job_id, format: Format::Bson.into(), release: true };
        let mut results = self.shardmill.results(request).await?;
        let mut documents = Vec::new();
        while let Some(batch) = results.next_batch().await? {
            for bytes in batch.bson {
                documents.push(Document::from_reader(&bytes[..])?);
            }
        }
        Ok(documents)
    }
}

/// Only a plan knows it, since a job may take its collection's collation.
async fn key_order(job: &Job) -> Result<Order> {
    let connectors = shardmill_builtin_connectors::connectors(FileAccess::None);
    let plan = connectors.plan(job, "verify").await?;
    Order::new(plan.context.collation.as_ref())
}

/// Has the job read only the documents with these `ids`, and return its results.
fn confine_to_sample(settings: &mut Settings, input: &MongoInput, ids: Vec<Bson>) -> Result<()> {
    let query = doc! {"$and": [&input.query, {"_id": {"$in": ids}}]};
    settings.set(keys::QUERY.name, json::exact(query))?;
    for key in
        [keys::SKIP, keys::LIMIT, keys::OUTPUT, keys::OUTPUT_DIR, keys::OUTPUT_SHAPE, keys::ID]
    {
        settings.set(key.name, "")?;
    }
    Ok(())
}

/// What the target holds for the keys of `results`, each as `{key, value}`.
///
/// Keys are spelt as the job spells them, since `1` finds a stored `NumberLong(1)`.
async fn stored_values(
    server: &Clients,
    target: &MongoOutput,
    results: &[Document],
    order: &Order,
) -> Result<Vec<Document>> {
    let mut own_keys = HashMap::new();
    for result in results {
        if let Some(key) = result.get("_id") {
            own_keys.insert(encoded_key(result, order)?, key);
        }
    }
    let keys = own_keys.values().copied().cloned().collect();
    let mut values = Vec::new();
    for stored in oracle::stored(server, &target.uri, keys).await? {
        let key = own_keys.get(&encoded_key(&stored, order)?).copied();
        values.push(doc! {"key": key, "value": stored.get("value")});
    }
    Ok(values)
}

/// Fails if a collection could not take the keys as its `_id`s.
fn check_ids(results: &[Document]) -> Result<()> {
    for result in results {
        shardmill_mongo::output::check_id(key_of(result)?.as_raw_bson_ref())?;
    }
    Ok(())
}
