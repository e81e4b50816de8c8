//! Finds the hosts on which each shard's splits can be read without crossing the network.

mod members;
mod probe;

use std::collections::BTreeSet;

use members::Member;
use shardmill_common::{
    Result,
    host::Host,
    job::MongoInput,
    plan::{Location, MongoSource, Place, Route, Router},
};

use super::{
    clients::Clients,
    cluster::{Cluster, Shard},
    connection::{Connection, Deployment},
};

pub struct Survey<'a> {
    pub clients: &'a Clients,
    pub input: &'a MongoInput,
    pub connection: &'a Connection,
    pub source: &'a MongoSource,
}

#[derive(Default)]
pub struct Located {
    pub locations: Vec<Location>,
    pub location_of_split: Vec<usize>,
    pub routers: Vec<Router>,
    pub warnings: Vec<String>,
}

impl Survey<'_> {
    /// `shard_of_split` has `None` for a split that is spread over several shards.
    pub async fn locate(
        &self,
        deployment: &Deployment,
        cluster: Option<&Cluster>,
        shard_of_split: &[Option<&str>],
        direct: bool,
    ) -> Result<Located> {
        let mut located =
            Located { location_of_split: vec![0; shard_of_split.len()], ..Located::default() };
        if *deployment != Deployment::Sharded {
            located.locations.push(self.without_mongos(deployment).await);
            return Ok(located);
        }
        (located.routers, located.warnings) = self.listed_routers().await;
        let Some(cluster) = cluster else {
            located.locations.push(Location::nowhere("the login may not read the config database"));
            located.warnings.push(
                "no split is read locally, because the chunks cannot be listed; \
                 grant the login {role: \"read\", db: \"config\"}, or name one that has it in mongo.auth.uri"
                    .into(),
            );
            return Ok(located);
        };

        let names: Vec<_> =
            shard_of_split.iter().copied().collect::<BTreeSet<_>>().into_iter().collect();
        located.location_of_split =
            shard_of_split.iter().map(|name| names.partition_point(|other| other < name)).collect();
        if self.input.routers.is_empty() {
            let members: Vec<_> = cluster.shards.iter().flat_map(|shard| &shard.members).collect();
            located.routers =
                self.discover_routers(&cluster.known_routers().await?, &members).await;
        }
        let shards = names
            .iter()
            .map(|name| cluster.shards.iter().find(|shard| Some(&*shard.name) == *name))
            .collect();
        let routers = &located.routers;
        let locate = |shard: Option<_>| async move {
            match shard {
                Some(shard) => self.on_shard(shard, routers, direct).await,
                None => (Location::nowhere("each split is spread over several shards"), Vec::new()),
            }
        };
        for (location, warnings) in probe::each(shards, locate).await {
            located.locations.push(location);
            located.warnings.extend(warnings);
        }
        Ok(located)
    }

    /// A standalone or a replica set, whose members a worker can connect to itself.
    async fn without_mongos(&self, deployment: &Deployment) -> Location {
        let places = match deployment {
            Deployment::ReplicaSet { members } if !self.connection.is_direct => {
                self.at_members(&self.members(members).await, |address| Route::Member { address })
                    .await
            }
            _ => vec![Place { host: self.connection.host().await, route: Route::Uri }],
        };
        location(None, places, Route::Uri, NO_MEMBER.into())
    }

    async fn at_members(&self, members: &[Member], route: impl Fn(String) -> Route) -> Vec<Place> {
        let mut places = Vec::new();
        for member in members::eligible(members, &self.connection.read_preference) {
            places.push(Place {
                host: Host::of_address(&member.address).await,
                route: route(member.address.clone()),
            });
        }
        places
    }

    async fn on_shard(
        &self,
        shard: &Shard,
        routers: &[Router],
        direct: bool,
    ) -> (Location, Vec<String>) {
        let members = self.members(&shard.members).await;
        let mut warnings = Vec::new();
        if direct {
            let remote = Route::Shard {
                replica_set: shard.replica_set.clone(),
                addresses: shard.members.clone(),
            };
            match self.check_direct(&remote).await {
                Ok(()) => {
                    let route = |address| Route::Shard { replica_set: None, addresses: vec![address] };
                    let places = self.at_members(&members, route).await;
                    return (location(Some(shard), places, remote, NO_MEMBER.into()), warnings);
                }
                Err(failure) => warnings.push(format!(
                    "{} is read through mongos, because a direct read failed: {failure}; \
                     with auth on, direct reads need a user of the shard itself, named in shardmill.direct.auth.uri, \
                     with the roles read and directShardOperations",
                    shard.name
                )),
            }
        }

        let preference = &self.connection.read_preference;
        let (mut places, mut obstacles) = (Vec::new(), Vec::new());
        for member in members::eligible(&members, preference) {
            let host = Host::of_address(&member.address).await;
            let Some(router) = routers.iter().find(|router| router.host.is(&host)) else {
                obstacles.push(format!(
                    "no mongos is known on {}; start one, or list it in mongo.input.mongos_hosts",
                    host.name
                ));
                continue;
            };
            let Some(pin) = members::pin(member, &members, preference) else {
                let advice = format!(
                    "mongos cannot be made to read from {}: add tags: {{\"member\": \"{}\"}} to it in the configuration of {}",
                    member.address, member.address, shard.name
                );
                obstacles.push(advice.clone());
                warnings.push(advice);
                continue;
            };
            let pin =
                (pin != *preference).then(|| bson::serialize_to_document(&pin).ok()).flatten();
            places.push(Place {
                host,
                route: Route::Router { address: router.address.clone(), pin },
            });
        }
        // Through the shard's own mongos, a remote read crosses the network once rather than twice.
        let remote = places.first().map_or(Route::Uri, |place| place.route.clone());
        let obstacle = if obstacles.is_empty() { NO_MEMBER.into() } else { obstacles.join("; ") };
        (location(Some(shard), places, remote, obstacle), warnings)
    }
}

const NO_MEMBER: &str = "no member that fits the read preference answered the coordinator";

fn location(
    shard: Option<&Shard>,
    places: Vec<Place>,
    remote: Route,
    obstacle: String,
) -> Location {
    Location {
        input: 0,
        shard: shard.map(|shard| shard.name.clone()),
        obstacle: places.is_empty().then_some(obstacle),
        places,
        remote,
    }
}
