//! Finds out what an earlier run of a job has done to its target, before this one does anything.

use async_trait::async_trait;
use bson::doc;
use shardmill_common::Result;
use shardmill_connectors::{Claim, PartlyPublished, Recalled};

use super::{
    journal::{claim::JobClaim, lease::TargetLease, v1::COLLECTION},
    publish,
    target::Target,
};
use crate::{error::retrying, reader::Reader};

pub struct MongoClaim {
    target: Target,
    claim: JobClaim,
}

impl MongoClaim {
    pub async fn take(target: Target) -> Result<Self> {
        let claim = JobClaim::take(&target).await?;
        Ok(Self { target, claim })
    }

    /// An earlier run confirms its claim once it has the lease, so one that does not have the lease
    /// now never will.
    async fn may_be_publishing(&self) -> Result<bool> {
        let run = self.target.run.label();
        let filter = doc! {
            "_id": self.target.collection(),
            "$or": [{"run": &run}, {"decision.run": &run}],
        };
        let reader = Reader::primary(&self.target.connection);
        let leases = retrying(|| reader.all(doc! {"find": COLLECTION, "filter": &filter})).await?;
        Ok(!leases.is_empty())
    }

    /// Carries out an earlier run's decision, if it left one. `Some` means that it could not.
    async fn finish_publishing(&self) -> Result<Option<PartlyPublished>> {
        let target = &self.target;
        let (mut lease, unfinished) = TargetLease::take(target).await?;
        let mut stopped = None;
        if let Some(decision) = unfinished
            && decision.run == target.run.label()
            && let Err(error) = publish::resume(target, &mut lease, &decision).await
        {
            stopped = Some(publish::stopped(target, &decision, lease.written, error.failure));
        }
        lease.release().await;
        Ok(stopped)
    }
}

#[async_trait]
impl Claim for MongoClaim {
    async fn recall(&mut self) -> Result<Recalled> {
        if self.may_be_publishing().await?
            && let Some(partly) = self.finish_publishing().await?
        {
            return Ok(Recalled::Partly(partly));
        }
        Ok(self.claim.published().await?.map_or(Recalled::Nothing, Recalled::Published))
    }

    async fn release(self: Box<Self>) {
        self.claim.release().await;
    }
}
