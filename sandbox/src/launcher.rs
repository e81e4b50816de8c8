//! Child processes and their folder, which go away however this process ends.

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    io::{self, Write},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use shardmill_common::{Failure, Result};
use tempfile::TempDir;
use tokio::net::TcpStream;

const START_WAIT: Duration = Duration::from_secs(180);
const POLL_EVERY: Duration = Duration::from_millis(50);
const SHOWN_LOG_LINES: usize = 20;

/// Starts processes that cannot outlive it.
///
/// Two shells wait for their standard input to close, which happens even if this process is killed.
/// One then kills its process group, which every child has joined. The other deletes the folder.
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
        let killer = start_shell("read -r _; kill -KILL 0", folder.path())?;
        // Unless it is told that the children are gone, it gives the killer a second.
        let janitor = start_shell(r#"read -r _ || sleep 1; rm -rf "$1""#, folder.path())?;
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
        let program = program.as_ref();
        let log = self.folder().join(format!("{name}.log"));
        let file = File::options().create(true).append(true).open(&log)?;
        let mut command = Command::new(program);
        command.args(arguments).stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file);
        let child = self.adopt(&mut command).spawn().map_err(|error| {
            Failure::settings(format!("cannot start {}: {error}", program.display()))
        })?;
        let process = Process {
            name: name.into(),
            id: child.id(),
            log,
            program: program.into(),
            arguments: command.get_args().map(Into::into).collect(),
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
        let old = self.find(name)?;
        old.kill();
        self.spawn(name, &old.program, &old.arguments)
    }

    /// Makes a command's process end with this launcher.
    pub fn adopt<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.process_group(self.killer.id() as i32)
    }

    /// Lends the list of all that it has started, oldest first.
    pub fn processes<T>(&self, borrower: impl FnOnce(&mut Vec<Process>) -> T) -> T {
        borrower(&mut self.children.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl Drop for Launcher {
    fn drop(&mut self) {
        // Waiting closes the shell's standard input.
        self.killer.wait().ok();
        for process in self.processes(std::mem::take) {
            process.kill();
        }
        if let Some(input) = &mut self.janitor.stdin {
            input.write_all(b"now\n").ok();
        }
        self.janitor.wait().ok();
    }
}

/// A shell in a process group of its own, with `folder` as `$1`.
fn start_shell(script: &str, folder: &Path) -> io::Result<Child> {
    let mut shell = Command::new("sh");
    shell.args(["-c", script, "sh"]).arg(folder).process_group(0);
    shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
}

impl Process {
    /// Sends SIGKILL, and waits until it has ended.
    pub fn kill(&self) {
        let mut child = self.child.lock().unwrap_or_else(PoisonError::into_inner);
        if child.kill().is_ok() {
            child.wait().ok();
        }
    }

    pub fn is_running(&self) -> bool {
        matches!(self.child.lock().unwrap_or_else(PoisonError::into_inner).try_wait(), Ok(None))
    }

    /// Repeats `attempt` until it succeeds.
    ///
    /// If this process ends first, or takes too long, the error has the end of its log.
    pub async fn until<T, F: Future<Output = Result<T>>>(
        &self,
        mut attempt: impl FnMut() -> F,
    ) -> Result<T> {
        let started = Instant::now();
        loop {
            match attempt().await {
                Ok(value) => return Ok(value),
                Err(failure) if !self.is_running() || started.elapsed() > START_WAIT => {
                    return Err(failure
                        .during(format_args!("{} did not start", self.name))
                        .advise(format_args!("its log ends:\n{}", self.end_of_log())));
                }
                Err(_) => tokio::time::sleep(POLL_EVERY).await,
            }
        }
    }

    pub async fn until_listening(&self, address: &str) -> Result<()> {
        let connect = async || TcpStream::connect(address).await.map_err(Failure::unavailable);
        self.until(connect).await?;
        Ok(())
    }

    fn end_of_log(&self) -> String {
        let log = std::fs::read_to_string(&self.log).unwrap_or_default();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(SHOWN_LOG_LINES)..].join("\n")
    }
}
