//! Values that reach reduce in order, and reducers that give several rows.

use crate::support::*;

const BY_TIME: &str = "shardmill.reduce.sort={at: 1}";
const SESSIONS_IN_JAVASCRIPT: &str = "
function map() { emit(this.user, {at: this.at}); }
function* reduce(user, clicks) {
  let session;
  for (const {at} of clicks) {
    if (session && at - session.last > 30) { yield session; session = undefined; }
    session ??= {user, first: NumberInt(at), last: 0};
    session.last = NumberInt(at);
  }
  yield session;
}";
const SESSIONS_IN_PYTHON: &str = "
def map(click):
    yield click['user'], {'at': click['at']}

def reduce(user, clicks):
    first = last = next(clicks)['at']
    for click in clicks:
        if click['at'] - last > 30:
            yield {'user': user, 'first': first, 'last': last}
            first = click['at']
        last = click['at']
    yield {'user': user, 'first': first, 'last': last}
";

/// Some users' names start with others', and one has most of the clicks.
fn clicks(db: &Db) -> Collection<'_> {
    let mut random = fastrand::Rng::with_seed(1);
    let users = [
        bson!("a"),
        bson!("a\0"),
        bson!("ab"),
        bson!(""),
        bson!(null),
        bson!(1),
        bson!({"a": "a"}),
    ];
    let click = |n: i32| {
        let user = if n % 2 == 0 { &users[0] } else { &users[random.usize(..users.len())] };
        doc! {"_id": n, "user": user, "at": random.i32(0..200_000)}
    };
    db.collection("clicks")
        .shard(doc! {"_id": 1}, &[doc! {"_id": 10_000}])
        .fill((0..20_000).map(click))
}

fn spread(job: Job, source: &Collection) -> Job {
    job.from(source).set(SMALL_SPLITS).set("mapreduce.job.reduces=3")
}

#[test]
fn sessions_equal_those_of_the_servers_window_functions() {
    let (db, files) = (Db::sharded(), Files::new());
    let source = clicks(&db);
    let expected = aggregate(
        &source,
        "[{$setWindowFields: {partitionBy: '$user', sortBy: {at: 1, _id: 1}, output: {before: {$shift: {output: '$at', by: -1}}}}},
          {$setWindowFields: {partitionBy: '$user', sortBy: {at: 1, _id: 1}, output: {number: {
            $sum: {$cond: [{$gt: [{$subtract: ['$at', '$before']}, 30]}, 1, 0]}, window: {documents: ['unbounded', 'current']}}}}},
          {$group: {_id: ['$user', '$number'], user: {$first: '$user'}, first: {$min: '$at'}, last: {$max: '$at'}}},
          {$project: {_id: 0}}, {$match: {user: {$ne: 1}}}]",
    );
    assert!(expected.len() > 1000);
    for job in
        [Job::script(SESSIONS_IN_JAVASCRIPT), Job::file(files.write("job.py", SESSIONS_IN_PYTHON))]
    {
        let job = spread(job, &source).set(BY_TIME).query(&doc! {"user": {"$ne": 1}});
        assert!(as_bytes(&job.run().rows()) == as_bytes(&expected));
        let target = db.collection("sessions");
        job.to(&target, "replace").run();
        assert_eq!(target.count(doc! {}), expected.len() as u64);
    }
}

#[test]
fn the_top_of_each_group_equals_the_servers() {
    let (db, files) = (Db::sharded(), Files::new());
    let source = clicks(&db);
    let top = "{$group: {_id: '$user', value: {$topN: {n: 3, sortBy: {at: -1, _id: 1}, output: '$$ROOT'}}}}";
    let limited = |job| {
        spread(job, &source)
            .set("shardmill.reduce.sort={at: -1, _id: 1}")
            .set("shardmill.reduce.limit=3")
    };

    let rows =
        aggregate(&source, &format!("[{top}, {{$unwind: '$value'}}, {{$replaceWith: '$value'}}]"));
    let no_code = Job::copy()
        .set("mongo.job.mapper=keyed")
        .set("keyed.field=user")
        .set("mongo.job.reducer=rows");
    assert_eq!(as_bytes(&limited(no_code).run().rows()), as_bytes(&rows));

    let values = |rows: &[Document]| {
        as_bytes(&Vec::from_iter(rows.iter().map(|it| doc! {"top": &it["value"]})))
    };
    let script = Job::script(
        "function map() { emit(this.user, this); } function reduce(user, top) { return top; }",
    );
    let module = files.write(
        "job.py",
        "def map(it):\n    yield it['user'], it\ndef reduce(user, top):\n    return top\n",
    );
    for job in [script, Job::file(module)] {
        assert_eq!(
            values(&limited(job).run().rows()),
            values(&aggregate(&source, &format!("[{top}]")))
        );
    }
}

#[test]
fn one_keys_values_need_not_fit_in_memory() {
    let files = Files::new();
    let lines: String = (0..3000).map(|n| format!("{}\n", n * 7 % 3000)).collect();
    let script = Job::script(
        "function map() { for (let n = 0; n < 20; n++) emit(0, [this.line * 20 + n, ' '.repeat(2000)]); }
         function* reduce(key, values) {
           let next = 60000;
           for (const [n] of values) assert(n === --next);
           yield {lowest: NumberInt(next)};
         }",
    );
    let module = files.write(
        "job.py",
        "def map(it):\n    return [(0, [int(it['line']) * 20 + n, ' ' * 2000]) for n in range(20)]\n\
         def reduce(key, values):\n    for expected, (n, _) in zip(range(59999, -1, -1), values):\n        \
         assert n == expected\n    yield {'lowest': expected}\n",
    );
    for job in [script, Job::file(module)] {
        let job =
            job.flag("--input", &files.write("in.txt", &lines)).set("shardmill.reduce.sort=-1");
        let rows = job.flag("--slots", "1").flag("--memory", "128MiB").run().rows();
        assert_eq!(rows, [doc! {"lowest": 0}]);
    }
}

#[test]
fn a_stage_may_give_rows_of_a_join_or_stop_reading_early() {
    let files = Files::new();
    files.write("people.json", "{_id: 1, name: 'Al'}\n{_id: 2, name: 'Bo'}");
    files.write("orders.json", "{by: 1, n: 1}\n{by: 1, n: 2}\n{by: 2, n: 3}");
    let pipeline = files.write(
        "job.toml",
        r#"
        [stage.joined]
        join = "inner"
        sides = "people, orders"
        side.people.input = "people.json"
        side.orders = { input = "orders.json", key = "by" }
        script = "function* reduce(key, [[person], orders]) { for (const {n} of orders) yield {name: person.name, n}; }"

        [stage.latest]
        from = "joined"
        shardmill.reduce.sort = { n = -1 }
        script = "function map() { emit(this.name, this); } function* reduce(key, [first]) { yield first; }"
        "#,
    );
    let expected = [doc! {"name": "Al", "n": 2.0}, doc! {"name": "Bo", "n": 3.0}];
    assert_eq!(as_bytes(&Job::file(pipeline).run().rows()), as_bytes(&expected));
}

#[test]
fn what_would_silently_lose_values_or_order_is_refused() {
    let (db, files) = (Db::replica_set(), Files::new());
    let (source, target) = (db.collection("in").numbered(5), db.collection("out"));
    let yielding = |body: &str| {
        Job::script(&format!(
            "function map() {{ emit(0, this.n); }} function* reduce(key, values) {{ {body} }}"
        ))
        .from(&source)
    };
    yielding("yield {n: values.length};").fails(1, &["one by one"]);
    yielding("yield {all: [...values], again: [...values]};").fails(1, &["only once"]);
    yielding("return {n: 1};").fails(1, &["must not return"]);
    yielding("yield* values;").fails(1, &["is no document"]);
    yielding("yield {};").to(&target, "reduce").fails(2, &["not rows"]);
    yielding("yield {};").to(&target, "replace").switch("--incremental").fails(2, &["gives rows"]);
    yielding("").set(BY_TIME).fails(1, &["cannot be sorted by at"]);
    yielding("").set("shardmill.reduce.limit=1").fails(2, &["needs a shardmill.reduce.sort"]);
    yielding("").set(BY_TIME).set("shardmill.combine=always").fails(2, &["cannot be combined"]);
    map_only("emit(0, this);").from(&source).set(BY_TIME).fails(2, &["must have a reduce"]);
    let failing = "def map(it):\n    yield it['n'], 1\ndef reduce(key, values):\n    yield {'n': 1 / (key - 3)}\n";
    Job::file(files.write("job.py", failing))
        .from(&source)
        .fails(1, &["the key 3: ZeroDivisionError"]);
    let twice = "def map(it):\n    yield 0, 1\ndef reduce(key, values):\n    yield {'a': sum(values), 'b': sum(values)}\n";
    Job::file(files.write("job.py", twice)).from(&source).fails(1, &["only once"]);
    let top = Job::copy().set("mongo.job.mapper=keyed").set("mongo.job.reducer=rows").from(&source);
    assert_mentions(
        &top.clone().set("shardmill.reduce.sort={n: 1, N: 1}").run().warnings(),
        &["the field N,"],
    );
    assert_eq!(top.set("shardmill.reduce.sort={n: 1}").run().warnings(), "");
    assert_eq!(db.names(), ["in"]);
}
