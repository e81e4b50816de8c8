//! Counts the bytes that a grouping sends between hosts, each of which is a network namespace.
//! It must run as root.

use std::{fs, process::Command};

use shardmill_common::{Failure, MIB, Result};
use shardmill_sandbox::{CassandraNode, DEPLOYED_SLOTS, Launcher, free_address};

use super::data::{EventsTable, GROUPING, LEVELS, check};
use crate::shardmill::{binary, output_of};

/// It is set aside for benchmarks. The bridge, and so the coordinator, is its first address.
const SUBNET: &str = "198.18.0";
const NODES: usize = 3;

/// A host for each node, and as many without one. They are removed when this is dropped.
struct NamespaceNetwork {
    prefix: String,
}

impl NamespaceNetwork {
    fn create() -> Result<Self> {
        let network = Self { prefix: format!("sm{}", std::process::id()) };
        let bridge = &network.prefix;
        ip(&format!("link add {bridge} type bridge"))?;
        ip(&format!("address add {SUBNET}.1/24 dev {bridge}"))?;
        ip(&format!("link set {bridge} up"))?;
        for host in 0..2 * NODES {
            let name = network.name(host);
            ip(&format!("netns add {name}"))?;
            ip(&format!("link add {name} type veth peer name eth0 netns {name}"))?;
            ip(&format!("link set {name} master {bridge} up"))?;
            ip(&format!("-n {name} address add {}/24 dev eth0", address(host)))?;
            ip(&format!("-n {name} link set eth0 up"))?;
            ip(&format!("-n {name} link set lo up"))?;
        }
        Ok(network)
    }

    fn name(&self, host: usize) -> String {
        format!("{}h{host}", self.prefix)
    }

    fn wrapper(&self, host: usize) -> Vec<String> {
        vec!["ip".into(), "netns".into(), "exec".into(), self.name(host)]
    }

    /// All that the hosts have sent.
    fn bytes(&self) -> Result<u64> {
        let mut bytes = 0;
        for host in 0..2 * NODES {
            let file = format!("/sys/class/net/{}/statistics/rx_bytes", self.name(host));
            bytes += fs::read_to_string(file)?.trim().parse::<u64>().map_err(Failure::internal)?;
        }
        Ok(bytes)
    }
}

impl Drop for NamespaceNetwork {
    fn drop(&mut self) {
        for host in 0..2 * NODES {
            ip(&format!("netns delete {}", self.name(host))).ok();
        }
        ip(&format!("link delete {}", self.prefix)).ok();
    }
}

fn address(host: usize) -> String {
    format!("{SUBNET}.{}", 10 + host)
}

fn ip(words: &str) -> Result<()> {
    if Command::new("ip").args(words.split(' ')).status()?.success() {
        return Ok(());
    }
    Err(Failure::refused(format!("ip {words} failed; this benchmark must run as root")))
}

pub async fn measure(scale: f64) -> Result<String> {
    let network = NamespaceNetwork::create()?;
    let launcher = Launcher::new()?;
    let node = |host| CassandraNode {
        host: address(host),
        wrapper: network.wrapper(host),
        ..CassandraNode::on(0)
    };
    let events =
        EventsTable::start(&launcher, &Vec::from_iter((0..NODES).map(node)), scale).await?;

    let binary = binary()?.display().to_string();
    let listen = free_address(&format!("{SUBNET}.1"))?;
    let coordinator = launcher.spawn(
        "coordinator",
        &binary,
        &["coordinator", "--insecure", "--listen", &listen],
    )?;
    coordinator.until_listening(&listen).await?;
    for host in 0..2 * NODES {
        let label = if host < NODES { "beside" } else { "away" };
        let (own, folder) = (address(host), launcher.folder().join(network.name(host)));
        let flags = format!(
            "--coordinator {listen} --listen {own}:7071 --host {own} --label {label} --slots {DEPLOYED_SLOTS}"
        );
        let mut command = network.wrapper(host);
        command.extend(
            [&binary, "worker", "--insecure", "--dir", &folder.to_string_lossy()].map(Into::into),
        );
        command.extend(flags.split(' ').map(Into::into));
        let worker = launcher.spawn(&network.name(host), &command[0], &command[1..])?;
        worker.until_listening(&format!("{own}:7071")).await?;
    }

    let mut lines =
        vec!["| Level | Workers | MiB between hosts |".to_owned(), "|---|---|--:|".to_owned()];
    for (level, _) in LEVELS {
        for label in ["away", "beside"] {
            let mut run = tokio::process::Command::new(&binary);
            run.args([
                "run",
                "--coordinator",
                &listen,
                "--input",
                &events.uri("events"),
                "-D",
                GROUPING,
            ]);
            run.args(["-D", &format!("cassandra.consistencylevel.read={level}")]);
            run.args(["-D", &format!("shardmill.worker.label={label}")]);
            let before = network.bytes()?;
            check(&output_of(&mut run).await?, events.rows)?;
            let mebibytes = (network.bytes()? - before) as f64 / MIB as f64;
            lines.push(format!("| {level} | {label} | {mebibytes:.1} |"));
        }
    }
    Ok(lines.join("\n"))
}
