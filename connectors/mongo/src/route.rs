//! The ways to reach a deployment, and the order in which workers try them.

use bson::Document;
use serde::{Deserialize, Serialize};
use shardmill_common::{
    Failure, Result, Spec,
    failure::SaferRoute,
    host::Host,
    plan::{PreferredRoute, Route, Routes},
};

/// Which server to connect to.
///
/// Coordinators store it with their plans, so a later release must still read this form.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum MongoRoute {
    /// The hosts of the job's URI.
    Uri,
    /// One mongos, with a `$readPreference` that leads it to the shard member beside it.
    Mongos { address: String, pin: Option<Document> },
    /// One member of a replica set that is not a shard.
    Member { address: String },
    /// A shard, bypassing mongos: through its replica set, or else at its one address.
    Shard { replica_set: Option<String>, addresses: Vec<String> },
    /// The hosts of the job's URI, reading from primaries whatever its read preference.
    Primary,
}

/// A mongos that was found to answer. It is stored, as [`MongoRoute`] is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mongos {
    pub host: Host,
    pub address: String,
}

/// How the workers of one host read what is stored there.
#[derive(Clone, Debug)]
pub struct LocalRoute {
    pub host: Host,
    pub route: MongoRoute,
}

/// A spec must be a document, which a variant without fields is not.
#[derive(Serialize, Deserialize)]
struct RouteSpec {
    route: MongoRoute,
}

impl MongoRoute {
    pub fn decode(route: &Route) -> Result<Self> {
        match route {
            Route::Default => Ok(Self::Uri),
            Route::Chosen { spec, .. } => Ok(spec.decode::<RouteSpec>()?.route),
        }
    }

    pub fn encode(&self) -> Result<Route> {
        let gateway = match self {
            Self::Uri => return Ok(Route::Default),
            Self::Mongos { address, .. } => Some(address.clone()),
            Self::Member { .. } | Self::Shard { .. } | Self::Primary => None,
        };
        Ok(Route::Chosen { gateway, spec: Spec::new(&RouteSpec { route: self.clone() })? })
    }

    /// Whether it bypasses mongos, and with it the protection from orphans and migrations.
    pub fn is_direct(&self) -> bool {
        matches!(self, Self::Shard { .. })
    }

    /// The failure of a read by this route that cannot be shown to be complete.
    pub(crate) fn inexact(&self, message: &str) -> Failure {
        match self {
            Self::Shard { .. } => Self::Uri.redoes(message, "through mongos"),
            Self::Uri | Self::Mongos { .. } | Self::Member { .. } => {
                Self::Primary.redoes(message, "from primaries")
            }
            Self::Primary => Failure::inexact(message, None),
        }
    }

    /// The same, for a live read through mongos. The URI's routers can stand in for one that fails.
    pub(crate) fn inexact_without_snapshots(&self, message: &str) -> Failure {
        let route = if *self == Self::Primary { self } else { &Self::Uri };
        route.redoes(message, "at a snapshot")
    }

    fn redoes(&self, message: &str, description: &str) -> Failure {
        match self.encode() {
            Ok(route) => {
                let safer = SaferRoute { route, description: description.into() };
                Failure::inexact(message, Some(safer))
            }
            Err(failure) => failure,
        }
    }
}

impl Mongos {
    fn route(&self) -> Result<Route> {
        MongoRoute::Mongos { address: self.address.clone(), pin: None }.encode()
    }
}

/// The routes to a location.
///
/// A worker takes its own host's `local` route, if there is one. Any other worker takes the mongos
/// beside it, unless the read is direct, and otherwise `remote`.
pub fn read_routes(
    local: &[LocalRoute],
    remote: &MongoRoute,
    routers: &[Mongos],
) -> Result<Routes> {
    let through_mongos = write_routes(routers)?;
    let mut preferred = Vec::new();
    for LocalRoute { host, route } in local {
        preferred.push(PreferredRoute { host: Some(host.clone()), route: route.encode()? });
    }
    if !remote.is_direct() {
        preferred.extend(through_mongos.preferred);
    }
    if *remote != MongoRoute::Uri {
        preferred.push(PreferredRoute { host: None, route: remote.encode()? });
    }
    Ok(Routes { preferred, spares: through_mongos.spares })
}

/// The routes to a cluster as a whole: the mongos beside the worker, the URI, and any other mongos.
pub fn write_routes(routers: &[Mongos]) -> Result<Routes> {
    let mut routes = Routes::default();
    for mongos in routers {
        let route = mongos.route()?;
        routes.spares.push(route.clone());
        routes.preferred.push(PreferredRoute { host: Some(mongos.host.clone()), route });
    }
    Ok(routes)
}

#[cfg(test)]
mod tests {
    use bson::doc;

    use super::*;

    fn through(host: &str, pin: Option<Document>) -> MongoRoute {
        MongoRoute::Mongos { address: format!("{host}:27017"), pin }
    }

    /// The usual routes from the hosts `shard`, `other` and `bare`, of which the last has no
    /// mongos.
    fn usual_routes(local: &MongoRoute, remote: &MongoRoute) -> [MongoRoute; 3] {
        let mongos = |host| Mongos { host: Host::named(host), address: format!("{host}:27017") };
        let local = LocalRoute { host: Host::named("shard"), route: local.clone() };
        let routes = read_routes(&[local], remote, &["shard", "other"].map(mongos)).unwrap();
        ["shard", "other", "bare"]
            .map(|host| MongoRoute::decode(&routes.usual_for(&Host::named(host))).unwrap())
    }

    #[test]
    fn a_remote_worker_uses_the_mongos_beside_it() {
        let pinned = through("shard", Some(doc! {"mode": "primary"}));
        let expected = [pinned.clone(), through("other", None), pinned.clone()];
        assert_eq!(usual_routes(&pinned, &pinned), expected);
    }

    #[test]
    fn a_direct_read_uses_no_mongos() {
        let addresses = vec!["shard:27018".to_owned()];
        let member = MongoRoute::Shard { replica_set: None, addresses: addresses.clone() };
        let set = MongoRoute::Shard { replica_set: Some("set".into()), addresses };
        assert_eq!(usual_routes(&member, &set), [member, set.clone(), set]);
    }

    #[test]
    fn a_route_without_fields_survives_encoding() {
        for route in [MongoRoute::Uri, MongoRoute::Primary] {
            assert_eq!(MongoRoute::decode(&route.encode().unwrap()).unwrap(), route);
        }
    }
}
