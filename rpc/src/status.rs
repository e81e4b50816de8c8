//! Failures as gRPC statuses, and back.

use std::error::Error;

use tonic::{Code, Status};

use crate::{Failure, FailureKind};

impl From<Failure> for Status {
    fn from(failure: Failure) -> Self {
        let code = match failure.kind {
            FailureKind::Settings => Code::InvalidArgument,
            FailureKind::JobCode
            | FailureKind::Program
            | FailureKind::NotCombinable
            | FailureKind::Data
            | FailureKind::Refused => Code::FailedPrecondition,
            FailureKind::Unavailable | FailureKind::Unreachable | FailureKind::Disk => {
                Code::Unavailable
            }
            FailureKind::Inexact | FailureKind::Displaced => Code::Aborted,
            FailureKind::LostOutput(_) => Code::DataLoss,
            FailureKind::Stopped => Code::Cancelled,
            FailureKind::Internal => Code::Internal,
        };
        Self::new(code, failure.message)
    }
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        match status.code() {
            Code::InvalidArgument | Code::Unauthenticated | Code::OutOfRange => {
                Self::settings(status.message())
            }
            Code::FailedPrecondition | Code::NotFound => Self::refused(status.message()),
            // A transport's own message says only that it failed.
            _ => match std::iter::successors(status.source(), |&error| error.source()).last() {
                Some(cause) => Self::unavailable(cause),
                None => Self::unavailable(status.message()),
            },
        }
    }
}
