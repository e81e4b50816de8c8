//! What defines a target, apart from its documents.

use bson::Document;

use super::indexes;
use crate::{
    catalog::{self, CollectionInfo, CollectionKind},
    cluster::{Cluster, Sharding},
    connection::{Connection, Deployment, number},
    error::DbResult,
};

pub struct TargetDefinition {
    pub collection: CollectionInfo,
    /// All but the one on `_id`, which every collection has.
    pub indexes: Vec<Document>,
    pub sharding: TargetSharding,
}

pub enum TargetSharding {
    Unsharded,
    /// Unsharded, but put on a shard of its own by `moveCollection`.
    Moved,
    Sharded {
        sharding: Sharding,
        has_zones: bool,
        /// Its entry in `config.collections`, which has the balancer's settings for it.
        entry: Box<Document>,
    },
    /// Sharded, by a key that the login may not read.
    Hidden,
}

/// The parts of a definition that staging was made to match.
#[derive(Default, PartialEq)]
pub struct TargetRules {
    options: Document,
    unique_indexes: Vec<Document>,
    shard_key: Option<Document>,
}

impl TargetDefinition {
    /// `None` if there is no such collection.
    pub async fn read(
        connection: &Connection,
        deployment: &Deployment,
        name: &str,
    ) -> DbResult<Option<Self>> {
        let Some(collection) = catalog::describe(connection, name).await? else { return Ok(None) };
        let mut indexes = Vec::new();
        let mut sharding = TargetSharding::Unsharded;
        if collection.kind == CollectionKind::Plain {
            indexes = catalog::indexes(connection, name).await?;
            indexes.retain(|index| !is_on_id(index));
            if *deployment == Deployment::Sharded {
                sharding = read_sharding(connection, &collection).await?;
            }
        }
        Ok(Some(Self { collection, indexes, sharding }))
    }

    pub fn unique_indexes(&self) -> Vec<Document> {
        self.indexes.iter().filter(|index| indexes::is_unique(index)).cloned().collect()
    }

    /// Those that can serve as the index of its shard key.
    pub fn shard_key_indexes(&self) -> Vec<Document> {
        let Some(key) = self.shard_key() else { return Vec::new() };
        self.indexes.iter().filter(|index| indexes::starts_with(index, key)).cloned().collect()
    }

    /// Those of `wanted` that it does not have yet.
    pub fn lacking(&self, wanted: &[Document]) -> Vec<Document> {
        let has =
            |index: &Document| self.indexes.iter().any(|it| it.get("name") == index.get("name"));
        wanted.iter().filter(|index| !has(index) && !is_on_id(index)).cloned().collect()
    }

    /// The fields of the shard key other than `_id`.
    pub fn routing_fields(&self) -> Vec<String> {
        let Some(key) = self.shard_key() else { return Vec::new() };
        key.keys().filter(|field| *field != "_id").cloned().collect()
    }

    /// The validator, unless it is turned off or only warns.
    pub fn enforced_validator(&self) -> Option<&Document> {
        let options = &self.collection.options;
        let is_lax = matches!(options.get_str("validationLevel"), Ok("off"))
            || matches!(options.get_str("validationAction"), Ok("warn"));
        if is_lax { None } else { options.get_document("validator").ok() }
    }

    /// Whether a document that fails the validator already may be changed freely.
    pub fn exempts_invalid_documents(&self) -> bool {
        matches!(self.collection.options.get_str("validationLevel"), Ok("moderate"))
    }

    pub fn rules(&self) -> TargetRules {
        TargetRules {
            options: self.collection.options.clone(),
            unique_indexes: self.unique_indexes(),
            shard_key: self.shard_key().cloned(),
        }
    }

    pub fn obstacle_to_replacing(&self) -> Option<&'static str> {
        match self.sharding {
            TargetSharding::Hidden => Some(
                "it is sharded, and replacing it without knowing its shard key would unshard it; \
                 grant the login {role: \"read\", db: \"config\"} and the action enableSharding",
            ),
            TargetSharding::Sharded { has_zones: true, .. } => Some(
                "MongoDB cannot rename over a collection that has zones; use \
                 mongo.output.mode=merge",
            ),
            _ => None,
        }
    }

    pub fn shard_key(&self) -> Option<&Document> {
        match &self.sharding {
            TargetSharding::Sharded { sharding, .. } => Some(&sharding.key),
            TargetSharding::Unsharded | TargetSharding::Moved | TargetSharding::Hidden => None,
        }
    }
}

fn is_on_id(index: &Document) -> bool {
    let key = index.get_document("key");
    let is_ascending = |key: &Document| key.len() == 1 && number(key, "_id") == 1;
    key.is_ok_and(is_ascending) || index.contains_key("clustered")
}

async fn read_sharding(
    connection: &Connection,
    collection: &CollectionInfo,
) -> DbResult<TargetSharding> {
    let Some(cluster) = Cluster::open(connection).await? else {
        let is_sharded = catalog::is_sharded(connection, &collection.name).await?;
        return Ok(if is_sharded { TargetSharding::Hidden } else { TargetSharding::Unsharded });
    };
    let namespace = connection.namespace(&collection.name);
    let Some(entry) = cluster.entry(&namespace).await? else {
        return Ok(TargetSharding::Unsharded);
    };
    let Some(sharding) = cluster.sharding(&namespace, collection.uuid.as_ref()).await? else {
        return Ok(TargetSharding::Moved);
    };
    Ok(TargetSharding::Sharded {
        sharding,
        has_zones: cluster.has_zones(&namespace).await?,
        entry: entry.into(),
    })
}
