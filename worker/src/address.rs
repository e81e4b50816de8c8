//! Which host a worker is on, and where its peers can reach it.
//!
//! Both are found anew for each registration, since names may resolve only after the worker has
//! started.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use shardmill_common::host::{Host, split_address};
use tokio::net::{UdpSocket, lookup_host};
use tonic::transport::Uri;

/// The port that a worker has bound, and what its flags say about how others know it.
pub struct Addressing {
    pub listening: SocketAddr,
    pub advertise: Option<String>,
    pub host: Option<String>,
}

pub fn machine_name() -> String {
    gethostname::gethostname().to_string_lossy().into()
}

impl Addressing {
    pub async fn host(&self) -> Host {
        if let Some(name) = &self.host {
            return Host::resolve(name).await;
        }
        let mut host = Host::named(&machine_name());
        let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
        let mut addresses: Vec<_> = interfaces.iter().map(|interface| interface.ip()).collect();
        if !self.listening.ip().is_unspecified() {
            addresses.push(self.listening.ip());
        }
        addresses.extend(Host::resolve(&host.name).await.addresses);
        host.addresses.extend(addresses);
        host
    }

    /// Where other workers fetch this one's files.
    pub async fn address(&self, host: &Host, coordinator: &Uri) -> String {
        let port = self.listening.port();
        if let Some(advertised) = &self.advertise {
            return match split_address(advertised) {
                (_, Some(_)) => advertised.clone(),
                (_, None) => format!("{advertised}:{port}"),
            };
        }
        if !self.listening.ip().is_unspecified() {
            return self.listening.to_string();
        }
        match self.address_towards(coordinator).await {
            Some(address) if !address.is_loopback() => SocketAddr::new(address, port).to_string(),
            _ => format!("{}:{port}", host.name),
        }
    }

    /// Connecting a UDP socket sends nothing, but has the system choose the route.
    async fn address_towards(&self, coordinator: &Uri) -> Option<IpAddr> {
        let mut found = lookup_host(format!("{}:1", coordinator.host()?)).await.ok()?;
        let target = found.find(|target| target.is_ipv4() || self.listening.is_ipv6())?;
        let any = match target {
            SocketAddr::V4(_) => IpAddr::from(Ipv4Addr::UNSPECIFIED),
            SocketAddr::V6(_) => IpAddr::from(Ipv6Addr::UNSPECIFIED),
        };
        let socket = UdpSocket::bind((any, 0)).await.ok()?;
        socket.connect(target).await.ok()?;
        Some(socket.local_addr().ok()?.ip())
    }
}
