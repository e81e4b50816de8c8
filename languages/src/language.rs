//! What a language gives the coordinator and the worker.

use shardmill_common::{
    Result,
    capability::Capabilities,
    ids::JobId,
    job::{Code, CodeRole, Operator, ParsedCode},
    plan::CodeContext,
    settings::{Key, Settings},
};

use crate::{environment::TaskEnvironment, fold::Fold, runtime::Runtime};

/// A way to write job code.
///
/// One value serves a whole process, on any thread. Only [`load`](Self::load) may run job code, and
/// only workers call it. [`parse`](Self::parse) and [`analyze`](Self::analyze) read no file and
/// depend on no configuration, so they give the same answers in every process.
pub trait Language: Send + Sync + 'static {
    /// What [`Code::language`] holds.
    fn name(&self) -> &'static str;

    /// The settings that hold or name its code.
    fn keys(&self) -> &'static [Key];

    /// `None` if the settings have no code in this language. Code that has a function which `role`
    /// forbids must be refused, here or when it is loaded.
    fn parse(&self, settings: &Settings, role: CodeRole) -> Result<Option<ParsedCode>>;

    /// Completes "the job has both …", when a language registered earlier finds code too.
    fn describe_conflict(&self, other: &str) -> String {
        format!("{} and {other} code", self.name())
    }

    /// What can be told without running the code.
    fn analyze(&self, _code: &Code, _context: &CodeContext) -> CodeAnalysis {
        CodeAnalysis::default()
    }

    /// Whether its code computes on the task's own thread, rather than in other processes.
    fn runs_in_worker(&self) -> bool {
        true
    }

    /// Adds what this worker can offer to the [`ParsedCode::requirements`] of jobs.
    fn add_capabilities(&self, _capabilities: &mut Capabilities) {}

    /// Loads `code`, which is that of `operator`, on the thread that will run it.
    fn load(
        &self,
        code: &Code,
        operator: &Operator,
        environment: TaskEnvironment,
    ) -> Result<Box<dyn Runtime>>;

    /// Drops what it has kept for the job's later tasks.
    fn release(&self, _job: JobId) {}

    /// What it keeps between tasks lives on the memory of free slots. This drops whatever does not
    /// fit in those, or has been idle for long.
    fn trim(&self, _free_slots: usize) {}
}

/// What `explain` says of the shortcuts that code allows.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CodeAnalysis {
    /// What [`Runtime::fields`] will be, unless loading the code proves otherwise.
    pub fields: Option<Vec<String>>,
    /// What reduce does, if its code shows that it can be combined.
    pub fold: Option<Fold>,
    /// Says of each function that it is compiled, or why not.
    pub compilation: Vec<String>,
}
