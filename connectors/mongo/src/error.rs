//! Decides what a database error means for the job, and retries those that are transient.

use std::{
    fmt::Display,
    time::{Duration, Instant},
};

use mongodb::error::{Error, ErrorKind};
use shardmill_common::{Failure, FailureKind, text};

use crate::codes::{self, AUTHENTICATION_FAILED, ErrorClass};

/// A server's message may quote a whole document.
const MAX_MESSAGE_CHARS: usize = 600;

pub type DbResult<T> = Result<T, DbError>;

/// A failure that still has the server's error code.
#[derive(Debug)]
pub struct DbError {
    pub code: Option<i32>,
    pub class: ErrorClass,
    pub failure: Failure,
}

impl DbError {
    pub fn from_server(code: i32, message: &str) -> Self {
        let class = codes::classify(code, message);
        let kind = match class {
            ErrorClass::Denied | ErrorClass::Permanent => FailureKind::Refused,
            _ => FailureKind::Unavailable,
        };
        let message = text::shortened(message, MAX_MESSAGE_CHARS);
        let failure =
            Failure::new(kind, format!("{message} (MongoDB error {code})")).with_code(code);
        Self { code: Some(code), class, failure }
    }

    pub fn unanswered(server: &str, waited: Duration) -> Self {
        let message = format!("MongoDB at {server} did not answer a request within {waited:?}");
        let failure = Failure::new(FailureKind::Unreachable, message)
            .advise("check the server, or raise mapreduce.task.timeout");
        Self { code: None, class: ErrorClass::Unanswered, failure }
    }

    /// `server` is where the request went.
    pub fn from_driver(error: &Error, server: &str) -> Self {
        let mut classed = match &*error.kind {
            ErrorKind::Command(error) => Self::from_server(error.code, &error.message),
            ErrorKind::Authentication { message, .. } => {
                let failure = Failure::refused(format!("{server} refused the login: {message}"))
                    .advise("check the user, password and authSource");
                Self { code: Some(AUTHENTICATION_FAILED), class: ErrorClass::Denied, failure }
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
        classed.apply_labels(|label| error.contains_label(label));
        classed
    }

    /// A label says whether to try again. How to do so, a code may say better.
    pub fn apply_labels(&mut self, has_label: impl Fn(&str) -> bool) {
        let Some(class) = codes::classify_labels(has_label) else { return };
        if !matches!(self.class, ErrorClass::Overloaded | ErrorClass::TooLarge) {
            self.class = class;
        }
        self.failure.kind = FailureKind::Unavailable;
    }

    /// Puts what was being done in front of the message.
    pub fn during(self, activity: impl Display) -> Self {
        Self { failure: self.failure.during(activity), ..self }
    }

    pub fn is(&self, codes: &[i32]) -> bool {
        self.code.is_some_and(|code| codes.contains(&code))
    }

    pub fn is_denial(&self) -> bool {
        self.class == ErrorClass::Denied
    }

    /// Whether it is other than the server's last word on the request.
    pub fn is_transient(&self) -> bool {
        !matches!(self.class, ErrorClass::Denied | ErrorClass::Permanent)
    }
}

/// The driver prints its whole view of the topology, in which only a server's error helps.
fn cause_of_selection_timeout(message: &str) -> &str {
    let cause = message.split_once("Error: Kind: ").map_or(message, |(_, cause)| cause);
    cause.split(", labels:").next().unwrap_or(cause)
}

impl From<Failure> for DbError {
    fn from(failure: Failure) -> Self {
        let class = match failure.kind {
            FailureKind::Unavailable | FailureKind::Unreachable => ErrorClass::Transient,
            _ => ErrorClass::Permanent,
        };
        Self { code: None, class, failure }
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
    overloads: u32,
    deadline: Option<Instant>,
}

impl Backoff {
    const MAX_FAILURES: u32 = 9;
    /// With pauses of up to 6.4 seconds, these take about two minutes.
    const MAX_OVERLOADS: u32 = 30;

    /// Rides out a cut connection, but not a server that stays away: the attempt is then retried
    /// by another route.
    pub fn brief() -> Self {
        Self { deadline: Some(Instant::now() + Duration::from_secs(3)), ..Self::default() }
    }

    /// Waits if `error` is worth another try, and otherwise returns it.
    pub async fn absorb(&mut self, error: DbError) -> DbResult<()> {
        let is_late = self.deadline.is_some_and(|deadline| Instant::now() >= deadline);
        let pause_ms = match error.class {
            // Another route would lead to the same shard. Chance keeps workers out of step.
            ErrorClass::Overloaded if self.overloads < Self::MAX_OVERLOADS => {
                self.overloads += 1;
                let longest = 50 << self.overloads.min(7);
                fastrand::u64(longest / 2..=longest)
            }
            ErrorClass::Transient | ErrorClass::TooLarge
                if self.failures < Self::MAX_FAILURES && !is_late =>
            {
                self.failures += 1;
                25 << self.failures
            }
            _ => return Err(error),
        };
        tracing::debug!(error = %error.failure, "retrying");
        tokio::time::sleep(Duration::from_millis(pause_ms)).await;
        Ok(())
    }
}

/// Repeats a request that is safe to repeat, while it fails for a transient cause.
pub async fn retrying<T, F: Future<Output = DbResult<T>>>(
    request: impl FnMut() -> F,
) -> DbResult<T> {
    repeat(Backoff::default(), request).await
}

/// The same, but only for as long as [`Backoff::brief`].
pub async fn retrying_briefly<T, F: Future<Output = DbResult<T>>>(
    request: impl FnMut() -> F,
) -> DbResult<T> {
    repeat(Backoff::brief(), request).await
}

/// Repeats a request that is safe to repeat, while the server sheds load.
pub async fn retrying_if_overloaded<T, F: Future<Output = DbResult<T>>>(
    request: impl FnMut() -> F,
) -> DbResult<T> {
    repeat(Backoff { failures: Backoff::MAX_FAILURES, ..Backoff::default() }, request).await
}

async fn repeat<T, F: Future<Output = DbResult<T>>>(
    mut backoff: Backoff,
    mut request: impl FnMut() -> F,
) -> DbResult<T> {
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
