//! `s3://`, against SeaweedFS. PyArrow looks at what is there.

use std::process::Command;

use crate::support::*;

const KEY: &str = "tests";
const SECRET: &str = "sesame";
const PYARROW: &str = "import os, sys, pyarrow.fs as fs, pyarrow.parquet as pq
s3 = fs.S3FileSystem(endpoint_override=os.environ['AWS_ENDPOINT_URL'], region='us-east-1', allow_bucket_creation=True,
                     access_key=os.environ['AWS_ACCESS_KEY_ID'], secret_key=os.environ['AWS_SECRET_ACCESS_KEY'])
";

struct ObjectStore {
    address: String,
    _launcher: Launcher,
}

impl ObjectStore {
    /// With the buckets `lake` and `other`.
    fn start() -> Self {
        let launcher = Launcher::new().unwrap();
        let folder = launcher.folder().display().to_string();
        let user = serde_json::json!({"name": KEY, "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]});
        std::fs::write(format!("{folder}/s3.json"), format!(r#"{{"identities": [{user}]}}"#))
            .unwrap();
        let flags = format!(
            "server -ip=127.0.0.1 -ip.bind=127.0.0.1 -dir={folder} -master.telemetry=false -master.volumeSizeLimitMB=100 \
             -volume.max=40 -filer.localSocket={folder}/filer -s3 -s3.config={folder}/s3.json -s3.localSocket={folder}/s3 \
             -s3.port.iceberg=0"
        );
        let mut flags: Vec<_> = flags.split_whitespace().map(String::from).collect();
        let mut address = String::new();
        for part in ["master", "volume", "filer", "s3"] {
            for port in ["port.grpc", "port"] {
                address = free_address("127.0.0.1").unwrap();
                flags.push(format!("-{part}.{port}={}", address.rsplit(':').next().unwrap()));
            }
        }
        launcher.spawn("weed", "weed", &flags).unwrap();
        eventually("SeaweedFS", || std::net::TcpStream::connect(&address).ok());
        let store = Self { address, _launcher: launcher };
        store.python("s3.create_dir('lake'); s3.create_dir('other')");
        store
    }

    fn start_with(&self, secret: &str, command: &mut Command) -> Running {
        let endpoint = format!("http://{}", self.address);
        Running::spawn(command.envs([
            ("AWS_ENDPOINT_URL", &*endpoint),
            ("AWS_ALLOW_HTTP", "true"),
            ("AWS_ACCESS_KEY_ID", KEY),
            ("AWS_SECRET_ACCESS_KEY", secret),
            ("AWS_EC2_METADATA_DISABLED", "true"),
        ]))
    }

    fn run(&self, job: &Job) -> Outcome {
        self.start_with(SECRET, &mut job.command(&["run", "--json"])).wait()
    }

    fn python(&self, source: &str) -> String {
        let mut command = Command::new("python3");
        command.args(["-c", &format!("{PYARROW}{source}")]);
        self.start_with(SECRET, &mut command).wait().succeeded().stdout
    }

    fn objects(&self) -> Vec<String> {
        let all = "s3.get_file_info(fs.FileSelector('lake', recursive=True))";
        self.python(&format!("print(*sorted(it.path for it in {all} if it.is_file), sep='\\n')"))
            .lines()
            .map(Into::into)
            .collect()
    }
}

#[test]
fn a_bucket_is_written_whole_or_not_at_all_and_reads_back() {
    let (db, store) = (Db::sharded(), ObjectStore::start());
    let source = db.collection("in").in_halves(4000);
    let export = |place: &str| {
        Job::copy().from(&source).set(SMALL_SPLITS).flag("--output", &format!("s3://lake/{place}"))
    };
    let count = |place: &str| {
        by_number()
            .set("mongo.input.split_size=0.02")
            .flag("--input", &format!("s3://lake/{place}"))
    };
    for place in ["a b/é+%20.parquet", "b.csv", "c.json.gz", "d.bson"] {
        store.run(&export(place)).succeeded();
        assert_each_once(&store.run(&count(place)).succeeded().rows(), 0..4000);
    }
    assert_eq!(
        store.python("print(pq.read_table('lake/a b/é+%20.parquet', filesystem=s3).num_rows)"),
        "4000\n"
    );
    assert_each_once(&store.run(&count("*.csv/part-*")).succeeded().rows(), 0..4000);

    let before = store.objects();
    assert!(
        before.contains(&"lake/b.csv/_SUCCESS".into())
            && before.iter().all(|it| !it.contains("shardmill")),
        "{before:?}"
    );
    store.run(&export("b.csv")).failed(2, &["exists already"]);
    let failing = |place| {
        export(place)
            .flag("--mode", "replace")
            .set("shardmill.script=function map() { emit(this.n, this.n < 3999 ? 1 : 'x'); }")
    };
    store.run(&failing("new.parquet")).failed(1, &["_id 3999"]);
    store.run(&failing("a b/é+%20.parquet")).failed(1, &["_id 3999"]);
    assert_eq!(store.objects(), before);

    let fewer = export("b.csv")
        .flag("--mode", "replace")
        .flag("--query", "{_id: {$lt: 5}}")
        .flag("--id", "fewer");
    store.run(&fewer).succeeded();
    assert_each_once(&store.run(&count("b.csv")).succeeded().rows(), 0..5);
    assert_mentions(&store.run(&fewer).succeeded().stderr, &["nothing ran"]);
    store.run(&export("one.csv").set("shardmill.output.single_file=true")).succeeded();
    assert_each_once(&store.run(&count("one.csv")).succeeded().rows(), 0..4000);

    store.python("s3.delete_file('lake/d.bson/_SUCCESS'); s3.open_output_stream('lake/d.bson/_INCOMPLETE').close()");
    store.run(&count("d.bson")).failed(2, &["has not finished writing"]);
    store.run(&count("nothing")).failed(2, &["s3://lake/nothing"]);
    let refused = store
        .start_with("wrong-secret", &mut count("b.csv").command(&["run"]))
        .wait()
        .failed(2, &["403"]);
    assert!(!refused.stderr.contains("wrong-secret"));
}

#[test]
fn a_cluster_uses_only_the_prefixes_that_it_permits() {
    let (db, store) = (Db::standalone(), ObjectStore::start());
    let source = db.collection("in").numbered(10);
    let address = free_address("127.0.0.1").unwrap();
    let start = |words: &[&str]| {
        store.start_with(
            SECRET,
            Command::new(BINARY).args(words).args(["--file-root", "s3://lake/open"]),
        )
    };
    let _coordinator = start(&["coordinator", "--listen", &address]);
    let _worker = start(&["worker", "--coordinator", &address]);
    eventually("the coordinator", || {
        (shardmill(&["jobs", "--coordinator", &address]).status == Some(0)).then_some(())
    });

    let on_cluster = |job: Job| job.flag("--coordinator", &address);
    on_cluster(Job::copy()).from(&source).flag("--output", "s3://lake/open/out.parquet").run();
    assert_each_once(
        &on_cluster(by_number()).flag("--input", "s3://lake/open/out.parquet").run().rows(),
        0..10,
    );
    for place in ["s3://lake/opener/x", "s3://other/open/x", "s3://lake/open/../x", "/tmp/x"] {
        on_cluster(Job::copy()).from(&source).flag("--output", place).fails(2, &[]);
        on_cluster(Job::copy()).flag("--input", place).fails(2, &[]);
    }
    on_cluster(Job::copy()).flag("--input", "s3://lake/*/out.parquet").fails(2, &["--file-root"]);
    assert_eq!(store.objects().len(), 2);
}
