//! Puts planning and reading behind the interface that every store has.

use async_trait::async_trait;
use shardmill_common::{Result, batch::Batch, plan::Plan};
use shardmill_connectors::{ReadOutcome, ReadRequest, Source, run_blocking};
use tokio::sync::mpsc;

use crate::{access::FileAccess, plan, read, settings::FileInput};

#[derive(Clone)]
pub struct FileSource {
    pub access: FileAccess,
    pub input: FileInput,
}

#[async_trait]
impl Source for FileSource {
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
        let reading = run_blocking(move || {
            for split in &request.splits {
                read::read(&access, &split.decode()?, &batches)?;
            }
            Ok(ReadOutcome::default())
        });
        reading.await
    }
}
