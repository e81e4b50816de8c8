//! One error type for every process, classed by what happens next.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

use crate::{
    ids::{AttemptId, InvalidJobId},
    plan::Route,
    spec::SpecError,
};

pub type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub diagnosis: Option<Box<Diagnosis>>,
}

/// A failure in MongoDB's terms, for clients that came for its `mapReduce`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Diagnosis {
    /// The code that the server gave, or would have given.
    pub code: i32,
    /// JavaScript's frames, innermost first, each as `function@:line`.
    pub stack: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FailureKind {
    /// The command or its settings are wrong.
    Settings,
    /// Job code threw or panicked. It would do so again, so the job fails.
    JobCode,
    /// Job code needs more memory than a slot has. The job fails.
    Memory,
    /// A streaming program crashed, hung or wrote garbage. Its host may be to blame, so the attempt
    /// is retried.
    Program,
    /// The input is malformed or gone, or the target cannot take a result. The job fails.
    Data,
    /// The database said no, for a reason that waiting does not mend. The job fails.
    Refused,
    /// A server or connection failed. The attempt is retried.
    Unavailable,
    /// No server answers at an address. The attempt is retried by another route.
    Unreachable,
    /// A worker's disk is full or broken. The attempt is retried on another worker.
    Disk,
    /// The job was out of touch for so long that others took it for dead. Its results are written
    /// afresh.
    Displaced,
    /// The output of this attempt is missing or corrupt. Its task is rerun.
    LostOutput(Box<AttemptId>),
    /// A key has values on which the reducer cannot be combined. The job starts again without
    /// combining.
    NotCombinable,
    /// A read cannot be shown to be complete. It is redone in a safer way.
    Inexact(Option<Box<SaferRoute>>),
    /// What an incremental job has stored cannot be brought up to date. Its target is rebuilt.
    Outdated,
    /// The work was told to stop.
    Stopped,
    /// A fault in Shardmill itself. The job fails.
    Internal,
}

/// How to redo a read that could not be shown to be complete.
///
/// Without one, a scan is replaced by the splits of its location, and any other read fails its job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SaferRoute {
    pub route: Route,
    /// Completes "some splits were read again …".
    pub description: String,
}

impl Failure {
    pub fn new(kind: FailureKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string(), diagnosis: None }
    }

    pub fn settings(message: impl Display) -> Self {
        Self::new(FailureKind::Settings, message)
    }

    pub fn job_code(message: impl Display) -> Self {
        Self::new(FailureKind::JobCode, message)
    }

    pub fn data(message: impl Display) -> Self {
        Self::new(FailureKind::Data, message)
    }

    pub fn refused(message: impl Display) -> Self {
        Self::new(FailureKind::Refused, message)
    }

    pub fn unavailable(message: impl Display) -> Self {
        Self::new(FailureKind::Unavailable, message)
    }

    pub fn lost_output(attempt: &AttemptId, cause: impl Display) -> Self {
        let kind = FailureKind::LostOutput(Box::new(*attempt));
        Self::new(kind, format!("the output of attempt {attempt} cannot be read: {cause}"))
    }

    pub fn inexact(message: impl Display, safer: Option<SaferRoute>) -> Self {
        Self::new(FailureKind::Inexact(safer.map(Box::new)), message)
    }

    /// `cause` completes "the target was rebuilt, because …".
    pub fn outdated(cause: impl Display) -> Self {
        Self::new(FailureKind::Outdated, cause)
    }

    pub fn damaged_state() -> Self {
        Self::outdated("its state was damaged")
    }

    pub fn stopped() -> Self {
        Self::new(FailureKind::Stopped, "the work was stopped")
    }

    pub fn internal(message: impl Display) -> Self {
        Self::new(
            FailureKind::Internal,
            format!("{message}; this is a fault in Shardmill, please report it"),
        )
    }

    /// Puts what was being done in front of the message.
    pub fn during(self, activity: impl Display) -> Self {
        Self { message: format!("{activity}: {}", self.message), ..self }
    }

    /// Puts what the user can do behind the message.
    pub fn advise(self, advice: impl Display) -> Self {
        Self { message: format!("{}; {advice}", self.message), ..self }
    }

    pub fn with_code(self, code: i32) -> Self {
        self.with_diagnosis(Diagnosis { code, stack: Vec::new() })
    }

    pub fn with_diagnosis(self, diagnosis: Diagnosis) -> Self {
        Self { diagnosis: Some(Box::new(diagnosis)), ..self }
    }

    pub fn code(&self) -> Option<i32> {
        self.diagnosis.as_ref().map(|diagnosis| diagnosis.code)
    }
}

impl FailureKind {
    /// Whether the same job might succeed later, with nothing changed by its user.
    pub fn may_pass(&self) -> bool {
        self.word() == Self::Unavailable.word()
    }

    /// The receipt's `error_kind`.
    pub fn word(&self) -> &'static str {
        match self {
            Self::Settings => "settings",
            Self::JobCode | Self::Memory | Self::Program | Self::NotCombinable => "job_code",
            Self::Data | Self::Outdated => "data",
            Self::Refused => "refused",
            Self::Unavailable | Self::Unreachable | Self::Disk | Self::Displaced => "unavailable",
            Self::LostOutput(_) | Self::Inexact(_) | Self::Stopped => "unavailable",
            Self::Internal => "internal",
        }
    }
}

impl From<bson::error::Error> for Failure {
    fn from(error: bson::error::Error) -> Self {
        Self::data(format!("malformed BSON: {error}"))
    }
}

impl From<InvalidJobId> for Failure {
    fn from(error: InvalidJobId) -> Self {
        Self::settings(error)
    }
}

impl From<SpecError> for Failure {
    fn from(error: SpecError) -> Self {
        Self::internal(error)
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::new(FailureKind::Disk, format!("a scratch file failed: {error}"))
    }
}
