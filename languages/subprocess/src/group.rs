//! A process group that cannot outlive its owner.
//!
//! Its leader is a shell that waits for a pipe to close, and then kills the group. The pipe closes
//! when this is dropped, and also when the worker is killed, which no destructor would see.

use std::{io, process::Stdio};

use tokio::process::{Child, Command};

pub struct ProcessGroup {
    leader: Child,
}

impl ProcessGroup {
    pub fn new() -> io::Result<Self> {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", "trap '' HUP INT TERM; read -r _; kill -KILL 0"]);
        command.process_group(0).env_clear();
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(Self { leader: command.spawn()? })
    }

    pub fn spawn(&self, command: &mut Command) -> io::Result<Child> {
        let leader = self.leader.id().ok_or(io::ErrorKind::NotFound)?;
        command.process_group(leader as i32).kill_on_drop(true).spawn()
    }

    /// Returns once every member has been sent its signal.
    pub async fn kill(&mut self) {
        // Waiting closes the pipe.
        self.leader.wait().await.ok();
    }
}
