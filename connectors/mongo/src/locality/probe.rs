//! Asks servers what they are: which addresses have a mongos of this cluster, and which role each
//! member has.

use std::time::Duration;

use bson::doc;
use futures_util::{StreamExt, stream};
use shardmill_common::{
    Failure, Result,
    host::{Host, split_address},
};
use tokio::{net::TcpStream, time::timeout};

use super::members::SetMember;
use crate::{
    catalog::{self, CollectionInfo},
    clients::{Clients, Login},
    connection::{Connection, Deployment},
    input::MongoInput,
    route::{MongoRoute, Mongos},
};

/// A firewall drops packets rather than refusing them, and planning should not wait long on that.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const PROBES_AT_ONCE: usize = 64;
/// Containers that come and go can leave many ports in `config.mongos`.
const MAX_PORTS: usize = 8;

pub struct Prober<'a> {
    pub clients: &'a Clients,
    pub input: &'a MongoInput,
    /// To the hosts of the input's URI.
    pub connection: &'a Connection,
    /// The collection that stores the input, by whose UUID the cluster is known.
    pub stored: &'a CollectionInfo,
}

/// Runs probes side by side, and gives their results in order.
pub async fn concurrently<F: Future>(probes: Vec<F>) -> Vec<F::Output> {
    stream::iter(probes).buffered(PROBES_AT_ONCE).collect().await
}

impl Prober<'_> {
    /// For each address, its mongos or why it is of no use.
    pub(super) async fn routers(&self, addresses: &[String]) -> Vec<Result<Mongos>> {
        concurrently(addresses.iter().map(|address| self.router(address)).collect()).await
    }

    async fn router(&self, address: &str) -> Result<Mongos> {
        let route = MongoRoute::Mongos { address: address.into(), pin: None };
        let login = Login::for_reading(self.input, &route);
        let connection = reach(self.clients, self.input, address, login, &route).await?;
        if connection.deployment().await? != Deployment::Sharded {
            return Err(Failure::refused(format!("{address} is not a mongos")));
        }
        let stored = catalog::describe(&connection, &self.stored.name).await?;
        if stored.and_then(|stored| stored.uuid) != self.stored.uuid {
            return Err(Failure::refused(format!("{address} belongs to another cluster")));
        }
        Ok(Mongos { host: Host::of_address(address).await, address: address.into() })
    }

    /// The members that answer and can serve reads.
    pub(super) async fn members(&self, addresses: &[String]) -> Vec<SetMember> {
        if let [only] = addresses {
            return vec![SetMember {
                address: only.clone(),
                is_primary: true,
                ..Default::default()
            }];
        }
        let probes = addresses.iter().map(|address| self.member(address)).collect();
        concurrently(probes).await.into_iter().flatten().collect()
    }

    async fn member(&self, address: &str) -> Option<SetMember> {
        let connection = reach_member(self.clients, self.input, address).await.ok()?;
        SetMember::from_hello(address, &connection.ask(doc! {"hello": 1}).await.ok()?)
    }

    /// Fails unless the login for direct reads may read the input by `route`.
    pub(super) async fn check_direct(&self, route: &MongoRoute) -> Result<()> {
        let connection = self.clients.for_reading_by(self.input, route).await?;
        let find = doc! {"find": &self.input.uri.collection, "batchSize": 0, "singleBatch": true};
        connection.ask(find).await?;
        Ok(())
    }
}

/// A connection to one member of a replica set, with no login.
pub async fn reach_member(
    clients: &Clients,
    input: &MongoInput,
    address: &str,
) -> Result<Connection> {
    let route = MongoRoute::Member { address: address.into() };
    reach(clients, input, address, Login::Anonymous, &route).await
}

/// Connects if anything listens there. The driver alone would keep trying until its timeout.
async fn reach(
    clients: &Clients,
    input: &MongoInput,
    address: &str,
    login: Login<'_>,
    route: &MongoRoute,
) -> Result<Connection> {
    match timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await {
        Ok(Ok(_)) => clients.connect(&input.uri, login, route).await,
        Ok(Err(error)) => Err(Failure::unavailable(format!("cannot reach {address}: {error}"))),
        Err(_) => Err(Failure::unavailable(format!("{address} does not answer"))),
    }
}

/// Where to look for a mongos: at the URI's `seeds`, and on each shard's host at the ports of those
/// and of the `known` routers.
///
/// `config.mongos` gives each router's own host name, which need not be one that others can reach.
pub fn likely_routers(seeds: &[String], known: &[String], shard_members: &[String]) -> Vec<String> {
    let mut ports = Vec::new();
    for port in seeds.iter().chain(known).filter_map(|address| split_address(address).1) {
        if ports.len() < MAX_PORTS && !ports.contains(&port) {
            ports.push(port);
        }
    }
    let mut candidates = seeds.to_vec();
    for member in shard_members {
        for port in &ports {
            let address = format!("{}:{port}", split_address(member).0);
            if !shard_members.contains(&address) && !candidates.contains(&address) {
                candidates.push(address);
            }
        }
    }
    candidates
}
