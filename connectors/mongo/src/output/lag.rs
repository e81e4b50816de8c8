//! Measures how far a target's secondaries are behind their primaries.

use async_trait::async_trait;
use bson::{DateTime, Document, doc};
use futures_util::future::join_all;
use shardmill_common::uri::DatabaseUri;
use shardmill_connectors::{Lag, LagProbe};

use crate::{
    clients::{Clients, Login},
    cluster::Cluster,
    connection::{Deployment, number},
    route::MongoRoute,
};

/// Asks members for the time of their last write, which takes no login.
pub struct SecondaryProbe {
    clients: Clients,
    uri: DatabaseUri,
    /// The members of each replica set that has several.
    sets: Vec<Vec<String>>,
}

impl SecondaryProbe {
    /// `None` if there is no secondary, or the login may not list the shards.
    pub async fn open(clients: &Clients, uri: &DatabaseUri) -> Option<Self> {
        let connection = clients.database(uri).await.ok()?;
        let mut sets = match connection.deployment().await.ok()? {
            Deployment::Standalone => Vec::new(),
            Deployment::ReplicaSet { members } => vec![members],
            Deployment::Sharded => {
                let cluster = Cluster::open(&connection).await.ok()??;
                cluster.shards.into_iter().map(|shard| shard.members).collect()
            }
        };
        sets.retain(|members| members.len() > 1);
        if sets.is_empty() {
            return None;
        }
        Some(Self { clients: clients.clone(), uri: uri.clone(), sets })
    }

    async fn worst_of(&self, members: &[String]) -> Option<Lag> {
        let hellos = join_all(members.iter().map(|address| self.hello(address))).await;
        let hellos: Vec<_> = hellos.into_iter().flatten().collect();
        let primary = hellos.iter().find(|hello| has_role(hello, "isWritablePrimary"))?;
        let newest = last_write(primary)?;
        hellos.iter().filter_map(|hello| lag(hello, newest)).max()
    }

    async fn hello(&self, address: &str) -> Option<Document> {
        let route = MongoRoute::Member { address: address.into() };
        let member = self.clients.connect(&self.uri, Login::Anonymous, &route).await.ok()?;
        member.ask(doc! {"hello": 1}).await.ok()
    }
}

#[async_trait]
impl LagProbe for SecondaryProbe {
    fn deployment(&self) -> &str {
        self.uri.hosts()
    }

    async fn worst(&self) -> Option<Lag> {
        let lags = join_all(self.sets.iter().map(|members| self.worst_of(members))).await;
        lags.into_iter().flatten().max()
    }
}

/// `None` unless the member is a secondary that is meant to keep up.
fn lag(hello: &Document, newest: DateTime) -> Option<Lag> {
    if !has_role(hello, "secondary") || number(hello, "secondaryDelaySecs") > 0 {
        return None;
    }
    Some(Lag {
        behind: newest.saturating_duration_since(last_write(hello)?),
        member: hello.get_str("me").ok()?.into(),
    })
}

fn has_role(hello: &Document, role: &str) -> bool {
    hello.get_bool(role).unwrap_or(false)
}

fn last_write(hello: &Document) -> Option<DateTime> {
    hello.get_document("lastWrite").ok()?.get_datetime("lastWriteDate").ok().copied()
}
