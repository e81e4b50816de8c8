//! A session with one data centre of a cluster.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc, time::Duration};

use scylla::{
    client::{
        execution_profile::ExecutionProfile, session::Session, session_builder::SessionBuilder,
    },
    cluster::Node,
    deserialize::row::DeserializeRow,
    policies::{
        load_balancing::{DefaultPolicy, NodeIdentifier, SingleTargetLoadBalancingPolicy},
        retry::FallthroughRetryPolicy,
    },
    response::query_result::QueryRowsResult,
    serialize::row::SerializeRow,
    statement::{Consistency, SerialConsistency, Statement, prepared::PreparedStatement},
};
use shardmill_common::{Failure, Result, host::Host};
use shardmill_connectors::CertificateRoot;

use crate::{
    endpoint::{Contacts, Endpoint, check_partitioner},
    error,
    retry::{BRIEFLY, retrying},
    tls,
};

/// A little more than the 10 seconds in which a server gives up a read of a range.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(12);
/// Only these end the driver's own waits for a frozen node.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(2);
const KEEPALIVE_TIMEOUT: Duration = Duration::from_secs(8);
/// Enough for a worker to find a live node.
const MAX_CONTACTS: usize = 8;

/// Clones share the session.
#[derive(Clone)]
pub struct ClusterSession {
    pub session: Arc<Session>,
    pub datacenter: String,
    /// The hosts of the URI, for messages.
    pub name: String,
}

impl ClusterSession {
    pub async fn connect(endpoint: &Endpoint, certificates: &CertificateRoot) -> Result<Self> {
        let mut builder = SessionBuilder::new()
            .known_nodes(endpoint.addresses())
            .default_execution_profile_handle(profile(None).into_handle())
            .keepalive_interval(KEEPALIVE_INTERVAL)
            .keepalive_timeout(KEEPALIVE_TIMEOUT)
            .fetch_full_schema_metadata(false)
            .auto_await_schema_agreement(false);
        if let Some((user, password)) = &endpoint.login {
            builder = builder.user(user, password);
        }
        if let Some(files) = &endpoint.tls {
            builder = builder.tls_context(Some(tls::client_config(files, certificates)?));
        }
        let session = builder.build().await.map_err(|it| error::of_connecting(&it, endpoint))?;
        let mut cluster = Self {
            session: Arc::new(session),
            datacenter: String::new(),
            name: endpoint.addresses().join(","),
        };

        // The driver invents tokens for any other partitioner, and goes on.
        for (class,) in
            cluster.rows::<(String,)>("SELECT partitioner FROM system.local", ()).await?
        {
            check_partitioner(&class).map_err(|it| Failure::settings(it).during(&cluster.name))?;
        }
        cluster.datacenter = cluster.choose_datacenter(endpoint).await?;
        let mut handle = cluster.session.get_default_execution_profile_handle().clone();
        handle.map_to_another_profile(profile(Some(&cluster.datacenter)));
        Ok(cluster)
    }

    /// Those of the data centre, in order of their addresses.
    pub fn nodes(&self) -> Vec<Arc<Node>> {
        let mut nodes = self.session.get_cluster_state().get_nodes_info().to_vec();
        nodes.retain(|node| self.is_local(node));
        nodes.sort_by_key(|node| node.address.ip());
        nodes
    }

    pub fn is_local(&self, node: &Node) -> bool {
        node.datacenter.as_ref() == Some(&self.datacenter)
    }

    pub fn contacts(&self) -> Contacts {
        let live = self.nodes().into_iter().filter(|node| node.is_connected());
        Contacts {
            datacenter: self.datacenter.clone(),
            nodes: live.map(|node| node.address.ip()).take(MAX_CONTACTS).collect(),
        }
    }

    /// Makes `node` the only one that `statement` may be sent to.
    pub fn direct(&self, statement: &mut Statement, node: IpAddr) {
        let state = self.session.get_cluster_state();
        let port = state.get_nodes_info().first().map_or(0, |known| known.address.port());
        let target = NodeIdentifier::NodeAddress((node, port).into());
        statement
            .set_load_balancing_policy(Some(SingleTargetLoadBalancingPolicy::new(target, None)));
    }

    pub async fn prepare(&self, cql: &str) -> Result<PreparedStatement> {
        let request =
            |_| async { self.session.prepare(cql).await.map_err(|it| error::of_preparing(&it)) };
        retrying(BRIEFLY, request).await
    }

    /// One try of a statement whose answer is small.
    pub async fn ask(
        &self,
        statement: impl Into<Statement>,
        values: impl SerializeRow,
    ) -> Result<QueryRowsResult> {
        let reply = self.session.query_unpaged(statement, values).await;
        reply.map_err(|it| error::of_request(&it))?.into_rows_result().map_err(error::of_reply)
    }

    /// The same with retries, for a table that each node has of its own.
    pub async fn rows<R: for<'a> DeserializeRow<'a, 'a>>(
        &self,
        cql: &str,
        values: impl SerializeRow,
    ) -> Result<Vec<R>> {
        let mut statement = Statement::new(cql);
        statement.set_consistency(Consistency::One);
        all_rows(&retrying(BRIEFLY, |_| self.ask(statement.clone(), &values)).await?)
    }

    async fn choose_datacenter(&self, endpoint: &Endpoint) -> Result<String> {
        let state = self.session.get_cluster_state();
        let nodes = state.get_nodes_info();
        let known: BTreeSet<_> = nodes.iter().filter_map(|node| node.datacenter.clone()).collect();
        let listed = Vec::from_iter(known.iter().cloned()).join(", ");
        if known.is_empty() {
            return Err(Failure::unavailable(format!("{} did not list its nodes", self.name)));
        }
        if let Some(wanted) = &endpoint.datacenter {
            let missing = format!("{} has no data centre {wanted:?}; it has {listed}", self.name);
            return known.get(wanted).cloned().ok_or_else(|| Failure::settings(missing));
        }
        if known.len() == 1 {
            return Ok(listed);
        }
        for host in &endpoint.hosts {
            let addresses = Host::resolve(host).await.addresses;
            let node = nodes.iter().find(|node| addresses.contains(&node.address.ip()));
            if let Some(datacenter) = node.and_then(|node| node.datacenter.clone()) {
                return Ok(datacenter);
            }
        }
        Err(Failure::settings(format!("the data centre of {} cannot be told", self.name))
            .advise(format!("add ?datacenter=… to the URI, with one of {listed}")))
    }
}

pub fn all_rows<R: for<'a> DeserializeRow<'a, 'a>>(reply: &QueryRowsResult) -> Result<Vec<R>> {
    reply.rows().map_err(error::of_reply)?.map(|row| row.map_err(error::of_reply)).collect()
}

/// The driver resends nothing by itself, since only the caller knows what that would do.
fn profile(datacenter: Option<&str>) -> ExecutionProfile {
    let mut policy = DefaultPolicy::builder().permit_dc_failover(false);
    if let Some(datacenter) = datacenter {
        policy = policy.prefer_datacenter(datacenter.into());
    }
    ExecutionProfile::builder()
        .load_balancing_policy(policy.build())
        .retry_policy(Arc::new(FallthroughRetryPolicy))
        .request_timeout(Some(REQUEST_TIMEOUT))
        .consistency(Consistency::Quorum)
        .serial_consistency(Some(SerialConsistency::Serial))
        .build()
}
