//! Runs the `shardmill` binary as a user would.

use std::{
    ffi::OsStr,
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use bson::Document;
use serde_json::Value;
use shardmill_sandbox::{Launcher, LocalCluster, free_address};
use shardmill_worker::{Config, Functions, Resources, Worker};
use tempfile::TempDir;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{CLUSTER, Collection, Db, assert_mentions, block_on, eventually};

pub const BINARY: &str = env!("CARGO_BIN_EXE_shardmill");

/// A file of the repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// Another program of the workspace.
pub fn built(name: &str) -> PathBuf {
    Path::new(BINARY).with_file_name(name)
}

/// A `PATH` on which `shardmill` is the one under test.
pub fn path_with_shardmill() -> String {
    format!("{}:{}", built("").display(), std::env::var("PATH").unwrap())
}

pub fn shardmill(arguments: &[&str]) -> Outcome {
    Running::start(BINARY, arguments).wait()
}

/// What a Python program prints.
#[track_caller]
pub fn python(source: &str, arguments: &[&str]) -> String {
    Running::start("python3", &[&["-c", source], arguments].concat())
        .wait()
        .succeeded()
        .stdout
        .trim()
        .into()
}

/// The arguments of `run` or `explain`.
#[derive(Clone, Default)]
pub struct Job(Vec<String>);

impl Job {
    /// A job with no code.
    pub fn copy() -> Self {
        Self::default()
    }

    pub fn script(source: &str) -> Self {
        Self::default().set(&format!("shardmill.script={source}"))
    }

    pub fn file(path: impl AsRef<Path>) -> Self {
        Self(vec![path.as_ref().display().to_string()])
    }

    pub fn flag(mut self, flag: &str, value: &str) -> Self {
        self.0.extend([flag.into(), value.into()]);
        self
    }

    pub fn switch(mut self, flag: &str) -> Self {
        self.0.push(flag.into());
        self
    }

    pub fn set(self, definition: &str) -> Self {
        self.flag("-D", definition)
    }

    pub fn query(self, filter: &Document) -> Self {
        self.set(&format!(
            "mongo.input.query={}",
            bson::Bson::from(filter).into_canonical_extjson()
        ))
    }

    pub fn from(self, input: &Collection) -> Self {
        self.flag("--input", &input.uri())
    }

    pub fn to(self, target: &Collection, mode: &str) -> Self {
        self.flag("--output", &target.uri()).set(&format!("mongo.output.mode={mode}"))
    }

    pub fn on(self, deployed: &Deployed) -> Self {
        self.flag("--coordinator", &deployed.cluster.url)
    }

    /// `shardmill`, with `words` before these arguments.
    pub fn command(&self, words: &[&str]) -> Command {
        let mut command = Command::new(BINARY);
        command.args(words).args(&self.0);
        command
    }

    pub fn launch(&self, words: &[&str]) -> Running {
        Running::spawn(&mut self.command(words))
    }

    pub fn start(&self) -> Running {
        self.launch(&["run", "--json"])
    }

    #[track_caller]
    pub fn run(&self) -> Outcome {
        self.start().wait().succeeded()
    }

    /// Runs it, expecting this exit status and an error that has these words.
    #[track_caller]
    pub fn fails(&self, status: i32, mentioning: &[&str]) -> Outcome {
        self.start().wait().failed(status, mentioning)
    }

    pub fn verify(&self) -> Outcome {
        self.launch(&["verify"]).wait()
    }

    #[track_caller]
    pub fn explain(&self) -> String {
        self.launch(&["explain"]).wait().succeeded().stdout
    }
}

/// A temporary folder for a test's job files and data.
pub struct Files(TempDir);

impl Files {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    /// Returns the file's path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        fs::create_dir_all(self.0.path().join(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
        self.path(name)
    }

    /// The names in one of its folders, sorted.
    pub fn list(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// A `mapReduce` command, as a job on `db`.
    pub fn command(&self, db: &Db, command: &Document) -> Job {
        Job::file(self.write("job.json", shardmill_common::json::exact(command)))
            .flag("--input", &db.uri())
    }
}

pub struct Running {
    child: Child,
    /// Its working and temporary folder, and its output.
    pub folder: TempDir,
}

impl Running {
    pub fn start(program: impl AsRef<OsStr>, arguments: &[&str]) -> Self {
        Self::spawn(Command::new(program).args(arguments))
    }

    pub fn spawn(command: &mut Command) -> Self {
        let folder = TempDir::new().unwrap();
        let [stdout, stderr] =
            ["stdout", "stderr"].map(|name| File::create(folder.path().join(name)).unwrap());
        command
            .current_dir(&folder)
            .env("TMPDIR", folder.path())
            .env_remove("SHARDMILL_COORDINATOR");
        Self {
            child: command.stdin(Stdio::null()).stdout(stdout).stderr(stderr).spawn().unwrap(),
            folder,
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, name: &str) {
        signal(self.child.id(), name);
    }

    pub fn stderr(&self) -> String {
        fs::read_to_string(self.folder.path().join("stderr")).unwrap()
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn wait(mut self) -> Outcome {
        let status = eventually("a command to end", || self.child.try_wait().unwrap()).code();
        let stdout = fs::read_to_string(self.folder.path().join("stdout")).unwrap();
        let left = fs::read_dir(&self.folder).unwrap().count() - 2;
        assert!(status.is_none() || left == 0, "the command left files behind");
        Outcome { status, stdout, stderr: self.stderr() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if std::thread::panicking() && self.child.try_wait().is_ok_and(|end| end.is_none()) {
            let said = fs::read_to_string(self.folder.path().join("stderr")).unwrap_or_default();
            eprintln!("a command that is still running has said:\n{said}");
        }
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}

pub fn signal(process: u32, name: &str) {
    assert!(
        Command::new("sh")
            .args(["-c", &format!("kill -{name} {process}")])
            .status()
            .unwrap()
            .success()
    );
}

pub struct Outcome {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert_eq!(self.status, Some(0), "{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn failed(self, status: i32, mentioning: &[&str]) -> Self {
        assert_eq!(self.status, Some(status), "{}", self.stderr);
        assert_mentions(&self.stderr, mentioning);
        self
    }

    /// The last line of its output.
    pub fn json(&self) -> Value {
        serde_json::from_str(self.stdout.lines().last().expect("some output")).unwrap()
    }

    pub fn count(&self, field: &str) -> u64 {
        self.json()[field].as_u64().unwrap()
    }

    pub fn warnings(&self) -> String {
        self.json()["warnings"]
            .as_array()
            .unwrap()
            .iter()
            .map(|warning| warning.as_str().unwrap())
            .collect()
    }

    /// The documents in its output.
    pub fn rows(&self) -> Vec<Document> {
        let lines = self.stdout.lines().filter(|line| !line.starts_with(r#"{"job_id""#));
        lines
            .map(|line| {
                shardmill_common::json::to_document(serde_json::from_str(line).unwrap()).unwrap()
            })
            .collect()
    }

    #[track_caller]
    pub fn assert_all_local(&self) {
        assert_eq!(self.count("local_splits"), self.count("splits"), "{}", self.stderr);
    }
}

/// A coordinator and its workers.
pub struct Deployed {
    pub cluster: LocalCluster,
    pub launcher: Launcher,
}

impl Deployed {
    /// A coordinator alone.
    pub fn with(flags: &[&str]) -> Self {
        let launcher = Launcher::new().unwrap();
        Self {
            cluster: block_on(LocalCluster::start(&launcher, Path::new(BINARY), flags)),
            launcher,
        }
    }

    /// A worker on each of `hosts`, with one slot unless the flags say otherwise.
    pub fn on(hosts: &[&str], worker_flags: &[&str]) -> Self {
        let mut deployed = Self::with(&[]);
        for host in hosts.iter() {
            deployed.add_worker(host, worker_flags);
        }
        deployed
    }

    pub fn beside_the_shards() -> Self {
        Self::on(&CLUSTER.hosts(), &[])
    }

    pub fn add_worker(&mut self, host: &str, flags: &[&str]) {
        let slots: &[&str] = if flags.contains(&"--slots") { &[] } else { &["--slots", "1"] };
        block_on(self.cluster.add_worker(&self.launcher, host, &[slots, flags].concat()));
    }

    /// A leader and a standby that keep their state in `db`, and a worker on each of `hosts`.
    pub fn durable(db: &Db, hosts: &[&str]) -> Self {
        let state = format!("{}/{}{}", db.server, db.handle.name(), db.options);
        let mut deployed = Self::with(&["--state", &state]);
        deployed.ask(&["jobs"]);
        let address = free_address("127.0.0.1").unwrap();
        deployed
            .launcher
            .spawn("standby", BINARY, &["coordinator", "--listen", &address, "--state", &state])
            .unwrap();
        deployed.cluster.url += &format!(",http://{address}");
        for host in hosts.iter() {
            deployed.add_worker(host, &[]);
        }
        deployed
    }

    /// Runs a worker with these functions inside the test's process, until the guard is dropped.
    pub fn add_native_worker(&self, host: &str, functions: Functions) -> DropGuard {
        let scratch = self.launcher.folder().join("native");
        let worker = start_worker_here(&self.cluster.url, host, scratch, 1, functions);
        let count = || self.ask(&["workers"]).as_array().unwrap().len();
        eventually("the worker to register", || {
            (count() > self.cluster.workers.len()).then_some(())
        });
        worker
    }

    pub fn ask(&self, words: &[&str]) -> Value {
        shardmill(&[words, &["--json", "--coordinator", &self.cluster.url]].concat())
            .succeeded()
            .json()
    }

    /// The receipt of the running job, once it has mapped this many documents.
    pub fn mapped(&self, documents: u64) -> Value {
        let is_there = |job: &&Value| {
            job["state"] == "running" && job["input_documents"].as_u64() >= Some(documents)
        };
        eventually("the job to get going", || {
            self.ask(&["jobs"]).as_array().unwrap().iter().find(is_there).cloned()
        })
    }

    /// The files that the workers hold.
    pub fn spill_files(&self) -> Vec<PathBuf> {
        let inside =
            |folder: PathBuf| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
        let folders =
            self.cluster.workers.iter().map(|worker| self.launcher.folder().join(&worker.name));
        folders.flat_map(inside).flat_map(inside).collect()
    }
}

/// A worker in this process, which stops when the guard is dropped.
pub fn start_worker_here(
    coordinator: &str,
    host: &str,
    scratch: PathBuf,
    slots: u32,
    functions: Functions,
) -> DropGuard {
    let config = Config {
        coordinators: vec![coordinator.into()],
        listen: format!("{host}:0").parse().unwrap(),
        http: None,
        advertise: None,
        host: Some(host.into()),
        resources: Resources { dir: Some(scratch), slots: Some(slots), memory: None },
        allow_exec: false,
        python: None,
        labels: Vec::new(),
        files: Default::default(),
        trust: Default::default(),
        functions,
    };
    let stop = CancellationToken::new();
    let stopped = stop.clone().cancelled_owned();
    block_on(async {
        let worker = Worker::start(config).await?;
        tokio::spawn(async { worker.run_until(&CancellationToken::new(), stopped).await });
        Ok(())
    });
    stop.drop_guard()
}
