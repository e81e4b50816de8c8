//! What all of the proxy's connections have in common.

use tokio_rustls::TlsAcceptor;

use crate::{
    budget::MessageBudget, jobs::JobService, metrics::OutcomeCounts, operations::ProxyOperations,
    upstream::Upstream,
};

pub struct SharedByClients {
    pub upstream: Upstream,
    pub tls: Option<TlsAcceptor>,
    /// The address to give drivers as that of a replica set's member, if not the one they used.
    pub advertised: Option<String>,
    pub is_shadow: bool,
    pub jobs: JobService,
    pub budget: MessageBudget,
    pub operations: ProxyOperations,
    pub outcomes: OutcomeCounts,
}
