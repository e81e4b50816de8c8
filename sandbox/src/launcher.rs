//! Child processes and their folder, which go away however this process ends.

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    net::TcpListener,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use shardmill_common::{Failure, Result};
use tempfile::TempDir;

const START_WAIT: Duration = Duration::from_secs(90);
const POLL_EVERY: Duration = Duration::from_millis(50);

/// The address that stands for host `number`. Where only 127.0.0.1 can be bound, as on macOS, all hosts are that one.
pub fn host(number: usize) -> String {
    let own = format!("127.0.0.{}", 21 + number);
    if TcpListener::bind((own.as_str(), 0)).is_ok() { own } else { "127.0.0.1".into() }
}

/// A port that is free now. It lies below those that the system hands to outgoing connections.
pub fn free_address(host: &str) -> Result<String> {
    let free = std::iter::repeat_with(|| fastrand::u16(20_000..27_000))
        .take(100)
        .find(|&port| TcpListener::bind((host, port)).is_ok());
    free.map(|port| format!("{host}:{port}"))
        .ok_or_else(|| Failure::unavailable(format!("no port is free on {host}")))
}

/// Two shells wait for their standard input to close, which happens even if this process is killed.
/// One then kills its process group, which every child has joined, and the other deletes the folder.
pub struct Launcher {
    folder: TempDir,
    killer: Child,
    janitor: Child,
    children: Mutex<Vec<Process>>,
}

#[derive(Clone)]
pub struct Process {
    pub name: String,
    pub id: u32,
    pub log: PathBuf,
    program: OsString,
    arguments: Vec<OsString>,
    child: Arc<Mutex<Child>>,
}

impl Launcher {
    pub fn new() -> Result<Self> {
        let folder = TempDir::with_prefix("shardmill-sandbox-")?;
        let watch = |script: &str| {
            let mut shell = Command::new("sh");
            shell.args(["-c", script, "sh"]).arg(folder.path()).process_group(0);
            shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
        };
        let (killer, janitor) =
            (watch("read -r _; kill -KILL 0")?, watch(r#"read -r _ || sleep 1; rm -rf "$1""#)?);
        Ok(Self { folder, killer, janitor, children: Mutex::default() })
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Starts a program, with its output going to `name.log`.
    pub fn spawn(
        &self,
        name: &str,
        program: impl AsRef<OsStr>,
        arguments: &[impl AsRef<OsStr>],
    ) -> Result<Process> {
        let log = self.folder().join(format!("{name}.log"));
        let file = File::options().create(true).append(true).open(&log)?;
        let mut command = Command::new(&program);
        command.args(arguments).stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file);
        let child = self.adopt(&mut command).spawn();
        let child = child.map_err(|error| {
            Failure::settings(format!("cannot start {}: {error}", program.as_ref().display()))
        })?;
        let (program, arguments) =
            (program.as_ref().into(), command.get_args().map(Into::into).collect());
        let process = Process {
            name: name.into(),
            id: child.id(),
            log,
            program,
            arguments,
            child: Arc::new(Mutex::new(child)),
        };
        self.processes(|all| all.push(process.clone()));
        Ok(process)
    }

    /// The latest process of that name.
    pub fn find(&self, name: &str) -> Result<Process> {
        let found = self.processes(|all| all.iter().rfind(|process| process.name == name).cloned());
        found.ok_or_else(|| Failure::settings(format!("no process is named {name}")))
    }

    /// Kills a process, if it is running, and starts it as it was first started.
    pub fn restart(&self, name: &str) -> Result<Process> {
        let old = self.find(name).inspect(Process::kill)?;
        self.spawn(name, &old.program, &old.arguments)
    }

    /// Makes a command's process end with this launcher.
    pub fn adopt<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.process_group(self.killer.id() as i32)
    }

    pub fn processes<T>(&self, look: impl FnOnce(&mut Vec<Process>) -> T) -> T {
        look(&mut self.children.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl Drop for Launcher {
    fn drop(&mut self) {
        drop(self.killer.stdin.take());
        self.killer.wait().ok();
        self.processes(|all| all.iter().for_each(Process::kill));
        if let Some(mut input) = self.janitor.stdin.take() {
            std::io::Write::write_all(&mut input, b"now\n").ok();
        }
        self.janitor.wait().ok();
    }
}

impl Process {
    pub fn kill(&self) {
        let mut child = self.child.lock().unwrap_or_else(PoisonError::into_inner);
        child.kill().and_then(|()| child.wait()).ok();
    }

    pub fn is_running(&self) -> bool {
        matches!(self.child.lock().unwrap_or_else(PoisonError::into_inner).try_wait(), Ok(None))
    }

    /// Repeats `attempt` until it succeeds. If this process ends first, the error has the end of its log.
    pub async fn until<T, F: Future<Output = Result<T>>>(
        &self,
        mut attempt: impl FnMut() -> F,
    ) -> Result<T> {
        let started = Instant::now();
        loop {
            match attempt().await {
                Ok(value) => return Ok(value),
                Err(failure) if !self.is_running() || started.elapsed() > START_WAIT => {
                    let log = std::fs::read_to_string(&self.log).unwrap_or_default();
                    let lines: Vec<_> = log.lines().collect();
                    let end = lines[lines.len().saturating_sub(20)..].join("\n");
                    return Err(failure
                        .during(format_args!("{} did not start", self.name))
                        .advise(format_args!("its log ends:\n{end}")));
                }
                Err(_) => tokio::time::sleep(POLL_EVERY).await,
            }
        }
    }

    pub async fn until_listening(&self, address: &str) -> Result<()> {
        self.until(|| async {
            tokio::net::TcpStream::connect(address).await.map(drop).map_err(Failure::unavailable)
        })
        .await
    }
}
