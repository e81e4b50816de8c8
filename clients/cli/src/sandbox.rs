//! `sandbox`: a whole cluster on this machine, gone again when the command ends.

use std::{ffi::OsString, process::ExitCode};

use shardmill_common::{Failure, Result, text};
use shardmill_rpc::process::{Interrupt, Interrupts};
use shardmill_sandbox::{
    CassandraCluster, CassandraNode, CassandraOptions, DEPLOYED_SLOTS, Launcher, LocalCluster,
    Member, Servers, free_address, sample, sample_tables,
};
use tokio::process::Command;

const CASSANDRA_NODES: usize = 3;

/// The names and values that say where everything is.
type Variables = Vec<(&'static str, String)>;

/// Runs `command` against the sandbox or, if it is empty, waits for an interrupt.
pub async fn run(has_cassandra: bool, command: &[OsString]) -> Result<ExitCode> {
    let mut interrupts = Interrupts::catch()?;
    let launcher = Launcher::new()?;
    let starting = async {
        if has_cassandra { start_cassandra(&launcher).await } else { start_mongo(&launcher).await }
    };
    let variables = tokio::select! {
        started = starting => started?,
        _ = interrupts.next() => return Ok(ExitCode::FAILURE),
    };
    let Some((program, arguments)) = command.split_first() else {
        eprintln!(
            "Ready. Paste this into another terminal, and press Ctrl-C here to remove \
             everything.\n"
        );
        for (name, value) in variables {
            println!("export {name}={value}");
        }
        interrupts.next().await;
        return Ok(ExitCode::SUCCESS);
    };
    let mut command = Command::new(program);
    command.args(arguments).envs(variables).kill_on_drop(true);
    // Ctrl-C reaches the command too, which decides for itself whether to end.
    let terminated = async { while !matches!(interrupts.next().await, Interrupt::Terminate) {} };
    let status = tokio::select! {
        status = command.status() => status,
        () = terminated => return Ok(ExitCode::FAILURE),
    };
    match status {
        Ok(status) => Ok(status.code().map_or(ExitCode::FAILURE, |code| (code as u8).into())),
        Err(error) => Err(Failure::settings(format!("cannot run {}: {error}", program.display()))),
    }
}

async fn start_mongo(launcher: &Launcher) -> Result<Variables> {
    eprintln!(
        "Starting a config server and two shards, with a mongos beside each. Logs are in {}",
        launcher.folder().display()
    );
    let servers = Servers::new(launcher);
    let mongo = servers.sharded(&[vec![Member::on(0)], vec![Member::on(1)]]).await?;

    eprintln!(
        "Loading demo.lines and demo.yields, half on each shard, and the data of the other \
         examples"
    );
    sample::load(&servers, &mongo).await?;

    eprintln!(
        "Starting a coordinator, a proxy, and a worker on {}",
        mongo.hosts().join(" and on ")
    );
    let cluster = start_shardmill(launcher, &mongo.hosts()).await?;
    let mongos = format!("mongodb://{}", mongo.routers[0]);
    let (_, proxy) = cluster.add_proxy(launcher, &mongos).await?;
    // Scripts read these lines in order, so a new one goes last.
    Ok(vec![
        ("MONGOS", mongos),
        ("SHARDMILL_COORDINATOR", cluster.url),
        ("PROXY", format!("mongodb://{proxy}")),
    ])
}

async fn start_cassandra(launcher: &Launcher) -> Result<Variables> {
    let mut nodes: Vec<_> = (0..CASSANDRA_NODES).map(CassandraNode::on).collect();
    // Nodes share their ports, so each needs an address of its own.
    nodes.dedup_by(|a, b| a.host == b.host);
    eprintln!(
        "Starting {}. Logs are in {}",
        text::count(nodes.len() as u64, "Cassandra node"),
        launcher.folder().display()
    );
    let cassandra = CassandraCluster::start(launcher, &nodes, &CassandraOptions::default()).await?;
    let session = cassandra.until_whole(launcher).await?;

    eprintln!("Loading demo.lines, and making an empty demo.counts");
    sample_tables::load(&session).await?;

    let hosts: Vec<_> = cassandra.hosts.iter().map(String::as_str).collect();
    eprintln!("Starting a coordinator, and a worker on {}", hosts.join(" and on "));
    let cluster = start_shardmill(launcher, &hosts).await?;
    Ok(vec![("CASSANDRA", cassandra.uri()), ("SHARDMILL_COORDINATOR", cluster.url)])
}

async fn start_shardmill(launcher: &Launcher, hosts: &[&str]) -> Result<LocalCluster> {
    let binary = std::env::current_exe()?;
    let here = std::env::current_dir()?.to_string_lossy().into_owned();
    let http = free_address("127.0.0.1")?;
    let coordinator_flags = ["--file-root", &here, "--http", &http];
    let mut cluster = LocalCluster::start(launcher, &binary, &coordinator_flags).await?;
    let slots = std::env::var("SHARDMILL_SLOTS").ok().filter(|slots| !slots.is_empty());
    let slots = slots.unwrap_or_else(|| DEPLOYED_SLOTS.to_string());
    let worker_flags = ["--file-root", &here, "--allow-exec", "--slots", &slots];
    for host in hosts {
        cluster.add_worker(launcher, host, &worker_flags).await?;
    }
    eprintln!("Watch its jobs at http://{http}/");
    Ok(cluster)
}
