//! Puts writing files behind the interface that every store has.

use std::path::Path;

use async_trait::async_trait;
use bson::RawBsonRef;
use shardmill_common::{Failure, Result, Spec, job::Shape, plan::Plan, record::Record};
use shardmill_connectors::{
    Claim, Committer, JobRun, PartlyPublished, Published, Recalled, RecordId, Sink, StagedOutput,
    WriteRequest, plain, run_blocking,
};

use crate::{
    access::FileAccess, format::render::Columns, output::FileOutput, staging::StagingFolder,
    target::FileTarget,
};

#[derive(Clone)]
pub struct FileSink {
    pub access: FileAccess,
    pub output: FileOutput,
}

impl FileSink {
    async fn committer(&self, run: &JobRun) -> Result<FileCommitter> {
        let Self { access, output } = self.clone();
        let target = run_blocking(move || FileTarget::resolve(&access, output)).await?;
        Ok(FileCommitter {
            target,
            columns: None,
            run: run.clone(),
            staging: None,
            warning: self.output.warning(),
        })
    }
}

#[async_trait]
impl Sink for FileSink {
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
        run_blocking(move || staging.resolve(&access)?.write_part(&output, &request)).await
    }

    async fn claim(&self, run: &JobRun) -> Result<Box<dyn Claim>> {
        Ok(Box::new(self.committer(run).await?))
    }

    async fn open(&self, run: &JobRun, _plan: &Plan) -> Result<Box<dyn Committer>> {
        let committer = self.committer(run).await?;
        committer.on_target(FileTarget::check_is_free).await?;
        Ok(Box::new(committer))
    }
}

/// It needs no lock for its claim or its lease: of several jobs that publish one name, one succeeds.
struct FileCommitter {
    target: FileTarget,
    /// What `verify` has found in the surveys, until the next `prepare`.
    columns: Option<Columns>,
    run: JobRun,
    staging: Option<StagingFolder>,
    warning: Option<String>,
}

impl FileCommitter {
    /// Does `work` on a thread that may block.
    async fn on_target<T: Send + 'static>(
        &self,
        work: impl FnOnce(&FileTarget) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let target = self.target.clone();
        run_blocking(move || work(&target)).await
    }

    fn staging(&self) -> Result<StagingFolder> {
        self.staging.clone().ok_or_else(|| Failure::internal("nothing was staged"))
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
impl Claim for FileCommitter {
    async fn recall(&mut self) -> Result<Recalled> {
        Ok(self.published().await?.map_or(Recalled::Nothing, Recalled::Published))
    }

    async fn release(self: Box<Self>) {}
}

#[async_trait]
impl Committer for FileCommitter {
    fn name(&self) -> String {
        self.target.path().display().to_string()
    }

    fn describe(&self) -> String {
        let FileOutput { rendering, is_single_file, replaces, .. } = &self.target.output;
        let extension = rendering.format.extension();
        let made = match is_single_file {
            true => format!("a new {extension} file"),
            false => format!("a new folder of {extension} files"),
        };
        format!(
            "{}: {made}{}",
            self.name(),
            if *replaces { ", in place of any old one" } else { "" }
        )
    }

    fn folder(&self) -> Option<&Path> {
        Some(self.target.path())
    }

    fn take_warnings(&mut self) -> Vec<String> {
        Vec::from_iter(self.warning.take())
    }

    async fn prepare(&mut self) -> Result<Spec> {
        self.discard_staging().await;
        let columns = self.columns.take();
        let staging = self.on_target(|target| target.create_staging(columns)).await?;
        Ok(Spec::new(self.staging.insert(staging))?)
    }

    async fn lease(&mut self) -> Result<Option<Published>> {
        self.published().await
    }

    /// Each part appears whole, so it is enough that `publish` counts the parts.
    async fn verify(&mut self, documents: u64) -> Result<()> {
        let staging = self.staging()?;
        let verifying = self.on_target(move |target| {
            target.check_is_free()?;
            if target.output.is_single_file {
                target.join_parts(&staging, documents)?;
            }
            staging.merged_surveys()
        });
        self.columns = verifying.await?;
        Ok(())
    }

    fn has_only_surveyed(&self) -> bool {
        self.columns.is_some()
    }

    async fn publish(
        &mut self,
        staged: StagedOutput,
        record: &Published,
    ) -> Result<Option<PartlyPublished>> {
        let staging = self.staging()?;
        let run = self.run.clone();
        let record = record.clone();
        let stopped =
            self.on_target(move |target| target.publish(&staging, staged.parts, &run, record));
        Ok(stopped.await?.map(|failure| PartlyPublished { documents: 0, failure }))
    }

    async fn close(mut self: Box<Self>) -> Vec<String> {
        self.discard_staging().await;
        Vec::new()
    }

    async fn hand_over(mut self: Box<Self>) {
        self.discard_staging().await;
    }
}
