//! Tells whether two names are one machine.

use std::{collections::BTreeSet, net::IpAddr, time::Duration};

use serde::{Deserialize, Serialize};

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Host {
    pub name: String,
    pub addresses: BTreeSet<IpAddr>,
}

impl Host {
    /// A host known by its name alone.
    pub fn named(name: &str) -> Self {
        let name = name.trim_matches(['[', ']']).trim_end_matches('.').to_lowercase();
        Self { name, addresses: BTreeSet::new() }
    }

    /// Looks a name up. One that does not resolve here can still be matched by its spelling.
    pub async fn resolve(name: &str) -> Self {
        let mut host = Self::named(name);
        let lookup = tokio::net::lookup_host((host.name.clone(), 0));
        if let Ok(Ok(found)) = tokio::time::timeout(LOOKUP_TIMEOUT, lookup).await {
            host.addresses.extend(found.map(|address| address.ip()));
        }
        host
    }

    /// Looks up the host of `host:port`.
    pub async fn of_address(address: &str) -> Self {
        Self::resolve(split_address(address).0).await
    }

    pub fn is(&self, other: &Self) -> bool {
        let is_placed = |host: &Self| host.addresses.iter().any(|address| !address.is_loopback());
        // Short names repeat across domains, so they count only where addresses cannot decide.
        let is_short_form = || self.is_short_for(other) || other.is_short_for(self);
        self.name == other.name
            || !self.addresses.is_disjoint(&other.addresses)
            || (!(is_placed(self) && is_placed(other)) && is_short_form())
    }

    fn is_short_for(&self, full: &Self) -> bool {
        full.name.split_once('.').is_some_and(|(first, _)| first == self.name)
            && full.name.parse::<IpAddr>().is_err()
    }

    /// This host as another machine must see it, where loopback addresses mean that machine.
    pub fn seen_from_afar(mut self) -> Self {
        self.addresses.retain(|address| !address.is_loopback());
        self
    }
}

/// The host and, if there is one, the port of `host[:port]` or `[ipv6][:port]`.
pub fn split_address(address: &str) -> (&str, Option<&str>) {
    match address.rsplit_once(':') {
        Some((host, port)) if !address.ends_with(']') => (host, Some(port)),
        _ => (address, None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn hosts_are_compared_after_resolving() {
        let by_name = Host::of_address("LocalHost:27017").await;
        assert!(by_name.is(&Host::resolve("127.0.0.1").await));
        assert!(!by_name.is(&Host::resolve("127.0.0.2").await));
        assert_eq!(Host::of_address("[::1]:27017").await.name, "::1");
    }

    #[test]
    fn a_short_name_matches_a_full_one_unless_their_addresses_differ() {
        let at = |name, address: &str| Host {
            addresses: [address.parse().unwrap()].into(),
            ..Host::named(name)
        };
        assert!(at("db1", "10.0.0.1").is(&Host::named("DB1.example.com.")));
        assert!(at("db1.example.com", "10.0.0.1").is(&at("db1", "127.0.1.1")));
        assert!(!at("mongo-0", "10.0.0.1").is(&at("mongo-0.other.svc", "10.0.0.2")));
        assert!(!Host::named("db1.east").is(&Host::named("db1.west")));
        assert!(!Host::named("10").is(&Host::named("10.0.0.1")));
    }

    #[test]
    fn two_machines_that_give_their_own_name_one_loopback_address_stay_apart() {
        let own =
            |name| Host { addresses: ["127.0.1.1".parse().unwrap()].into(), ..Host::named(name) };
        assert!(!own("db2").seen_from_afar().is(&own("db1")));
    }
}
