//! What workers do with the target's database: fill staging, and read the values that mode `reduce` folds in.

use bson::{Document, RawArrayBuf, RawBsonRef, RawDocument, doc, rawdoc};
use shardmill_common::{
    Failure, FailureKind, Result,
    job::MongoOutput,
    json,
    plan::{Route, Staging},
};
use tokio::sync::mpsc;

use super::statements;
use crate::{
    Batch,
    mongo::{
        clients::{Clients, Login},
        connection::Connection,
        error::{Backoff, DUPLICATE_KEY, DbResult, UUID_MISMATCH},
        reader::Reader,
    },
};

/// Refuses a key that MongoDB cannot store as an `_id`.
pub fn check_id(key: RawBsonRef) -> Result<()> {
    let rule = match key {
        RawBsonRef::Array(_) => "an array; wrap it in a document, as in {key: [1, 2]}",
        RawBsonRef::RegularExpression(_) => "a regular expression",
        RawBsonRef::Undefined => "undefined",
        _ => return Ok(()),
    };
    Err(Failure::data(format!(
        "the key {} cannot be stored: an _id cannot be {rule}",
        json::brief(key)
    )))
}

async fn connect(
    clients: &Clients,
    output: &MongoOutput,
    router: Option<&str>,
) -> Result<Connection> {
    let route =
        router.map_or(Route::Uri, |address| Route::Router { address: address.into(), pin: None });
    clients.connect(&output.uri, Login::Own, &route).await
}

pub struct Stager {
    connection: Connection,
    staging: Staging,
    target: String,
    bypasses_validation: bool,
    /// Some of these documents may be there already, from an earlier copy.
    is_replay: bool,
    /// A failure is then better left to the coordinator, which knows other routers.
    has_one_router: bool,
}

impl Stager {
    pub async fn new(
        clients: &Clients,
        output: &MongoOutput,
        router: Option<&str>,
        staging: Staging,
        is_replay: bool,
    ) -> Result<Self> {
        Ok(Self {
            connection: connect(clients, output, router).await?,
            staging,
            target: output.uri.namespace(),
            bypasses_validation: output.bypasses_validation,
            is_replay,
            has_one_router: router.is_some(),
        })
    }

    pub async fn insert(&self, documents: &[&RawDocument]) -> Result<()> {
        const MAX_WRITE_BATCH: usize = 100_000;
        for batch in statements::batches(documents, MAX_WRITE_BATCH) {
            let mut backoff =
                if self.has_one_router { Backoff::brief() } else { Backoff::default() };
            while let Err(error) =
                self.insert_once(batch, self.is_replay || backoff.failures > 0).await
            {
                if error.is(&[UUID_MISMATCH]) {
                    let name = self.connection.namespace(&self.staging.collection);
                    return Err(Failure::new(
                        FailureKind::Displaced,
                        format!("{name} was dropped during the job"),
                    ));
                }
                backoff.absorb(error).await?;
            }
        }
        Ok(())
    }

    /// A replay cannot tell its own duplicates from real ones. The count before publishing does.
    async fn insert_once(&self, documents: &[&RawDocument], is_replay: bool) -> DbResult<()> {
        let insert =
            statements::insert(&self.staging.collection, Some(&self.staging.uuid), documents);
        let insert = statements::bypassing_validation(insert, self.bypasses_validation);
        let reply = self.connection.write_raw(insert, None).await?;
        let mut refusals = statements::refusals(&reply, documents, &self.target);
        let Some(mut error) = refusals.find(|error| !(is_replay && error.is(&[DUPLICATE_KEY])))
        else {
            return Ok(());
        };
        if error.is(&[DUPLICATE_KEY]) {
            error.failure = error
                .failure
                .advise("two results have the same _id, or the same value in a unique index");
        }
        Err(error)
    }
}

/// Sends the `{_id, value}` that the target holds for any of `keys`.
pub async fn stored_values(
    clients: &Clients,
    output: &MongoOutput,
    router: Option<&str>,
    keys: RawArrayBuf,
    batches: mpsc::Sender<Batch>,
) -> Result<()> {
    let reader = Reader::primary(&connect(clients, output, router).await?);
    let filter = Document::try_from(rawdoc! {"_id": {"$in": keys}})?;
    let find = doc! {"find": &output.uri.collection, "filter": filter, "projection": {"value": 1}, "batchSize": i32::MAX};
    let mut cursor = reader.open(find, None).await?;
    while let Some(batch) = cursor.next().await? {
        batches.send(batch).await.map_err(|_| Failure::stopped())?;
    }
    Ok(())
}
