//! What a script shares between calls, its time zone, and its limits.

use crate::support::*;

#[test]
fn a_variable_that_map_sets_for_finalize_fails_the_job_however_it_is_declared() {
    let db = Db::standalone();
    let source = db.collection("in").numbered(4);
    let sharing = |count: &str| {
        let map = format!("function map() {{ {count}; emit(this.n % 2, 1); }}");
        Job::script(&format!("{map} {SUM} function finalize(k, n) {{ return n / seen; }}"))
            .from(&source)
    };
    let refusal = ["map changes the variable seen"];
    sharing("seen++").set("shardmill.scope={seen: 0}").fails(1, &refusal);
    sharing("seen = 4").fails(1, &refusal);
    let through_stored = "shardmill.scope={seen: 0, note: {$code: 'function () { seen++ }'}}";
    sharing("note()").set(through_stored).fails(1, &refusal);
    assert_totals(
        &sharing("0").set("shardmill.scope={seen: 2}").run().rows(),
        &[("0", 1), ("1", 1)],
    );

    let ranking = format!(
        "var rank = 0; function map() {{ emit(0, 1); }} {SUM} function finalize() {{ return \
         ++rank; }}"
    );
    assert_mentions(
        &Job::script(&ranking).from(&source).run().warnings(),
        &["finalize carries the variable rank"],
    );
}

#[test]
fn dates_are_as_on_a_server_in_the_zone_that_is_set() {
    let launcher = Launcher::new().unwrap();
    let address = free_address(&host(0)).unwrap();
    let (host, port) = address.split_once(':').unwrap();
    let data = launcher.folder().display().to_string();
    // The rules of New York since 2007, spelt out so that the server needs no database of zones.
    let server = [
        "TZ=EST5EDT,M3.2.0,M11.1.0",
        "mongod",
        "--bind_ip",
        host,
        "--port",
        port,
        "--dbpath",
        &data,
        "--nounixsocket",
    ];
    let process = launcher.spawn("in-new-york", "env", &server).unwrap();
    block_on(process.until_listening(&address));
    let db = Db::at(&address, "");
    // Around both changes of the clocks in 2021.
    let times = [1_615_680_000_000, 1_636_243_200_000]
        .into_iter()
        .flat_map(|start| (0..24).map(move |half_hours| start + half_hours * 1_800_000));
    db.collection("in").insert(times.map(|time| doc! {"_id": bson::DateTime::from_millis(time)}));

    let map = "function () { var at = this._id, copy = new Date(at), hour = at.getUTCHours(); \
               copy.setHours(2, 30);
        emit(at, [at.getDate(), at.getDay(), at.getHours(), at.getYear(), at.getTimezoneOffset(), \
               String(at), at.toDateString(), copy,
            new Date(2021, at.getMonth(), at.getUTCDate(), hour), new \
               Date(at.toISOString().slice(0, 16)), new Date('2021-03-14'),
            new Date('March 14, 2021'), new Date('2021-03-14T01:00+02:00'), \
               ISODate('2021-03-14T01:00'), at instanceof Date]); }";
    let command = doc! {"mapReduce": "in", "map": map, "reduce": "function (k, v) { return v[0]; }", "out": "theirs"};
    db.run(command.clone());
    let files = Files::new();
    let job = files
        .command(&db, &command)
        .to(&db.collection("ours"), "replace")
        .set("shardmill.combine=never");
    assert_mentions(&job.run().warnings(), &["GMT-0500", "shardmill.timezone"]);
    assert_eq!(job.clone().set("shardmill.timezone=America/New_York").run().warnings(), "");
    assert_eq!(
        db.collection("ours")
            .rows()
            .into_iter()
            .map(|row| row.to_string())
            .collect::<std::collections::BTreeSet<_>>(),
        db.collection("theirs").rows().into_iter().map(|row| row.to_string()).collect()
    );
    job.set("shardmill.timezone=Mars").fails(2, &["shardmill.timezone", "Europe/Paris"]);
}

#[test]
fn messages_name_the_cause() {
    let db = Db::standalone();
    let source = db.collection("in").numbered(1);
    let sleeping = map_only("sleep(1e6);").from(&source).set("mapreduce.task.timeout=300");
    sleeping.fails(1, &["_id 0", "ran for longer than mapreduce.task.timeout"]);
    map_only("this.a.b;").from(&source).fails(1, &["shardmill.max_failed_documents"]);
    let command = doc! {"mapReduce": "in", "map": "emit(0, 1)", "reduce": "0", "finalize": ""};
    Files::new().command(&db, &command).fails(2, &["finalize has no code"]);
}
