//! A join of the events with their users, grouped by the user's country.

use std::time::Instant;

use bson::{Document, doc};
use shardmill_common::Result;
use shardmill_sandbox::{Launcher, sample};

use crate::{
    data::{Dataset, EVENTS_PER_USER},
    results,
    shardmill::{Shardmill, WorkerSize},
    testbed::{DATABASE, OUTPUT, Testbed},
};

/// A `$lookup` that takes longer is stopped, and reported as over this.
const PATIENCE_SECONDS: i32 = 120;
const COUNTRIES: i32 = 200;

/// The join as a job file.
struct JoinJob {
    title: &'static str,
    file: &'static str,
    text: &'static str,
}

const JOBS: [JoinJob; 2] = [
    JoinJob {
        title: "JavaScript",
        file: "join.toml",
        text: r#"
            [stage.joined]
            join = "inner"
            side.event.input = "${db}.events"
            side.event.script = "function map() { emit(this.user, this.bc10Year); }"
            side.user.input = "${db}.${users}"
            side.user.script = "function map() { emit(this._id, this.country); }"

            [stage.countries]
            from = "joined"
            output = "${db}.out"
            script = """
                function map() { emit(this.user, this.event); }
                function reduce(key, all) { return Array.sum(all); }
            """
        "#,
    },
    JoinJob {
        title: "Pig",
        file: "join.pig",
        text: "
            events = LOAD '$db.events' USING MongoLoader('user:chararray, bc10Year:double');
            users = LOAD '$db.$users' USING MongoLoader('id:chararray, country:chararray', 'id');
            joined = JOIN events BY user, users BY id;
            countries = FOREACH (GROUP joined BY country)
                GENERATE group AS country, SUM(joined.bc10Year) AS value;
            STORE countries INTO '$db.out' USING MongoInsertStorage('country');
        ",
    },
];

pub async fn measure(scale: f64, runs: u32) -> Result<String> {
    let launcher = Launcher::new()?;
    let testbed = Testbed::start(&launcher, scale).await?;
    Dataset::Events.load(&testbed).await?;
    load_users(&testbed).await?;
    testbed.checkpoint().await?;
    let shardmill = Shardmill::start(&testbed.cluster.hosts(), WorkerSize::SHIPPED).await?;

    let mut lines = vec![
        "| Users | Run by | Seconds | Times as fast as `$lookup` |".to_owned(),
        "|---|---|--:|--:|".to_owned(),
    ];
    // That of `$lookup` or, if it never finishes, of the first job.
    let mut answer = None;
    for users in ["unsharded", "sharded"] {
        let finished_in = time_lookup(&testbed, users).await?;
        let lookup_results = testbed.take_output().await?;
        if finished_in.is_some() {
            answer = Some(lookup_results);
        }
        let over = if finished_in.is_some() { "" } else { "over " };
        let lookup_seconds = finished_in.unwrap_or(PATIENCE_SECONDS.into());
        lines.push(format!("| {users} | `$lookup` | {over}{lookup_seconds:.1} | |"));

        let places = [format!("db={}", testbed.database_uri()), format!("users={users}")];
        for JoinJob { title, file, text } in JOBS {
            let mut times = Vec::new();
            for _ in 0..runs {
                let started = Instant::now();
                shardmill.run_file(file, text, &places).await?;
                times.push(started.elapsed().as_secs_f64());
                let output = testbed.take_output().await?;
                results::check(&output, answer.get_or_insert_with(|| output.clone()), title)?;
            }
            let seconds = results::median(&times, |&seconds| seconds);
            let speed_up = lookup_seconds / seconds;
            lines.push(format!("| {users} | {title} | {seconds:.1} | {over}{speed_up:.1} |"));
        }
    }
    Ok(lines.join("\n"))
}

/// Loads the same users into the collections `unsharded` and `sharded`.
async fn load_users(Testbed { servers, cluster, scale, .. }: &Testbed<'_>) -> Result<()> {
    let users = (0..=Dataset::Events.documents(*scale) / EVENTS_PER_USER).map(user);
    sample::insert(servers, cluster, &format!("{DATABASE}.unsharded"), users.clone()).await?;
    let namespace = format!("{DATABASE}.sharded");
    sample::load_in_halves(servers, cluster, &namespace, "u2".into(), users).await
}

fn user(number: i32) -> Document {
    let country = format!("c{}", number % COUNTRIES);
    doc! {"_id": format!("u{number}"), "country": country, "name": "some name"}
}

/// The seconds that the server takes for the join. It groups first, so that it looks up each user
/// once. `None` if it had to be stopped.
async fn time_lookup(testbed: &Testbed<'_>, users: &str) -> Result<Option<f64>> {
    let command = doc! {
        "aggregate": Dataset::Events.name(),
        "pipeline": [
            {"$group": {"_id": "$user", "total": {"$sum": "$bc10Year"}}},
            {"$lookup": {"from": users, "localField": "_id", "foreignField": "_id", "as": "user"}},
            {"$unwind": "$user"},
            {"$group": {"_id": "$user.country", "value": {"$sum": "$total"}}},
            {"$out": OUTPUT},
        ],
        "cursor": {},
        "maxTimeMS": PATIENCE_SECONDS * 1000,
    };
    let started = Instant::now();
    let outcome = testbed.command(command).await;
    let seconds = started.elapsed().as_secs_f64();
    match outcome {
        Ok(()) => Ok(Some(seconds)),
        Err(_) if seconds >= PATIENCE_SECONDS.into() => Ok(None),
        Err(failure) => Err(failure),
    }
}
