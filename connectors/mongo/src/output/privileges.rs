//! Finds out before the map phase, rather than after it, that a job could not write or could not
//! know that it had.

use bson::{Bson, Document, doc};
use shardmill_common::{Failure, Result, job::Mode};

use super::settings::MongoOutput;
use crate::connection::Connection;

const STAGING: &str = "shardmill.staging.*";
const TO_INDEX: &[&str] = &["createIndex"];
const TO_REFRESH: &[&str] = &["find", "update", "remove", "changeStream"];
const ON_STAGING: &[&str] = &["find", "insert", "dropCollection", "renameCollectionSameDB"];
const ON_JOURNAL: &[&str] = &["find", "insert", "update", "remove"];

/// Returns whether the login may also use `collMod` on staging, which `readWrite` does not grant.
pub async fn check(connection: &Connection, output: &MongoOutput) -> Result<bool> {
    if connection.write_concern.w == Some(0.into()) {
        return Err(Failure::settings(
            "mongo.output.uri: with w=0 no write is confirmed; use w=1 or w=majority",
        ));
    }
    let status = connection.ask(doc! {"connectionStatus": 1, "showPrivileges": true}).await?;
    let Some(privileges) = privileges_of(status.get_document("authInfo")?) else { return Ok(true) };

    let database = &output.uri.database;
    for (collection, actions) in [
        (output.uri.collection.as_str(), on_target(output.mode)),
        (output.uri.collection.as_str(), if output.indexes.is_empty() { &[] } else { TO_INDEX }),
        (STAGING, ON_STAGING),
        ("shardmill.journal", ON_JOURNAL),
        (output.uri.collection.as_str(), if output.is_incremental { TO_REFRESH } else { &[] }),
    ] {
        for action in actions {
            if !privileges.iter().any(|privilege| grants(privilege, database, collection, action)) {
                return Err(Failure::refused(format!(
                    "the login of mongo.output.uri is not authorized to {action} on \
                     {database}.{collection}; grant it {{role: \"readWrite\", db: \"{database}\"}}"
                )));
            }
        }
    }
    Ok(privileges.iter().any(|privilege| grants(privilege, database, STAGING, "collMod")))
}

fn on_target(mode: Mode) -> &'static [&'static str] {
    match mode {
        Mode::Replace => &["insert", "renameCollectionSameDB", "dropCollection"],
        Mode::Merge | Mode::Reduce | Mode::Update => &["find", "insert", "update"],
        Mode::Insert => &["find", "insert"],
        Mode::Set => &["find", "update"],
    }
}

/// `None` if nobody is logged in, or the server does not say.
fn privileges_of(login: &Document) -> Option<Vec<&Document>> {
    if login.get_array("authenticatedUsers").ok()?.is_empty() {
        return None;
    }
    let privileges = login.get_array("authenticatedUserPrivileges").ok()?;
    Some(privileges.iter().filter_map(Bson::as_document).collect())
}

fn grants(privilege: &Document, database: &str, collection: &str, action: &str) -> bool {
    let Ok(resource) = privilege.get_document("resource") else { return false };
    let Ok(actions) = privilege.get_array("actions") else { return false };
    // An empty name stands for all of them.
    let covers = |field, name| {
        resource.get_str(field).is_ok_and(|granted| granted.is_empty() || granted == name)
    };
    let has_resource = resource.contains_key("anyResource")
        || (covers("db", database) && covers("collection", collection));
    let mut actions = actions.iter().filter_map(Bson::as_str);
    has_resource && actions.any(|granted| granted == action || granted == "anyAction")
}
