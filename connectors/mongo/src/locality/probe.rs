//! Asks servers what they are: which addresses have a mongos of this cluster, and which role each member has.

use std::{collections::BTreeSet, time::Duration};

use bson::doc;
use futures_util::{StreamExt, stream};
use shardmill_common::{
    Failure, Result,
    host::{Host, split_address},
    plan::{Route, Router},
};

use super::{Survey, members::Member};
use crate::mongo::{
    catalog,
    clients::Login,
    connection::{Connection, Deployment},
};

/// A firewall drops packets rather than refusing them, and planning should not wait long on that.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const AT_ONCE: usize = 64;
/// Containers that come and go can leave many ports in `config.mongos`.
const MAX_PORTS: usize = 8;

pub async fn each<T, F: Future>(items: Vec<T>, probe: impl FnMut(T) -> F) -> Vec<F::Output> {
    let probes: Vec<F> = items.into_iter().map(probe).collect();
    stream::iter(probes).buffered(AT_ONCE).collect().await
}

impl Survey<'_> {
    /// The routers that the user listed, and a warning for each that is of no use.
    pub(super) async fn listed_routers(&self) -> (Vec<Router>, Vec<String>) {
        let (mut routers, mut warnings) = (Vec::new(), Vec::new());
        for probed in each(self.input.routers.clone(), |address| self.router(address)).await {
            match probed {
                Ok(router) => routers.push(router),
                Err(failure) => warnings
                    .push(format!("a router of mongo.input.mongos_hosts is not used: {failure}")),
            }
        }
        (routers, warnings)
    }

    /// Tries the URI's hosts, and the ports of those and of the `known` routers on each shard's host.
    /// `config.mongos` gives each router's own host name, which need not be one that others can reach.
    pub(super) async fn discover_routers(
        &self,
        known: &[String],
        shard_members: &[&String],
    ) -> Vec<Router> {
        let seeds = &self.connection.seeds;
        let mut ports = BTreeSet::new();
        let all_ports = seeds.iter().chain(known).filter_map(|address| split_address(address).1);
        let ports: Vec<_> = all_ports.filter(|port| ports.insert(*port)).take(MAX_PORTS).collect();
        let beside_shards = shard_members
            .iter()
            .flat_map(|member| {
                ports.iter().map(|port| format!("{}:{port}", split_address(member).0))
            })
            .filter(|address| !shard_members.contains(&address));
        let mut seen = BTreeSet::new();
        let candidates = seeds
            .iter()
            .cloned()
            .chain(beside_shards)
            .filter(|address| seen.insert(address.clone()));
        each(candidates.collect(), |address| self.router(address))
            .await
            .into_iter()
            .flatten()
            .collect()
    }

    async fn router(&self, address: String) -> Result<Router> {
        let route = Route::Router { address: address.clone(), pin: None };
        let connection =
            self.reach(&address, Login::for_reading(self.input, &route), &route).await?;
        if connection.deployment().await? != Deployment::Sharded {
            return Err(Failure::refused(format!("{address} is not a mongos")));
        }
        let stored = catalog::describe(&connection, &self.source.stored_in).await?;
        if stored.and_then(|stored| stored.uuid) != self.source.uuid {
            return Err(Failure::refused(format!("{address} belongs to another cluster")));
        }
        Ok(Router { host: Host::of_address(&address).await, address })
    }

    /// The members that answer and can serve reads.
    pub(super) async fn members(&self, addresses: &[String]) -> Vec<Member> {
        if let [only] = addresses {
            return vec![Member { address: only.clone(), is_primary: true, ..Member::default() }];
        }
        let member = |address: String| async move {
            let route = Route::Member { address: address.clone() };
            let connection = self.reach(&address, Login::Anonymous, &route).await.ok()?;
            Member::from_hello(&address, &connection.ask(doc! {"hello": 1}).await.ok()?)
        };
        each(addresses.to_vec(), member).await.into_iter().flatten().collect()
    }

    /// Whether the login for direct reads may read the input by `route`.
    pub(super) async fn check_direct(&self, route: &Route) -> Result<()> {
        let connection = self
            .clients
            .connect(&self.input.uri, Login::for_reading(self.input, route), route)
            .await?;
        connection
            .ask(doc! {"find": &self.input.uri.collection, "batchSize": 0, "singleBatch": true})
            .await?;
        Ok(())
    }

    /// Connects if anything listens there. The driver alone would keep trying until its timeout.
    async fn reach(&self, address: &str, login: Login<'_>, route: &Route) -> Result<Connection> {
        match tokio::time::timeout(CONNECT_TIMEOUT, tokio::net::TcpStream::connect(address)).await {
            Ok(Ok(_)) => self.clients.connect(&self.input.uri, login, route).await,
            Ok(Err(error)) => Err(Failure::unavailable(format!("cannot reach {address}: {error}"))),
            Err(_) => Err(Failure::unavailable(format!("{address} does not answer"))),
        }
    }
}
