//! Which host a worker is on, and where its peers can reach it.
//!
//! Both are found anew for each registration, since names may resolve only after the worker has started.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use shardmill_common::host::{Host, split_address};
use tokio::net::{UdpSocket, lookup_host};
use tonic::transport::Uri;

pub struct Whereabouts {
    pub listening: SocketAddr,
    pub advertise: Option<String>,
    pub host: Option<String>,
}

impl Whereabouts {
    pub async fn host(&self) -> Host {
        if let Some(name) = &self.host {
            return Host::resolve(name).await;
        }
        let mut host = Host::named(&gethostname::gethostname().to_string_lossy());
        host.addresses
            .extend(if_addrs::get_if_addrs().into_iter().flatten().map(|interface| interface.ip()));
        host.addresses
            .extend(Some(self.listening.ip()).filter(|address| !address.is_unspecified()));
        host.addresses.extend(Host::resolve(&host.name).await.addresses);
        host
    }

    pub async fn address(&self, host: &Host, coordinator: &Uri) -> String {
        let port = self.listening.port();
        if let Some(given) = &self.advertise {
            return if split_address(given).1.is_some() {
                given.clone()
            } else {
                format!("{given}:{port}")
            };
        }
        let outward =
            self.address_towards(coordinator).await.filter(|address| !address.is_loopback());
        match (self.listening.ip().is_unspecified(), outward) {
            (true, Some(address)) => SocketAddr::new(address, port).to_string(),
            (true, None) => format!("{}:{port}", host.name),
            (false, _) => self.listening.to_string(),
        }
    }

    /// Connecting a UDP socket sends nothing, but has the system choose the route.
    async fn address_towards(&self, coordinator: &Uri) -> Option<IpAddr> {
        let mut found = lookup_host(format!("{}:1", coordinator.host()?)).await.ok()?;
        let target = found.find(|target| target.is_ipv4() || self.listening.is_ipv6())?;
        let any = if target.is_ipv4() {
            IpAddr::from(Ipv4Addr::UNSPECIFIED)
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        };
        let socket = UdpSocket::bind((any, 0)).await.ok()?;
        socket.connect(target).await.ok()?;
        Some(socket.local_addr().ok()?.ip())
    }
}
