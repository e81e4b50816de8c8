//! Each command goes to the server and through the proxy. Replies and targets must be the same.

use super::*;

/// Who is expected to answer.
#[derive(Clone, Copy, Debug, PartialEq)]
enum By {
    Job,
    Server,
    Proxy,
}

fn fill(db: &Db) {
    let rows = [
        doc! {"_id": 1, "a": "x"},
        doc! {"_id": 2, "a": "X"},
        doc! {"_id": 3, "a": null},
        doc! {"_id": 4},
    ];
    db.collection("in").insert(rows.clone());
    db.collection("odd, name?@").insert(rows.clone());
    db.create("folded", doc! {"collation": {"locale": "en", "strength": 2}}).insert(rows);
    db.create("view", doc! {"viewOn": "in"});
    db.create("capped", doc! {"capped": true, "size": 4096});
    db.create("checked", doc! {"validator": {"value": {"$gt": 10}}});
    db.collection("unique").index(doc! {"key": {"value": 1}, "unique": true});
    for name in ["replaced", "merged", "reduced"] {
        db.collection(name).insert([doc! {"_id": 1, "value": 10}, doc! {"_id": 9, "value": 10}]);
    }
    let stored = Bson::JavaScriptCode("function (n) { return 2 * n; }".into());
    db.collection("system.js").insert([doc! {"_id": "twice", "value": stored}]);
}

fn by_id(changes: Document) -> Document {
    with(map_reduce("emit(this._id, 1);"), changes)
}

fn successes() -> Vec<Document> {
    let reducing =
        |body: &str| by_id(doc! {"reduce": format!("function (key, values) {{ {body} }}")});
    vec![
        by_id(doc! {}),
        by_id(doc! {"out": "new"}),
        by_id(doc! {"out": {"replace": "replaced"}, "writeConcern": {"w": 0}}),
        by_id(
            doc! {"out": {"merge": "merged"}, "writeConcern": {"w": "majority", "wtimeout": 60_000}},
        ),
        by_id(
            doc! {"out": {"reduce": "reduced"}, "finalize": "function (key, n) { return 2 * n; }"},
        ),
        by_id(doc! {"out": {"merge": "checked"}, "bypassDocumentValidation": true}),
        by_id(doc! {"mapReduce": "odd, name?@", "out": "mongodb://elsewhere/a.b"}),
        by_id(
            doc! {"query": null, "sort": null, "scope": null, "finalize": null, "limit": null, "collation": null},
        ),
        by_id(
            doc! {"query": {"_id": {"$gt": 1}}, "sort": {"_id": -1}, "limit": 2.0, "verbose": true},
        ),
        by_id(
            doc! {"maxTimeMS": 0, "comment": {"any": 1}, "readConcern": {"level": "local"}, "apiVersion": "1"},
        ),
        with(map_reduce("emit(1, twice(step));"), doc! {"scope": {"step": 3_i64}}),
        with(map_reduce("emit(1, twice(3));"), doc! {"scope": {"twice": 1}}),
        by_id(doc! {"query": {"$or": [{"a": {"$regex": "x", "$options": "mi"}}]}}),
        by_id(doc! {"query": {"a": {"$not": {"$regex": "x", "$options": ""}}}}),
        by_id(doc! {"query": {"_id": 99}, "out": {"merge": "never"}, "writeConcern": {"j": 1}}),
        by_id(doc! {"apiVersion": "1", "apiDeprecationErrors": true}),
        with(map_reduce("emit(1, 1);"), doc! {"mapReduce": "folded", "query": {"a": "x"}}),
        with(
            map_reduce("emit(1, 1);"),
            doc! {"mapReduce": "folded", "query": {"a": "x"}, "collation": {"locale": "simple"}},
        ),
        map_reduce("emit({a: this.a}, 1); emit(this.b, 1);"),
        reducing("return {missing: values[5], list: [undefined]};"),
        with(reducing("return values.join();"), doc! {"map": "emit(1, this._id)"}),
    ]
}

/// A job gives the server's code for these, even where the server cannot be asked.
fn failures() -> Vec<Document> {
    let to = |map: &str, out: Bson| with(map_reduce(map), doc! {"out": out});
    vec![
        map_reduce("(function inner() { throw new Error('no such luck'); })();"),
        map_reduce("emit(this.a.b.c, 1);"),
        map_reduce("throw 'text';"),
        map_reduce("emit(1);"),
        map_reduce("emit(1, 1"),
        map_reduce("var loop = {}; loop.loop = loop; emit(1, loop);"),
        by_id(doc! {"reduce": "function () { return 'x'.repeat(17e6); }"}),
        to("emit([1], 1);", bson!("arrays")),
        to("emit([1], 1);", bson!({"merge": "merged"})),
        to("emit([1], 1);", bson!({"reduce": "reduced"})),
        to("emit(-1, 1);", bson!({"merge": "checked"})),
        to("emit(this._id, 1);", bson!("unique")),
        to("emit(1, 1);", bson!("view")),
    ]
}

fn left_to_the_server() -> Vec<Document> {
    vec![
        by_id(doc! {"mapReduce": "missing"}),
        by_id(doc! {"mapReduce": "view"}),
        by_id(doc! {"out": {"merge": "capped"}}),
        by_id(doc! {"out": "shardmill.mine"}),
        by_id(doc! {"limit": 0}),
        by_id(doc! {"sort": {}}),
        by_id(doc! {"querry": {}}),
        by_id(doc! {"query": {"$where": "true"}}),
        by_id(doc! {"out": {"merge": "merged", "sharded": true}}),
        by_id(doc! {"readConcern": {"level": "majority"}}),
        by_id(doc! {"writeConcern": {"w": 1}}),
        by_id(doc! {"apiVersion": "1", "apiStrict": true}),
        by_id(doc! {"apiStrict": false}),
        by_id(doc! {"out": "new", "writeConcern": {"fsync": true, "j": true}}),
        by_id(doc! {"query": {"a": {"$eq": {"$regex": "x", "$options": "i"}}}}),
        map_reduce("emit(1, UUID(undefined));"),
        by_id(doc! {"maxTimeMS": -1}),
        by_id(doc! {"txnNumber": 1_i64, "lsid": {"id": bson::Uuid::new()}}),
        by_id(doc! {"reduce": "(key, values) => 1"}),
        by_id(doc! {"reduce": "function () { emit(1, 1); return 1; }"}),
        with(map_reduce("emit(null, 1);"), doc! {"out": {"merge": "merged"}}),
        with(map_reduce("emit(1, ++seen);"), doc! {"scope": {"seen": 0}}),
        with(
            map_reduce("emit(1, 1);"),
            doc! {"scope": {"keys": []}, "finalize": "function (key) { return keys.push(key); }"},
        ),
        map_reduce("emit(1, new Date(0).toLocaleString());"),
        map_reduce("emit(1, new Set([1]));"),
        map_reduce("emit(typeof settings, 1);"),
        map_reduce("emit(ObjectId(ObjectId()), 1);"),
    ]
}

/// Of an error. Only the server gives these.
const DETAILS: [&str; 3] = ["errInfo", "keyPattern", "keyValue"];

/// All of a reply that does not depend on the moment, or on the order of results.
fn essence(reply: &Document) -> (Vec<&String>, Vec<Vec<u8>>, [Option<&Bson>; 4]) {
    let results =
        if reply.contains_key("results") { as_bytes(&results(reply)) } else { Vec::new() };
    (
        reply.keys().filter(|field| !DETAILS.contains(&field.as_str())).collect(),
        results,
        ["ok", "result", "code", "codeName"].map(|field| reply.get(field)),
    )
}

fn contents(db: &Db) -> Vec<(String, Vec<Vec<u8>>)> {
    let rows = |name: String| (name.clone(), as_bytes(&db.collection(&name).rows()));
    db.names().into_iter().filter(|name| name != "system.views").map(rows).collect()
}

struct Twins {
    oracle: Db,
    db: Db,
    proxy: Proxied,
}

impl Twins {
    fn new(oracle: Db, db: Db) -> Self {
        fill(&oracle);
        fill(&db);
        Self { proxy: Proxied::before(&db, &[]), oracle, db }
    }

    /// Returns the proxy's reply.
    fn assert_alike(&self, command: &Document, expected: By) -> Document {
        let counts = || ["ran", "failed"].map(|outcome| self.proxy.count(outcome));
        let theirs = Wire::of(&self.oracle).run(self.oracle.handle.name(), command.clone());
        let before = counts();
        let ours = Wire::to(&self.proxy.address).run(self.db.handle.name(), command.clone());
        assert_eq!(essence(&ours), essence(&theirs), "{command}\n{ours}\n{theirs}");
        let answered_by = match counts() {
            [ran, _] if ran > before[0] => By::Job,
            [_, failed] if failed > before[1] => By::Proxy,
            _ => By::Server,
        };
        assert_eq!(answered_by, expected, "{command}\n{}", self.proxy.log());
        ours
    }

    fn assert_all_alike(&self) {
        for command in successes() {
            self.assert_alike(&command, By::Job);
        }
        for command in failures().iter().chain(&left_to_the_server()) {
            self.assert_alike(command, By::Server);
        }
        self.assert_alike(
            &by_id(doc! {"reduce": "function () { return 'x'.repeat(5e6); }"}),
            By::Proxy,
        );
        assert_eq!(contents(&self.db), contents(&self.oracle));
        assert_mentions(
            &self.proxy.log(),
            &["is forwarded", "an arrow function as reduce", "carries the variable seen"],
        );
    }
}

#[test]
fn before_a_standalone() {
    let twins = Twins::new(Db::standalone(), Db::standalone());
    twins.assert_all_alike();

    let other = Db::standalone();
    let command = by_id(doc! {"out": {"merge": "elsewhere", "db": other.handle.name()}});
    twins.assert_alike(&command, By::Job);
}

#[test]
fn before_a_replica_set() {
    let twins = Twins::new(Db::replica_set(), Db::replica_set());
    twins.assert_all_alike();
    twins.assert_alike(&by_id(doc! {"$readPreference": {"mode": "secondary"}}), By::Job);
    twins.assert_alike(&by_id(doc! {"out": "unsafe", "writeConcern": {"w": 5}}), By::Server);
}

#[test]
fn before_a_mongos() {
    let twins = Twins::new(Db::sharded(), Db::sharded());
    twins.assert_all_alike();
    for db in [&twins.oracle, &twins.db] {
        db.collection("halves").in_halves(200);
        db.collection("spread").shard(doc! {"_id": "hashed"}, &[]);
    }
    let time = twins.db.admin(doc! {"ping": 1}).get_timestamp("operationTime").unwrap();
    for (changes, expected) in [
        (doc! {"out": {"merge": "spread", "sharded": true}}, By::Job),
        (doc! {"readConcern": {"afterClusterTime": time}}, By::Job),
        (doc! {"out": "spread"}, By::Server),
        (doc! {"$readPreference": {"mode": "secondary"}, "maxTimeMS": 500}, By::Server),
    ] {
        twins.assert_alike(&with(by_id(changes), doc! {"mapReduce": "halves"}), expected);
    }
    assert_eq!(contents(&twins.db), contents(&twins.oracle));
}

#[test]
fn before_a_server_that_runs_no_javascript() {
    let launcher = Launcher::new().unwrap();
    let mut servers = servers(&launcher);
    servers.arguments.push("--noscripting".into());
    let db = Db::at(&block_on(servers.standalone("standalone", &host(0))), "");
    let twins = Twins::new(Db::standalone(), db);
    for command in successes() {
        twins.assert_alike(&command, By::Job);
    }
    // The server finds a view before it looks for its engine.
    let mut failures = failures();
    twins.assert_alike(&failures.pop().unwrap(), By::Server);
    let replies: Vec<_> =
        failures.iter().map(|command| twins.assert_alike(command, By::Proxy)).collect();
    assert_mentions(replies[0].get_str("errmsg").unwrap(), &["no such luck", "\ninner@:"]);
    twins.assert_alike(&by_id(doc! {"mapReduce": "missing", "out": "replaced"}), By::Server);
    twins.assert_alike(&map_reduce("emit(ObjectId('0'.repeat(24)), 1);"), By::Job);
    assert_eq!(contents(&twins.db), contents(&twins.oracle));

    let stateful = with(map_reduce("emit(1, ++seen);"), doc! {"scope": {"seen": 0}});
    let reply = Wire::to(&twins.proxy.address).run(twins.db.handle.name(), stateful);
    assert_mentions(reply.get_str("errmsg").unwrap(), &["carries the variable seen"]);
}

#[test]
fn a_job_names_its_client_and_its_reply_is_no_older_than_its_last_write() {
    let db = Db::sharded();
    db.collection("in").in_halves(2000);
    let target = db.collection("out").shard(doc! {"_id": 1}, &[doc! {"_id": 1000}]);
    let page = free_address("127.0.0.1").unwrap();
    let mut deployed = Deployed::with(&["--http", &page]);
    for host in CLUSTER.hosts() {
        deployed.add_worker(host, &[]);
    }
    let proxy = Proxied::before(&db, &["--coordinator", &deployed.cluster.url]);
    let command = by_id(doc! {"out": {"reduce": "out"}, "comment": "nightly"});
    let reply = proxy
        .client("appName=till\"1")
        .database(db.handle.name())
        .run_command(command)
        .run()
        .unwrap();

    for shard in &CLUSTER.shards {
        let oplog = connect_directly(&shard.members[0])
            .database("local")
            .collection::<Document>("oplog.rs");
        let wrote = doc! {"o.applyOps.ns": target.namespace()};
        let last = oplog.find_one(wrote).sort(doc! {"$natural": -1}).run().unwrap().unwrap();
        assert!(reply.get_timestamp("operationTime").unwrap() >= last.get_timestamp("ts").unwrap());
    }
    let job = &deployed.ask(&["jobs"])[0];
    assert_eq!([&job["name"], &job["application"]], ["nightly", "till\"1"]);
    let (_, metrics) = http(&page, "GET /metrics", &[], "");
    assert_mentions(&metrics, &[r#"client_jobs_total{user="",application="till\"1"} 1"#]);
    Browser::open(&format!("http://{page}/")).sees(&["nightly", "till\"1"]);
}
