//! The Shardmill cluster that is measured, driven through its command line as a user would.

use std::path::{Path, PathBuf};

use bson::Document;
use shardmill_common::{Failure, Result, json};
use shardmill_sandbox::{DEPLOYED_SLOTS, Launcher, LocalCluster};
use tokio::process::Command;

/// What each worker is given. Nothing else is tuned.
#[derive(Clone, Copy)]
pub struct WorkerSize {
    pub slots: u32,
    pub memory: &'static str,
}

impl WorkerSize {
    /// As in the files under `deploy`.
    pub const SHIPPED: Self = Self { slots: DEPLOYED_SLOTS, memory: "1GiB" };
}

/// A coordinator and its workers, which stop when this is dropped.
pub struct Shardmill {
    pub cluster: LocalCluster,
    launcher: Launcher,
    binary: PathBuf,
}

/// Whether [`Shardmill::start`] has started this process.
pub fn is_started_as_worker() -> bool {
    std::env::args().nth(1).as_deref() == Some("--slots")
}

/// The `shardmill` that was built with this program.
pub fn binary() -> Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name("shardmill"))
}

impl Shardmill {
    /// Starts one worker on each of `hosts`, in order.
    pub async fn start(hosts: &[&str], size: WorkerSize) -> Result<Self> {
        let launcher = Launcher::new()?;
        let this_program = std::env::current_exe()?;
        let binary = binary()?;
        let root = ["--file-root", &launcher.folder().display().to_string()];
        let mut cluster = LocalCluster::start(&launcher, &binary, &root).await?;
        let flags = ["--slots", &size.slots.to_string(), "--memory", size.memory, "--allow-exec"];
        for host in hosts {
            cluster
                .add_own_worker(&launcher, &this_program, host, &[&flags[..], &root].concat())
                .await?;
        }
        Ok(Self { cluster, launcher, binary })
    }

    /// Where its jobs may write files.
    pub fn file_root(&self) -> &Path {
        self.launcher.folder()
    }

    pub fn worker_ids(&self) -> Vec<u32> {
        self.cluster.workers.iter().map(|worker| worker.id).collect()
    }

    /// Runs a job whose results go to the client, and returns them, one on a line.
    pub async fn run_inline(&self, input: &str, settings: &[String]) -> Result<String> {
        output_of(self.run_command("-D", settings).args(["--input", input])).await
    }

    /// Runs a job, and returns its receipt.
    pub async fn run(&self, input: &str, output: &str, settings: &[String]) -> Result<Document> {
        let mut command = self.run_command("-D", settings);
        command.args(["--json", "--input", input, "--output", output]);
        json::parse_relaxed(&output_of(&mut command).await?).map_err(Failure::internal)
    }

    /// Runs `text` as a job file called `name`. `values` are its parameters or its settings.
    pub async fn run_file(&self, name: &str, text: &str, values: &[String]) -> Result<()> {
        let path = self.launcher.folder().join(name);
        std::fs::write(&path, text)?;
        let flag = if name.ends_with(".pig") { "-p" } else { "-D" };
        output_of(self.run_command(flag, values).arg(path)).await?;
        Ok(())
    }

    /// `shardmill run`, with `flag` before each of `values`.
    fn run_command(&self, flag: &str, values: &[String]) -> Command {
        let mut command = Command::new(&self.binary);
        command.args(["run", "--coordinator", &self.cluster.url]).kill_on_drop(true);
        for value in values {
            command.args([flag, value]);
        }
        command
    }
}

/// Runs a command, which must succeed, and returns its standard output.
pub async fn output_of(command: &mut Command) -> Result<String> {
    let output = command.output().await?;
    let report = String::from_utf8_lossy(&output.stderr);
    tracing::debug!("{report}");
    if !output.status.success() {
        return Err(Failure::refused(report));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

/// For a script that times itself, to leave out the start of its interpreter.
pub async fn seconds_printed_by(command: &mut Command) -> Result<f64> {
    output_of(command).await?.trim().parse().map_err(Failure::internal)
}
