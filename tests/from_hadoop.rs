//! Hadoop's configuration files, keys and class names, and several inputs.

use crate::support::*;

const EXAMPLES: &str = "com.mongodb.hadoop.examples";

fn xml(properties: &[(&str, &str)], more: &str) -> String {
    let property = |(name, value): &(&str, &str)| {
        format!("<property><name> {name} </name><value>{value}</value></property>\r\n")
    };
    let all: String = properties.iter().map(property).collect();
    format!(
        "\u{feff}\r\n<?xml version=\"1.0\"?>\r\n<configuration xmlns:xi=\"http://www.w3.org/2001/XInclude\">{all}{more}</configuration>"
    )
}

#[test]
fn files_and_flags_combine_as_in_hadoop() {
    let db = Db::standalone();
    let files = Files::new();
    db.collection("in").numbered(1);
    let finals = "<property><name>a</name><value>site</value><final>true</final></\
                  property><property name='b' value='site' final='true'/>";
    files.write("conf/more.xml", xml(&[("c", "included"), ("d", "included")], ""));
    let includes =
        "<xi:include href='more.xml'/><xi:include href='absent.xml'><xi:fallback/></xi:include>";
    let site = files.write(
        "conf/site.xml",
        xml(&[("mongo.server", &db.uri())], &format!("{finals}{includes}")),
    );
    let properties = [
        ("a", "job"),
        ("c", "<!-- blank -->"),
        ("d", "job"),
        ("e", "${b}-${d}-${none}"),
        ("mongo.input.uri", "${mongo.server}.in"),
    ];
    let job =
        map_only("const n = 0; emit(`${n}`, [...'abcde'].map((name) => settings[name]).join());");
    let outcome = job
        .set("b=flag")
        .set("n=5")
        .flag("-conf", &site)
        .flag("-conf", &files.write("job.xml", xml(&properties, "")))
        .run();
    assert_eq!(
        outcome.rows(),
        [doc! {"_id": "0", "value": "site,flag,included,job,flag-job-${none}"}]
    );
    assert_mentions(&outcome.stderr, &["cannot change a"]);

    for (content, mentioning) in [
        (xml(&[("mongo.input.query", "${mongo.input.query}")], ""), "refer to itself"),
        (xml(&[], "<xi:include href='bad.xml'/>"), "include itself"),
        (xml(&[], "<property><name>a</name><valeu>1</valeu></property>"), "line 3: found <valeu>"),
        (xml(&[("mongo.input.query", "{n: {$lt: 1} & ")], ""), "bad.xml"),
        ("<configuration>".repeat(100_000), "levels deep"),
    ] {
        Job::file(files.write("bad.xml", content)).fails(2, &[mentioning]);
    }
}

#[test]
fn stock_classes_run_and_keys_without_meaning_are_listed() {
    let db = Db::standalone();
    let words = Job::copy()
        .from(&db.collection("in").sentences())
        .set(&format!("mongo.job.mapper={EXAMPLES}.WordCountXMLConfig$TokenizerMapper"));
    let words = words
        .set(&format!("mongo.job.reducer={EXAMPLES}.WordCountXMLConfig$IntSumReducer"))
        .set("mapred.job.name=Words");
    let idle = [
        "mongo.input.key=_id",
        "mongo.splits.slaveok=true",
        "io.sort.mb=100",
        "mongo.job.partitioner=",
    ];
    let outcome =
        idle.into_iter().fold(words.clone(), Job::set).set("mongo.job.verbose=true").run();
    assert!(outcome.rows().contains(&doc! {"_id": "stone", "value": 3}));
    assert!(
        outcome.warnings().ends_with("io.sort.mb, mongo.input.key, mongo.splits.slaveok"),
        "{}",
        outcome.warnings()
    );
    assert_mentions(&outcome.stderr, &["(Words) succeeded", ": reduce\n"]);
    Job::copy()
        .set("mapred.mapper.class=com.example.Mine")
        .flag("--input", "a")
        .fails(2, &["-libjars"]);
    words
        .set("mongo.job.combiner=com.example.Mine")
        .fails(2, &["com.example.Mine", "shardmill jar"]);

    let day = |day: i64, rate: i32| doc! {"_id": bson::DateTime::from_millis(day * 86_400_000), "bc10Year": rate};
    let yields = db.collection("yields").insert([day(1, 2), day(2, 5)]);
    let target = db.collection("out");
    let treasury = |reducer: &str| {
        let job = Job::copy()
            .from(&yields)
            .set(&format!("mongo.job.mapper={EXAMPLES}.treasury.TreasuryYieldMapper"));
        job.set(&format!("mongo.job.reducer={EXAMPLES}.{reducer}"))
    };
    assert_eq!(treasury("TreasuryYieldReducer").run().rows(), [doc! {"_id": 1970, "value": 3.5}]);
    assert_eq!(
        treasury("treasury.TreasuryYieldReducer").run().rows(),
        [doc! {"_id": 1970, "count": 2, "avg": 3.5, "sum": 7.0}]
    );
    for _ in 0..2 {
        treasury("treasury.TreasuryYieldUpdateReducer").flag("-outputURI", &target.uri()).run();
    }
    assert_eq!(
        target.count(
            doc! {"_id": 1970, "avg": 3.5, "numCalculations": 2, "calculatedAt": {"$size": 2}}
        ),
        1
    );
}

#[test]
fn a_background_job_outlives_its_command() {
    let db = Db::standalone();
    let mut deployed = Deployed::on(&[], &[]);
    let source = db.collection("in").numbered(10);
    let target = db.collection("out");
    let job = by_number().from(&source).to(&target, "merge").set("mongo.job.background=true");
    let named = job.clone().flag("--id", "nightly").on(&deployed);
    let submitted = named.launch(&["run"]).wait().succeeded();
    assert_eq!(
        (&*submitted.stdout, submitted.stderr.contains("nothing ran")),
        ("nightly\n", false)
    );
    let repeated = named.run();
    assert_mentions(&repeated.stderr, &["nothing ran"]);
    let id = repeated.json()["job_id"].as_str().unwrap().to_owned();
    deployed.add_worker(&host(0), &[]);
    eventually("it to succeed", || {
        (deployed.ask(&["status", &id])["state"] == "succeeded").then_some(())
    });
    assert_each_once(&target.rows(), 0..10);
    assert_mentions(&job.run().stderr, &["foreground", "succeeded"]);
}

#[test]
fn several_inputs_may_be_on_several_deployments_and_in_files() {
    let sharded = Db::sharded();
    let alone = Db::standalone();
    let files = Files::new();
    let deployed = Deployed::on(&CLUSTER.hosts(), &[]);
    let low = sharded.collection("in").in_halves(2000);
    let high = alone.collection("in").insert((2000..2100).map(|n| doc! {"n": n}));
    let listed = by_number()
        .set(&format!("mongo.input.uri={},{}", high.uri(), low.uri()))
        .on(&deployed)
        .run();
    assert_each_once(&listed.rows(), 0..2100);
    assert_each_once(
        &by_number()
            .from(&high)
            .flag("--input", &files.write("a.json", "{\"n\": 2100}"))
            .run()
            .rows(),
        2000..2101,
    );

    let each = format!(
        "mongo.input.multi_uri.json=[{{'mongo.input.uri': '{}', 'mongo.input.query': {{n: {{$gte: \
         NumberLong(1990)}}}}}}, {{'mongo.input.uri': '{}', 'mongo.input.limit': 5, \
         'mongo.input.sort': '{{n: 1}}', 'mongo.input.notimeout': true}}]",
        low.uri(),
        high.uri()
    );
    assert_each_once(&by_number().set(&each).on(&deployed).run().rows(), 1990..2005);
    assert_eq!(by_number().from(&low).from(&low).run().count("input_documents"), 4000);
    by_number().from(&high).from(&low).flag("--output", &low.uri()).fails(2, &["also the input"]);
}

#[test]
fn a_class_of_another_package_is_not_taken_for_a_stock_one() {
    let db = Db::standalone();
    let source = db.collection("in").sentences();
    let job = || Job::copy().from(&source);
    job().set("mongo.job.input.format=com.acme.MongoInputFormat").fails(2, &["com.acme"]);
    job().set("mongo.job.mapper=com.acme.TokenizerMapper").fails(2, &["com.acme"]);
    let program = job().flag("-mapper", "false com.acme.IdentityMapper");
    program.set("mapreduce.map.maxattempts=1").fails(1, &["false"]);
    let pig = format!(
        "a = LOAD '{}' USING MongoLoader('x'); b = FOREACH a GENERATE udf.LOWER(x); DUMP b;",
        source.uri()
    );
    let files = Files::new();
    Job::file(files.write("job.pig", pig)).fails(2, &["udf.LOWER"]);

    let stock = job()
        .set("mongo.job.mapper=com.mongodb.hadoop.examples.wordcount.WordCount$TokenizerMapper")
        .set("mongo.job.reducer=sum");
    assert_mentions(&stock.run().warnings(), &["TokenizerMapper was not run", "wordcount"]);
}
