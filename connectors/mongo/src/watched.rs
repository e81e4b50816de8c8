//! A collection as the input of an incremental job.
//!
//! A document is known by its `_id` alone. The event for a change of shard key names only the old
//! key, so a document could not be found again by its `documentKey`.

use async_trait::async_trait;
use bson::{Bson, Document, RawArrayBuf, RawBson, doc, rawdoc};
use shardmill_common::{Failure, Result, batch::Batch, job::cannot_be_incremental, plan::Position};
use shardmill_connectors::incremental::{ChangeFeed, Changes, InputIdentity};
use tokio::sync::mpsc;

use crate::{
    catalog::{self, CollectionInfo, CollectionKind},
    change_stream::CollectionHistory,
    clients::Clients,
    cluster::Cluster,
    codes::{SNAPSHOT_GONE, UUID_MISMATCH},
    connection::Deployment,
    error::{DbResult, retrying_briefly},
    input::MongoInput,
    read::projection_for,
};

/// The server ends a batch at 16 MiB anyway.
const BATCH_DOCUMENTS: u32 = 10_000;

pub struct CollectionFeed {
    input: MongoInput,
    deployment: Deployment,
    collection: CollectionInfo,
    history: CollectionHistory,
}

impl CollectionFeed {
    pub async fn open(clients: &Clients, input: &MongoInput) -> Result<Self> {
        let connection = clients.for_reading(input).await?;
        let name = &input.uri.collection;
        let (deployment, collection) =
            tokio::join!(connection.deployment(), catalog::describe_input(&connection, name));
        let (deployment, collection) = (deployment?, collection?);
        let obstacle = match collection.kind {
            _ if deployment == Deployment::Standalone => Some("on a standalone server"),
            CollectionKind::View { .. } => Some("a view"),
            CollectionKind::TimeSeries { .. } => Some("a time series"),
            CollectionKind::Plain => None,
        };
        if let Some(obstacle) = obstacle {
            let namespace = input.uri.namespace();
            return Err(cannot_be_incremental(format!(
                "{namespace} is {obstacle}, and so has no change stream"
            )));
        }
        let history = CollectionHistory::until_now(&connection, &deployment, name).await?;
        Ok(Self { input: input.clone(), deployment, collection, history })
    }

    pub async fn identify(&self, clients: &Clients) -> Result<InputIdentity> {
        let filter = doc! {"query": &self.input.query, "fields": &self.input.fields};
        Ok(InputIdentity {
            aspects: vec![
                ("input collection", self.collection.uuid.clone().into()),
                ("filter or projection", filter.into()),
                ("text index", self.text_index(clients).await?.into()),
                ("shard key", self.shard_key(clients).await?.into()),
            ],
            collation: self.collection.collation().cloned(),
            position: self.history.end()?,
        })
    }

    /// What `$text` finds depends on it. It is `None` for a filter that does not use it.
    async fn text_index(&self, clients: &Clients) -> Result<Option<Document>> {
        if self.input.operator_with_own_index() != Some("$text") {
            return Ok(None);
        }
        let connection = clients.for_reading(&self.input).await?;
        let indexes = catalog::indexes(&connection, &self.input.uri.collection).await?;
        Ok(indexes.into_iter().find(|index| index.contains_key("weights")))
    }

    /// `None` also if no login may read it.
    async fn shard_key(&self, clients: &Clients) -> DbResult<Option<Bson>> {
        if self.deployment != Deployment::Sharded {
            return Ok(None);
        }
        let Some((cluster, _)) = Cluster::find_login(clients, &self.input).await? else {
            return Ok(None);
        };
        let entry = cluster.entry(&self.input.uri.namespace()).await?;
        Ok(entry.and_then(|mut entry| entry.remove("key")))
    }

    fn find(&self, ids: &[RawBson], fields: Option<&[String]>) -> DbResult<Document> {
        let input = &self.input;
        let ids: RawArrayBuf = ids.iter().cloned().collect();
        let exact = rawdoc! {"_id": {"$in": ids}};
        let has_id = Document::try_from(&*exact)?;
        if has_id.to_vec()?.len() != exact.as_bytes().len() {
            return Err(Failure::outdated("a changed document's _id has a field twice").into());
        }
        let mut find = doc! {
            "find": &input.uri.collection,
            "filter": {"$and": [has_id, &input.query]},
            "projection": projection_for(input, fields),
            "collectionUUID": &self.collection.uuid,
        };
        if input.operator_with_own_index().is_none() && !self.collection.is_clustered() {
            find.insert("hint", doc! {"_id": 1});
        }
        // The index on `_id` finds text only under the collection's own collation.
        if let Some(collation) = input.collation.as_ref().filter(|_| !input.query.is_empty()) {
            find.insert("collation", collation);
        }
        Ok(find)
    }
}

#[async_trait]
impl ChangeFeed for CollectionFeed {
    async fn check(&self) -> Result<()> {
        let opened = retrying_briefly(|| self.history.open_at_the_present()).await;
        let namespace = self.input.uri.namespace();
        Ok(opened
            .map_err(|it| it.during(format_args!("opening the change stream of {namespace}")))?)
    }

    async fn changes(&self, after: &Position, most: usize) -> Result<Changes> {
        Ok(self.history.changes(after, doc! {}, most).await?)
    }

    async fn read_again(
        &self,
        ids: &[RawBson],
        fields: Option<&[String]>,
        batches: &mpsc::Sender<Batch>,
    ) -> Result<()> {
        let mut reader = self.history.reader();
        // A migration leaves no event, so it must not be able to hide a document.
        if self.deployment == Deployment::Sharded && !self.collection.is_capped() {
            reader.concern.insert("level", "snapshot");
        }
        match reader.send_all(self.find(ids, fields)?, BATCH_DOCUMENTS, batches).await {
            Err(error) if error.is(&[UUID_MISMATCH]) => {
                Err(Failure::outdated("the input collection changed"))
            }
            Err(error) if error.is(&SNAPSHOT_GONE) => Err(Failure::unavailable(error.failure)),
            outcome => Ok(outcome?),
        }
    }
}
