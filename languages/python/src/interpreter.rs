//! The Python that a worker was given.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use shardmill_common::{Failure, Result};
use shardmill_subprocess::command;
use tokio::time::timeout;

/// What a worker looks for when it is not told. It need not be there.
pub const USUAL_PYTHON: &str = "python3";

const INTRODUCTION: &str = "import sys; print('%d.%d' % sys.version_info[:2], sys.executable)";
const ANSWER_WAIT: Duration = Duration::from_secs(20);

pub struct Interpreter {
    /// As Python itself gives it, so that no launcher stands between it and the worker.
    pub path: PathBuf,
    /// Such as `3.12`.
    pub version: String,
}

impl Interpreter {
    pub async fn find(program: &Path) -> Result<Option<Self>> {
        match Self::ask(program).await {
            Ok(interpreter) => Ok(Some(interpreter)),
            Err(_) if program == Path::new(USUAL_PYTHON) => Ok(None),
            Err(problem) => {
                Err(Failure::settings(format!("--python {}: {problem}", program.display())))
            }
        }
    }

    async fn ask(program: &Path) -> Result<Self, String> {
        let mut question = command(program);
        question.args(["-c", INTRODUCTION]).kill_on_drop(true);
        let Ok(output) = timeout(ANSWER_WAIT, question.output()).await else {
            return Err("it does not answer".into());
        };
        let output = output.map_err(|error| error.to_string())?;
        let printed = String::from_utf8_lossy(&output.stdout);
        match printed.lines().last().and_then(|line| line.split_once(' ')) {
            Some((version, path)) if output.status.success() => {
                Ok(Self { path: path.into(), version: version.into() })
            }
            _ => Err("it is not Python".into()),
        }
    }
}
