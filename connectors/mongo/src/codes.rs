//! What each of the server's errors means for the request that met it.
//!
//! The groups follow the categories in the server's `error_codes.yml`. A label that the server puts
//! on an error counts before its code, so codes that are newer than this table are handled too.

pub const AUTHENTICATION_FAILED: i32 = 18;
/// Among other things, a change of a shard key outside a transaction.
pub const ILLEGAL_OPERATION: i32 = 20;
pub const NAMESPACE_NOT_FOUND: i32 = 26;
pub const INDEX_NOT_FOUND: i32 = 27;
pub const NAMESPACE_EXISTS: i32 = 48;
pub const INVALID_ID: i32 = 53;
pub const INVALID_OPTIONS: i32 = 72;
pub const WRITE_CONFLICT: i32 = 112;
/// Among other things, a migration that was abandoned, as when its recipient was too slow.
pub const COMMAND_FAILED: i32 = 125;
/// A shard with an arbiter cannot take part in a transaction across shards.
pub const CANNOT_PREPARE: i32 = 148;
pub const NOT_ON_A_VIEW: i32 = 166;
/// No index serves a query, and the server has `notablescan`.
pub const NO_QUERY_PLAN: i32 = 291;
pub const UUID_MISMATCH: i32 = 361;
pub const DUPLICATE_KEY: i32 = 11000;
/// `$merge`, and so `mapReduce`, refuses these as keys.
pub const MERGE_ON_NULL: i32 = 51132;
pub const MERGE_ON_ARRAY: i32 = 51185;
/// A command named a version of a shard's chunks that is not the shard's own.
pub const STALE_VERSION: [i32; 3] = [63, 150, 13388];
/// SnapshotTooOld, SnapshotUnavailable and StaleChunkHistory.
pub const SNAPSHOT_GONE: [i32; 3] = [239, 246, 250];
/// CappedPositionLost, InvalidResumeToken, ChangeStreamFatalError and ChangeStreamHistoryLost.
pub const HISTORY_LOST: [i32; 4] = [136, 260, 280, 286];

const DUPLICATE_FIELD: i32 = 40413;
/// Atlas gives this code to whatever its own proxy refuses.
const ATLAS_ERROR: i32 = 8000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ErrorClass {
    /// The same request may succeed in a moment.
    Transient,
    /// The server sheds load, and wants to be asked less often.
    Overloaded,
    /// A smaller transaction may succeed.
    TooLarge,
    /// The server did not answer in time, and may still carry the request out.
    Unanswered,
    /// The login is wrong, or lacks a privilege.
    Denied,
    /// Waiting does not mend it.
    Permanent,
}

pub fn classify(code: i32, message: &str) -> ErrorClass {
    match code {
        // NetworkError.
        6 | 7 | 89 | 317 | 384 | 9001 => ErrorClass::Transient,
        // NotPrimaryError and ShutdownError.
        189 | 10058 | 10107 | 11602 | 13435 | 13436 | 91 | 11600 => ErrorClass::Transient,
        // The rest of RetriableError.
        134 | 262 | 358 | 406 | 407 | 412 | 453 | 91331 | 10045600 => ErrorClass::Transient,
        // An operation or a cursor was killed, or a wait ran out.
        24 | 43 | 50 | 64 | 90 | 175 | 202 | 237 | 281 | 282 | 355 | 11601 | 46841 => {
            ErrorClass::Transient
        }
        // No member can serve it yet, or routing information is stale.
        133 | 56846 | 63 | 150 | 249 | 272 | 343 | 13388 => ErrorClass::Transient,
        // It collided with a lock, a write, a transaction or a change to the cluster.
        46 | 112 | 117 | 251 | 267 | 319 | 414 => ErrorClass::Transient,
        // In the moment that the driver doubts a mongos, it adds a read preference beside ours.
        DUPLICATE_FIELD if message.contains("$readPreference") => ErrorClass::Transient,
        // SystemOverloadedError, TemporarilyUnavailable and ResourceExhausted.
        433 | 449 | 450 | 462 | 365 | 402 => ErrorClass::Overloaded,
        // It outgrew the oplog's entry, its time limit or the cache.
        257 | 290 | 388 => ErrorClass::TooLarge,
        // Unauthorized and AuthenticationFailed.
        13 | AUTHENTICATION_FAILED => ErrorClass::Denied,
        ATLAS_ERROR if says_denied(message) => ErrorClass::Denied,
        _ => ErrorClass::Permanent,
    }
}

/// The class that an error's labels give it, if they give any.
pub fn classify_labels(has_label: impl Fn(&str) -> bool) -> Option<ErrorClass> {
    const TRANSIENT: [&str; 4] = [
        "RetryableError",
        "RetryableWriteError",
        "TransientTransactionError",
        "UnknownTransactionCommitResult",
    ];
    if has_label("SystemOverloadedError") {
        return Some(ErrorClass::Overloaded);
    }
    TRANSIENT.into_iter().any(has_label).then_some(ErrorClass::Transient)
}

/// A full quota has the same code, so only the words tell.
fn says_denied(message: &str) -> bool {
    let message = message.to_lowercase();
    ["not allowed", "auth"].iter().any(|it| message.contains(it))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_second_read_preference_is_a_duplicate_field_that_passes() {
        let duplicate =
            |name| classify(40413, &format!("BSON field '{name}' is a duplicate field"));
        assert_eq!(duplicate("request.$readPreference"), ErrorClass::Transient);
        assert_eq!(duplicate("find.filter"), ErrorClass::Permanent);
    }

    #[test]
    fn a_denial_by_atlas_is_told_from_its_other_refusals() {
        let denial = "user is not allowed to do action [find] on [config.shards]";
        assert_eq!(classify(8000, denial), ErrorClass::Denied);
        assert_eq!(classify(8000, "you are over your space quota"), ErrorClass::Permanent);
    }
}
