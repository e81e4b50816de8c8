//! What defines a target, apart from its documents.

use bson::{Document, doc};

use crate::mongo::{
    catalog::{self, Collection, Kind},
    cluster::{Cluster, Sharding},
    connection::{Connection, Deployment},
    error::DbResult,
};

pub struct Definition {
    pub collection: Collection,
    /// All but the one on `_id`, which every collection has.
    pub indexes: Vec<Document>,
    pub layout: Layout,
}

pub enum Layout {
    Unsharded,
    Sharded {
        sharding: Sharding,
        has_zones: bool,
    },
    /// Sharded, by a key that the login may not read.
    Hidden,
}

/// The parts of a definition that staging was made to match.
#[derive(Default, PartialEq)]
pub struct Rules {
    options: Document,
    unique_indexes: Vec<Document>,
    shard_key: Option<Document>,
}

impl Definition {
    pub async fn read(
        connection: &Connection,
        deployment: &Deployment,
        name: &str,
    ) -> DbResult<Option<Self>> {
        let Some(collection) = catalog::describe(connection, name).await? else { return Ok(None) };
        if collection.kind != Kind::Plain {
            return Ok(Some(Self { collection, indexes: Vec::new(), layout: Layout::Unsharded }));
        }
        let mut indexes = catalog::indexes(connection, name).await?;
        indexes.retain(|index| {
            index.get_str("name").ok() != Some("_id_") && !index.contains_key("clustered")
        });
        let layout = match deployment {
            Deployment::Sharded => layout(connection, &collection).await?,
            _ => Layout::Unsharded,
        };
        Ok(Some(Self { collection, indexes, layout }))
    }

    pub fn unique_indexes(&self) -> impl Iterator<Item = &Document> {
        self.indexes.iter().filter(|index| index.get_bool("unique").unwrap_or(false))
    }

    pub fn shard_key(&self) -> Option<&Document> {
        if let Layout::Sharded { sharding, .. } = &self.layout { Some(&sharding.key) } else { None }
    }

    /// The fields of the shard key other than `_id`.
    pub fn routing_fields(&self) -> Vec<String> {
        self.shard_key()
            .into_iter()
            .flat_map(Document::keys)
            .filter(|field| *field != "_id")
            .cloned()
            .collect()
    }

    pub fn rules(&self) -> Rules {
        Rules {
            options: self.collection.options.clone(),
            unique_indexes: self.unique_indexes().cloned().collect(),
            shard_key: self.shard_key().cloned(),
        }
    }

    pub fn obstacle_to_replacing(&self) -> Option<&'static str> {
        match self.layout {
            Layout::Hidden => Some(
                "it is sharded, and replacing it without knowing its shard key would unshard it; \
                 grant the login {role: \"read\", db: \"config\"} and the action enableSharding",
            ),
            Layout::Sharded { has_zones: true, .. } => Some(
                "MongoDB cannot rename over a collection that has zones; use mongo.output.mode=merge",
            ),
            _ => None,
        }
    }
}

async fn layout(connection: &Connection, collection: &Collection) -> DbResult<Layout> {
    let Some(cluster) = Cluster::open(connection).await? else {
        let statistics = connection.ask(doc! {"collStats": &collection.name}).await?;
        return Ok(if statistics.get_bool("sharded")? {
            Layout::Hidden
        } else {
            Layout::Unsharded
        });
    };
    let namespace = connection.namespace(&collection.name);
    Ok(match cluster.sharding(&namespace, collection.uuid.as_ref()).await? {
        Some(sharding) => {
            Layout::Sharded { sharding, has_zones: cluster.has_zones(&namespace).await? }
        }
        None => Layout::Unsharded,
    })
}
