//! What each of the driver's errors means for a job.

use scylla::errors::{
    ConnectionError, ConnectionPoolError, ConnectionSetupRequestErrorKind, DbError, ExecutionError,
    MetadataError, NewSessionError, PrepareError, RequestAttemptError,
};
use shardmill_common::{Failure, FailureKind};

use crate::endpoint::Endpoint;

pub fn of_request(error: &ExecutionError) -> Failure {
    match error {
        ExecutionError::LastAttemptError(attempt) => of_attempt(attempt),
        ExecutionError::PrepareError(preparing) => of_preparing(preparing),
        ExecutionError::ConnectionPoolError(pool) => of_pool(pool),
        ExecutionError::BadQuery(_) => Failure::data(error),
        ExecutionError::EmptyPlan => Failure::unavailable("no node of the data centre is known"),
        _ => Failure::unavailable(error),
    }
}

pub fn of_preparing(error: &PrepareError) -> Failure {
    match error {
        PrepareError::AllAttemptsFailed { first_attempt } => of_attempt(first_attempt),
        PrepareError::ConnectionPoolError(pool) => of_pool(pool),
        _ => Failure::unavailable(error),
    }
}

pub fn of_connecting(error: &NewSessionError, endpoint: &Endpoint) -> Failure {
    let failure = match error {
        NewSessionError::MetadataError(MetadataError::ConnectionPoolError(pool)) => of_pool(pool),
        _ => Failure::unavailable(error),
    };
    let failure = failure.during(format!("connecting to {}", endpoint.addresses().join(",")));
    if failure.kind != FailureKind::Unavailable {
        return failure;
    }
    let tls = if endpoint.tls.is_some() { "its certificate" } else { "whether it needs tls=true" };
    failure.advise(format!("check that Cassandra listens there, and {tls}"))
}

/// For a reply that is not what the statement must give.
pub fn of_reply(error: impl std::fmt::Display) -> Failure {
    Failure::data(format!("Cassandra's reply cannot be read: {error}"))
}

/// The server's own error, if it sent one.
pub fn of_server(error: &ExecutionError) -> Option<&DbError> {
    match error {
        ExecutionError::LastAttemptError(RequestAttemptError::DbError(kind, _)) => Some(kind),
        _ => None,
    }
}

/// Whether a replica has not yet heard of a change. Version 4 of the protocol has no code for that.
pub fn is_behind_with_schema(error: &ExecutionError) -> bool {
    matches!(
        error,
        ExecutionError::LastAttemptError(RequestAttemptError::DbError(_, message))
            if message.contains("INCOMPATIBLE_SCHEMA")
    )
}

fn of_attempt(error: &RequestAttemptError) -> Failure {
    match error {
        RequestAttemptError::DbError(kind, message) => of_database(kind, message),
        RequestAttemptError::SerializationError(_) => Failure::data(error),
        _ => Failure::unavailable(error),
    }
}

fn of_database(kind: &DbError, message: &str) -> Failure {
    let said = format!("Cassandra says: {message}");
    match kind {
        // Names are looked up before they are used, so this node may only be behind with the schema.
        DbError::Invalid if message.ends_with("does not exist") => Failure::unavailable(said),
        DbError::SyntaxError | DbError::Invalid | DbError::ConfigError => Failure::settings(said),
        DbError::AuthenticationError => Failure::refused(said).advise("check the login"),
        DbError::Unauthorized => Failure::refused(said).advise("GRANT it, or use another login"),
        DbError::Unavailable { required, alive, .. } => Failure::unavailable(format!(
            "{said}, which needs {required} of the replicas, and {alive} are alive"
        )),
        _ => Failure::unavailable(said),
    }
}

fn of_pool(error: &ConnectionPoolError) -> Failure {
    let ConnectionPoolError::Broken { last_connection_error: cause } = error else {
        return Failure::unavailable(error);
    };
    let ConnectionError::ConnectionSetupRequestError(setup) = cause else {
        return Failure::unavailable(cause);
    };
    match &setup.error {
        ConnectionSetupRequestErrorKind::DbError(kind, message) => of_database(kind, message),
        ConnectionSetupRequestErrorKind::MissingAuthentication => {
            Failure::refused("Cassandra needs a login")
                .advise("write cassandra://user:password@host/keyspace.table")
        }
        other => Failure::unavailable(other),
    }
}
