//! Commands against one database. Everything goes as a raw command, because the driver's helpers
//! cannot name a collection's UUID or a cluster time.

use std::time::Duration;

use bson::{Bson, Document, RawDocumentBuf, Utf8Lossy, doc, raw::cstr};
use futures_util::{FutureExt, TryStreamExt};
use mongodb::{
    Client, ClientSession, Database,
    options::{ClientOptions, ReadConcern, ReadPreference, SelectionCriteria, WriteConcern},
};
use shardmill_common::{Failure, host::Host};

use crate::error::{DbError, DbResult, retrying_if_overloaded};

/// MongoDB 6.0, the first whose commands take `collectionUUID`.
const OLDEST_WIRE_VERSION: i32 = 17;
/// How many times the usual limit a request may take that goes through a whole collection. With the
/// default limit, that is six hours.
const WHOLE_COLLECTION_FACTOR: u32 = 36;

#[derive(Clone)]
pub struct Connection {
    pub database: Database,
    /// The addresses connected to, for messages.
    pub server: String,
    pub seeds: Vec<String>,
    /// Whether it is to one server, whatever others that server knows of.
    pub is_direct: bool,
    pub read_preference: ReadPreference,
    /// The URI's `readConcernLevel`, or else `local`. Every read names a level, since the
    /// cluster's default may be `available`, which returns orphans.
    pub read_level: String,
    /// The URI's, or else majority.
    pub write_concern: WriteConcern,
    pub comment: Option<String>,
    /// How long to wait for any one answer.
    pub time_limit: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Deployment {
    Standalone,
    ReplicaSet { members: Vec<String> },
    Sharded,
}

/// A statement of a write that failed.
pub struct WriteError {
    /// Its position in the write.
    pub index: usize,
    pub error: DbError,
}

impl Connection {
    /// It is to `admin`.
    pub fn new(client: &Client, options: &ClientOptions, server: String) -> Self {
        let mut write_concern = options.write_concern.clone().unwrap_or_default();
        write_concern.w = write_concern.w.or(WriteConcern::majority().w);
        let read_concern = options
            .read_concern
            .as_ref()
            .and_then(|concern| bson::serialize_to_document(concern).ok());
        Self {
            database: client.database("admin"),
            server,
            seeds: options.hosts.iter().map(ToString::to_string).collect(),
            is_direct: options.direct_connection == Some(true),
            read_preference: match &options.selection_criteria {
                Some(SelectionCriteria::ReadPreference(preference)) => preference.clone(),
                _ => ReadPreference::Primary,
            },
            read_level: read_concern
                .and_then(|concern| concern.get_str("level").ok().map(Into::into))
                .unwrap_or("local".into()),
            write_concern,
            comment: None,
            time_limit: None,
        }
    }

    /// The same connection, to another database.
    pub fn on(&self, database: &str) -> Self {
        Self { database: self.database.client().database(database), ..self.clone() }
    }

    pub fn with_majority_writes(self) -> Self {
        Self { write_concern: WriteConcern::majority(), ..self }
    }

    pub fn namespace(&self, collection: &str) -> String {
        format!("{}.{collection}", self.database.name())
    }

    pub fn commented(&self, mut command: Document) -> Document {
        if let Some(comment) = &self.comment {
            command.insert("comment", comment);
        }
        command
    }

    /// The same connection, for requests whose work grows with a collection.
    pub fn for_whole_collections(&self) -> Self {
        let time_limit = self.time_limit.map(|usual| usual.saturating_mul(WHOLE_COLLECTION_FACTOR));
        Self { time_limit, ..self.clone() }
    }

    /// Waits for a request of the driver's, and says what its error means for the job.
    ///
    /// A request that takes too long is dropped. The driver then closes its connection.
    pub fn answer<T>(
        &self,
        request: impl IntoFuture<Output = mongodb::error::Result<T>, IntoFuture: Send>,
    ) -> impl Future<Output = DbResult<T>> + Send {
        let limit = self.time_limit.unwrap_or(Duration::MAX);
        tokio::time::timeout(limit, request).map(move |reply| match reply {
            Ok(reply) => reply.map_err(|error| DbError::from_driver(&error, &self.server)),
            Err(_) => Err(DbError::unanswered(&self.server, limit)),
        })
    }

    pub async fn session(&self) -> DbResult<ClientSession> {
        self.answer(self.database.client().start_session().causal_consistency(false)).await
    }

    pub async fn begin(&self, session: &mut ClientSession) -> DbResult<()> {
        let start = session.start_transaction().read_concern(ReadConcern::local());
        self.answer(start.write_concern(self.write_concern.clone())).await
    }

    pub async fn commit(&self, session: &mut ClientSession) -> DbResult<()> {
        self.answer(session.commit_transaction()).await
    }

    /// Abandons any open transaction. If that fails, the server lets it expire.
    pub async fn abort(&self, session: &mut ClientSession) {
        self.answer(session.abort_transaction()).await.ok();
    }

    /// Asks about the deployment, of the primary if there is one.
    pub async fn ask(&self, command: Document) -> DbResult<Document> {
        let command = self.commented(command);
        let request = || self.database.run_command(command.clone());
        retrying_if_overloaded(|| self.answer(request().selection_criteria(primary_preferred())))
            .await
    }

    /// Like [`Self::ask`], for a command that answers with a short cursor.
    pub async fn ask_all(&self, command: Document) -> DbResult<Vec<Document>> {
        let command = self.commented(command);
        let request = || self.database.run_cursor_command(command.clone());
        retrying_if_overloaded(|| async {
            let cursor = self.answer(request().selection_criteria(primary_preferred())).await?;
            self.answer(cursor.try_collect()).await
        })
        .await
    }

    /// The first result of a pipeline, from the primary. It goes by the index on `_id`, since a
    /// server may forbid collection scans.
    pub async fn first(
        &self,
        collection: &str,
        mut pipeline: Vec<Document>,
    ) -> DbResult<Option<Document>> {
        let is_filtered = pipeline.first().is_some_and(|stage| stage.contains_key("$match"));
        pipeline.push(doc! {"$limit": 1});
        let mut command = self.commented(doc! {
            "aggregate": collection,
            "pipeline": pipeline,
            "allowDiskUse": true,
            "readConcern": {"level": "local"},
            "cursor": {},
        });
        if is_filtered {
            command.insert("hint", doc! {"_id": 1});
        }
        let patient = self.for_whole_collections();
        let mut cursor = patient.answer(self.database.run_cursor_command(command)).await?;
        patient.answer(cursor.try_next()).await
    }

    /// Runs a command that changes something, and fails if any part of it did.
    pub async fn write(&self, command: Document) -> DbResult<Document> {
        let reply = self.write_raw(command.try_into()?, None).await?;
        check_writes(&reply)?;
        Ok(reply)
    }

    /// Like [`Self::write`], in `transaction` if there is one. Returns how many documents it
    /// matched, inserted or deleted.
    pub async fn write_counted(
        &self,
        command: RawDocumentBuf,
        transaction: Option<&mut ClientSession>,
    ) -> DbResult<u64> {
        let reply = self.write_raw(command, transaction).await?;
        check_writes(&reply)?;
        Ok(number(&reply, "n"))
    }

    /// Runs a write, in `transaction` if there is one. The reply may hold [`write_errors`].
    pub async fn write_raw(
        &self,
        mut command: RawDocumentBuf,
        transaction: Option<&mut ClientSession>,
    ) -> DbResult<Document> {
        if let Some(comment) = &self.comment {
            command.append(cstr!("comment"), comment.as_str());
        }
        let request = match transaction {
            Some(session) => self.database.run_raw_command(command).session(session),
            None => {
                let concern = bson::serialize_to_raw_document_buf(&self.write_concern)?;
                command.append(cstr!("writeConcern"), concern);
                self.database.run_raw_command(command)
            }
        };
        // The server shortens a long message, even in the middle of a character.
        let Utf8Lossy(reply): Utf8Lossy<Document> =
            self.answer(request.as_raw()).await?.try_into()?;
        match reply.get_document("writeConcernError") {
            Ok(error) => Err(server_error(error, &reply)),
            Err(_) => Ok(reply),
        }
    }

    /// Finds what kind of server this is, and refuses one that is too old.
    pub async fn deployment(&self) -> DbResult<Deployment> {
        let hello = self.ask(doc! {"hello": 1}).await?;
        if hello.get_i32("maxWireVersion")? < OLDEST_WIRE_VERSION {
            let build = self.ask(doc! {"buildInfo": 1}).await?;
            let version = build.get_str("version")?;
            let message =
                format!("{} runs MongoDB {version}; Shardmill needs 6.0 or later", self.server);
            return Err(Failure::refused(message).into());
        }
        if hello.get_str("msg").is_ok_and(|kind| kind == "isdbgrid") {
            return Ok(Deployment::Sharded);
        }
        if !hello.contains_key("setName") {
            return Ok(Deployment::Standalone);
        }
        let mut members = Vec::new();
        for list in ["hosts", "passives"] {
            let addresses = hello.get_array(list).into_iter().flatten();
            members.extend(addresses.filter_map(Bson::as_str).map(String::from));
        }
        Ok(Deployment::ReplicaSet { members })
    }

    pub async fn host(&self) -> Host {
        Host::of_address(self.seeds.first().unwrap_or(&self.server)).await
    }
}

fn primary_preferred() -> SelectionCriteria {
    ReadPreference::PrimaryPreferred { options: None }.into()
}

pub fn write_errors(reply: &Document) -> impl Iterator<Item = WriteError> {
    let errors = reply.get_array("writeErrors").into_iter().flatten();
    errors.filter_map(Bson::as_document).map(|error| WriteError {
        index: number(error, "index") as usize,
        error: server_error(error, reply),
    })
}

/// Fails if any statement of a write did.
pub fn check_writes(reply: &Document) -> DbResult<()> {
    match write_errors(reply).next() {
        Some(failed) => Err(failed.error),
        None => Ok(()),
    }
}

/// `error` is a part of `reply`.
fn server_error(error: &Document, reply: &Document) -> DbError {
    let mut message = error.get_str("errmsg").unwrap_or("the write failed").to_owned();
    // A validator's reasons are in `errInfo`, and its message says only that it failed.
    if let Ok(info) = error.get_document("errInfo")
        && let Ok(details) = info.get_document("details")
    {
        message += &format!(": {details}");
    }
    let mut error = DbError::from_server(number(error, "code") as i32, &message);
    if let Ok(labels) = reply.get_array("errorLabels") {
        error.apply_labels(|label| labels.contains(&label.into()));
    }
    error
}

/// A count in a reply, which the server may give as any type of number. 0 if it is absent.
pub fn number(document: &Document, field: &str) -> u64 {
    document.get(field).and_then(as_f64).unwrap_or_default() as u64
}

/// An option of an index, which may be stored as `true` or as 1.
pub fn is_on(document: &Document, flag: &str) -> bool {
    document.get(flag).is_some_and(|value| *value == true.into() || as_f64(value) == Some(1.0))
}

pub fn as_f64(value: &Bson) -> Option<f64> {
    match *value {
        Bson::Double(double) => Some(double),
        Bson::Int32(int) => Some(int.into()),
        Bson::Int64(long) => Some(long as f64),
        _ => None,
    }
}
