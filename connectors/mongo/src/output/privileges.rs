//! Finds that a job could not write, or not know that it had, before the map phase rather than after it.

use bson::{Bson, Document, doc};
use shardmill_common::{
    Failure, Result,
    job::{Mode, MongoOutput},
};

use super::journal;
use crate::mongo::connection::Connection;

pub async fn check(connection: &Connection, output: &MongoOutput) -> Result<()> {
    if connection.write_concern.w == Some(0.into()) {
        return Err(Failure::settings(
            "mongo.output.uri: with w=0 no write is confirmed; use w=1 or w=majority",
        ));
    }
    let status = connection.ask(doc! {"connectionStatus": 1, "showPrivileges": true}).await?;
    let login = status.get_document("authInfo")?;
    let is_logged_in = login.get_array("authenticatedUsers").is_ok_and(|users| !users.is_empty());
    let (true, Ok(privileges)) = (is_logged_in, login.get_array("authenticatedUserPrivileges"))
    else {
        return Ok(());
    };

    let on_target: &[&str] = match output.mode {
        Mode::Replace => &["insert", "renameCollectionSameDB", "dropCollection"],
        Mode::Merge | Mode::Reduce | Mode::Update => &["find", "insert", "update"],
        Mode::Insert => &["find", "insert"],
        Mode::Set => &["find", "update"],
    };
    let needs = [
        (output.uri.collection.as_str(), on_target),
        ("shardmill.staging.*", &["find", "insert", "dropCollection", "renameCollectionSameDB"]),
        (journal::COLLECTION, &["find", "insert", "update", "remove"]),
    ];
    let database = &output.uri.database;
    for (collection, actions) in needs {
        let is_granted = |action: &&&str| {
            privileges
                .iter()
                .filter_map(Bson::as_document)
                .any(|privilege| grants(privilege, database, collection, action))
        };
        if let Some(action) = actions.iter().find(|action| !is_granted(action)) {
            return Err(Failure::refused(format!(
                "the login of mongo.output.uri is not authorized to {action} on {database}.{collection}; \
                 grant it {{role: \"readWrite\", db: \"{database}\"}}"
            )));
        }
    }
    Ok(())
}

fn grants(privilege: &Document, database: &str, collection: &str, action: &str) -> bool {
    let (Ok(resource), Ok(actions)) =
        (privilege.get_document("resource"), privilege.get_array("actions"))
    else {
        return false;
    };
    // An empty name stands for all of them.
    let covers = |field, name| {
        resource.get_str(field).is_ok_and(|granted| granted.is_empty() || granted == name)
    };
    let on_resource = resource.contains_key("anyResource")
        || (covers("db", database) && covers("collection", collection));
    on_resource
        && actions
            .iter()
            .filter_map(Bson::as_str)
            .any(|granted| granted == action || granted == "anyAction")
}
