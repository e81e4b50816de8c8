//! A join of the events with their users, grouped by the user's country.

use std::time::Instant;

use bson::{Document, doc};
use shardmill_common::{Failure, Result};
use shardmill_sandbox::{Launcher, Servers, sample};

use crate::{
    Bench, agree,
    contenders::OUTPUT,
    data::{DATABASE, Dataset},
};

/// A `$lookup` that takes longer is stopped, and reported as over this.
const PATIENCE_SECONDS: i32 = 120;
const TOML: &str = r#"
    [stage.joined]
    join = "inner"
    side.event = { input = "${db}.events", script = "function map() { emit(this.user, this.bc10Year); }" }
    side.user = { input = "${db}.${users}", script = "function map() { emit(this._id, this.country); }" }
    [stage.countries]
    from = "joined"
    output = "${db}.out"
    script = "function map() { emit(this.user, this.event); } function reduce(key, all) { return Array.sum(all); }""#;
const PIG: &str = "
    events = LOAD '$db.events' USING MongoLoader('user:chararray, bc10Year:double');
    users = LOAD '$db.$users' USING MongoLoader('id:chararray, country:chararray', 'id');
    joined = JOIN events BY user, users BY id;
    countries = FOREACH (GROUP joined BY country) GENERATE group AS country, SUM(joined.bc10Year) AS value;
    STORE countries INTO '$db.out' USING MongoInsertStorage('country');";

pub async fn measure(scale: f64, runs: u32) -> Result<String> {
    let launcher = Launcher::new()?;
    let bench = Bench::start(&launcher, [Dataset::Events].into(), scale).await?;
    let (servers, arena) = (Servers::new(&launcher), &bench.arena);
    let user = |number| doc! {"_id": format!("u{number}"), "country": format!("c{}", number % 200), "name": "some name"};
    let users = || (0..=Dataset::Events.documents(scale) / 10).map(user);
    sample::insert(&servers, &arena.cluster, &format!("{DATABASE}.unsharded"), users()).await?;
    sample::load_in_halves(
        &servers,
        &arena.cluster,
        &format!("{DATABASE}.sharded"),
        "u2".into(),
        users(),
    )
    .await?;

    let mut lines = vec![
        "| Users | Run by | Seconds | Times as fast as `$lookup` |".into(),
        "|---|---|--:|--:|".to_owned(),
    ];
    let mut answer: Option<Vec<Document>> = None;
    for users in ["unsharded", "sharded"] {
        let pipeline = [
            doc! {"$lookup": {"from": users, "localField": "user", "foreignField": "_id", "as": "user"}},
            doc! {"$unwind": "$user"},
            doc! {"$group": {"_id": "$user.country", "value": {"$sum": "$bc10Year"}}},
            doc! {"$out": OUTPUT},
        ];
        let command = doc! {"aggregate": "events", "pipeline": &pipeline[..], "cursor": {}, "maxTimeMS": PATIENCE_SECONDS * 1000};
        let started = Instant::now();
        let (outcome, lookup) = (arena.command(command).await, started.elapsed().as_secs_f64());
        let over = match outcome {
            Ok(()) => "",
            Err(_) if lookup >= PATIENCE_SECONDS.into() => "over ",
            Err(failure) => return Err(failure),
        };
        answer = Some(bench.take_output().await?).filter(|rows| !rows.is_empty()).or(answer);
        lines.push(format!("| {users} | `$lookup` | {over}{lookup:.1} | |"));
        for (title, name, text, flag) in
            [("JavaScript", "join.toml", TOML, "-D"), ("Pig", "join.pig", PIG, "-p")]
        {
            let (values, mut times) = (
                [format!("db={}", arena.uri("").trim_end_matches('.')), format!("users={users}")],
                Vec::new(),
            );
            for _ in 0..runs {
                let started = Instant::now();
                arena.run_file(name, text, flag, &values).await?;
                times.push(started.elapsed().as_secs_f64());
                let rows = bench.take_output().await?;
                if rows.is_empty() || !agree(&rows, answer.get_or_insert_with(|| rows.clone())) {
                    return Err(Failure::data(format!("{title} gave a wrong result for the join")));
                }
            }
            times.sort_by(f64::total_cmp);
            let median = times[times.len() / 2];
            lines.push(format!(
                "| {users} | {title} | {median:.1} | {over}{:.1} |",
                lookup / median
            ));
        }
    }
    Ok(lines.join("\n"))
}
