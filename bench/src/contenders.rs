//! The ways of running a workload. Each leaves its result in the collection [`OUTPUT`].

use std::time::Instant;

use bson::{Document, doc};
use clap::ValueEnum;
use futures_util::{StreamExt, future::try_join_all};
use shardmill_common::{Failure, Result};
use tokio::process::Command;

use crate::{
    shardmill::{Shardmill, seconds_printed_by},
    testbed::{OUTPUT, Testbed, connect},
    workloads::{ReadPath, Workload},
};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Contender {
    MapReduce,
    Aggregate,
    /// Needs Java
    Spark,
    /// Spark SQL with MongoDB's own connector. Needs Java and Maven
    SparkConnector,
    /// Only drains the needed fields through mongos, and inserts a ready result
    Baseline,
    BaselineDirect,
    Js,
    JsDirect,
    /// Through mongos, with shardmill.shortcuts=false
    JsPlain,
    Python,
    Pig,
    Native,
    NativeDirect,
}

impl Contender {
    /// All that need nothing installed.
    pub fn usual() -> Vec<Self> {
        let all = Self::value_variants().iter().copied();
        all.filter(|contender| !matches!(contender, Self::Spark | Self::SparkConnector)).collect()
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::MapReduce => "server mapReduce",
            Self::Aggregate => "server aggregate",
            Self::Spark => "PySpark",
            Self::SparkConnector => "Spark connector",
            Self::Baseline => "baseline, mongos",
            Self::BaselineDirect => "baseline, direct",
            Self::Js => "JavaScript, mongos",
            Self::JsDirect => "JavaScript, direct",
            Self::JsPlain => "JavaScript, no shortcuts",
            Self::Python => "Python, mongos",
            Self::Pig => "Pig, mongos",
            Self::Native => "native, mongos",
            Self::NativeDirect => "native, direct",
        }
    }

    pub fn can_run(self, workload: &Workload) -> bool {
        match self {
            Self::MapReduce | Self::Aggregate | Self::Js | Self::JsDirect | Self::JsPlain => true,
            Self::Baseline | Self::BaselineDirect => !workload.merges,
            _ => workload.ports.is_some(),
        }
    }

    pub fn is_shardmill(self) -> bool {
        matches!(
            self,
            Self::Js
                | Self::JsDirect
                | Self::JsPlain
                | Self::Python
                | Self::Pig
                | Self::Native
                | Self::NativeDirect
        )
    }
}

/// Where contenders run.
pub struct Arena<'a> {
    pub testbed: &'a Testbed<'a>,
    pub shardmill: &'a Shardmill,
}

impl Arena<'_> {
    /// Returns the seconds taken. `answer` is what the baseline inserts.
    pub async fn run(
        &self,
        contender: Contender,
        workload: &Workload,
        answer: &[Document],
    ) -> Result<f64> {
        use ReadPath::{Direct, Mongos};

        let collection = workload.dataset.name();
        let ports = || workload.ports.as_ref().ok_or_else(|| Failure::internal("it has no ports"));
        let started = Instant::now();
        match contender {
            // These three time themselves, to leave out the start of their interpreters.
            Contender::Spark => return self.spark(workload).await,
            Contender::SparkConnector => return self.spark_connector(workload).await,
            Contender::Python => return self.python(workload).await,
            Contender::MapReduce => self.testbed.command(workload.map_reduce()).await?,
            Contender::Aggregate => {
                self.testbed.aggregate(collection, &workload.pipeline, workload.merges).await?;
            }
            Contender::Baseline => self.baseline(workload, answer, Mongos).await?,
            Contender::BaselineDirect => self.baseline(workload, answer, Direct).await?,
            Contender::Js => self.job(collection, &workload.javascript_settings(Mongos)).await?,
            Contender::JsDirect => {
                self.job(collection, &workload.javascript_settings(Direct)).await?;
            }
            Contender::JsPlain => {
                let mut settings = workload.javascript_settings(Mongos);
                settings.push("shardmill.shortcuts=false".into());
                self.job(collection, &settings).await?;
            }
            Contender::Native => {
                self.job(collection, &workload.native_settings(ports()?, Mongos)).await?
            }
            Contender::NativeDirect => {
                self.job(collection, &workload.native_settings(ports()?, Direct)).await?;
            }
            Contender::Pig => self.pig(workload, &ports()?.pig).await?,
        }
        Ok(started.elapsed().as_secs_f64())
    }

    async fn job(&self, collection: &str, settings: &[String]) -> Result<()> {
        let input = self.testbed.uri(collection);
        self.shardmill.run(&input, &self.testbed.uri(OUTPUT), settings).await?;
        Ok(())
    }

    async fn pig(&self, workload: &Workload, script: &str) -> Result<()> {
        let places = [
            format!("input={}", self.testbed.uri(workload.dataset.name())),
            format!("output={}", self.testbed.uri(OUTPUT)),
        ];
        self.shardmill.run_file("job.pig", script, &places).await
    }

    async fn python(&self, workload: &Workload) -> Result<f64> {
        let arguments = [
            self.shardmill.cluster.url.clone(),
            self.testbed.uri(workload.dataset.name()),
            self.testbed.uri(OUTPUT),
        ];
        run_python(include_str!("../python.py"), workload, &arguments).await
    }

    async fn spark(&self, workload: &Workload) -> Result<f64> {
        let documents = workload.dataset.documents(self.testbed.scale);
        let mut arguments = vec![workload.dataset.name().to_owned(), documents.to_string()];
        arguments.extend_from_slice(&self.testbed.cluster.routers);
        run_python(include_str!("../spark.py"), workload, &arguments).await
    }

    async fn spark_connector(&self, workload: &Workload) -> Result<f64> {
        let arguments = [workload.dataset.name().into(), self.testbed.cluster.routers.join(",")];
        run_python(include_str!("../spark_connector.py"), workload, &arguments).await
    }

    /// One cursor for each shard, and then one writer for each mongos.
    async fn baseline(
        &self,
        workload: &Workload,
        answer: &[Document],
        path: ReadPath,
    ) -> Result<()> {
        let routers = &self.testbed.cluster.routers;
        try_join_all((0..routers.len()).map(|shard| self.drain(workload, shard, path))).await?;

        let insert = async |(router, part): (&String, &[Document])| {
            let output = connect(router).await?.collection::<Document>(OUTPUT);
            output.insert_many(part).ordered(false).await.map_err(Failure::refused)
        };
        let parts = answer.chunks(answer.len().div_ceil(routers.len()).max(1));
        try_join_all(routers.iter().zip(parts).map(insert)).await?;
        Ok(())
    }

    /// Reads the fields that `workload` needs from one shard, by the cheapest plan that `path` has.
    async fn drain(&self, workload: &Workload, shard: usize, path: ReadPath) -> Result<()> {
        let mut find = doc! {
            "find": workload.dataset.name(),
            "projection": workload.projection(),
            "hint": {"$natural": 1},
            "batchSize": 100_000,
        };
        let address = match path {
            ReadPath::Direct => &self.testbed.cluster.shards[shard].members[0],
            ReadPath::Mongos => {
                find.insert("filter", workload.dataset.filter_for(shard, self.testbed.scale));
                &self.testbed.cluster.routers[shard]
            }
        };
        let database = connect(address).await?;
        let mut batches =
            database.run_cursor_command(find).batch().await.map_err(Failure::refused)?;
        while let Some(batch) = batches.next().await {
            batch.map_err(Failure::refused)?;
        }
        Ok(())
    }
}

/// Runs a script that prints the seconds that it took.
async fn run_python(script: &str, workload: &Workload, arguments: &[String]) -> Result<f64> {
    let mut command = Command::new("python3");
    command.args(["-c", script, workload.name]).args(arguments);
    seconds_printed_by(&mut command).await
}
