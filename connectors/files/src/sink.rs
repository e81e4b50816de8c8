//! Puts writing a folder behind the interface that every store has.

use std::path::Path;

use async_trait::async_trait;
use bson::RawBsonRef;
use shardmill_common::{Failure, Result, Spec, job::Shape, plan::Plan, record::Record};
use shardmill_connectors::{
    Claim, Committer, JobRun, PartlyPublished, Published, Recalled, RecordId, Sink, StagedOutput,
    WriteRequest, plain, run_blocking,
};

use crate::{
    access::FileAccess,
    folder::{StagingFolder, TargetFolder},
    part,
    settings::FolderOutput,
};

#[derive(Clone)]
pub struct FolderSink {
    pub access: FileAccess,
    pub output: FolderOutput,
}

impl FolderSink {
    async fn committer(&self, run: &JobRun) -> Result<FolderCommitter> {
        let Self { access, output } = self.clone();
        let extension = output.format.extension();
        let target = run_blocking(move || TargetFolder::resolve(&access, &output.path)).await?;
        Ok(FolderCommitter {
            target,
            extension,
            run: run.clone(),
            staging: None,
            warning: self.output.warning(),
        })
    }
}

#[async_trait]
impl Sink for FolderSink {
    fn name(&self) -> String {
        self.output.path.display().to_string()
    }

    /// As in mongo-hadoop, it is only in files that the key beats an `_id` among the fields.
    fn encode(&self, record: Record, shape: Shape, _id: RecordId, out: &mut Vec<u8>) -> Result<()> {
        if shape == Shape::Fields
            && let Record::Pair(key, value) = record
            && let RawBsonRef::Document(fields) = value.value()?
            && let Some(id) = plain::key_as_id(key)?
        {
            out.extend_from_slice(plain::with_id(Some(id), fields)?.as_bytes());
            return Ok(());
        }
        plain::encode(record, shape, out)
    }

    async fn write(&self, request: WriteRequest) -> Result<()> {
        let Self { access, output } = self.clone();
        let staging: StagingFolder = request.staging.decode()?;
        let writing = run_blocking(move || {
            let staging = staging.resolve(&access)?;
            part::write(&output, &staging, request.part, request.results.as_ref())
        });
        writing.await
    }

    async fn claim(&self, run: &JobRun) -> Result<Box<dyn Claim>> {
        Ok(Box::new(self.committer(run).await?))
    }

    async fn open(&self, run: &JobRun, _plan: &Plan) -> Result<Box<dyn Committer>> {
        let committer = self.committer(run).await?;
        committer.on_target(TargetFolder::check_is_free).await?;
        Ok(Box::new(committer))
    }
}

/// A folder needs no lock for its claim or its lease: of several renames to one name, one succeeds.
struct FolderCommitter {
    target: TargetFolder,
    extension: &'static str,
    run: JobRun,
    staging: Option<StagingFolder>,
    warning: Option<String>,
}

impl FolderCommitter {
    /// Does `work` on a thread that may block.
    async fn on_target<T: Send + 'static>(
        &self,
        work: impl FnOnce(&TargetFolder) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let target = self.target.clone();
        run_blocking(move || work(&target)).await
    }

    async fn published(&self) -> Result<Option<Published>> {
        let run = self.run.label();
        self.on_target(move |target| target.published_by(&run)).await
    }

    async fn discard_staging(&mut self) {
        if let Some(staging) = self.staging.take() {
            // If this fails, the next job to publish the folder does it.
            run_blocking(move || Ok(staging.discard()?)).await.ok();
        }
    }
}

#[async_trait]
impl Claim for FolderCommitter {
    async fn recall(&mut self) -> Result<Recalled> {
        Ok(self.published().await?.map_or(Recalled::Nothing, Recalled::Published))
    }

    async fn release(self: Box<Self>) {}
}

#[async_trait]
impl Committer for FolderCommitter {
    fn name(&self) -> String {
        self.target.path().display().to_string()
    }

    fn describe(&self) -> String {
        format!("{}: a new folder of {} files", self.name(), self.extension)
    }

    fn folder(&self) -> Option<&Path> {
        Some(self.target.path())
    }

    fn take_warnings(&mut self) -> Vec<String> {
        Vec::from_iter(self.warning.take())
    }

    async fn prepare(&mut self) -> Result<Spec> {
        self.discard_staging().await;
        let staging = self.on_target(TargetFolder::create_staging).await?;
        Ok(Spec::new(self.staging.insert(staging))?)
    }

    async fn lease(&mut self) -> Result<Option<Published>> {
        self.published().await
    }

    /// Each part appears whole, so it is enough that `publish` counts the parts.
    async fn verify(&mut self, _documents: u64) -> Result<()> {
        self.on_target(TargetFolder::check_is_free).await
    }

    async fn publish(
        &mut self,
        staged: StagedOutput,
        record: &Published,
    ) -> Result<Option<PartlyPublished>> {
        let staging =
            self.staging.clone().ok_or_else(|| Failure::internal("nothing was staged"))?;
        let run = self.run.clone();
        let record = record.clone();
        self.on_target(move |target| target.publish(&staging, staged.parts, &run, record)).await?;
        Ok(None)
    }

    async fn close(mut self: Box<Self>) -> Vec<String> {
        self.discard_staging().await;
        Vec::new()
    }

    async fn hand_over(mut self: Box<Self>) {
        self.discard_staging().await;
    }
}
