//! Puts the parts of this module behind the interface that every store has.

use async_trait::async_trait;
use bson::{Document, RawArrayBuf, RawBsonRef, RawDocument, RawDocumentBuf, doc, rawdoc};
use shardmill_common::{
    Result,
    batch::Batch,
    job::{Mode, Output, Shape},
    plan::{Plan, Route},
    record::Record,
};
use shardmill_connectors::{
    Claim, Committer, JobRun, LagProbe, RecordId, Sink, WriteRequest,
    by_task::TaskSink,
    incremental::{PageId, StateSession, StatefulSink},
};
use tokio::sync::mpsc;

use super::{
    committer::MongoCommitter,
    encode,
    incremental::{self, BuildCommitter, MongoStateSession},
    lag::SecondaryProbe,
    preview,
    recall::MongoClaim,
    settings::MongoOutput,
    staging,
    target::Target,
    writer,
};
use crate::{
    catalog,
    clients::{Clients, Login},
    connection::Connection,
    error::again_if_cut,
    reader::Reader,
    route::MongoRoute,
};

pub struct MongoSink {
    pub(super) clients: Clients,
    pub(super) output: MongoOutput,
}

impl MongoSink {
    pub fn new(clients: Clients, output: &Output) -> Result<Self> {
        let output: MongoOutput = output.spec.decode()?;
        Ok(Self { clients: clients.waiting_at_most(output.time_limit), output })
    }

    pub(super) async fn target(&self, run: &JobRun) -> Result<Target> {
        again_if_cut(|| Target::connect(&self.clients, &self.output, run, &[])).await
    }

    pub(super) async fn connect(&self, route: &Route) -> Result<Connection> {
        self.clients.connect(&self.output.uri, Login::Own, &MongoRoute::decode(route)?).await
    }

    fn check_strictly(&self, key: RawBsonRef) -> Result<()> {
        if self.output.is_strict && matches!(self.output.mode, Mode::Merge | Mode::Reduce) {
            encode::check_merge_key(key)?;
        }
        Ok(())
    }
}

#[async_trait]
impl Sink for MongoSink {
    fn name(&self) -> String {
        self.output.uri.namespace()
    }

    fn encode(&self, record: Record, shape: Shape, id: RecordId, out: &mut Vec<u8>) -> Result<()> {
        if let Record::Pair(key, _) = record
            && self.output.is_strict
        {
            self.check_strictly(key.value()?)?;
        }
        encode::encode(record, self.output.mode, shape, id, out)
    }

    fn preview(&self, result: &RawDocument) -> Result<RawDocumentBuf> {
        match self.output.mode {
            Mode::Update => Ok(encode::update_statement(result)?.to_owned()),
            _ => Ok(result.to_owned()),
        }
    }

    async fn write(&self, request: WriteRequest) -> Result<()> {
        let connection = self.connect(&request.route).await?;
        writer::write(connection, &self.output, request).await
    }

    async fn stored_values(
        &self,
        keys: RawArrayBuf,
        route: &Route,
        batches: mpsc::Sender<Batch>,
    ) -> Result<()> {
        // `$in` would take a regular expression for a pattern.
        for key in &keys {
            let key = key?;
            self.check_strictly(key)?;
            encode::check_id(key)?;
        }
        let find = doc! {
            "find": &self.output.uri.collection,
            "filter": Document::try_from(rawdoc! {"_id": {"$in": keys}})?,
            "projection": {"value": 1},
            "batchSize": i32::MAX,
        };
        let reader = Reader::primary(&self.connect(route).await?);
        let reader = reader.safe_from_migrations(&self.output.uri.collection).await?;
        let cursor = reader.open(find, None).await?;
        cursor.send_to(&batches).await?;
        Ok(())
    }

    async fn claim(&self, run: &JobRun) -> Result<Box<dyn Claim>> {
        Ok(Box::new(MongoClaim::take(self.target(run).await?).await?))
    }

    async fn open(&self, run: &JobRun, plan: &Plan) -> Result<Box<dyn Committer>> {
        let open = || MongoCommitter::open(&self.clients, &self.output, run, plan);
        let committer = again_if_cut(open).await?;
        Ok(match plan.baseline.clone() {
            Some(baseline) => Box::new(BuildCommitter::new(committer, baseline)?),
            None => Box::new(committer),
        })
    }

    fn stateful(&self) -> Option<&dyn StatefulSink> {
        Some(self)
    }

    fn by_task(&self) -> Option<&dyn TaskSink> {
        Some(self)
    }

    async fn preview_changes(&self, results: &[&RawDocument]) -> Result<Vec<String>> {
        let mut lines = Vec::new();
        if matches!(self.output.mode, Mode::Replace | Mode::Reduce) {
            return Ok(lines);
        }
        let connection = self.connect(&Route::Default).await?;
        for result in results {
            if let Some(encoded) = encode::encode_plain(result, &self.output)? {
                lines.extend(preview::describe(&connection, &self.output, &encoded).await?);
            }
        }
        Ok(lines)
    }

    async fn lag_probe(&self) -> Option<Box<dyn LagProbe>> {
        Some(Box::new(SecondaryProbe::open(&self.clients, &self.output.uri).await?))
    }
}

#[async_trait]
impl StatefulSink for MongoSink {
    fn encode_page(&self, id: PageId, page: &[u8], out: &mut Vec<u8>) -> Result<()> {
        incremental::encode_page(id, page, out)
    }

    async fn open_state(&self) -> Result<Option<Box<dyn StateSession>>> {
        let connection = self.clients.for_refreshes().database(&self.output.uri).await?;
        let session = MongoStateSession::open(connection, &self.output).await?;
        Ok(session.map(|session| Box::new(session) as _))
    }

    async fn forget(&self) -> Result<bool> {
        let connection = self.connect(&Route::Default).await?;
        let state = incremental::state_name(&self.output.uri.collection);
        let exists = catalog::describe(&connection, &state).await?.is_some();
        staging::discard(&connection, &state).await?;
        Ok(exists)
    }
}
