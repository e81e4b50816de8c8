//! The few commands that the state store sends.

use std::time::Duration;

use bson::{Document, doc};
use shardmill_common::{Failure, Result, uri::DatabaseUri};
use shardmill_mongo::{Clients, Connection, Reader, ServerClock, number, retrying};

/// For a URI that names none.
const DEFAULT_DATABASE: &str = "shardmill";
/// For any one answer. The largest request is a few megabytes.
const TIME_LIMIT: Duration = Duration::from_secs(60);

/// Its writes wait for a majority, whatever its URI says, since an election must undo no decision.
#[derive(Clone)]
pub struct StateDatabase(Connection);

impl StateDatabase {
    /// It does not wait for the server.
    pub async fn open(uri: &str) -> Result<Self> {
        let mut uri = DatabaseUri::parse(uri)
            .map_err(|problem| Failure::settings(problem).during("--state"))?;
        if !uri.collection.is_empty() {
            return Err(Failure::settings(
                "--state names a database, as in mongodb://host/shardmill, and no collection",
            ));
        }
        if uri.database.is_empty() {
            uri.database = DEFAULT_DATABASE.into();
        }
        Ok(Self(
            Clients::default()
                .waiting_at_most(Some(TIME_LIMIT))
                .database(&uri)
                .await?
                .with_majority_writes(),
        ))
    }

    /// The clock of the server that stores `collection`.
    pub async fn clock(&self, collection: &str) -> Result<ServerClock> {
        Ok(retrying(|| ServerClock::read(&self.0, collection)).await?)
    }

    pub async fn write_once(&self, command: Document) -> Result<Document> {
        Ok(self.0.write(command).await?)
    }

    /// Tries again after a transient error, so the command must be safe to repeat.
    pub async fn write(&self, command: Document) -> Result<Document> {
        Ok(retrying(|| self.0.write(command.clone())).await?)
    }

    /// Returns whether the statement, which must be safe to repeat, matched anything.
    pub async fn update(&self, collection: &str, statement: Document) -> Result<bool> {
        let reply = self.write(doc! {"update": collection, "updates": [statement]}).await?;
        Ok(number(&reply, "n") > 0)
    }

    pub async fn delete(&self, collection: &str, filter: Document) -> Result<()> {
        // The hint is for a server that forbids collection scans.
        let statement = doc! {"q": filter, "limit": 0, "hint": {"_id": 1}};
        self.write(doc! {"delete": collection, "deletes": [statement]}).await?;
        Ok(())
    }

    /// `options` are the other fields of the `find` command.
    pub async fn find(&self, collection: &str, options: Document) -> Result<Vec<Document>> {
        let mut command = doc! {"find": collection};
        command.extend(options);
        let reader = Reader::primary(&self.0);
        Ok(retrying(|| reader.all(command.clone())).await?)
    }
}
