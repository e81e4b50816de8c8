//! Finds the hosts on which each shard's splits can be read without crossing the network.

mod members;
mod probe;

use members::SetMember;
pub use probe::{Prober, concurrently, reach_member};
use shardmill_common::{Result, host::Host, plan::Location};

use crate::{
    cluster::{Cluster, Shard},
    connection::Deployment,
    route::{self, LocalRoute, MongoRoute, Mongos},
};

const NO_MEMBER: &str = "no member that fits the read preference answered the coordinator";

/// Where some splits are stored, and how they are reached: a location, in MongoDB's terms.
pub struct Site {
    pub shard: Option<String>,
    pub local: Vec<LocalRoute>,
    /// How any other host reads it.
    pub remote: MongoRoute,
    /// Why `local` is empty, if it is.
    obstacle: String,
    warnings: Vec<String>,
}

#[derive(Default)]
pub struct Topology {
    pub sites: Vec<Site>,
    pub routers: Vec<Mongos>,
    pub warnings: Vec<String>,
}

impl Site {
    fn new(shard: Option<&Shard>, local: Vec<LocalRoute>, remote: MongoRoute) -> Self {
        let shard = shard.map(|shard| shard.name.clone());
        Self { shard, local, remote, obstacle: NO_MEMBER.into(), warnings: Vec::new() }
    }

    fn nowhere(obstacle: &str) -> Self {
        Self { obstacle: obstacle.into(), ..Self::new(None, Vec::new(), MongoRoute::Uri) }
    }

    pub fn to_location(&self, routers: &[Mongos]) -> Result<Location> {
        Ok(Location {
            name: self.shard.clone(),
            hosts: self.local.iter().map(|local| local.host.clone()).collect(),
            obstacle: self.local.is_empty().then(|| self.obstacle.clone()),
            routes: route::read_routes(&self.local, &self.remote, routers)?,
            ..Location::default()
        })
    }
}

/// The one site of a standalone or a replica set, whose members a worker can connect to itself.
pub async fn without_mongos(prober: &Prober<'_>, deployment: &Deployment) -> Topology {
    let local = match deployment {
        Deployment::ReplicaSet { members } if !prober.connection.is_direct => {
            let members = prober.members(members).await;
            at_members(prober, &members, |address| MongoRoute::Member { address }).await
        }
        _ => vec![LocalRoute { host: prober.connection.host().await, route: MongoRoute::Uri }],
    };
    Topology { sites: vec![Site::new(None, local, MongoRoute::Uri)], ..Topology::default() }
}

/// The one site of a sharded cluster whose `config` database cannot be read.
pub async fn without_config(prober: &Prober<'_>) -> Topology {
    let mut topology = with_listed_routers(prober).await;
    topology.sites.push(Site::nowhere("the login may not read the config database"));
    topology.warnings.push(
        "no split is read locally, because the chunks cannot be listed; grant the login {role: \
         \"read\", db: \"config\"}, or name one that has it in mongo.auth.uri"
            .into(),
    );
    topology
}

/// A site for each of `shards`, where `None` stands for splits that are spread over several.
pub async fn of_shards(
    prober: &Prober<'_>,
    cluster: &Cluster,
    shards: &[Option<&str>],
    is_direct: bool,
) -> Result<Topology> {
    let mut topology = with_listed_routers(prober).await;
    if prober.input.routers.is_empty() {
        let members: Vec<_> = cluster.shards.iter().flat_map(|it| it.members.clone()).collect();
        let known = cluster.known_routers().await?;
        let candidates = probe::likely_routers(&prober.connection.seeds, &known, &members);
        topology.routers = prober.routers(&candidates).await.into_iter().flatten().collect();
    }

    let mut probes = Vec::new();
    for name in shards {
        let shard = cluster.shards.iter().find(|shard| Some(shard.name.as_str()) == *name);
        probes.push(site_of(prober, shard, &topology.routers, is_direct));
    }
    topology.sites = concurrently(probes).await;
    for site in &mut topology.sites {
        topology.warnings.append(&mut site.warnings);
    }
    Ok(topology)
}

/// The routers that the user listed, and a warning for each that is of no use.
async fn with_listed_routers(prober: &Prober<'_>) -> Topology {
    let mut topology = Topology::default();
    for probed in prober.routers(&prober.input.routers).await {
        match probed {
            Ok(router) => topology.routers.push(router),
            Err(failure) => topology
                .warnings
                .push(format!("a router of mongo.input.mongos_hosts is not used: {failure}")),
        }
    }
    topology
}

async fn site_of(
    prober: &Prober<'_>,
    shard: Option<&Shard>,
    routers: &[Mongos],
    is_direct: bool,
) -> Site {
    let Some(shard) = shard else {
        return Site::nowhere("each split is spread over several shards");
    };
    let members = prober.members(&shard.members).await;
    if !is_direct {
        return through_mongos(prober, shard, &members, routers).await;
    }
    match bypassing_mongos(prober, shard, &members).await {
        Ok(site) => site,
        Err(failure) => {
            let warning = format!(
                "{} is read through mongos, because a direct read failed: {failure}; with auth \
                 on, direct reads need a user of the shard itself, named in \
                 shardmill.direct.auth.uri, with the roles read and directShardOperations",
                shard.name
            );
            let mut site = through_mongos(prober, shard, &members, routers).await;
            site.warnings.insert(0, warning);
            site
        }
    }
}

async fn bypassing_mongos(
    prober: &Prober<'_>,
    shard: &Shard,
    members: &[SetMember],
) -> Result<Site> {
    let remote = MongoRoute::Shard {
        replica_set: shard.replica_set.clone(),
        addresses: shard.members.clone(),
    };
    prober.check_direct(&remote).await?;
    let to_member = |address| MongoRoute::Shard { replica_set: None, addresses: vec![address] };
    Ok(Site::new(Some(shard), at_members(prober, members, to_member).await, remote))
}

async fn through_mongos(
    prober: &Prober<'_>,
    shard: &Shard,
    members: &[SetMember],
    routers: &[Mongos],
) -> Site {
    let preference = &prober.connection.read_preference;
    let mut site = Site::new(Some(shard), Vec::new(), MongoRoute::Uri);
    let mut obstacles = Vec::new();
    for member in members::eligible(members, preference) {
        let host = Host::of_address(&member.address).await;
        let Some(router) = routers.iter().find(|router| router.host.is(&host)) else {
            obstacles.push(format!(
                "no mongos is known on {}; start one, or list it in mongo.input.mongos_hosts",
                host.name
            ));
            continue;
        };
        let Some(pin) = members::pin(member, members, preference) else {
            let address = &member.address;
            let advice = format!(
                "mongos cannot be made to read from {address}: add tags: {{\"member\": \
                 \"{address}\"}} to it in the configuration of {}",
                shard.name
            );
            obstacles.push(advice.clone());
            site.warnings.push(advice);
            continue;
        };
        let pin = if pin == *preference { None } else { bson::serialize_to_document(&pin).ok() };
        let route = MongoRoute::Mongos { address: router.address.clone(), pin };
        site.local.push(LocalRoute { host, route });
    }
    // Through the shard's own mongos, a remote read crosses the network once rather than twice.
    if let Some(local) = site.local.first() {
        site.remote = local.route.clone();
    }
    if !obstacles.is_empty() {
        site.obstacle = obstacles.join("; ");
    }
    site
}

/// A route on the host of each member that the read preference allows.
async fn at_members(
    prober: &Prober<'_>,
    members: &[SetMember],
    route_to: fn(String) -> MongoRoute,
) -> Vec<LocalRoute> {
    let mut local = Vec::new();
    for member in members::eligible(members, &prober.connection.read_preference) {
        let host = Host::of_address(&member.address).await;
        local.push(LocalRoute { host, route: route_to(member.address.clone()) });
    }
    local
}
