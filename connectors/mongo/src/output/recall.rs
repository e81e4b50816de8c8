//! Finds out what an earlier run of a job has done to its target, before this one does anything.

use bson::doc;
use shardmill_common::{Result, job::MongoOutput};

use super::{
    Partial,
    claim::{Claim, Published},
    journal::{Author, COLLECTION},
    lease::Lease,
    privileges, publish,
};
use crate::mongo::{
    clients::Clients,
    error::{again_if_cut, retrying},
    reader::Reader,
};

pub enum Recalled {
    /// No earlier run has published, and none can now.
    Nothing,
    Published(Published),
    Partial(Partial),
}

/// Takes the job's claim, which the caller releases, and finishes any publishing that an earlier run began.
pub async fn recall(
    clients: &Clients,
    output: &MongoOutput,
    author: &Author,
    claim: &mut Option<Claim>,
) -> Result<Recalled> {
    let connection = clients.database(&output.uri).await?;
    let look = || async {
        let deployment = connection.deployment().await?;
        privileges::check(&connection, output).await?;
        Ok(deployment)
    };
    let deployment = again_if_cut(look).await?;
    let claim = claim.insert(Claim::take(&connection, output, author).await?);

    // An earlier run confirms its claim once it has the lease, so one that does not have it now never will.
    let (reader, run) = (Reader::primary(&connection), author.run());
    let of_this_job =
        doc! {"_id": &output.uri.collection, "$or": [{"run": &run}, {"decision.run": &run}]};
    if !retrying(|| reader.all(doc! {"find": COLLECTION, "filter": &of_this_job})).await?.is_empty()
    {
        let (mut lease, unfinished) = Lease::take(&connection, output, author).await?;
        let mut partial = None;
        if let Some(decision) = unfinished.filter(|decision| decision.run == run)
            && let Err(error) =
                publish::roll_forward(&connection, &deployment, &mut lease, &decision, true).await
        {
            partial = Some(Partial::new(&connection, &decision, lease.written, error.failure));
        }
        lease.release().await;
        if let Some(partial) = partial {
            return Ok(Recalled::Partial(partial));
        }
    }
    Ok(claim.published().await?.map_or(Recalled::Nothing, Recalled::Published))
}
