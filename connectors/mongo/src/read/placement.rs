//! Decides whether a migration can have taken documents from a read.
//!
//! Documents that are not changed leave a shard in only one way: their chunk moves, and the donor
//! deletes its copy. `docs/reading.md` has the argument for each kind of read.

use super::portion::Portion;
use crate::{
    catalog,
    clients::Clients,
    cluster::Cluster,
    elections,
    error::DbResult,
    input::MongoInput,
    planned::{CollectionScan, PlannedCollection},
    route::MongoRoute,
};

/// What has become of a portion's documents since planning.
#[derive(Clone, Copy, PartialEq)]
pub enum Movement {
    /// They have not left their shards.
    None,
    /// Some have moved, but no primary has changed. Each primary has kept what its cursors need.
    UnderSamePrimaries,
    /// Some have moved, and may have been deleted under a cursor.
    Unprotected,
    /// The login may not read the config database.
    Unknown,
}

impl Movement {
    /// Whether a live cursor that mongos opened on primaries has had, or will have, all of them.
    pub fn spares_live_cursors(self) -> bool {
        matches!(self, Self::None | Self::UnderSamePrimaries)
    }
}

pub struct PlacementCheck<'a> {
    pub clients: &'a Clients,
    pub input: &'a MongoInput,
    pub planned: &'a PlannedCollection,
    pub route: &'a MongoRoute,
    pub portion: &'a Portion,
}

impl PlacementCheck<'_> {
    pub async fn movement(&self) -> DbResult<Movement> {
        let Self { clients, input, planned, .. } = *self;
        if !planned.behind_mongos {
            return Ok(Movement::None);
        }
        if !planned.sharded {
            // A cursor that was opened before its collection was sharded has no protection at all.
            let mongos = clients.for_reading_by(input, self.route_to_mongos()).await?;
            if catalog::is_sharded(&mongos, &planned.stored_in).await? {
                return Ok(Movement::Unprotected);
            }
            if !planned.reads_others {
                return Ok(Movement::None);
            }
        }

        let Some(cluster) = self.cluster().await? else { return Ok(Movement::Unknown) };
        if !planned.reads_others && self.chunks_stayed(&cluster).await? {
            return Ok(Movement::None);
        }
        let has_same_primaries = planned.elections.is_some()
            && planned.elections == elections::latest(clients, input, &cluster).await;
        Ok(if has_same_primaries { Movement::UnderSamePrimaries } else { Movement::Unprotected })
    }

    /// `None` if the config database may not be read.
    pub async fn cluster(&self) -> DbResult<Option<Cluster>> {
        let Some(login) = self.planned.config_login else { return Ok(None) };
        Cluster::open_as(self.clients, self.input, login, self.route_to_mongos()).await
    }

    fn route_to_mongos(&self) -> &MongoRoute {
        if self.route.is_direct() { &MongoRoute::Uri } else { self.route }
    }

    /// It asks about as few chunks as the plan allows.
    async fn chunks_stayed(&self, cluster: &Cluster) -> DbResult<bool> {
        let PlannedCollection { stored_in, placement, newest_version, .. } = self.planned;
        let namespace = format!("{}.{stored_in}", self.input.uri.database);
        match (self.portion, placement) {
            (Portion::Scan(CollectionScan { shard_version: Some(version), .. }), _) => {
                return cluster.shard_stayed(&namespace, version).await;
            }
            (Portion::Splits(splits), Some(placement))
                if splits.iter().all(|split| !split.chunks.is_empty()) =>
            {
                let mut chunks: Vec<_> = splits.iter().flat_map(|split| &split.chunks).collect();
                chunks.dedup();
                return cluster.chunks_stayed(&namespace, placement, &chunks).await;
            }
            _ => {}
        }
        match newest_version {
            Some(newest) => cluster.all_stayed(&namespace, newest).await,
            None => Ok(false),
        }
    }
}
