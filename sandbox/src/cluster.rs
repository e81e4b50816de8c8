//! A coordinator and its workers, each a process of its own.

use std::path::{Path, PathBuf};

use shardmill_common::{Failure, Result};

use crate::{Launcher, Process, free_address};

pub struct Mill {
    pub url: String,
    pub coordinator: Process,
    pub workers: Vec<Process>,
    binary: PathBuf,
}

impl Mill {
    /// Starts a coordinator from the `shardmill` at `binary`.
    pub async fn start(launcher: &Launcher, binary: &Path, flags: &[&str]) -> Result<Self> {
        let address = free_address("127.0.0.1")?;
        let coordinator = launcher.spawn(
            "coordinator",
            binary,
            &[&["coordinator", "--listen", &address], flags].concat(),
        )?;
        coordinator.until_listening(&address).await?;
        Ok(Self {
            url: format!("http://{address}"),
            coordinator,
            workers: Vec::new(),
            binary: binary.into(),
        })
    }

    pub async fn add_worker(
        &mut self,
        launcher: &Launcher,
        host: &str,
        flags: &[&str],
    ) -> Result<()> {
        self.add_own_worker(launcher, &self.binary.clone(), host, &[&["worker"], flags].concat())
            .await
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
        let (listen, dir) = (format!("{host}:0"), launcher.folder().join(&name));
        let own = [
            "--coordinator",
            &self.url,
            "--listen",
            &listen,
            "--host",
            host,
            "--dir",
            &dir.to_string_lossy(),
        ];
        let worker = launcher.spawn(&name, program, &[flags, &own].concat())?;
        let has_registered = async || {
            let listed = tokio::process::Command::new(&self.binary)
                .args(["workers", "--json", "--coordinator", &self.url])
                .output()
                .await?;
            let count = String::from_utf8_lossy(&listed.stdout).matches("\"worker_id\"").count();
            let others = self.workers.iter().filter(|other| other.is_running()).count();
            if count > others { Ok(()) } else { Err(Failure::unavailable("it has not registered")) }
        };
        worker.until(has_registered).await?;
        self.workers.push(worker);
        Ok(())
    }
}
