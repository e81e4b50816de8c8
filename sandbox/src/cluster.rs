//! A coordinator and its workers, each a process of its own.

use std::path::{Path, PathBuf};

use shardmill_common::{Failure, Result};
use tokio::process::Command;

use crate::{
    address::free_address,
    launcher::{Launcher, Process},
};

/// What the Compose, systemd and Kubernetes files give each worker.
pub const DEPLOYED_SLOTS: u32 = 2;

pub struct LocalCluster {
    /// The coordinator's.
    pub url: String,
    pub coordinator: Process,
    pub workers: Vec<Process>,
    binary: PathBuf,
}

impl LocalCluster {
    /// Starts a coordinator from the `shardmill` at `binary`.
    pub async fn start(launcher: &Launcher, binary: &Path, flags: &[&str]) -> Result<Self> {
        let address = free_address("127.0.0.1")?;
        let arguments = [&["coordinator", "--listen", &address], flags].concat();
        let coordinator = launcher.spawn("coordinator", binary, &arguments)?;
        coordinator.until_listening(&address).await?;
        let url = format!("http://{address}");
        Ok(Self { url, coordinator, workers: Vec::new(), binary: binary.into() })
    }

    /// Starts `shardmill worker`, and waits until it has registered.
    pub async fn add_worker(
        &mut self,
        launcher: &Launcher,
        host: &str,
        flags: &[&str],
    ) -> Result<()> {
        let binary = self.binary.clone();
        self.add_own_worker(launcher, &binary, host, &[&["worker"], flags].concat()).await
    }

    /// Starts any program that takes a worker's flags, and waits until it has registered.
    pub async fn add_own_worker(
        &mut self,
        launcher: &Launcher,
        program: &Path,
        host: &str,
        flags: &[&str],
    ) -> Result<()> {
        let name = format!("worker-{}", self.workers.len());
        let listen = format!("{host}:0");
        let folder = launcher.folder().join(&name).to_string_lossy().into_owned();
        let mut arguments = flags.to_vec();
        arguments.extend(["--coordinator", &self.url, "--listen", &listen]);
        arguments.extend(["--host", host, "--dir", &folder]);
        let worker = launcher.spawn(&name, program, &arguments)?;
        worker.until(|| self.check_new_worker_is_listed()).await?;
        self.workers.push(worker);
        Ok(())
    }

    /// Starts `shardmill proxy` before `upstream`. Returns it and its address.
    pub async fn add_proxy(
        &self,
        launcher: &Launcher,
        upstream: &str,
    ) -> Result<(Process, String)> {
        let address = free_address("127.0.0.1")?;
        let arguments =
            ["proxy", "--listen", &address, "--upstream", upstream, "--coordinator", &self.url];
        let proxy = launcher.spawn("proxy", &self.binary, &arguments)?;
        proxy.until_listening(&address).await?;
        Ok((proxy, address))
    }

    async fn check_new_worker_is_listed(&self) -> Result<()> {
        let arguments = ["workers", "--json", "--coordinator", &self.url];
        let output = Command::new(&self.binary).args(arguments).output().await?;
        let listed = String::from_utf8_lossy(&output.stdout).matches("\"worker_id\"").count();
        let earlier = self.workers.iter().filter(|worker| worker.is_running()).count();
        if listed > earlier { Ok(()) } else { Err(Failure::unavailable("it has not registered")) }
    }
}
