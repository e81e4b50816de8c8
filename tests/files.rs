//! Folders as targets, files as inputs, and GridFS.

use std::io::Write;

use crate::support::*;

#[test]
fn every_format_is_written_all_at_once_and_reads_back() {
    let db = Db::sharded();
    let files = Files::new();
    let source = db.collection("in").in_halves(2000);
    let root = ["--file-root", &files.path("")];
    let mut deployed = Deployed::with(&root);
    for host in CLUSTER.hosts().iter() {
        deployed.add_worker(host, &root);
    }
    let names = ["a.bson", "a.bson.gz", "a.csv", "a.json.gz", "a.tsv", "array", "plain"];
    for name in names {
        let format =
            format!("mongo.job.output.format={}", if name == "array" { "json-array" } else { "" });
        Job::copy()
            .from(&source)
            .set(SMALL_SPLITS)
            .set(&format)
            .flag("--output", &files.path(name))
            .on(&deployed)
            .run();
        let parts = files.list(name);
        assert!(
            parts.len() > 2 && parts[0] == "_SUCCESS" && parts[1].starts_with("part-00000."),
            "{parts:?}"
        );
        assert_each_once(
            &by_number().flag("--input", &files.path(name)).on(&deployed).run().rows(),
            0..2000,
        );
    }
    let again = db.collection("again");
    Job::copy()
        .flag("--input", &files.path("*.bson/part-*"))
        .to(&again, "insert")
        .on(&deployed)
        .run();
    assert!(as_bytes(&again.rows()) == as_bytes(&source.rows()));

    let to =
        |path: &str| summing("emit(this.n, 1);").from(&source).flag("--output", path).on(&deployed);
    to(&files.path("plain")).fails(2, &["exists already"]);
    to(&files.path("../outside")).fails(2, &["--file-root"]);
    summing("null.x")
        .from(&source)
        .flag("--output", &files.path("failed"))
        .on(&deployed)
        .fails(1, &["unchanged"]);
    by_number().flag("--input", &files.path("../*")).on(&deployed).fails(2, &["--file-root"]);
    to(&files.path("new/../../outside")).fails(2, &["--file-root"]);
    assert_eq!(files.list(""), names);
    to(&files.path("new/folders/out")).run();
    assert_eq!(files.list("new/folders"), ["out"]);
}

#[test]
fn a_named_job_knows_its_own_folder() {
    let files = Files::new();
    let job = summing("emit(this.line, 1);")
        .flag("--input", &files.write("in.txt", "a\nb\na\n"))
        .flag("--output", &files.path("out.txt"));
    job.clone().flag("--id", "once").run();
    assert_mentions(&job.clone().flag("--id", "once").run().warnings(), &["an earlier run"]);
    job.flag("--id", "other").fails(2, &["exists already"]);
    assert_eq!(
        std::fs::read_to_string(files.path("out.txt/part-00000.txt")).unwrap(),
        "a\t2\nb\t1\n"
    );
}

#[test]
fn a_truncated_dump_fails_the_job_with_its_file_and_position() {
    let files = Files::new();
    let dump: Vec<u8> = (0..20_000).flat_map(|n| doc! {"n": n}.to_vec().unwrap()).collect();
    let mut gzipped = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzipped.write_all(&dump).unwrap();
    let gzipped = gzipped.finish().unwrap();
    let hadoop = by_number()
        .set("mongo.job.input.format=com.mongodb.hadoop.BSONFileInputFormat")
        .set("mongo.input.uri=mongodb://unused/a.b");
    let reading =
        |name, bytes| hadoop.clone().set(&format!("mapred.input.dir={}", files.write(name, bytes)));
    assert_each_once(&reading("whole", &dump[..]).run().rows(), 0..20_000);
    reading("cut", &dump[..dump.len() - 5]).fails(1, &["cut, byte 239988"]);
    reading("cut.gz", &gzipped[..gzipped.len() - 5]).fails(1, &["cut.gz, byte "]);
}

#[test]
fn gridfs_files_are_read_by_line_by_delimiter_and_whole() {
    let db = Db::sharded();
    let text: Vec<_> = (0..20_000).map(|n| format!("{n} é")).collect();
    let text = text.join("\r\n");
    let bucket = db.handle.gridfs_bucket(None);
    for (name, content) in [("lines", &*text), ("other", "a;b")] {
        let mut file = bucket.open_upload_stream(name).chunk_size_bytes(1001).run().unwrap();
        file.write_all(content.as_bytes()).unwrap();
        file.close().unwrap();
    }
    let reading = |job: Job| {
        job.from(&db.collection("fs"))
            .set("mongo.job.input.format=com.mongodb.hadoop.GridFSInputFormat")
    };
    let by_line = reading(summing("emit(parseInt(this.line), +this.line.endsWith(' é'));"))
        .query(&doc! {"filename": "lines"});
    let outcome = by_line.clone().set("mongo.input.split_size=0.01").run();
    assert_each_once(&outcome.rows(), 0..20_000);
    assert!(outcome.count("splits") > 10);

    let counting = reading(summing("emit(this.filename, this.data ? this.data.length() : 1);"));
    let whole =
        counting.clone().set("mongo.gridfs.whole_file=true").set("mongo.gridfs.delimiter.pattern=");
    assert_totals(&whole.run().rows(), &[("lines", 1), ("other", 1)]);
    assert_totals(
        &counting.clone().set("mongo.gridfs.delimiter.pattern=[;é]").run().rows(),
        &[("lines", 20_001), ("other", 2)],
    );
    assert_totals(
        &counting.set("mongo.gridfs.read_binary=true").run().rows(),
        &[("lines", text.len() as i32), ("other", 3)],
    );

    for missing in [(text.len() / 1001) as i32, 7] {
        db.run(doc! {"delete": "fs.chunks", "deletes": [{"q": {"n": missing}, "limit": 0}]});
        by_line.fails(1, &["\"lines\"", &format!("chunk {missing},")]);
    }
}

#[test]
fn what_only_looks_like_documents_or_like_a_format_is_not_taken_for_them() {
    let files = Files::new();
    let one = doc! {"_id": 1}.to_vec().unwrap();
    let count = |path: &str| summing("emit('all', 1);").flag("--input", &files.path(path));

    files.write("dump/db/orders.bson", &one);
    files.write("dump/oplog.bson", &one);
    let outcome = count("dump/**/*.bson").run();
    assert_totals(&outcome.rows(), &[("all", 1)]);
    assert_mentions(&outcome.warnings(), &["oplog.bson was not read"]);

    files.write("old/system.buckets.readings.bson", &one);
    files.write("new/readings.bson", &one);
    files.write("new/readings.metadata.json", r#"{"options": {"timeseries": {}}}"#);
    for folder in ["old", "new"] {
        count(folder).fails(2, &["time series", "mongoexport"]);
    }

    let to = |name: &str| count("dump/db").flag("--output", &files.path(name));
    to("out.avro").fails(2, &["cannot write .avro"]);
    assert_mentions(&to("out.jsno").run().warnings(), &[".jsno names no format"]);
    assert_eq!(to("out.2026").run().warnings(), "");
}
