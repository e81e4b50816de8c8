//! What the proxy costs the requests that only pass through it.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use bson::{Document, doc};
use mongodb::{
    Client, Database,
    event::{EventHandler, cmap::CmapEvent},
    options::ClientOptions,
};
use shardmill_common::{Failure, Result};
use shardmill_sandbox::{Launcher, LocalCluster, Servers, host};

use crate::{
    meter, results, shardmill,
    testbed::{Testbed, connect},
};

const DOCUMENTS: i32 = 1000;
const ROUNDS: usize = 21;
const CONNECTIONS: u32 = 1000;

pub async fn measure() -> Result<String> {
    let launcher = Launcher::new()?;
    let testbed = Testbed::start(&launcher, 1.0).await?;
    let standalone = Servers::new(&launcher).standalone("standalone", &host(0)).await?;
    let cluster = LocalCluster::start(&launcher, &shardmill::binary()?, &[]).await?;

    let mut lines = vec![
        format!(
            "| Before | A point read, direct | Through the proxy | Ratio | Memory with {CONNECTIONS} connections |"
        ),
        "|---|--:|--:|--:|--:|".to_owned(),
    ];
    for (kind, server) in [("A mongos", &testbed.cluster.routers[0]), ("A standalone", &standalone)]
    {
        let (proxy, address) = cluster.add_proxy(&launcher, &format!("mongodb://{server}")).await?;
        let [direct, proxied] =
            point_reads(&connect(server).await?, &connect(&address).await?).await?;
        let _open = open_connections(&address).await?;
        lines.push(format!(
            "| {kind} | {:.0} µs | {:.0} µs | {:.2} | {:.0} MiB |",
            1e6 * direct,
            1e6 * proxied,
            proxied / direct,
            meter::peak_mebibytes(&[proxy.id]),
        ));
    }
    Ok(lines.join("\n"))
}

/// The seconds for one read by each way, in the round whose ratio is the median.
async fn point_reads(direct: &Database, proxied: &Database) -> Result<[f64; 2]> {
    let documents = (0..DOCUMENTS).map(|n| doc! {"_id": n, "text": format!("{n:0200}")});
    direct.collection("points").insert_many(documents).await.map_err(Failure::refused)?;
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        rounds.push([seconds_per_read(direct).await?, seconds_per_read(proxied).await?]);
    }
    Ok(results::median(&rounds, |[direct, proxied]| proxied / direct))
}

async fn seconds_per_read(database: &Database) -> Result<f64> {
    let points = database.collection::<Document>("points");
    let started = Instant::now();
    for id in 0..DOCUMENTS {
        let found = points.find_one(doc! {"_id": id}).await.map_err(Failure::refused)?;
        found.ok_or_else(|| Failure::data(format!("the document {id} is missing")))?;
    }
    Ok(started.elapsed().as_secs_f64() / f64::from(DOCUMENTS))
}

/// A client whose pool is full, each connection having made its handshake.
async fn open_connections(address: &str) -> Result<Client> {
    let uri = format!(
        "mongodb://{address}/?minPoolSize={CONNECTIONS}&maxPoolSize={CONNECTIONS}&maxConnecting=50"
    );
    let mut options = ClientOptions::parse(uri).await.map_err(Failure::settings)?;
    let ready = Arc::new(tokio::sync::Semaphore::new(0));
    let counter = ready.clone();
    options.cmap_event_handler = Some(EventHandler::callback(move |event| {
        if let CmapEvent::ConnectionReady(_) = event {
            counter.add_permits(1);
        }
    }));
    let client = Client::with_options(options).map_err(Failure::settings)?;
    let filled =
        tokio::time::timeout(Duration::from_secs(120), ready.acquire_many(CONNECTIONS)).await;
    drop(filled.map_err(|_| {
        Failure::unavailable("the pool was not filled; raise the limit on open files")
    })?);
    Ok(client)
}
