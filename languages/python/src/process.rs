//! One Python process, and the watch on its progress and memory while it answers.

use std::{
    fs,
    path::Path,
    time::{Duration, Instant},
};

use bson::{Document, RawDocument, RawDocumentBuf};
use bytesize::ByteSize;
use shardmill_common::{Failure, FailureKind, Result, memory};
use shardmill_languages::{TaskEnvironment, Watchdog};
use shardmill_subprocess::{ErrorLog, ProcessPool, Subprocess, command, misbehaved};
use tempfile::TempDir;

use crate::wire;

/// The package that the process runs.
const HOST: [(&str, &str); 7] = [
    ("__init__.py", include_str!("shardmill_host/__init__.py")),
    ("errors.py", include_str!("shardmill_host/errors.py")),
    ("folds.py", include_str!("shardmill_host/folds.py")),
    ("host.py", include_str!("shardmill_host/host.py")),
    ("pipes.py", include_str!("shardmill_host/pipes.py")),
    ("rows.py", include_str!("shardmill_host/rows.py")),
    ("values.py", include_str!("shardmill_host/values.py")),
];
const START: &str =
    "import sys; sys.path.insert(0, '.'); import shardmill_host.host as it; it.main()";
const WEIGH_EVERY: Duration = Duration::from_millis(20);
/// Long enough for tokio to learn of what was printed before the last reply.
const SETTLING: Duration = Duration::from_millis(1);

pub struct PythonProcess {
    subprocess: Subprocess,
    _folder: TempDir,
}

impl AsMut<Subprocess> for PythonProcess {
    fn as_mut(&mut self) -> &mut Subprocess {
        &mut self.subprocess
    }
}

/// By the hashes of the code and of the modules that each has loaded.
pub type PythonPool = ProcessPool<(u64, Option<u64>), PythonProcess>;

/// What a task keeps of a process while it uses it.
pub struct ProcessWatch {
    pub errors: ErrorLog,
    /// The position, in the latest request, of the document or key that job code had reached.
    pub position: usize,
    environment: TaskEnvironment,
}

impl ProcessWatch {
    pub fn new(environment: &TaskEnvironment) -> Self {
        let errors = ErrorLog::new(environment, "reporter:");
        Self { errors, position: 0, environment: environment.clone() }
    }
}

impl PythonProcess {
    pub fn start(
        interpreter: &Path,
        modules: &Document,
        environment: &TaskEnvironment,
    ) -> Result<Self> {
        let folder = (environment.new_folder)()?;
        let host = HOST.map(|(name, source)| (format!("shardmill_host/{name}"), source));
        let modules = modules
            .iter()
            .map(|(path, it)| (format!("modules/{path}"), it.as_str().unwrap_or_default()));
        for (name, source) in host.into_iter().chain(modules) {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap_or(folder.path()))?;
            fs::write(path, source)?;
        }
        let mut command = command(interpreter);
        command.args(["-c", START, &environment.worker]).current_dir(&folder);
        match Subprocess::start(command) {
            Ok(subprocess) => Ok(Self { subprocess, _folder: folder }),
            Err(error) => {
                Err(misbehaved(format!("{} cannot be started: {error}", interpreter.display())))
            }
        }
    }

    /// Sends a request and waits for its reply. After an error, the process must be dropped.
    pub fn exchange(
        &mut self,
        request: &RawDocument,
        watch: &mut ProcessWatch,
    ) -> Result<RawDocumentBuf> {
        watch.position = 0;
        watch.errors.clear_tail();
        self.subprocess.send(request.as_bytes());
        match self.wait_for_reply(watch) {
            Err(failure) if failure.kind == FailureKind::Stopped => Err(Watchdog::overdue()),
            Err(failure) if failure.kind == FailureKind::Program => {
                Err(self.subprocess.explain("Python", failure.message, &mut watch.errors))
            }
            outcome => outcome,
        }
    }

    fn wait_for_reply(&mut self, watch: &mut ProcessWatch) -> Result<RawDocumentBuf> {
        let mut weighed_at = Instant::now();
        loop {
            while let Some(message) = self.subprocess.take_document()? {
                let Ok(position) = wire::count(&message, "at") else {
                    self.check_memory(watch)?;
                    watch.errors.note_progress()?;
                    return Ok(message);
                };
                if position != watch.position {
                    watch.position = position;
                    watch.errors.note_progress()?;
                }
            }
            if watch.environment.watchdog.is_halted() {
                return Err(Failure::stopped());
            }
            if self.subprocess.has_closed_output() {
                return Err(misbehaved("broke off"));
            }
            if weighed_at.elapsed() >= WEIGH_EVERY {
                weighed_at = Instant::now();
                self.check_memory(watch)?;
            }
            self.subprocess.step(&mut watch.errors)?;
        }
    }

    fn check_memory(&self, watch: &ProcessWatch) -> Result<()> {
        let limit = watch.environment.heap_bytes as u64;
        match self.subprocess.id().and_then(memory::private_bytes) {
            Some(bytes) if bytes > limit => Err(Failure::job_code(format!(
                "Python needs more than its {} of memory; raise the worker's --memory or lower \
                 its --slots",
                ByteSize(limit)
            ))),
            _ => Ok(()),
        }
    }

    /// Takes the last of what a task has printed, so that it is not the next one's. All of it was
    /// written before the last reply, so one pipe holds it, and one read takes it.
    pub fn settle(&mut self, watch: &mut ProcessWatch) {
        self.subprocess.step_within(SETTLING, &mut watch.errors).ok();
    }
}
