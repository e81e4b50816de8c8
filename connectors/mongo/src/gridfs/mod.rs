//! The files of a GridFS bucket as an input. Each record of a file becomes a document.

mod cutter;
mod plan;
mod read;

use async_trait::async_trait;
use shardmill_common::{Result, batch::Batch, plan::Plan};
use shardmill_connectors::{
    ReadOutcome, ReadRequest, Source,
    by_task::{MarkedRecord, ResumableSource, ResumedRead, read_on_by_number},
};
use tokio::sync::mpsc;

use crate::{clients::Clients, error::again_if_cut, input::GridFsInput, reader::Reader};

pub struct GridFsSource {
    clients: Clients,
    input: GridFsInput,
}

impl GridFsSource {
    pub fn new(clients: Clients, input: GridFsInput) -> Self {
        Self { clients, input }
    }
}

#[async_trait]
impl ResumableSource for GridFsSource {
    async fn read_on(
        &self,
        request: ResumedRead,
        out: mpsc::Sender<Vec<MarkedRecord>>,
    ) -> Result<()> {
        read_on_by_number(self, request, out).await
    }
}

#[async_trait]
impl Source for GridFsSource {
    fn resumable(&self) -> Option<&dyn ResumableSource> {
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
        let connection = self.clients.for_reading(&self.input.bucket).await?;
        let reader = Reader::preferred(&connection).await?;
        for split in &request.splits {
            read::read_split(&reader, &self.input, &split.decode()?, &batches).await?;
        }
        Ok(ReadOutcome::default())
    }
}
