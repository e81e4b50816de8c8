//! Puts planning and reading behind the interface that every store has.

use async_trait::async_trait;
use shardmill_common::{Result, batch::Batch, job::Format, plan::Plan};
use shardmill_connectors::{
    ReadOutcome, ReadRequest, Source,
    by_task::{MarkedRecord, ResumableSource, ResumedRead, read_on_by_number},
    run_blocking,
};
use tokio::sync::mpsc;

use crate::{access::FileAccess, input::FileInput, plan, read};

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

    /// Only Parquet gains by it, which a folder of any name may hold.
    fn can_narrow_fields(&self) -> bool {
        let format = self.input.format.or(Format::of_name(&self.input.path).0);
        matches!(format, None | Some(Format::Parquet))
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
        let Self { access, input } = self.clone();
        let reading = run_blocking(move || {
            for split in &request.splits {
                read::read(&access, &input, &split.decode()?, request.fields.as_deref(), &batches)?;
            }
            Ok(ReadOutcome::default())
        });
        reading.await
    }
}
