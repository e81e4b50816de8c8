//! Tells whether any shard has held an election.
//!
//! A primary keeps a range that has migrated for as long as a cursor of its own may need it. Its
//! successor knows nothing of those cursors, and deletes the range under them.

use bson::doc;

use crate::{
    clients::Clients,
    cluster::{Cluster, Shard},
    input::MongoInput,
    locality::{concurrently, reach_member},
    planned::Elections,
};

/// `None` unless the primary of every shard answers. That takes no login.
pub async fn latest(clients: &Clients, input: &MongoInput, cluster: &Cluster) -> Option<Elections> {
    let of_shard = async |shard: &Shard| {
        let of_member = async |address: &String| {
            let member = reach_member(clients, input, address).await.ok()?;
            member.ask(doc! {"hello": 1}).await.ok()?.get_object_id("electionId").ok()
        };
        let claims = concurrently(shard.members.iter().map(of_member).collect()).await;
        // A primary that has been cut off may not know yet that it has a successor.
        Some((shard.name.clone(), claims.into_iter().flatten().max()?))
    };
    concurrently(cluster.shards.iter().map(of_shard).collect()).await.into_iter().collect()
}
