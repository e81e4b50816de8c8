//! One Python process, and the watch on its progress and memory while it answers.

use std::{fs, path::Path, process::Stdio, time::Duration};

use bson::{RawDocument, RawDocumentBuf};
use bytesize::ByteSize;
use shardmill_common::{Failure, FailureKind, Result};
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, BufReader},
    process::{Child, ChildStderr, ChildStdin, ChildStdout},
    runtime::Handle,
    time::{sleep, timeout},
};

use crate::{
    metrics::memory_bytes,
    runtime::{
        Pulse,
        program::{Activity, Counters, Group, LAST_WORDS, Listener, command, misbehaved},
    },
};

const WEIGH_EVERY: Duration = Duration::from_millis(20);
/// Long enough for tokio to learn of what was printed before the last reply.
const SETTLING: Duration = Duration::from_millis(1);

pub struct Process {
    pub(super) is_loaded: bool,
    child: Child,
    requests: ChildStdin,
    replies: BufReader<ChildStdout>,
    log: ChildStderr,
    _group: Group,
    _folder: TempDir,
}

impl Process {
    pub fn start(interpreter: &Path, folder: TempDir) -> Result<Self> {
        let host = folder.path().join("shardmill_host.py");
        fs::write(&host, include_str!("host.py"))?;
        let unstartable =
            |error| misbehaved(format!("{} cannot be started: {error}", interpreter.display()));
        let (group, mut command) =
            (Group::new().map_err(unstartable)?, command(interpreter.as_os_str()));
        command
            .arg(host)
            .current_dir(&folder)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = group.spawn(&mut command).map_err(unstartable)?;
        let (Some(requests), Some(replies), Some(log)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(Failure::internal("Python has no pipes"));
        };
        let replies = BufReader::new(replies);
        Ok(Self { is_loaded: false, child, requests, replies, log, _group: group, _folder: folder })
    }

    pub(super) fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    /// On a compute thread. `at` follows the position that job code has reached. After an error, drop the process.
    pub(super) fn exchange(
        &mut self,
        request: &RawDocument,
        pulse: &Pulse,
        limit_bytes: usize,
        counters: &mut Counters,
        at: &mut usize,
    ) -> Result<RawDocumentBuf> {
        let Self { child, requests, replies, log, .. } = self;
        let (activity, id) = (Activity::new(pulse), child.id().unwrap_or_default().to_string());
        let mut listener = Listener::new(log, &activity, "reporter:", counters);
        let talking = async {
            let lost = |_| misbehaved("broke off");
            requests.write_all(request.as_bytes()).await.map_err(lost)?;
            loop {
                let length = replies.read_u32_le().await.map_err(lost)?;
                let mut bytes = length.to_le_bytes().to_vec();
                replies
                    .take(u64::from(length).saturating_sub(4))
                    .read_to_end(&mut bytes)
                    .await
                    .map_err(lost)?;
                let reply =
                    RawDocumentBuf::from_bytes(bytes).map_err(|_| misbehaved("broke off"))?;
                let Ok(position) = super::wire::count(&reply, "at") else { return Ok(reply) };
                if std::mem::replace(at, position) != position {
                    activity.note()?;
                }
            }
        };
        // Its libraries' code is shared with other processes, so only the rest counts.
        let weigh = || match memory_bytes(&id, "RssAnon") {
            Some(bytes) if bytes > limit_bytes as u64 => Err(Failure::job_code(format!(
                "Python needs more than its {} of memory; raise the worker's --memory or lower its --slots",
                ByteSize(limit_bytes as u64)
            ))),
            _ => Ok(()),
        };
        let weighing = async {
            loop {
                sleep(WEIGH_EVERY).await;
                weigh()?;
            }
        };
        let outcome = Handle::current().block_on(pulse.unless_halted(async {
            tokio::select! {
                biased;
                Err(failure) = listener.listen() => Err(failure),
                reply = talking => weigh().and(reply),
                too_heavy = weighing => too_heavy,
            }
        }));
        match outcome.flatten() {
            Err(failure) if failure.kind == FailureKind::Stopped => Err(Pulse::overdue()),
            Err(failure) if failure.kind == FailureKind::Program => {
                let dying = async {
                    timeout(LAST_WORDS, async { tokio::join!(listener.listen(), child.wait()) })
                        .await
                };
                Handle::current().block_on(dying).ok();
                let ending = child
                    .try_wait()
                    .ok()
                    .flatten()
                    .map_or(failure.message, |it| format!("ended with {it}"));
                Err(misbehaved(match listener.into_tail() {
                    tail if tail.is_empty() => format!("Python {ending}"),
                    tail => format!("Python {ending}. Its standard error ends:\n{tail}"),
                }))
            }
            outcome => {
                listener.into_tail();
                outcome
            }
        }
    }

    /// Takes the last of what a task has printed, so that it is not the next one's.
    pub fn settle(&mut self, pulse: &Pulse, counters: &mut Counters) {
        let activity = Activity::new(pulse);
        let mut listener = Listener::new(&mut self.log, &activity, "reporter:", counters);
        Handle::current().block_on(async { timeout(SETTLING, listener.listen()).await.ok() });
        listener.into_tail();
    }
}
