//! Adds a field to every document of a collection in place, in each way that one might.

use std::time::Instant;

use bson::{Document, doc};
use shardmill_common::{Failure, Result};
use shardmill_sandbox::Launcher;
use tokio::process::Command;

use crate::{
    data, meter, results,
    shardmill::{Shardmill, WorkerSize, seconds_printed_by},
    testbed::{DATABASE, Testbed, connect},
};

const DOCUMENTS: f64 = 200_000.0;
const ORDERS: &str = "orders";
const SCRIPT: &str =
    "shardmill.script=function map() { emit(this._id, {total: this.price * this.quantity}); }";

#[derive(Clone, Copy)]
enum BackfillWay {
    UpdateMany,
    PyMongo,
    Commit(&'static str),
}

impl BackfillWay {
    fn name(self) -> String {
        match self {
            Self::UpdateMany => "`updateMany` with a pipeline".into(),
            Self::PyMongo => "A PyMongo loop of bulk writes".into(),
            Self::Commit(policy) => format!("Shardmill, committing by {policy}"),
        }
    }
}

pub async fn measure(scale: f64, runs: u32) -> Result<String> {
    let launcher = Launcher::new()?;
    let testbed = Testbed::start(&launcher, scale).await?;
    let documents = (DOCUMENTS * scale) as i32;
    let by_task = BackfillWay::Commit("task");
    let ways = [BackfillWay::UpdateMany, BackfillWay::PyMongo, BackfillWay::Commit("job"), by_task];
    let cases =
        ways.map(|way| (way, documents, runs)).into_iter().chain([(by_task, 10 * documents, 1)]);

    let mut lines = vec![
        "| Way | Documents | Seconds | A worker's peak |".to_owned(),
        "|---|--:|--:|--:|".to_owned(),
    ];
    for (way, documents, runs) in cases {
        let shardmill = Shardmill::start(&testbed.cluster.hosts(), WorkerSize::SHIPPED).await?;
        let mut times = Vec::new();
        for _ in 0..runs {
            load(&testbed, documents).await?;
            times.push(backfill(&testbed, &shardmill, way).await?);
            check(&testbed, documents).await?;
        }
        let peak = match way {
            BackfillWay::Commit(_) => {
                format!("{:.0} MiB", meter::peak_mebibytes(&shardmill.worker_ids()))
            }
            BackfillWay::UpdateMany | BackfillWay::PyMongo => String::new(),
        };
        let seconds = results::median(&times, |seconds| *seconds);
        lines.push(format!("| {} | {documents} | {seconds:.1} | {peak} |", way.name()));
    }
    Ok(lines.join("\n"))
}

async fn load(testbed: &Testbed<'_>, documents: i32) -> Result<()> {
    testbed.command(doc! {"drop": ORDERS}).await?;
    let order = |n: i32| doc! {"_id": n, "price": f64::from(n) / 4.0, "quantity": 1 + n % 9, "note": format!("{n:0100}")};
    data::load_hashed(testbed, &format!("{DATABASE}.{ORDERS}"), (0..documents).map(order)).await?;
    testbed.checkpoint().await
}

/// Returns the seconds that it took.
async fn backfill(testbed: &Testbed<'_>, shardmill: &Shardmill, way: BackfillWay) -> Result<f64> {
    let started = Instant::now();
    match way {
        BackfillWay::UpdateMany => {
            let update = doc! {"q": {}, "u": [{"$set": {"total": total()}}], "multi": true};
            testbed
                .command(
                    doc! {"update": ORDERS, "updates": [update], "writeConcern": {"w": "majority"}},
                )
                .await?;
        }
        BackfillWay::PyMongo => {
            let arguments =
                ["-c", include_str!("../bulk_writes.py"), &testbed.database_uri(), ORDERS];
            return seconds_printed_by(Command::new("python3").args(arguments)).await;
        }
        BackfillWay::Commit(policy) => {
            let settings = [
                SCRIPT.into(),
                "mongo.output.mode=set".into(),
                format!("shardmill.output.commit={policy}"),
            ];
            shardmill.run(&testbed.uri(ORDERS), &testbed.uri(ORDERS), &settings).await?;
        }
    }
    Ok(started.elapsed().as_secs_f64())
}

async fn check(testbed: &Testbed<'_>, documents: i32) -> Result<()> {
    let orders = connect(&testbed.cluster.routers[0]).await?.collection::<Document>(ORDERS);
    let is_right = doc! {"$expr": {"$eq": ["$total", total()]}};
    let right = orders.count_documents(is_right).await.map_err(Failure::refused)?;
    if right != documents as u64 {
        return Err(Failure::data(format!(
            "only {right} of {documents} documents have their total"
        )));
    }
    Ok(())
}

fn total() -> Document {
    doc! {"$multiply": ["$price", "$quantity"]}
}
