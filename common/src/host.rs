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
        self.name == other.name || !self.addresses.is_disjoint(&other.addresses)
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
}
