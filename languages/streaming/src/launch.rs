//! Starts a task's programs, and says what went wrong with them.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    process::ExitStatus,
    sync::Arc,
};

use shardmill_common::{Failure, FailureKind, Result, ids::AttemptId, text::without_secrets};
use shardmill_languages::{TaskEnvironment, Watchdog};
use shardmill_subprocess::{ErrorLog, Subprocess, command, misbehaved};
use tempfile::TempDir;

use crate::{
    pipes::Pipes,
    programs::{Programs, StreamProgram},
};

/// A task's working folder, with the job's files in it, and what its programs have printed.
pub struct ProgramLauncher {
    programs: Arc<Programs>,
    folder: TempDir,
    attempt: AttemptId,
    watchdog: Arc<Watchdog>,
    pub errors: ErrorLog,
}

impl ProgramLauncher {
    pub fn new(programs: Arc<Programs>, environment: &TaskEnvironment) -> Result<Self> {
        let folder = (environment.new_folder)()?;
        for (name, content) in &programs.files {
            let path = folder.path().join(name);
            if let Some(parent) = path.parent() {
                fs::create_dir_all(parent)?;
            }
            fs::write(&path, &content.bytes)?;
            fs::set_permissions(&path, Permissions::from_mode(0o700))?;
        }
        Ok(Self {
            errors: ErrorLog::new(environment, &programs.reporter_prefix),
            programs,
            folder,
            attempt: environment.attempt,
            watchdog: environment.watchdog.clone(),
        })
    }

    /// Runs a program while `converse` feeds it and reads it to its end. Whatever happens, no
    /// process of the program's group is left.
    pub fn run(
        &mut self,
        program: &StreamProgram,
        converse: impl FnOnce(&mut Pipes) -> Result<()>,
    ) -> Result<()> {
        let outcome = self.start(program).and_then(|mut process| {
            let mut pipes = Pipes::new(&mut process, program, &mut self.errors, &self.watchdog);
            let outcome = converse(&mut pipes);
            let outcome = self.judge(&mut process, outcome);
            process.kill();
            outcome
        });
        outcome.map_err(|failure| name_the_program(program, failure))
    }

    fn start(&self, program: &StreamProgram) -> Result<Subprocess> {
        let Some((name, arguments)) = program.words.split_first() else {
            return Err(Failure::internal("a program has no name"));
        };
        let shipped = self.folder.path().join(name);
        let mut command = if shipped.is_file() { command(shipped) } else { command(name) };
        command.args(arguments).current_dir(&self.folder);
        for (name, value) in &self.programs.exported {
            if std::env::var_os(name).is_none() {
                command.env(name, value);
            }
        }
        command.env("mapreduce_job_id", self.attempt.job.to_string());
        command.env("mapreduce_task_attempt_id", self.attempt.to_string());
        command.env("mapreduce_task_partition", self.attempt.task.index.to_string());
        command.env("mapreduce_task_ismap", (program.role != "reducer").to_string());
        command.envs(self.programs.environment.iter().cloned());
        Subprocess::start(command).map_err(|error| {
            let advice = "ship it with -file, or install it on every worker";
            misbehaved(format!("cannot be started: {error}; {advice}"))
        })
    }

    /// Adds how the process ended, and what it printed, to what came of talking to it.
    fn judge(&mut self, process: &mut Subprocess, outcome: Result<()>) -> Result<()> {
        let mut problems = Vec::new();
        match outcome {
            Ok(()) => {}
            Err(failure) if failure.kind == FailureKind::Program => {
                if !self.watchdog.is_halted() {
                    process.hear_last_words(&mut self.errors);
                }
                problems.push(failure.message);
            }
            Err(failure) => return Err(failure),
        }
        if let Some(status) = process.exit_status().filter(|status| self.is_failure(*status)) {
            problems.push(format!("ended with {status}"));
        }
        if !problems.is_empty() {
            return Err(self.errors.explain(&problems.join(", and ")));
        }
        self.errors.clear_tail();
        Ok(())
    }

    fn is_failure(&self, status: ExitStatus) -> bool {
        status.code().is_none_or(|code| code != 0 && self.programs.exit_matters)
    }
}

fn name_the_program(program: &StreamProgram, failure: Failure) -> Failure {
    if failure.kind != FailureKind::Program {
        return failure;
    }
    let command = without_secrets(&program.words.join(" "));
    misbehaved(format!("the {} `{command}` {failure}", program.role))
}
