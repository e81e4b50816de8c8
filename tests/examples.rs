//! The examples that take their data from the sandbox give what an aggregation of that data gives.

use crate::support::*;

fn example(path: &str) -> Job {
    Job::file(repository("examples").join(path))
}

fn with_sample() -> Db {
    let db = Db::sharded();
    for (name, documents) in shardmill_sandbox::sample::small_collections() {
        db.collection(name).insert(documents);
    }
    db
}

#[test]
fn enron() {
    let db = with_sample();
    let [mapper, reducer] = ["mapper.py", "reducer.py"]
        .map(|name| repository("examples/enron").join(name).display().to_string());
    let job = Job::copy()
        .flag("-io", "json")
        .flag("-mapper", "mapper.py")
        .flag("-reducer", "reducer.py")
        .flag("-combiner", "reducer.py");
    let outcome =
        job.flag("-file", &mapper).flag("-file", &reducer).from(&db.collection("messages")).run();
    let pairs = "[{$set: {t: {$split: ['$headers.To', ',']}}}, {$unwind: '$t'}, {$set: {t: \
                 {$trim: {input: '$t'}}}},
                  {$match: {t: {$ne: ''}}}, {$group: {_id: {f: '$headers.From', t: '$t'}, count: \
                 {$sum: 1}}}]";
    assert_eq!(as_bytes(&outcome.rows()), as_bytes(&aggregate(&db.collection("messages"), pairs)));
    assert_eq!(
        outcome.json()["counters"]["enron.without recipient"],
        db.collection("messages").count(doc! {"headers.To": null})
    );
}

#[test]
fn sensors() {
    let db = with_sample();
    let target = db.collection("logs_aggregate");
    for step in ["devices", "logs"] {
        example(&format!("sensors/{step}.js"))
            .from(&db.collection(step))
            .to(&target, "update")
            .run();
    }
    let groups = "[{$lookup: {from: 'logs', localField: '_id', foreignField: 'd_id', as: 'logs'}},
                   {$group: {_id: {$concat: ['$owner', ' ', '$type']}, devices: {$sum: 1}, \
                  logs_count: {$sum: {$size: '$logs'}}}}]";
    let ours = aggregate(&target, "[{$set: {devices: {$size: '$devices'}}}]");
    assert_eq!(as_bytes(&ours), as_bytes(&aggregate(&db.collection("devices"), groups)));
}

#[test]
fn shakespeare() {
    let db = with_sample();
    let rows = example("shakespeare/shakespeare.toml").from(&db.collection("fs")).run().rows();
    let chunks = aggregate(&db.collection("fs.chunks"), "[{$sort: {files_id: 1, n: 1}}]");
    let text = String::from_utf8(
        chunks.iter().flat_map(|it| it.get_binary_generic("data").unwrap().clone()).collect(),
    )
    .unwrap();
    let found: Vec<_> = rows
        .iter()
        .map(|row| doc! {"_id": &row["exclamation"], "value": &row["totalCount"]})
        .collect();
    let cries = ["away!", "peace!", "good morrow!", "i grind for thee all night!"];
    assert_totals(&found, &cries.map(|cry| (cry, text.to_lowercase().matches(cry).count() as i32)));
    assert!(
        rows.iter().all(|row| row.get_object_id("_id").is_ok()
            && row.get_document("counts").unwrap().len() == 3)
    );
}

#[test]
fn word_count_as_a_command_and_as_a_shell_script() {
    let db = Db::standalone();
    db.collection("lines").sentences();
    example("wordcount/command.json").flag("--input", &db.uri()).run();
    assert_totals(&db.collection("long_words").rows(), &[("stone", 3), ("wheel", 1)]);
    assert_totals(
        &example("wordcount/shell.js").flag("--input", &db.uri()).run().rows(),
        &[("mill", 1), ("and", 1), ("stone", 1)],
    );
}

#[test]
fn treasury_in_every_form() {
    let db = Db::standalone();
    let day = |day: i64| doc! {"_id": bson::DateTime::from_millis((11_000 + day) * 86_400_000), "bc10Year": day as f64 / 4.0};
    let source = db.collection("yields").insert((0..1000).map(day));
    let means = totals(&aggregate(
        &source,
        "[{$group: {_id: {$year: '$_id'}, value: {$avg: '$bc10Year'}}}]",
    ));
    let mean = |row: &Document| {
        let fields = row.get_document("value").unwrap_or(row);
        doc! {"_id": &row["_id"], "value": fields.get("avg").or(fields.get("mean")).unwrap_or_else(|| &row["value"])}
    };
    let hadoop = example("treasury/hadoop.xml")
        .set(&format!("mongos={}", db.server))
        .set(&format!("database={}", db.handle.name()));
    let others = ["treasury.js", "treasury.toml", "native.toml"]
        .map(|name| example(&format!("treasury/{name}")).from(&source));
    for job in others.into_iter().chain([hadoop]) {
        assert_eq!(totals(&job.run().rows().iter().map(mean).collect::<Vec<_>>()), means);
    }
}

#[test]
fn the_join_and_the_pig_script() {
    let db = with_sample();
    let files = Files::new();
    let moved = |name: &str| {
        let text = std::fs::read_to_string(repository("examples").join(name)).unwrap();
        files.write(name, text.replace("/demo.", &format!("/{}.", db.handle.name())))
    };
    let joined = |rest: &str| {
        let lookup = "{$lookup: {from: 'devices', localField: 'd_id', foreignField: '_id', as: \
                      'd'}}, {$unwind: '$d'}";
        aggregate(&db.collection("logs"), &format!("[{lookup}, {rest}]"))
    };
    moved("join/mean_by_type.py");
    let busiest =
        Job::file(moved("join/readings.toml")).set(&format!("mongos={}", db.server)).run().rows();
    assert_eq!(
        totals(&busiest),
        totals(&joined(
            "{$group: {_id: '$d.owner', value: {$sum: 1}}}, {$sort: {value: -1}}, {$limit: 2}"
        ))
    );
    let ours = totals(&db.collection("type_means").rows());
    let means = totals(&joined("{$group: {_id: '$d.type', value: {$avg: '$v'}}}"));
    assert!(
        ours.len() == 3 && means.iter().all(|(kind, mean)| (ours[kind] - mean).abs() < 1e-12),
        "{ours:?}"
    );

    let mut ranked = Job::file(moved("pig/readings.pig"))
        .flag("-param", &format!("mongos={}", db.server))
        .run()
        .rows();
    for row in ranked.iter_mut() {
        assert!(row.remove("mean").unwrap().as_f64() > Some(0.9));
    }
    let owners = "{$match: {v: {$gt: 0.9}}}, {$group: {_id: '$d.owner', n: {$sum: 1}, all: \
                  {$addToSet: '$d_id'}}}, {$sort: {n: -1}},
                  {$project: {_id: 0, owner: '$_id', readings: '$n', sensors: {$size: '$all'}}}";
    assert_eq!(ranked, joined(owners));
}
