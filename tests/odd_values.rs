//! Values at the edges of their types, through each way in and out.

use bson::{DateTime, RawDocumentBuf, rawdoc};

use crate::support::*;

/// Copies `source` to a folder and back, and by way of a program that speaks JSON.
fn assert_survives_json(source: &Collection) {
    let files = Files::new();
    Job::copy().from(source).flag("--output", &files.path("out.json")).run();
    let from_files = source.db.collection("from_files");
    Job::copy().flag("--input", &files.path("out.json")).to(&from_files, "replace").run();
    let from_program = source.db.collection("from_program");
    let cat = Job::copy().flag("-mapper", "cat").flag("-io", "json");
    cat.from(source).to(&from_program, "replace").run();
    for copy in [from_files, from_program] {
        assert!(stored(&copy) == stored(source), "{} differs", copy.namespace());
    }
}

/// In `_id` order, and not decoded.
fn stored(collection: &Collection) -> Vec<RawDocumentBuf> {
    let raw = collection.handle.clone_with_type::<RawDocumentBuf>();
    raw.find(doc! {}).sort(doc! {"_id": 1}).run().unwrap().map(Result::unwrap).collect()
}

#[test]
fn dates_that_no_calendar_shows() {
    let db = Db::standalone();
    let times = [i64::MIN, -62_167_219_200_001, -1, 0, 253_402_300_800_000, i64::MAX];
    let dated = |time| doc! {"_id": time as f64 + 0.5, "at": DateTime::from_millis(time)};
    let source = db.collection("in").insert(times.map(dated));
    assert_survives_json(&source);
    assert_mentions(&Job::copy().from(&source).run().stdout, &[r#""253402300800000""#]);
}

#[test]
fn a_document_as_deep_as_the_server_stores() {
    let mut nested = rawdoc! {"at": DateTime::MAX};
    for _ in 0..177 {
        nested = rawdoc! {"a": nested};
    }
    let db = Db::standalone();
    let source = db.collection("in");
    let raw = source.handle.clone_with_type::<RawDocumentBuf>();
    raw.insert_one(rawdoc! {"_id": 1, "a": nested}).run().unwrap();
    assert_survives_json(&source);
}

#[test]
fn text_that_is_not_utf8() {
    let mut bytes = rawdoc! {"_id": 1, "text": "caf?", "n": 2}.into_bytes();
    *bytes.iter_mut().rfind(|byte| **byte == b'?').unwrap() = 0xe9;
    let db = Db::standalone();
    let source = db.collection("in");
    let raw = source.handle.clone_with_type::<RawDocumentBuf>();
    raw.insert_one(RawDocumentBuf::from_bytes(bytes).unwrap()).run().unwrap();
    let files = Files::new();

    let fields = db.collection("fields");
    let into_fields = |job: Job| {
        job.set("shardmill.output.shape=fields").from(&source).to(&fields, "replace").run()
    };
    into_fields(Job::copy().set("mongo.job.mapper=keyed").set("keyed.field=_id"));
    assert_eq!(stored(&fields), stored(&source));
    into_fields(map_only("emit(this._id, this);"));
    assert_eq!(fields.rows(), [doc! {"_id": 1, "text": "caf\u{fffd}", "n": 2}]);

    Job::copy().from(&source).flag("--output", &files.path("out.csv")).run();
    let csv = std::fs::read_to_string(files.path("out.csv/part-00000.csv")).unwrap();
    assert_mentions(&csv, &["1,caf\u{fffd},2"]);

    let pig = format!("r = LOAD '{}' USING MongoLoader('text, n'); DUMP r;", source.uri());
    assert_mentions(&Job::file(files.write("job.pig", pig)).run().stdout, &["caf\u{fffd}"]);

    let python = files.write("job.py", "def map(doc):\n    yield doc['n'], doc['text']\n");
    assert_mentions(&Job::file(python).from(&source).run().stdout, &["caf\u{fffd}"]);
}

#[test]
fn mode_reduce_keeps_the_type_of_a_stored_id() {
    let db = Db::standalone();
    let source = db.collection("in").numbered(3);
    let target =
        db.collection("out").insert([doc! {"_id": 0, "value": 1}, doc! {"_id": 1_i64, "value": 1}]);
    summing("emit(this.n, 1);").from(&source).to(&target, "reduce").run();
    let expected = [
        doc! {"_id": 0, "value": 2.0},
        doc! {"_id": 1_i64, "value": 2.0},
        doc! {"_id": 2.0, "value": 1.0},
    ];
    assert_eq!(as_bytes(&target.rows()), as_bytes(&expected));
}
