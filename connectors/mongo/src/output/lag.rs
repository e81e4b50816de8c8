//! What slows publishing down, and the watch on replication that may be the reason to.

use std::{sync::Arc, time::Duration};

use bson::{Document, doc};
use futures_util::future::join_all;
use shardmill_common::{plan::Route, uri::MongoUri};

use crate::mongo::{
    clients::{Clients, Login},
    cluster::Cluster,
    connection::{Deployment, number},
};

/// Given how many documents are waiting, it says how many may go, and after what wait.
type Admit = dyn Fn(u64) -> (u64, Duration) + Send + Sync;

/// The default lets all go at once.
#[derive(Clone, Default)]
pub struct Brake(pub Option<Arc<Admit>>);

impl Brake {
    /// Waits until some of `wanted` may be written, and returns how many.
    pub(super) async fn admit(&self, wanted: usize) -> usize {
        let Some(ask) = &self.0 else { return wanted };
        loop {
            let (admitted, wait) = ask(wanted as u64);
            if !wait.is_zero() {
                tokio::time::sleep(wait).await;
            }
            if admitted > 0 {
                return wanted.min(admitted as usize);
            }
        }
    }
}

/// Asks members for the time of their last write, which takes no login.
pub struct LagWatch {
    clients: Clients,
    uri: MongoUri,
    /// The members of each replica set that has several.
    sets: Vec<Vec<String>>,
}

impl LagWatch {
    /// `None` if there is no secondary, or the login may not list the shards.
    pub async fn open(clients: Clients, uri: MongoUri) -> Option<Self> {
        let connection = clients.database(&uri).await.ok()?;
        let mut sets = match connection.deployment().await.ok()? {
            Deployment::Standalone => Vec::new(),
            Deployment::ReplicaSet { members } => vec![members],
            Deployment::Sharded => Cluster::open(&connection)
                .await
                .ok()??
                .shards
                .into_iter()
                .map(|it| it.members)
                .collect(),
        };
        sets.retain(|members| members.len() > 1);
        (!sets.is_empty()).then_some(Self { clients, uri, sets })
    }

    /// The secondary that is furthest behind its primary, and by how much.
    pub async fn worst(&self) -> Option<(Duration, String)> {
        join_all(self.sets.iter().map(|members| self.worst_of(members)))
            .await
            .into_iter()
            .flatten()
            .max()
    }

    async fn worst_of(&self, members: &[String]) -> Option<(Duration, String)> {
        let hello = async |address: &String| {
            let route = Route::Member { address: address.clone() };
            self.clients
                .connect(&self.uri, Login::Anonymous, &route)
                .await
                .ok()?
                .ask(doc! {"hello": 1})
                .await
                .ok()
        };
        let replies: Vec<_> =
            join_all(members.iter().map(hello)).await.into_iter().flatten().collect();
        let is = |reply: &Document, role| reply.get_bool(role).unwrap_or(false);
        let written = |reply: &Document| {
            reply.get_document("lastWrite").ok()?.get_datetime("lastWriteDate").ok().copied()
        };
        let newest = written(replies.iter().find(|reply| is(reply, "isWritablePrimary"))?)?;
        let followers = replies
            .iter()
            .filter(|reply| is(reply, "secondary") && number(reply, "secondaryDelaySecs") == 0);
        followers
            .filter_map(|it| {
                Some((
                    newest.saturating_duration_since(written(it)?),
                    it.get_str("me").ok()?.into(),
                ))
            })
            .max()
    }
}
