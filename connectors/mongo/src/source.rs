//! A collection, a view or a time series as an input.

use async_trait::async_trait;
use bson::Document;
use shardmill_common::{Result, Spec, batch::Batch, plan::Plan};
use shardmill_connectors::{
    ExplainRequest, InputCollation, InputNotes, ReadOutcome, ReadRequest, Source,
    by_task::{MarkedRecord, ResumableSource, ResumedRead},
    incremental::{ChangeFeed, InputIdentity, WatchedSource},
};
use tokio::sync::mpsc;

use crate::{
    clients::Clients, error::again_if_cut, explain, input::MongoInput, plan,
    planned::PlannedCollection, read, system_js, time_zone, watched::CollectionFeed,
};

pub struct CollectionSource {
    clients: Clients,
    input: MongoInput,
}

impl CollectionSource {
    pub fn new(clients: Clients, input: MongoInput) -> Self {
        Self { clients, input }
    }
}

#[async_trait]
impl ResumableSource for CollectionSource {
    async fn read_on(
        &self,
        request: ResumedRead,
        out: mpsc::Sender<Vec<MarkedRecord>>,
    ) -> Result<()> {
        read::read_on(&self.clients, &self.input, request, &out).await
    }
}

#[async_trait]
impl WatchedSource for CollectionSource {
    async fn identify(&self) -> Result<InputIdentity> {
        let Self { clients, input } = self;
        again_if_cut(|| async {
            CollectionFeed::open(clients, input).await?.identify(clients).await
        })
        .await
    }

    async fn open_feed(&self) -> Result<Box<dyn ChangeFeed>> {
        Ok(Box::new(CollectionFeed::open(&self.clients, &self.input).await?))
    }
}

#[async_trait]
impl Source for CollectionSource {
    fn resumable(&self) -> Option<&dyn ResumableSource> {
        Some(self)
    }

    fn watched(&self) -> Option<&dyn WatchedSource> {
        Some(self)
    }

    async fn plan(&self) -> Result<Plan> {
        again_if_cut(|| plan::plan(&self.clients, &self.input)).await
    }

    async fn read(
        &self,
        request: ReadRequest,
        batches: mpsc::Sender<Batch>,
    ) -> Result<ReadOutcome> {
        read::read(&self.clients, &self.input, request, &batches).await
    }

    fn can_narrow_fields(&self) -> bool {
        self.input.fields.is_empty()
    }

    fn collation(&self, planned: &Spec) -> Result<InputCollation> {
        let planned: PlannedCollection = planned.decode()?;
        Ok(InputCollation::of(planned.own_collation))
    }

    async fn stored_code(&self, warnings: &mut Vec<String>) -> Result<Option<Document>> {
        let stored = again_if_cut(|| system_js::load(&self.clients, &self.input)).await?;
        if stored.is_none() {
            let limit = system_js::MAX_MIB;
            warnings.push(format!("system.js holds over {limit} MiB, so none of it was loaded"));
        }
        Ok(Some(stored.unwrap_or_default()))
    }

    async fn time_zone(&self) -> Option<String> {
        time_zone::of_server(&self.clients, &self.input).await
    }

    fn explain(&self, request: ExplainRequest) -> Result<InputNotes> {
        explain::notes(&self.input, request)
    }
}
