//! Decides what a database error means for the job, and retries those that are transient.

use std::time::{Duration, Instant};

use mongodb::error::{
    Error, ErrorKind, TRANSIENT_TRANSACTION_ERROR, UNKNOWN_TRANSACTION_COMMIT_RESULT,
};
use shardmill_common::{Failure, FailureKind, text};

pub const UNAUTHORIZED: i32 = 13;
pub const AUTHENTICATION_FAILED: i32 = 18;
pub const NAMESPACE_NOT_FOUND: i32 = 26;
pub const NAMESPACE_EXISTS: i32 = 48;
pub const UUID_MISMATCH: i32 = 361;
pub const DUPLICATE_KEY: i32 = 11000;
/// A command named a version of a shard's chunks that is not the shard's own.
pub const STALE_VERSION: [i32; 3] = [63, 150, 13388];
/// SnapshotTooOld, SnapshotUnavailable and StaleChunkHistory.
pub const SNAPSHOT_GONE: [i32; 3] = [239, 246, 250];

/// Codes after which the same request may succeed.
const TRANSIENT: &[i32] = &[
    6, 7, 89, 9001, // a host is unreachable, unknown or slow to answer
    91, 189, 10107, 11600, 11602, 13435, 13436, // a shutdown or an election
    43, 175, 237, 11601, // a cursor or an operation was killed
    24, 50, 64, 202, 262, // a time limit ran out
    133, 134, // no member can serve the read yet
    63, 150, 249, 13388, // routing information is stale
    46, 112, 117, 251, // a lock, write or transaction collided with another
];

/// A server's message may quote a whole document.
const MAX_MESSAGE_CHARS: usize = 600;

pub type DbResult<T> = Result<T, DbError>;

/// A failure that still has the server's error code.
#[derive(Debug)]
pub struct DbError {
    pub code: Option<i32>,
    pub failure: Failure,
}

impl DbError {
    pub fn from_server(code: i32, message: &str) -> Self {
        let kind =
            if TRANSIENT.contains(&code) { FailureKind::Unavailable } else { FailureKind::Refused };
        let message = text::shortened(message, MAX_MESSAGE_CHARS);
        Self {
            code: Some(code),
            failure: Failure::new(kind, format!("{message} (MongoDB error {code})")),
        }
    }

    /// `server` is where the request went.
    pub fn from_driver(error: &Error, server: &str) -> Self {
        let mut classed = match &*error.kind {
            ErrorKind::Command(error) => Self::from_server(error.code, &error.message),
            ErrorKind::Authentication { message, .. } => {
                let failure = Failure::refused(format!("{server} refused the login: {message}"))
                    .advise("check the user, password and authSource");
                Self { code: Some(AUTHENTICATION_FAILED), failure }
            }
            ErrorKind::ServerSelection { message, .. } => {
                let cause = cause_of_selection_timeout(message);
                let message = format!("cannot reach MongoDB at {server}: {cause}");
                Failure::new(FailureKind::Unreachable, message)
                    .advise("check that it is running, and the URI's host, port and TLS options")
                    .into()
            }
            kind @ (ErrorKind::InvalidArgument { .. } | ErrorKind::InvalidTlsConfig { .. }) => {
                Failure::settings(format!("the URI for {server}: {kind}")).into()
            }
            kind @ ErrorKind::IncompatibleServer { .. } => {
                Failure::refused(format!("{server}: {kind}")).into()
            }
            kind => Failure::unavailable(format!("MongoDB at {server}: {kind}")).into(),
        };
        if error.contains_label(TRANSIENT_TRANSACTION_ERROR)
            || error.contains_label(UNKNOWN_TRANSACTION_COMMIT_RESULT)
        {
            classed.failure.kind = FailureKind::Unavailable;
        }
        classed
    }

    pub fn is(&self, codes: &[i32]) -> bool {
        self.code.is_some_and(|code| codes.contains(&code))
    }

    pub fn is_denial(&self) -> bool {
        self.is(&[UNAUTHORIZED, AUTHENTICATION_FAILED])
    }

    pub fn is_transient(&self) -> bool {
        matches!(self.failure.kind, FailureKind::Unavailable | FailureKind::Unreachable)
    }
}

/// The driver prints its whole view of the topology, in which only a server's error helps.
fn cause_of_selection_timeout(message: &str) -> &str {
    let cause = message.split_once("Error: Kind: ").map_or(message, |(_, cause)| cause);
    cause.split(", labels:").next().unwrap_or(cause)
}

impl From<Failure> for DbError {
    fn from(failure: Failure) -> Self {
        Self { code: None, failure }
    }
}

impl From<bson::error::Error> for DbError {
    fn from(error: bson::error::Error) -> Self {
        let message = format!("MongoDB's reply has a shape that Shardmill does not know: {error}");
        Failure::refused(message).into()
    }
}

impl From<DbError> for Failure {
    fn from(error: DbError) -> Self {
        error.failure
    }
}

/// Paces the retries of one request. Together they outlast an election.
#[derive(Default)]
pub struct Backoff {
    pub failures: u32,
    deadline: Option<Instant>,
}

impl Backoff {
    const MAX_FAILURES: u32 = 9;

    /// Rides out a cut connection, but not a server that stays away: the attempt is then retried
    /// by another route.
    pub fn brief() -> Self {
        Self { failures: 0, deadline: Some(Instant::now() + Duration::from_secs(3)) }
    }

    /// Waits if `error` is worth another try, and otherwise returns it.
    pub async fn absorb(&mut self, error: DbError) -> DbResult<()> {
        let is_late = self.deadline.is_some_and(|deadline| Instant::now() >= deadline);
        if !error.is_transient() || self.failures >= Self::MAX_FAILURES || is_late {
            return Err(error);
        }
        tracing::debug!(error = %error.failure, "retrying");
        tokio::time::sleep(Duration::from_millis(50 << self.failures)).await;
        self.failures += 1;
        Ok(())
    }
}

/// Repeats a request that is safe to repeat, while it fails for a transient cause.
pub async fn retrying<T, F: Future<Output = DbResult<T>>>(
    mut request: impl FnMut() -> F,
) -> DbResult<T> {
    let mut backoff = Backoff::default();
    loop {
        match request().await {
            Ok(value) => return Ok(value),
            Err(error) => backoff.absorb(error).await?,
        }
    }
}

/// Repeats work that only reads, if a connection is cut under it. A server that cannot be reached
/// is reported at once.
pub async fn again_if_cut<T, F: Future<Output = Result<T, Failure>>>(
    mut work: impl FnMut() -> F,
) -> Result<T, Failure> {
    let mut backoff = None;
    loop {
        match work().await {
            Err(failure) if failure.kind == FailureKind::Unavailable => {
                backoff.get_or_insert_with(Backoff::brief).absorb(failure.into()).await?;
            }
            outcome => return outcome,
        }
    }
}
