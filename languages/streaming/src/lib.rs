//! Runs a streaming job's programs: one process at a time, fed and drained at once.

mod group;
mod pipes;
mod stderr;

use std::{
    ffi::OsStr,
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    process::Stdio,
    time::Duration,
};

use bson::RawDocument;
pub use group::Group;
pub use pipes::{Activity, Feed, misbehaved};
use shardmill_common::{
    Failure, FailureKind, Result,
    job::{Program, Programs},
    text::without_secrets,
};
pub use stderr::{Counters, Listener};
use tempfile::TempDir;
use tokio::{
    process::{Child, Command},
    runtime::Handle,
    time::{sleep, timeout},
};

use super::Pulse;

/// How long what a program has left running may hold its pipes open without using them.
const ORPHAN_WAIT: Duration = Duration::from_secs(2);
/// How long a program that has gone wrong is given to say why.
pub const LAST_WORDS: Duration = Duration::from_millis(300);

/// A command without the worker's own variables, which include the cluster's token.
pub fn command(program: &OsStr) -> Command {
    let mut command = Command::new(program);
    for (name, _) in
        std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"SHARDMILL_"))
    {
        command.env_remove(name);
    }
    command
}

/// A task's working folder, with the job's files in it, and what its programs have counted.
pub struct Runner<'a> {
    programs: &'a Programs,
    folder: TempDir,
    variables: Vec<(&'static str, String)>,
    pulse: &'a Pulse,
    pub counters: Counters,
}

impl<'a> Runner<'a> {
    pub fn new(
        programs: &'a Programs,
        folder: TempDir,
        variables: Vec<(&'static str, String)>,
        pulse: &'a Pulse,
    ) -> Result<Self> {
        for (name, content) in &programs.files {
            let path = folder.path().join(name);
            path.parent().map(fs::create_dir_all).transpose()?;
            fs::write(&path, &content.bytes)?;
            fs::set_permissions(&path, Permissions::from_mode(0o700))?;
        }
        Ok(Self { programs, folder, variables, pulse, counters: Counters::new() })
    }

    /// On a compute thread. Whatever happens, no process of the program's group is left.
    pub fn run(
        &mut self,
        program: &Program,
        feed: impl AsyncFnOnce(&mut Feed) -> Result<()>,
        take: impl FnMut(&RawDocument) -> Result<()>,
    ) -> Result<()> {
        let ran = Handle::current().block_on(async {
            let mut group =
                Group::new().map_err(|error| misbehaved(format!("needs /bin/sh: {error}")))?;
            let child = group.spawn(&mut self.command(program)).map_err(|error| {
                misbehaved(format!(
                    "cannot be started: {error}; ship it with -file, or install it on every worker"
                ))
            });
            let ran = async { self.converse(program, child?, &mut group, feed, take).await }.await;
            group.kill().await;
            ran
        });
        ran.map_err(|failure| match failure.kind {
            FailureKind::Program => misbehaved(format!(
                "the {} `{}` {failure}",
                program.role,
                without_secrets(&program.words.join(" "))
            )),
            _ => failure,
        })
    }

    fn command(&self, program: &Program) -> Command {
        let (name, arguments) =
            program.words.split_first().map_or(("", &[][..]), |(name, rest)| (name, rest));
        let shipped = self.folder.path().join(name);
        let mut command =
            command(if shipped.is_file() { shipped.as_os_str() } else { name.as_ref() });
        let is_free = |(name, _): &&(String, String)| std::env::var_os(name).is_none();
        command
            .envs(self.programs.exported.iter().filter(is_free).cloned())
            .envs(self.variables.iter().cloned());
        command
            .envs(self.programs.environment.iter().cloned())
            .args(arguments)
            .current_dir(&self.folder);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    async fn converse(
        &mut self,
        program: &Program,
        mut child: Child,
        group: &mut Group,
        feed: impl AsyncFnOnce(&mut Feed) -> Result<()>,
        take: impl FnMut(&RawDocument) -> Result<()>,
    ) -> Result<()> {
        let (Some(stdin), Some(stdout), Some(mut stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(Failure::internal("a program has no pipes"));
        };
        let activity = Activity::new(self.pulse);
        let mut listener = Listener::new(
            &mut stderr,
            &activity,
            &self.programs.reporter_prefix,
            &mut self.counters,
        );
        let writing = async {
            let mut pipe = Feed::new(stdin, program.reads, &activity);
            feed(&mut pipe).await?;
            pipe.flush().await
        };
        let reading = pipes::drain(stdout, program.writes, &activity, take);
        let talking = async {
            tokio::select! {
                talked = async { tokio::try_join!(writing, reading, listener.listen()) } => talked?,
                never = end_orphans(&mut child, group, &activity) => match never {},
            };
            child.wait().await.map(drop).map_err(Failure::internal)
        };
        let mut outcome = self.pulse.unless_halted(talking).await.flatten();
        match outcome.as_ref().map_err(|failure| &failure.kind) {
            Err(FailureKind::Stopped) if self.pulse.is_halted() && !activity.is_starved.get() => {
                outcome =
                    Err(misbehaved("showed no sign of life for as long as mapreduce.task.timeout"));
            }
            Err(FailureKind::Program) => drop(
                timeout(LAST_WORDS, async { tokio::join!(listener.listen(), child.wait()) }).await,
            ),
            Err(_) => return outcome,
            Ok(()) => {}
        }
        let is_failure = |status: &std::process::ExitStatus| {
            status.code().is_none_or(|code| code != 0 && self.programs.exit_matters)
        };
        let ending = child.try_wait().ok().flatten().filter(is_failure);
        let problems: Vec<_> = outcome
            .err()
            .map(|it| it.message)
            .into_iter()
            .chain(ending.map(|it| format!("ended with {it}")))
            .collect();
        match (problems.join(", and "), listener.into_tail()) {
            (problem, _) if problem.is_empty() => Ok(()),
            (problem, tail) if tail.is_empty() => Err(misbehaved(problem)),
            (problem, tail) => {
                Err(misbehaved(format!("{problem}. Its standard error ends:\n{tail}")))
            }
        }
    }
}

/// Once the program has ended, and the pipes have gone quiet, kills what it has left holding them open.
async fn end_orphans(
    child: &mut Child,
    group: &mut Group,
    activity: &Activity<'_>,
) -> std::convert::Infallible {
    child.wait().await.ok();
    let mut seen = None;
    while seen.replace(activity.transfers.get()) != Some(activity.transfers.get()) {
        sleep(ORPHAN_WAIT).await;
    }
    group.kill().await;
    std::future::pending().await
}
