//! A process and its three pipes.

use std::{
    ffi::OsStr,
    future::pending,
    io,
    path::{Component, Path},
    process::{ExitStatus, Stdio},
    time::{Duration, Instant},
};

use bson::RawDocumentBuf;
use shardmill_common::{Failure, Result};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    process::{Child, ChildStderr, ChildStdin, ChildStdout, Command},
    runtime::Handle,
    time::sleep,
};

use crate::{
    group::ProcessGroup,
    stderr::{ErrorLog, misbehaved},
};

/// The longest that a step waits, and so how soon its caller sees that it must stop.
const STEP_WAIT: Duration = Duration::from_millis(20);
/// How long a process that has gone wrong is given to say why.
const LAST_WORDS_WAIT: Duration = Duration::from_millis(300);
/// What a pipe holds.
const READ_BYTES: usize = 64 * 1024;

/// A command without the worker's own variables, which include the cluster's token.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"SHARDMILL_") {
            command.env_remove(name);
        }
    }
    command
}

/// Whether a job's file of this name stays inside the folder that its process works in.
pub fn is_inside_folder(name: &str) -> bool {
    Path::new(name).components().all(|part| matches!(part, Component::Normal(_)))
}

/// Its methods block, so they are for a task's thread. Dropping it kills it and all that it
/// started.
pub struct Subprocess {
    /// What it has written to its standard output. The owner takes what it can use.
    pub received: Vec<u8>,
    /// What is to be written to its standard input, from `sent_bytes` on.
    outgoing: Vec<u8>,
    sent_bytes: usize,
    /// Each is `None` once it is closed.
    stdin: Option<ChildStdin>,
    stdout: Option<ChildStdout>,
    stderr: Option<ChildStderr>,
    exit_status: Option<ExitStatus>,
    child: Child,
    group: ProcessGroup,
}

enum PipeEvent {
    Wrote(io::Result<usize>),
    ReadOutput,
    ReadErrors,
    Exited(io::Result<ExitStatus>),
    Nothing,
}

impl Subprocess {
    pub fn start(mut command: Command) -> io::Result<Self> {
        let needs_shell = |error| io::Error::other(format!("it needs /bin/sh: {error}"));
        let group = ProcessGroup::new().map_err(needs_shell)?;
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = group.spawn(&mut command)?;
        Ok(Self {
            received: Vec::new(),
            outgoing: Vec::new(),
            sent_bytes: 0,
            stdin: child.stdin.take(),
            stdout: child.stdout.take(),
            stderr: child.stderr.take(),
            exit_status: None,
            child,
            group,
        })
    }

    /// `None` once it has ended.
    pub fn id(&self) -> Option<u32> {
        self.child.id()
    }

    /// Adds to what later steps will write.
    pub fn send(&mut self, bytes: &[u8]) {
        self.outgoing.extend_from_slice(bytes);
    }

    /// Takes a BSON document off what has been received. `None` until a whole one has arrived.
    pub fn take_document(&mut self) -> Result<Option<RawDocumentBuf>> {
        let Some(length) = self.received.first_chunk().copied().map(u32::from_le_bytes) else {
            return Ok(None);
        };
        let Some(bytes) = self.received.get(..length as usize) else { return Ok(None) };
        let document = RawDocumentBuf::from_bytes(bytes.into());
        self.received.drain(..length as usize);
        document.map(Some).map_err(|_| misbehaved("broke off"))
    }

    pub fn unsent_bytes(&self) -> usize {
        self.outgoing.len() - self.sent_bytes
    }

    pub fn close_input(&mut self) {
        self.stdin = None;
    }

    pub fn has_closed_output(&self) -> bool {
        self.stdout.is_none()
    }

    /// `None` while it runs.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        if self.exit_status.is_none() {
            self.exit_status = self.child.try_wait().ok().flatten();
        }
        self.exit_status
    }

    /// Whether a step has seen it end, and all that it wrote has been read.
    pub fn has_ended(&self) -> bool {
        self.exit_status.is_some() && self.stdout.is_none() && self.stderr.is_none()
    }

    /// Waits briefly for one thing to happen: a read, a write, or the end of the process. Returns
    /// whether its standard input or output has moved.
    pub fn step(&mut self, errors: &mut ErrorLog) -> Result<bool> {
        self.step_within(STEP_WAIT, errors)
    }

    /// The same, with a wait of the caller's choice.
    pub fn step_within(&mut self, wait: Duration, errors: &mut ErrorLog) -> Result<bool> {
        let mut printed = Vec::new();
        match Handle::current().block_on(self.next_event(wait, &mut printed)) {
            PipeEvent::Wrote(Ok(length)) => {
                self.sent_bytes += length;
                if self.sent_bytes == self.outgoing.len() {
                    self.outgoing.clear();
                    self.sent_bytes = 0;
                }
                return Ok(true);
            }
            PipeEvent::Wrote(Err(_)) => return Err(misbehaved("did not read all of its input")),
            PipeEvent::ReadOutput => return Ok(true),
            PipeEvent::ReadErrors => errors.add(&printed)?,
            PipeEvent::Exited(Ok(status)) => self.exit_status = Some(status),
            PipeEvent::Exited(Err(error)) => {
                return Err(misbehaved(format!("cannot be waited for: {error}")));
            }
            PipeEvent::Nothing => {}
        }
        Ok(false)
    }

    async fn next_event(&mut self, wait: Duration, printed: &mut Vec<u8>) -> PipeEvent {
        let unsent = &self.outgoing[self.sent_bytes..];
        tokio::select! {
            written = write_some(&mut self.stdin, unsent) => PipeEvent::Wrote(written),
            () = read_some(&mut self.stdout, &mut self.received) => PipeEvent::ReadOutput,
            () = read_some(&mut self.stderr, printed) => PipeEvent::ReadErrors,
            status = self.child.wait(), if self.exit_status.is_none() => PipeEvent::Exited(status),
            () = sleep(wait) => PipeEvent::Nothing,
        }
    }

    /// Gives a process that has gone wrong a moment to end, and to say why.
    pub fn hear_last_words(&mut self, errors: &mut ErrorLog) {
        self.close_input();
        let deadline = Instant::now() + LAST_WORDS_WAIT;
        while !self.has_ended() && Instant::now() < deadline {
            self.received.clear();
            self.step(errors).ok();
        }
    }

    /// Hears its last words, and says how it ended or, if it still runs, what its `problem` was.
    pub fn explain(&mut self, name: &str, problem: String, errors: &mut ErrorLog) -> Failure {
        self.hear_last_words(errors);
        let ending = self.exit_status().map_or(problem, |status| format!("ended with {status}"));
        errors.explain(&format!("{name} {ending}"))
    }

    /// Returns once it, and all that it started, have been sent their signal.
    pub fn kill(&mut self) {
        Handle::current().block_on(self.group.kill());
    }
}

async fn write_some(pipe: &mut Option<ChildStdin>, bytes: &[u8]) -> io::Result<usize> {
    match pipe {
        Some(pipe) if !bytes.is_empty() => pipe.write(bytes).await,
        _ => pending().await,
    }
}

/// Closes the pipe at its end.
async fn read_some(pipe: &mut Option<impl AsyncRead + Unpin>, buffer: &mut Vec<u8>) {
    let Some(open) = pipe else { return pending().await };
    buffer.reserve(READ_BYTES);
    if !matches!(open.read_buf(buffer).await, Ok(1..)) {
        *pipe = None;
    }
}
