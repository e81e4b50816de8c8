//! One JVM of a worker's, and the watch on it while it answers.

use std::fs;

use bson::{RawDocument, RawDocumentBuf};
use bytesize::ByteSize;
use shardmill_common::{Failure, FailureKind, MIB, Result, shipped::ShippedFile};
use shardmill_languages::{TaskEnvironment, Watchdog};
use shardmill_subprocess::{ErrorLog, Subprocess, command, is_inside_folder, misbehaved};
use tempfile::TempDir;

use crate::class_path::{ClassPath, JavaModule};

const MIN_HEAP_BYTES: usize = 48 * MIB;
/// The classes that tasks have loaded are never all freed, so a JVM is replaced after this many.
const MAX_TASKS: u32 = 200;

pub struct Jvm {
    subprocess: Subprocess,
    heap_bytes: usize,
    /// How many it has been given.
    pub tasks: u32,
    _folder: TempDir,
}

impl AsMut<Subprocess> for Jvm {
    fn as_mut(&mut self) -> &mut Subprocess {
        &mut self.subprocess
    }
}

impl Jvm {
    pub fn start(
        module: JavaModule,
        files: &[ShippedFile],
        environment: &TaskEnvironment,
    ) -> Result<Self> {
        let heap_bytes = environment.heap_bytes;
        if heap_bytes < MIN_HEAP_BYTES {
            return Err(too_little_memory(heap_bytes));
        }
        let class_path = ClassPath::provide(module).map_err(|failure| {
            failure.during(format_args!("the worker on {}", environment.worker))
        })?;
        let folder = (environment.new_folder)()?;
        for ShippedFile { name, hash } in files {
            if !is_inside_folder(name) {
                return Err(Failure::settings(format!("a job's file may not be named {name:?}")));
            }
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap_or(folder.path()))?;
            fs::hard_link((environment.shipped_file)(hash)?, path)?;
        }
        let temporary = folder.path().join(".temporary");
        fs::create_dir(&temporary)?;

        let mut java = command("java");
        java.current_dir(&folder).arg(format!("-Xmx{}k", heap_bytes / 1024));
        java.arg(format!("-Djava.io.tmpdir={}", temporary.display())).args(class_path.arguments());
        java.args(module.host());
        let subprocess = Subprocess::start(java)
            .map_err(|error| misbehaved(format!("java cannot be started: {error}")))?;
        Ok(Self { subprocess, heap_bytes, tasks: 0, _folder: folder })
    }

    pub fn is_worn(&self) -> bool {
        self.tasks >= MAX_TASKS
    }

    /// It is written while the next message is awaited.
    pub fn send(&mut self, message: &RawDocument) {
        self.subprocess.send(message.as_bytes());
    }

    /// An exception is the job's fault, and fails it. A JVM that ends or hangs costs only this attempt.
    pub fn receive(
        &mut self,
        errors: &mut ErrorLog,
        watchdog: &Watchdog,
    ) -> Result<RawDocumentBuf> {
        let message =
            self.next_message(errors, watchdog).map_err(|failure| match failure.kind {
                FailureKind::Stopped => {
                    errors.explain("the JVM did nothing for longer than mapreduce.task.timeout")
                }
                FailureKind::Program => self.subprocess.explain("the JVM", failure.message, errors),
                _ => failure,
            })?;
        match (message.get_str("failure"), message.get_bool("is_out_of_memory")) {
            (Ok(thrown), Ok(true)) => Err(too_little_memory(self.heap_bytes).advise(thrown)),
            (Ok(thrown), _) => Err(Failure::job_code(thrown)),
            _ => Ok(message),
        }
    }

    fn next_message(
        &mut self,
        errors: &mut ErrorLog,
        watchdog: &Watchdog,
    ) -> Result<RawDocumentBuf> {
        loop {
            if let Some(message) = self.subprocess.take_document()? {
                errors.note_progress()?;
                return Ok(message);
            }
            if watchdog.is_halted() {
                return Err(Failure::stopped());
            }
            if self.subprocess.has_closed_output() {
                return Err(misbehaved("broke off"));
            }
            self.subprocess.step(errors)?;
        }
    }
}

fn too_little_memory(heap_bytes: usize) -> Failure {
    let heap = ByteSize(heap_bytes as u64);
    Failure::new(FailureKind::Memory, format!("Java needs more than its heap of {heap}"))
        .advise("raise the worker's --memory, or lower its --slots")
}
