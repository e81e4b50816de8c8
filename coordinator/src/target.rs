//! The steps that staging and publishing take, for either kind of target.

use shardmill_common::{
    Result,
    job::{Job, Output},
    plan::Plan,
    protocol::Depot,
};
use shardmill_connectors::{
    Connectors, Folder,
    mongo::{self, Author, Claim, Partial, Published, Recalled},
};
use tokio::task::block_in_place;

const SPARE_ROUTERS: usize = 3;

pub enum Target {
    Collection(Box<mongo::Target>),
    Folder(Folder),
}

/// What an earlier run of the job has done to `output`.
pub async fn recall(
    connectors: &Connectors,
    output: &Output,
    author: Author,
    claim: &mut Option<Claim>,
) -> Result<Recalled> {
    match output {
        Output::Collection(output) => {
            mongo::recall(&connectors.clients, output, &author, claim).await
        }
        Output::Folder(output) => block_in_place(|| {
            Ok(Folder::open(&connectors.files, output, author)?
                .published()
                .map_or(Recalled::Nothing, Recalled::Published))
        }),
    }
}

impl Target {
    /// Checks all that can be known before any work is done. It writes nothing.
    pub async fn open(
        connectors: &Connectors,
        job: &Job,
        output: &Output,
        plan: &Plan,
        author: Author,
    ) -> Result<Self> {
        Ok(match output {
            Output::Collection(output) => {
                let routers = plan
                    .routers
                    .iter()
                    .filter(|_| job.is_at_home(output.uri.hosts()))
                    .take(SPARE_ROUTERS);
                let spares: Vec<_> = routers.map(|router| router.address.as_str()).collect();
                Self::Collection(Box::new(
                    mongo::Target::open(&connectors.clients, output, author, plan, &spares).await?,
                ))
            }
            Output::Folder(output) => Self::Folder(block_in_place(|| {
                let folder = Folder::open(&connectors.files, output, author)?;
                folder.check_is_free().map(|()| folder)
            })?),
        })
    }

    pub fn name(&self) -> String {
        match self {
            Self::Collection(target) => target.name(),
            Self::Folder(folder) => folder.path().display().to_string(),
        }
    }

    pub fn describe(&self) -> String {
        match self {
            Self::Collection(target) => target.describe(),
            Self::Folder(folder) => folder.describe(),
        }
    }

    pub fn take_warnings(&mut self) -> Vec<String> {
        if let Self::Collection(target) = self {
            std::mem::take(&mut target.warnings)
        } else {
            Vec::new()
        }
    }

    pub async fn prepare(&mut self) -> Result<Depot> {
        match self {
            Self::Collection(target) => target.prepare().await.map(Depot::Collection),
            Self::Folder(folder) => block_in_place(|| folder.prepare()).map(Depot::Folder),
        }
    }

    /// Returns what another run of this job has published meanwhile.
    pub async fn lease(&mut self) -> Result<Option<Published>> {
        match self {
            Self::Collection(target) => target.lease().await,
            Self::Folder(folder) => Ok(block_in_place(|| folder.published())),
        }
    }

    pub async fn verify(&mut self, documents: u64) -> Result<()> {
        match self {
            Self::Collection(target) => target.verify(documents).await,
            Self::Folder(folder) => block_in_place(|| folder.check_is_free()),
        }
    }

    /// After an `Err`, the target is untouched.
    pub async fn publish(&mut self, parts: usize, record: Published) -> Result<Option<Partial>> {
        match self {
            Self::Collection(target) => target.publish(record).await,
            Self::Folder(folder) => {
                block_in_place(|| folder.publish(parts, &record)).map(|()| None)
            }
        }
    }

    /// Cleans up after a job that has ended. Returns any warnings.
    pub async fn close(self) -> Vec<String> {
        match self {
            Self::Collection(target) => target.close().await,
            folder => {
                folder.leave().await;
                Vec::new()
            }
        }
    }

    /// Leaves the job to the next coordinator, which stages afresh.
    pub async fn leave(self) {
        match self {
            Self::Collection(target) => target.leave().await,
            Self::Folder(mut folder) => block_in_place(|| folder.discard_staging()),
        }
    }
}
