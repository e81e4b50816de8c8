//! Replies in the server's form.

use bson::{Bson, Document, RawBsonRef, RawDocument, doc};
use shardmill_common::Failure;

pub const HOST_UNREACHABLE: i32 = 6;
pub const UNAUTHORIZED: i32 = 13;
pub const AUTHENTICATION_FAILED: i32 = 18;
pub const MAX_TIME_EXPIRED: i32 = 50;
pub const NO_SUCH_MEMBER: i32 = 133;
pub const OBJECT_TOO_LARGE: i32 = 10334;
pub const INTERRUPTED: i32 = 11601;
pub const NO_JAVASCRIPT: i32 = 31264;
pub const INLINE_TOO_LARGE_FOR_MONGOS: i32 = 31301;
const OPERATION_FAILED: i32 = 96;

/// Those that a job is known to end with.
const CODE_NAMES: [(i32, &str); 20] = [
    (2, "BadValue"),
    (HOST_UNREACHABLE, "HostUnreachable"),
    (8, "UnknownError"),
    (UNAUTHORIZED, "Unauthorized"),
    (AUTHENTICATION_FAILED, "AuthenticationFailed"),
    (20, "IllegalOperation"),
    (26, "NamespaceNotFound"),
    (MAX_TIME_EXPIRED, "MaxTimeMSExpired"),
    (53, "InvalidIdField"),
    (64, "WriteConcernFailed"),
    (79, "UnknownReplWriteConcern"),
    (OPERATION_FAILED, "OperationFailed"),
    (100, "UnsatisfiableWriteConcern"),
    (121, "DocumentValidationFailure"),
    (NO_SUCH_MEMBER, "FailedToSatisfyReadPreference"),
    (139, "JSInterpreterFailure"),
    (166, "CommandNotSupportedOnView"),
    (OBJECT_TOO_LARGE, "BSONObjectTooLarge"),
    (11000, "DuplicateKey"),
    (INTERRUPTED, "Interrupted"),
];

pub fn error(failure: &Failure) -> Document {
    let code = failure.code().unwrap_or(OPERATION_FAILED);
    let name = CODE_NAMES.iter().find(|(known, _)| *known == code);
    let name = name.map_or(format!("Location{code}"), |(_, name)| (*name).into());
    let mut message = failure.message.clone();
    if let Some(diagnosis) = failure.diagnosis.as_ref().filter(|it| !it.stack.is_empty()) {
        message += &format!(" :\n{}\n", diagnosis.stack.join("\n"));
    }
    doc! {"ok": 0.0, "errmsg": message, "code": code, "codeName": name}
}

pub fn is_ok(reply: &RawDocument) -> bool {
    matches!(reply.get("ok"), Ok(Some(RawBsonRef::Double(1.0) | RawBsonRef::Int32(1))))
}

pub fn code_of(reply: &RawDocument) -> Option<i32> {
    reply.get_i32("code").ok()
}

/// The fields with which every reply ends, except on a standalone. They are signed, and so can only
/// be copied.
pub fn times_of(reply: &RawDocument) -> Document {
    let field = |name: &str| Some((name.to_owned(), Bson::try_from(reply.get(name).ok()??).ok()?));
    ["$clusterTime", "operationTime"].into_iter().filter_map(field).collect()
}
