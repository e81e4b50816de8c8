//! Puts planning and reading behind the interface that every store has.

use async_trait::async_trait;
use shardmill_common::{Result, batch::Batch, plan::Plan};
use shardmill_connectors::{
    ReadOutcome, ReadRequest, Source,
    by_task::{MarkedRecord, ResumableSource, ResumedRead, read_on_by_number},
    run_blocking,
};
use tokio::sync::mpsc;

use crate::{access::FileAccess, plan, read, settings::FileInput};

#[derive(Clone)]
pub struct FileSource {
    pub access: FileAccess,
    pub input: FileInput,
}

#[async_trait]
impl ResumableSource for FileSource {
    async fn read_on(
        &self,
        request: ResumedRead,
        out: mpsc::Sender<Vec<MarkedRecord>>,
    ) -> Result<()> {
        read_on_by_number(self, request, out).await
    }
}

#[async_trait]
impl Source for FileSource {
    fn resumable(&self) -> Option<&dyn ResumableSource> {
        Some(self)
    }

    async fn plan(&self) -> Result<Plan> {
        let Self { access, input } = self.clone();
        run_blocking(move || plan::plan(&access, &input)).await
    }

    async fn read(
        &self,
        request: ReadRequest,
        batches: mpsc::Sender<Batch>,
    ) -> Result<ReadOutcome> {
        let access = self.access.clone();
        let keeps_malformed = self.input.keeps_malformed;
        let reading = run_blocking(move || {
            for split in &request.splits {
                read::read(&access, &split.decode()?, keeps_malformed, &batches)?;
            }
            Ok(ReadOutcome::default())
        });
        reading.await
    }
}
