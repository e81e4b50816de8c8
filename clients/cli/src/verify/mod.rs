//! `verify`: runs a job over the same few documents here and on the server, and compares. Nothing is written.

mod compare;

use std::{collections::HashMap, process::ExitCode, time::Instant};

use bson::{Bson, Document, RawBson, doc};
use compare::{Comparison, Difference, compare, encoded_key};
use serde::Serialize;
use shardmill_common::{
    Failure, Result,
    job::{Code, Input, Job, Mode, MongoInput},
    json,
    key::Order,
    process::Interrupts,
    settings::{Settings, keys},
    text::count,
};
use shardmill_connectors::{
    Connectors,
    mongo::{self, oracle},
};
use shardmill_proto::{Receipt, ResultsRequest, receipt::State, results_request::Format};

use crate::{args::JobArgs, client::Client, follow::follow, progress::Progress, report, run};

const USUAL_SAMPLE: u64 = 1000;
const SHOWN_DIFFERENCES: usize = 20;

#[derive(Serialize)]
struct Verdict {
    same: bool,
    documents: usize,
    map_reduce: Side,
    shardmill: Side,
    /// How many results were folded with a value of the target.
    folded: usize,
    rounded: u64,
    different: usize,
    differences: Vec<Difference>,
}

#[derive(Serialize)]
struct Side {
    seconds: f64,
    results: usize,
    error: Option<String>,
    #[serde(skip)]
    documents: Vec<Document>,
}

impl Side {
    async fn of(running: impl Future<Output = Result<Vec<Document>>>) -> Self {
        let (started, outcome) = (Instant::now(), running.await);
        let (seconds, error) =
            (started.elapsed().as_secs_f64(), outcome.as_ref().err().map(ToString::to_string));
        let documents = outcome.unwrap_or_default();
        Self { seconds, results: documents.len(), error, documents }
    }
}

pub async fn run(mut args: JobArgs) -> Result<ExitCode> {
    // The sample is chosen here, so that both engines get the same one.
    let sample = args.sample.take().unwrap_or(USUAL_SAMPLE);
    let Some((mut client, settings, job)) = run::prepare(&args).await? else {
        return Ok(ExitCode::SUCCESS);
    };
    let verdict = verify(&mut client, settings, &job, sample).await;
    client.close().await;
    let verdict = verdict?;
    report::print(args.json, &verdict, describe);
    Ok(if verdict.same { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn verify(
    client: &mut Client,
    mut settings: Settings,
    job: &Job,
    sample: u64,
) -> Result<Verdict> {
    let (connectors, (input, ..)) = (Connectors::default(), comparable(job)?);
    let ids = oracle::sample(&connectors.clients, input, sample).await?;
    let (documents, query) = (ids.len(), doc! {"$and": [&input.query, {"_id": {"$in": ids}}]});
    let order = Order::new(connectors.plan(job).await?.inherited.collation.as_ref())?;
    if documents == 0 {
        return Err(Failure::data("the job reads no document, so there is nothing to compare"));
    }
    settings.set(keys::QUERY.name, json::exact(query))?;
    for key in
        [keys::SKIP, keys::LIMIT, keys::OUTPUT, keys::OUTPUT_DIR, keys::OUTPUT_SHAPE, keys::ID]
    {
        settings.set(key.name, "")?;
    }

    let ([mut map_reduce, mut shardmill], mut folded) =
        (on_both(client, &connectors, &settings).await?, 0);
    if let Some(target) = job.target().filter(|target| target.mode == Mode::Reduce) {
        let keys =
            shardmill.documents.iter().filter_map(|result| result.get("_id").cloned()).collect();
        let stored = oracle::stored(&connectors.clients, target, keys).await?;
        folded = stored.len();
        if folded > 0 {
            fold_in(&mut settings, job, &under_own_keys(stored, &shardmill.documents, &order)?)?;
            let [theirs, ours] = on_both(client, &connectors, &settings).await?;
            map_reduce = Side { seconds: map_reduce.seconds, ..theirs };
            shardmill = Side { seconds: shardmill.seconds, ..ours };
        }
    }
    let check_key = |result: &Document| {
        mongo::check_id(
            RawBson::try_from(result.get("_id").cloned().unwrap_or(Bson::Null))?.as_raw_bson_ref(),
        )
    };
    if let Some(Err(failure)) =
        job.target().map(|_| shardmill.documents.iter().try_for_each(check_key))
    {
        shardmill.error = Some(failure.message);
    }
    let have_run = map_reduce.error.is_none() && shardmill.error.is_none();
    let Comparison { mut differences, rounded } = if have_run {
        compare(&map_reduce.documents, &shardmill.documents, &order)?
    } else {
        Comparison::default()
    };
    let different = differences.len();
    differences.truncate(SHOWN_DIFFERENCES);
    Ok(Verdict {
        same: have_run && different == 0,
        documents,
        map_reduce,
        shardmill,
        folded,
        rounded,
        different,
        differences,
    })
}

/// The input, script and scope of a job that the server could run.
fn comparable(job: &Job) -> Result<(&MongoInput, &str, &Document)> {
    match (&job.inputs[..], &job.code) {
        ([Input::Mongo(input)], Code::JavaScript { source, scope, .. }) if !input.is_confined() => {
            Ok((input, source, scope))
        }
        _ => Err(Failure::settings(
            "verify compares with mapReduce, so it needs JavaScript, and one collection with no split_key_min or max",
        )),
    }
}

/// An expression for an object with the functions of a script.
fn functions_of(source: &str) -> String {
    let own = |name| format!("{name}: typeof {name} === 'function' ? {name} : undefined");
    let all = ["map", "reduce", "finalize"].map(own).join(", ");
    format!("(function () {{ {source}\n; return typeof $job === 'object' ? $job : {{{all}}}; }})()")
}

async fn on_both(
    client: &mut Client,
    connectors: &Connectors,
    settings: &Settings,
) -> Result<[Side; 2]> {
    let job = Job::parse(settings)?;
    let (input, source, scope) = comparable(&job)?;
    // The server takes three functions, so each brings the whole script, and the first to run loads it.
    let function = |body: &str| {
        format!(
            "function (key, it) {{ shardmillLoaded = shardmillLoaded || {}; {body} }}",
            functions_of(source)
        )
    };
    let mut globals =
        doc! {"shardmillLoaded": null, "settings": bson::serialize_to_document(&job.parameters)?};
    globals.extend(scope.clone());
    let code = doc! {
        "map": function("(0, shardmillLoaded.map).call(this);"),
        "reduce": function("if (!shardmillLoaded.reduce) throw 'mapReduce needs a reduce'; return (0, shardmillLoaded.reduce)(key, it);"),
        "finalize": function("return shardmillLoaded.finalize ? (0, shardmillLoaded.finalize)(key, it) : it;"),
        "scope": globals,
    };
    let theirs = Side::of(oracle::map_reduce(&connectors.clients, input, code)).await;
    Ok([theirs, Side::of(results(client, settings.clone())).await])
}

async fn results(client: &mut Client, settings: Settings) -> Result<Vec<Document>> {
    let (mut receipt, mut interrupts) = (Receipt::default(), Interrupts::catch()?);
    let submitted = run::submit(client, settings).await?;
    follow(client, submitted, &mut receipt, Progress::new(false, false), &mut interrupts).await?;
    if receipt.state() != State::Succeeded {
        return Err(Failure::job_code(receipt.error.unwrap_or("it was cancelled".into())));
    }
    let request =
        ResultsRequest { job_id: receipt.job_id, format: Format::Bson.into(), release: true };
    let (mut batches, mut documents) =
        (client.jobs.results(request).await?.into_inner(), Vec::new());
    while let Some(batch) = batches.message().await? {
        documents.extend(
            batch
                .bson
                .iter()
                .map(|bytes| Document::from_reader(&bytes[..]))
                .collect::<Result<Vec<_>, _>>()?,
        );
    }
    Ok(documents)
}

/// The stored values under the keys as the job spells them, since `1` finds a stored `NumberLong(1)`.
fn under_own_keys(stored: Vec<Document>, results: &[Document], order: &Order) -> Result<Bson> {
    let keys = results.iter().map(|result| Ok((encoded_key(result, order)?, result.get("_id"))));
    let keys = keys.collect::<Result<HashMap<_, _>>>()?;
    let respell = |it: &Document| {
        Ok(
            doc! {"key": keys.get(&encoded_key(it, order)?).copied().flatten(), "value": it.get("value")},
        )
    };
    Ok(stored.iter().map(respell).collect::<Result<Vec<_>>>()?.into())
}

/// Has finalize do in memory what `out: {reduce}` does with the target.
fn fold_in(settings: &mut Settings, job: &Job, stored: &Bson) -> Result<()> {
    let (_, source, scope) = comparable(job)?;
    let script = format!(
        "var $job = (function ({{map, reduce, finalize}}) {{
           const stored = {{}}, finish = finalize || ((key, value) => value);
           shardmillStored.forEach((it) => stored[tojson(it.key)] = it);
           return {{map, reduce, finalize(key, value) {{
             const old = stored[tojson(key)], fresh = finish(key, value);
             return old ? finish(key, reduce(key, [old.value, fresh])) : fresh;
           }}}};
         }})({});",
        functions_of(source)
    );
    settings.set(keys::SCRIPT.name, script)?;
    settings.set(
        keys::SCOPE.name,
        json::exact(
            scope.clone().into_iter().chain(doc! {"shardmillStored": stored}).collect::<Document>(),
        ),
    )
}

fn describe(verdict: &Verdict) -> String {
    let side = |name, Side { seconds, results, error, .. }: &Side| match error {
        Some(error) => format!("{name}  failed after {seconds:.2} s: {error}"),
        None => format!("{name}  {} in {seconds:.2} s", count(*results as u64, "result")),
    };
    let mut lines = vec![
        format!("sample     {}", count(verdict.documents as u64, "document")),
        side("mapReduce", &verdict.map_reduce),
        side("shardmill", &verdict.shardmill),
    ];
    lines.extend((verdict.folded > 0).then(|| {
        format!("folded     {}, in memory", count(verdict.folded as u64, "stored value"))
    }));
    for Difference { key, map_reduce, shardmill } in &verdict.differences {
        let [theirs, ours] =
            [map_reduce, shardmill].map(|value| value.as_deref().unwrap_or("no result"));
        lines.push(format!("\nkey {key}\n  mapReduce  {theirs}\n  shardmill  {ours}"));
    }
    lines.push(match (verdict.same, verdict.different, verdict.rounded) {
        (true, _, 0) => "\nThe results are the same.".into(),
        (true, _, rounded) => {
            format!("\nThe results are the same, but for the last digits of doubles in {rounded}.")
        }
        (false, 0, _) => "\nThe results could not be compared.".into(),
        (false, different, _) => {
            format!("\nThe results differ for {}.", count(different as u64, "key"))
        }
    });
    report::harmless(&lines.join("\n"))
}
