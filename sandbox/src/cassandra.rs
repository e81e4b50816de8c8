//! Cassandra clusters, from the `java` on `PATH` and the jars that `deploy/cassandra.sh` provides.

use std::{fs, path::PathBuf, process::Stdio, time::Duration};

use scylla::{
    client::{
        execution_profile::ExecutionProfile, session::Session, session_builder::SessionBuilder,
    },
    policies::load_balancing::{NodeIdentifier, SingleTargetLoadBalancingPolicy},
    statement::{Consistency, Statement},
};
use shardmill_common::{Failure, Result};
use tokio::process::Command;

use crate::{
    address::{free_port, host},
    launcher::{Launcher, Process},
};

/// A `shardmill` that was installed has no checkout to find it in.
const PROVIDER: &str = include_str!("../../deploy/cassandra.sh");
/// Changes of schema are slow while other work has the cores.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);

/// The parts of the JDK that Cassandra reaches into.
const OPENED_PACKAGES: [&str; 20] = [
    "java.base/java.io",
    "java.base/java.lang",
    "java.base/java.lang.module",
    "java.base/java.lang.ref",
    "java.base/java.lang.reflect",
    "java.base/java.nio",
    "java.base/java.util",
    "java.base/jdk.internal.loader",
    "java.base/jdk.internal.math",
    "java.base/jdk.internal.misc",
    "java.base/jdk.internal.module",
    "java.base/jdk.internal.ref",
    "java.base/jdk.internal.reflect",
    "java.base/sun.nio.ch",
    "java.management.rmi/com.sun.jmx.remote.internal.rmi",
    "java.management/com.sun.jmx.remote.security",
    "java.rmi/sun.rmi.registry",
    "java.rmi/sun.rmi.server",
    "java.rmi/sun.rmi.transport.tcp",
    "jdk.management/com.sun.management.internal",
];

const LOGGING: &str = r#"<configuration>
  <appender name="out" class="ch.qos.logback.core.ConsoleAppender">
    <encoder><pattern>%date %level %logger{0}: %msg%n</pattern></encoder>
  </appender>
  <root level="INFO"><appender-ref ref="out"/></root>
</configuration>"#;

#[derive(Clone)]
pub struct CassandraNode {
    pub host: String,
    pub datacenter: String,
    /// A command that runs `java`, such as one that enters a network namespace.
    pub wrapper: Vec<String>,
}

impl CassandraNode {
    pub fn on(host_number: usize) -> Self {
        Self { host: host(host_number), datacenter: "dc1".into(), wrapper: Vec::new() }
    }

    /// The start of a command that runs one of Cassandra's classes on its host.
    fn java(&self) -> Vec<String> {
        let opening = OPENED_PACKAGES.map(|package| format!("--add-opens={package}=ALL-UNNAMED"));
        [&self.wrapper[..], &["java".into()], &opening].concat()
    }
}

/// What the nodes of one cluster share.
pub struct CassandraOptions {
    /// Lines of `cassandra.yaml`, which override the usual ones.
    pub yaml: String,
    pub java_flags: Vec<String>,
}

/// For small data. The JVM's quick compiler alone starts a node in half the time.
impl Default for CassandraOptions {
    fn default() -> Self {
        let flags = ["-Xmx768m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"];
        Self { yaml: String::new(), java_flags: flags.map(Into::into).into() }
    }
}

pub struct CassandraCluster {
    pub hosts: Vec<String>,
    /// For clients, on every host.
    pub port: u16,
    storage_port: u16,
    nodes: Vec<CassandraNode>,
    management_ports: Vec<u16>,
    classes: PathBuf,
}

impl CassandraCluster {
    /// Starts the nodes, and waits until each listens. [`Self::until_whole`] waits for the rest.
    pub async fn start(
        launcher: &Launcher,
        nodes: &[CassandraNode],
        options: &CassandraOptions,
    ) -> Result<Self> {
        let hosts: Vec<_> = nodes.iter().map(|node| node.host.clone()).collect();
        let management_ports = nodes.iter().map(|_| free_port(&["127.0.0.1"]));
        let cluster = Self {
            port: free_port(&hosts)?,
            storage_port: free_port(&hosts)?,
            management_ports: management_ports.collect::<Result<_>>()?,
            classes: provide().await?.join("lib"),
            nodes: nodes.into(),
            hosts,
        };
        let mut processes = Vec::new();
        for (number, node) in nodes.iter().enumerate() {
            processes.push(cluster.spawn(launcher, number, node, options)?);
        }
        for (number, process) in processes.iter().enumerate() {
            process.until_listening(&cluster.address(number)).await?;
        }
        Ok(cluster)
    }

    pub fn address(&self, node: usize) -> String {
        format!("{}:{}", self.hosts[node], self.port)
    }

    /// The first node's, with no table.
    pub fn uri(&self) -> String {
        format!("cassandra://{}", self.address(0))
    }

    /// What the launcher knows a node by.
    pub fn process_name(&self, node: usize) -> String {
        format!("cassandra-{}", self.address(node))
    }

    /// For a cluster with no logins and no TLS.
    pub async fn connect(&self) -> Result<Session> {
        let profile = ExecutionProfile::builder()
            .consistency(Consistency::All)
            .request_timeout(Some(REQUEST_TIMEOUT));
        let builder = SessionBuilder::new()
            .known_node(self.address(0))
            .default_execution_profile_handle(profile.build().into_handle())
            .fetch_full_schema_metadata(false)
            .schema_agreement_interval(Duration::from_millis(20));
        builder.build().await.map_err(Failure::unavailable)
    }

    /// Waits until every node takes every other to be up, and gives a session that knows them all.
    pub async fn until_whole(&self, launcher: &Launcher) -> Result<Session> {
        let first = launcher.find(&self.process_name(0))?;
        first.until(|| self.connect_if_whole()).await
    }

    /// Runs one of `nodetool`'s commands on every node.
    pub async fn nodetool(&self, arguments: &[&str]) -> Result<()> {
        for (node, port) in self.nodes.iter().zip(&self.management_ports) {
            let command = node.java();
            let mut java = Command::new(&command[0]);
            java.args(&command[1..]);
            java.arg("-cp").arg(self.classes.join("*"));
            java.args(["-XX:TieredStopAtLevel=1", "org.apache.cassandra.tools.NodeTool"]);
            let output = java.args(["-p", &port.to_string()]).args(arguments).output().await?;
            if !output.status.success() {
                let said = String::from_utf8_lossy(&output.stderr);
                return Err(Failure::unavailable(format!("nodetool failed: {said}")));
            }
        }
        Ok(())
    }

    async fn connect_if_whole(&self) -> Result<Session> {
        let session = self.connect().await?;
        let nodes = session.get_cluster_state().get_nodes_info().to_vec();
        let ask = async |node, cql| {
            let mut statement = Statement::new(cql);
            let only = SingleTargetLoadBalancingPolicy::new(NodeIdentifier::Node(node), None);
            statement.set_load_balancing_policy(Some(only));
            let reply = session.query_unpaged(statement, ()).await.map_err(Failure::unavailable)?;
            Ok::<_, Failure>(reply.into_rows_result().map_err(Failure::unavailable)?.rows_num())
        };
        for node in nodes {
            if ask(node.clone(), "SELECT peer FROM system.peers").await? + 1 < self.hosts.len() {
                return Err(Failure::unavailable("the nodes have not met"));
            }
            // Every node holds some of this table, and all must answer.
            ask(node, "SELECT * FROM system_distributed.view_build_status").await?;
        }
        Ok(session)
    }

    fn spawn(
        &self,
        launcher: &Launcher,
        number: usize,
        node: &CassandraNode,
        options: &CassandraOptions,
    ) -> Result<Process> {
        let name = self.process_name(number);
        let folder = launcher.folder().join(name.replace(':', "-"));
        fs::create_dir_all(folder.join("triggers"))?;
        fs::write(folder.join("cassandra.yaml"), self.yaml(node) + &options.yaml)?;
        fs::write(folder.join("logback.xml"), LOGGING)?;
        let rack = format!("dc={}\nrack=rack1\n", node.datacenter);
        fs::write(folder.join("cassandra-rackdc.properties"), rack)?;

        let (folder, classes) = (folder.display(), self.classes.display());
        let mut command = node.java();
        command.extend(options.java_flags.iter().cloned());
        command.extend([
            format!("-javaagent:{classes}/jamm-0.4.0.jar"),
            "-XX:-UsePerfData".into(),
            "-Djdk.attach.allowAttachSelf=true".into(),
            "-Dio.netty.tryReflectionSetAccessible=true".into(),
            format!("-Djava.io.tmpdir={folder}"),
            "-Dcassandra-foreground=yes".into(),
            format!("-Dcassandra.storagedir={folder}"),
            format!("-Dcassandra.jmx.local.port={}", self.management_ports[number]),
            "-Dcassandra.skip_wait_for_gossip_to_settle=0".into(),
            "-Dcassandra.ring_delay_ms=1000".into(),
            "-Dcassandra.superuser_setup_delay_ms=0".into(),
            "-Dcassandra.unsafesystem=true".into(),
            "-cp".into(),
            format!("{folder}:{classes}/*"),
            "org.apache.cassandra.service.CassandraDaemon".into(),
        ]);
        let started = launcher.spawn(&name, &command[0], &command[1..]);
        started.map_err(|failure| failure.advise("Cassandra needs Java 11 or 17 on PATH"))
    }

    /// All are seeds, so that they can start together.
    fn yaml(&self, CassandraNode { host, .. }: &CassandraNode) -> String {
        let Self { port, storage_port, .. } = self;
        let seeds = self.hosts.join(",");
        format!(
            "cluster_name: sandbox-{port}
partitioner: org.apache.cassandra.dht.Murmur3Partitioner
endpoint_snitch: GossipingPropertyFileSnitch
listen_address: {host}
rpc_address: {host}
storage_port: {storage_port}
native_transport_port: {port}
num_tokens: 16
auto_bootstrap: false
auto_snapshot: false
commitlog_sync: periodic
commitlog_sync_period: 10000ms
seed_provider:
  - class_name: org.apache.cassandra.locator.SimpleSeedProvider
    parameters: [{{seeds: '{seeds}'}}]
"
        )
    }
}

async fn provide() -> Result<PathBuf> {
    let mut script = Command::new("bash");
    script.args(["-c", PROVIDER]).stdout(Stdio::piped()).kill_on_drop(true);
    let output = script.spawn()?.wait_with_output().await?;
    if !output.status.success() {
        return Err(Failure::settings("Cassandra could not be provided"));
    }
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}
