//! What the proxy changes in a client's first commands, and in their replies.

use bson::{Bson, Document};

/// Why a client cannot log in with a certificate.
pub const NO_X509: &str = "the server sees the proxy's certificate and not the client's, so \
                           MONGODB-X509 cannot pass through; log in with a password";

/// Whether `command` asks the server for the identity of the connection's certificate.
pub fn is_certificate_login(command: &Document) -> bool {
    let mechanism = command.get_str("mechanism").unwrap_or_default();
    command.contains_key("authenticate") || mechanism.to_uppercase().contains("X509")
}

/// A driver whose early login is left out tries again with a command of its own, and is told why.
pub fn remove_certificate_login(hello: &mut Document) {
    const LOGIN: &str = "speculativeAuthenticate";
    if hello.get_document(LOGIN).is_ok_and(is_certificate_login) {
        hello.remove(LOGIN);
    }
}

/// Shows a replica set as having one member, at `address`. A driver would go straight to any other.
pub fn hide_members(reply: &mut Document, address: &str) {
    if !reply.contains_key("setName") {
        return;
    }
    let is_primary = ["isWritablePrimary", "ismaster"]
        .iter()
        .any(|it| reply.get(it) == Some(&Bson::Boolean(true)));
    for field in ["primary", "passives", "arbiters"] {
        reply.remove(field);
    }
    reply.insert("hosts", vec![address]);
    reply.insert("me", address);
    if is_primary {
        reply.insert("primary", address);
    }
}
