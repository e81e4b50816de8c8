//! Failures as gRPC statuses, and back.

use std::error::Error;

use shardmill_common::{Failure, FailureKind};
use tonic::{Code, Status};

/// What a coordinator answers while another leads, or until a dead leader's lease runs out.
pub const STANDING_BY: &str = "it is standing by";

/// How systems word it when nothing listens at an address.
const NOBODY_THERE: [&str; 5] = ["refused", "lookup", "unreachable", "no route", "timed out"];

pub fn to_status(failure: Failure) -> Status {
    let code = match failure.kind {
        FailureKind::Settings => Code::InvalidArgument,
        FailureKind::JobCode
        | FailureKind::Memory
        | FailureKind::Program
        | FailureKind::NotCombinable
        | FailureKind::Data
        | FailureKind::Outdated
        | FailureKind::Refused => Code::FailedPrecondition,
        FailureKind::Unavailable | FailureKind::Unreachable | FailureKind::Disk => {
            Code::Unavailable
        }
        FailureKind::Inexact(_) | FailureKind::Displaced => Code::Aborted,
        FailureKind::LostOutput(_) => Code::DataLoss,
        FailureKind::Stopped => Code::Cancelled,
        FailureKind::Internal => Code::Internal,
    };
    Status::new(code, failure.message)
}

/// The kind is `Settings`, `Refused` or, if another try may help, `Unavailable`.
pub fn to_failure(status: Status) -> Failure {
    match status.code() {
        Code::InvalidArgument | Code::Unauthenticated | Code::OutOfRange => {
            Failure::settings(status.message())
        }
        Code::FailedPrecondition | Code::NotFound | Code::PermissionDenied => {
            Failure::refused(status.message())
        }
        // A transport's own message says only that it failed.
        _ => match std::iter::successors(status.source(), |&error| error.source()).last() {
            Some(root_cause) => Failure::unavailable(root_cause),
            None => Failure::unavailable(status.message()),
        },
    }
}

/// Whether the connection failed, so that nothing is known of what became of the call.
pub fn is_unanswered(status: &Status) -> bool {
    status.source().is_some()
}

/// Adds what to check when `url` gave `failure` instead of an answer.
pub fn unanswered(url: &str, failure: Failure) -> Failure {
    let cause = failure.message.to_lowercase();
    let advice = if NOBODY_THERE.iter().any(|words| cause.contains(words)) {
        "check the address, and that `shardmill coordinator` or `worker` is running there"
    } else if cause.contains("peer certificate") {
        "give the authority that signed its certificate in --tls-ca, and the name on it in \
         --tls-name"
    } else if cause.contains(STANDING_BY) {
        "list every coordinator in --coordinator"
    } else {
        "check whether it takes http:// or https://, and whether it needs a client certificate \
         (--tls-cert)"
    };
    failure.during(url).advise(advice)
}
