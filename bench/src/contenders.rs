//! The ways of running a workload. Each leaves its result in the collection [`OUTPUT`].

use std::{path::PathBuf, time::Instant};

use bson::{Bson, Document, doc};
use futures_util::{StreamExt, future::try_join_all};
use mongodb::{Client, Database};
use shardmill_common::{Failure, Result};
use shardmill_sandbox::Sharded;
use tokio::process::Command;

use crate::{data::DATABASE, workloads::Workload};

pub const OUTPUT: &str = "out";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Contender {
    MapReduce,
    Aggregate,
    /// Needs Java
    Spark,
    /// Only drains the needed fields through mongos, and inserts a ready result
    Floor,
    FloorDirect,
    Js,
    JsDirect,
    Python,
    Pig,
    Native,
    NativeDirect,
}

impl Contender {
    pub fn title(self) -> &'static str {
        match self {
            Self::MapReduce => "server mapReduce",
            Self::Aggregate => "server aggregate",
            Self::Spark => "PySpark",
            Self::Floor => "floor, mongos",
            Self::FloorDirect => "floor, direct",
            Self::Js => "JavaScript, mongos",
            Self::JsDirect => "JavaScript, direct",
            Self::Python => "Python, mongos",
            Self::Pig => "Pig, mongos",
            Self::Native => "native, mongos",
            Self::NativeDirect => "native, direct",
        }
    }

    pub fn is_shardmill(self) -> bool {
        matches!(
            self,
            Self::Js
                | Self::JsDirect
                | Self::Python
                | Self::Pig
                | Self::Native
                | Self::NativeDirect
        )
    }
}

pub struct Arena {
    pub cluster: Sharded,
    pub database: Database,
    /// The `shardmill` binary, and the coordinator that it submits to.
    pub binary: PathBuf,
    pub coordinator: String,
    /// For job files.
    pub folder: PathBuf,
    pub scale: f64,
}

pub async fn connect(address: &str) -> Result<Database> {
    let client = Client::with_uri_str(format!("mongodb://{address}/?directConnection=true")).await;
    Ok(client.map_err(Failure::unavailable)?.database(DATABASE))
}

/// Runs a command, which must succeed, and returns its standard output.
pub async fn output_of(command: &mut Command) -> Result<String> {
    let output = command.output().await?;
    let report = String::from_utf8_lossy(&output.stderr);
    tracing::debug!("{report}");
    if output.status.success() {
        Ok(String::from_utf8_lossy(&output.stdout).into())
    } else {
        Err(Failure::refused(report))
    }
}

async fn timed_by_itself(script: &str, workload: &Workload, arguments: &[String]) -> Result<f64> {
    let printed =
        output_of(Command::new("python3").args(["-c", script, workload.name]).args(arguments))
            .await?;
    printed.trim().parse().map_err(Failure::internal)
}

impl Arena {
    /// Returns the seconds taken. `answer` is what the floor inserts.
    pub async fn run(
        &self,
        contender: Contender,
        workload: &Workload,
        answer: &[Document],
    ) -> Result<f64> {
        let (collection, started) = (workload.dataset.name(), Instant::now());
        let script = || vec![format!("shardmill.script={}", workload.script())];
        let native = || {
            let (mapper, reducer) = workload.native;
            let fields = format!(
                "mongo.input.fields={}",
                Bson::from(workload.projection()).into_relaxed_extjson()
            );
            vec![
                format!("mongo.job.mapper={mapper}"),
                format!("mongo.job.reducer={reducer}"),
                fields,
            ]
        };
        match contender {
            Contender::MapReduce => {
                let mut command = doc! {"mapReduce": collection, "map": workload.map, "reduce": workload.reduce, "out": OUTPUT};
                command.extend(
                    workload.finalize.map(|finalize| ("finalize".to_owned(), finalize.into())),
                );
                self.command(command).await
            }
            Contender::Aggregate => {
                let pipeline = [workload.pipeline.clone(), vec![doc! {"$out": OUTPUT}]].concat();
                self.command(doc! {"aggregate": collection, "pipeline": pipeline, "cursor": {}})
                    .await
            }
            Contender::Spark => {
                let input = [collection.into(), workload.dataset.documents(self.scale).to_string()];
                let arguments = [&input[..], &self.cluster.routers].concat();
                return timed_by_itself(include_str!("../spark.py"), workload, &arguments).await;
            }
            Contender::Python => {
                let arguments = [self.coordinator.clone(), self.uri(collection), self.uri(OUTPUT)];
                return timed_by_itself(include_str!("../python.py"), workload, &arguments).await;
            }
            Contender::Pig => {
                let places = [
                    format!("input={}", self.uri(collection)),
                    format!("output={}", self.uri(OUTPUT)),
                ];
                self.run_file("job.pig", &workload.pig, "-p", &places).await
            }
            Contender::Floor => self.floor(workload, answer, false).await,
            Contender::FloorDirect => self.floor(workload, answer, true).await,
            Contender::Js => self.shardmill(collection, script(), false).await,
            Contender::JsDirect => self.shardmill(collection, script(), true).await,
            Contender::Native => self.shardmill(collection, native(), false).await,
            Contender::NativeDirect => self.shardmill(collection, native(), true).await,
        }?;
        Ok(started.elapsed().as_secs_f64())
    }

    pub fn uri(&self, collection: &str) -> String {
        format!("mongodb://{}/{DATABASE}.{collection}", self.cluster.routers[0])
    }

    /// Runs a job file, with `flag` before each of `values`.
    pub async fn run_file(
        &self,
        name: &str,
        text: &str,
        flag: &str,
        values: &[String],
    ) -> Result<()> {
        let (path, mut command) = (self.folder.join(name), Command::new(&self.binary));
        std::fs::write(&path, text)?;
        command.args(["run", "--coordinator", &self.coordinator]).arg(path);
        output_of(command.args(values.iter().flat_map(|value| [flag, value]))).await.map(drop)
    }

    pub async fn command(&self, command: Document) -> Result<()> {
        self.database.run_command(command).await.map(drop).map_err(Failure::refused)
    }

    async fn shardmill(
        &self,
        collection: &str,
        mut settings: Vec<String>,
        direct: bool,
    ) -> Result<()> {
        settings.push(format!("mongo.input.split.read_from_shards={direct}"));
        let mut command = Command::new(&self.binary);
        command.args([
            "run",
            "--coordinator",
            &self.coordinator,
            "--input",
            &self.uri(collection),
            "--output",
            &self.uri(OUTPUT),
        ]);
        output_of(command.args(settings.iter().flat_map(|setting| ["-D", setting]))).await.map(drop)
    }

    /// One cursor for each shard, by the cheapest plan that the route has, and then one writer for each mongos.
    async fn floor(&self, workload: &Workload, answer: &[Document], direct: bool) -> Result<()> {
        let (dataset, Sharded { shards, routers, .. }) = (workload.dataset, &self.cluster);
        let drain = async |half: usize| {
            let mut find = doc! {"find": dataset.name(), "projection": workload.projection(), "hint": {"$natural": 1}, "batchSize": 100_000};
            if !direct {
                find.extend(dataset.half(half, self.scale));
            }
            let database =
                connect(if direct { &shards[half].members[0] } else { &routers[half] }).await?;
            let mut batches =
                database.run_cursor_command(find).batch().await.map_err(Failure::refused)?;
            while batches.next().await.transpose().map_err(Failure::refused)?.is_some() {}
            Ok::<_, Failure>(())
        };
        try_join_all((0..shards.len()).map(drain)).await?;
        let insert = async |(router, part): (&String, &[Document])| {
            let output = connect(router).await?.collection::<Document>(OUTPUT);
            output.insert_many(part).ordered(false).await.map_err(Failure::refused)
        };
        let parts = answer.chunks(answer.len().div_ceil(routers.len()).max(1));
        try_join_all(routers.iter().zip(parts).map(insert)).await.map(drop)
    }
}
