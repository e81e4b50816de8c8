//! The languages that come with Shardmill. A new one is a line in each function here.

use std::path::PathBuf;

use shardmill_common::Result;
pub use shardmill_java::JAVA_CAPABILITY;
use shardmill_java::{Java, JavaHost};
use shardmill_js::JavaScript;
use shardmill_languages::Languages;
use shardmill_native::NativeFunctions;
pub use shardmill_native::{MAPPER_CAPABILITY, REDUCER_CAPABILITY};
use shardmill_pig::Pig;
use shardmill_python::Python;
pub use shardmill_python::{NAME as PYTHON, PYTHON_CAPABILITY, USUAL_PYTHON};
pub use shardmill_streaming::NAME as STREAMING;
use shardmill_streaming::Streaming;

/// What a worker has been given for its languages.
pub struct WorkerLanguages {
    pub functions: NativeFunctions,
    pub allow_exec: bool,
    /// The interpreter, which counts only with `allow_exec`.
    pub python: Option<PathBuf>,
}

/// For a process that parses jobs, and runs none.
pub fn for_parsing() -> Languages {
    Languages::default()
        .with(JavaScript)
        .with(NativeFunctions::default())
        .with(Streaming::default())
        .with(Pig::default())
        .with(Java::default())
        .with(Python::default())
}

pub async fn for_worker(worker: WorkerLanguages) -> Result<Languages> {
    let python = Python::for_worker(worker.allow_exec, worker.python.as_deref()).await?;
    let streaming = Streaming::for_worker(worker.allow_exec);
    let java = JavaHost::for_worker(worker.allow_exec);
    let languages = for_parsing().with(worker.functions).with(streaming).with(python);
    Ok(languages.with(Pig(java.clone())).with(Java(java)))
}
