//! Keeps two rollups of the events up to date: by refreshes, and by following a stream of changes.

use std::time::{Duration, Instant};

use bson::{Document, doc};
use futures_util::TryStreamExt;
use mongodb::Database;
use shardmill_common::{Failure, MIB, Result};
use shardmill_sandbox::Launcher;
use tokio::time::{interval, sleep};

use crate::{
    data::{self, Dataset},
    meter, results,
    shardmill::{Shardmill, WorkerSize},
    testbed::{Testbed, connect},
    workloads::{self, ReadPath, Workload},
};

const TARGET: &str = "kept";
const CHANGES: usize = 1000;
/// A follower gets this many batches of changes a second, and each has one that is timed.
const BATCHES_A_SECOND: u32 = 10;
const FOLLOWED_FOR: Duration = Duration::from_secs(60);
const LOOK_EVERY: Duration = Duration::from_millis(20);
const LONGEST_LAG: Duration = Duration::from_secs(60);
/// No other event has this user.
const PROBE: &str = "probe";

pub async fn measure(scale: f64, runs: u32) -> Result<String> {
    let mut lines = vec![
        "| Job | Events | `mapReduce`, s | First run, s | Refresh, s | State, MiB |".to_owned(),
        "|---|--:|--:|--:|--:|--:|".to_owned(),
    ];
    let mut lag = String::new();
    for share in [0.1, 1.0] {
        let launcher = Launcher::new()?;
        let testbed = Testbed::start(&launcher, scale * share).await?;
        Dataset::Events.load(&testbed).await?;
        testbed.checkpoint().await?;
        let mut rollups = Rollups {
            shardmill: Shardmill::start(&testbed.cluster.hosts(), WorkerSize::SHIPPED).await?,
            changes: RandomChanges::new(&testbed).await?,
            testbed: &testbed,
        };
        let workloads = workloads::named(&["years".into(), "users".into()])?;
        for workload in &workloads {
            lines.push(rollups.time(workload, runs).await?);
        }
        if let (Some(users), 1.0) = (workloads.last(), share) {
            lag = rollups.follow(users).await?;
        }
    }
    Ok(format!("{}\n\n{lag}", lines.join("\n")))
}

struct Rollups<'a> {
    testbed: &'a Testbed<'a>,
    shardmill: Shardmill,
    changes: RandomChanges,
}

impl Rollups<'_> {
    async fn time(&mut self, workload: &Workload, runs: u32) -> Result<String> {
        let (mut theirs, mut builds, mut refreshes) = (Vec::new(), Vec::new(), Vec::new());
        for _ in 0..runs {
            self.testbed.command(doc! {"drop": TARGET}).await?;
            builds.push(seconds_of(self.run(workload, "refresh")).await?);
        }
        self.testbed.checkpoint().await?;
        for _ in 0..runs {
            self.changes.make(CHANGES).await?;
            refreshes.push(seconds_of(self.run(workload, "refresh")).await?);
        }
        for _ in 0..runs {
            theirs.push(seconds_of(self.testbed.command(workload.map_reduce())).await?);
        }
        self.check(workload).await?;

        let receipt = self.run(workload, "refresh").await?;
        let state =
            receipt.get_document("incremental")?.get("state_bytes").and_then(results::number);
        let [theirs, build, refresh] =
            [theirs, builds, refreshes].map(|times| results::median(&times, |it| *it));
        Ok(format!(
            "| {} | {} | {theirs:.2} | {build:.2} | {refresh:.2} | {:.0} |",
            workload.name,
            self.changes.events,
            state.unwrap_or_default() / MIB as f64
        ))
    }

    /// The target of `users` must have been built.
    async fn follow(&mut self, users: &Workload) -> Result<String> {
        self.testbed.checkpoint().await?;
        let mut changes = self.changes.clone();
        let workers = self.shardmill.worker_ids();
        let timing = async {
            let mut halves = Vec::new();
            for _ in 0..2 {
                meter::forget_peaks(&workers);
                let lags = changes.time_lags(FOLLOWED_FOR / 2).await?;
                halves.push((lags, meter::peak_mebibytes(&workers)));
            }
            Result::<_>::Ok(halves)
        };
        let halves = tokio::select! {
            halves = timing => halves?,
            ended = self.run(users, "follow") => return Err(Failure::internal(format!("{ended:?}"))),
        };
        self.run(users, "refresh").await?;
        self.testbed.command(users.map_reduce()).await?;
        self.check(users).await?;

        let mut lags: Vec<f64> = halves.iter().flat_map(|(lags, _)| lags.clone()).collect();
        lags.sort_by(f64::total_cmp);
        let percentile = |percent: usize| lags[(lags.len() - 1) * percent / 100];
        let rate = (lags.len() * CHANGES) as f64
            / f64::from(BATCHES_A_SECOND)
            / FOLLOWED_FOR.as_secs_f64();
        Ok(format!(
            "Following {rate:.0} changes a second, the lag was {:.2} s at the median and {:.2} s at \
             the 95th percentile. A worker's peak was {:.0} MiB in the first half, and {:.0} MiB in \
             the second.",
            percentile(50),
            percentile(95),
            halves[0].1,
            halves[1].1
        ))
    }

    async fn run(&self, workload: &Workload, way: &str) -> Result<Document> {
        let mut settings = workload.javascript_settings(ReadPath::Mongos);
        settings.push(format!("shardmill.incremental={way}"));
        let input = self.testbed.uri(workload.dataset.name());
        self.shardmill.run(&input, &self.testbed.uri(TARGET), &settings).await
    }

    /// Against what `mapReduce` has just left.
    async fn check(&self, workload: &Workload) -> Result<()> {
        let kept = self.changes.database.collection(TARGET);
        let cursor = kept.find(doc! {}).await.map_err(Failure::refused)?;
        let kept: Vec<_> = cursor.try_collect().await.map_err(Failure::refused)?;
        results::check(&kept, &self.testbed.take_output().await?, workload.name)
    }
}

#[derive(Clone)]
struct RandomChanges {
    database: Database,
    events: i32,
    next_id: i32,
    probes: i32,
    random: fastrand::Rng,
}

impl RandomChanges {
    async fn new(testbed: &Testbed<'_>) -> Result<Self> {
        let events = Dataset::Events.documents(testbed.scale);
        let database = connect(&testbed.cluster.routers[0]).await?;
        Ok(Self {
            database,
            events,
            next_id: events,
            probes: 0,
            random: fastrand::Rng::with_seed(4),
        })
    }

    /// Half are updates to another time, user and rates. The rest are deletes and inserts.
    async fn make(&mut self, count: usize) -> Result<()> {
        let (mut updates, mut deletes, mut inserts) = (Vec::new(), Vec::new(), Vec::new());
        for number in 0..count {
            let [id, like] = [(); 2].map(|()| self.random.i32(0..self.events));
            let mut event = data::event(like, self.events, &mut self.random);
            event.remove("_id");
            match number % 4 {
                0 => deletes.push(doc! {"q": {"_id": id}, "limit": 1}),
                1 => {
                    event.insert("_id", self.next_id);
                    self.next_id += 1;
                    inserts.push(event);
                }
                _ => updates.push(doc! {"q": {"_id": id}, "u": {"$set": event}}),
            }
        }
        for (verb, field, statements) in [
            ("update", "updates", updates),
            ("delete", "deletes", deletes),
            ("insert", "documents", inserts),
        ] {
            self.write(verb, field, statements).await?;
        }
        Ok(())
    }

    /// Makes changes at the rate. Returns the seconds until each probe among them was in the target.
    async fn time_lags(&mut self, time: Duration) -> Result<Vec<f64>> {
        let (sent, mut unseen) = tokio::sync::mpsc::channel(1000);
        let target = self.database.collection::<Document>(TARGET);
        let changing = async move {
            let mut ticks = interval(Duration::from_secs(1) / BATCHES_A_SECOND);
            let started = Instant::now();
            while started.elapsed() < time {
                ticks.tick().await;
                self.make(CHANGES / BATCHES_A_SECOND as usize).await?;
                self.probes += 1;
                let mut probe = data::event(0, self.events, &mut self.random);
                let user = format!("{PROBE}{}", self.probes);
                probe.extend(doc! {"_id": -self.probes, "user": &user});
                self.write("insert", "documents", vec![probe]).await?;
                sent.send((user, Instant::now())).await.ok();
            }
            Result::<()>::Ok(())
        };
        let looking = async {
            let mut lags = Vec::new();
            while let Some((user, written)) = unseen.recv().await {
                while target
                    .find_one(doc! {"_id": &user})
                    .await
                    .map_err(Failure::refused)?
                    .is_none()
                {
                    if written.elapsed() > LONGEST_LAG {
                        return Err(Failure::data("the follower has fallen a minute behind"));
                    }
                    sleep(LOOK_EVERY).await;
                }
                lags.push(written.elapsed().as_secs_f64());
            }
            Ok(lags)
        };
        let (changed, lags) = tokio::join!(changing, looking);
        changed.and(lags)
    }

    async fn write(&self, verb: &str, field: &str, statements: Vec<Document>) -> Result<()> {
        let command = doc! {verb: Dataset::Events.name(), field: statements, "ordered": false};
        self.database.run_command(command).await.map_err(Failure::refused)?;
        Ok(())
    }
}

async fn seconds_of<T>(work: impl Future<Output = Result<T>>) -> Result<f64> {
    let started = Instant::now();
    work.await?;
    Ok(started.elapsed().as_secs_f64())
}
