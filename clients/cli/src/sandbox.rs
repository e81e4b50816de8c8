//! `sandbox`: a whole cluster on this machine, gone again when the command ends.

use std::{ffi::OsString, process::ExitCode};

use shardmill_common::{Failure, Result};
use shardmill_rpc::process::Interrupts;
use shardmill_sandbox::{
    DEPLOYED_SLOTS, Launcher, LocalCluster, Member, Servers, free_address, sample,
};
use tokio::process::Command;

/// Runs `command` against the sandbox or, if it is empty, waits for an interrupt.
pub async fn run(command: &[OsString]) -> Result<ExitCode> {
    let mut interrupts = Interrupts::catch()?;
    let launcher = Launcher::new()?;
    let variables = tokio::select! {
        started = start(&launcher) => started?,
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
    // Ctrl-C reaches the command too, which decides for itself whether to end.
    match Command::new(program).args(arguments).envs(variables).status().await {
        Ok(status) => Ok(status.code().map_or(ExitCode::FAILURE, |code| (code as u8).into())),
        Err(error) => Err(Failure::settings(format!("cannot run {}: {error}", program.display()))),
    }
}

/// Returns the variables that say where everything is.
async fn start(launcher: &Launcher) -> Result<[(&'static str, String); 3]> {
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
    let binary = std::env::current_exe()?;
    let here = std::env::current_dir()?.to_string_lossy().into_owned();
    let http = free_address("127.0.0.1")?;
    let coordinator_flags = ["--file-root", &here, "--http", &http];
    let mut cluster = LocalCluster::start(launcher, &binary, &coordinator_flags).await?;
    let slots = std::env::var("SHARDMILL_SLOTS").ok().filter(|slots| !slots.is_empty());
    let slots = slots.unwrap_or_else(|| DEPLOYED_SLOTS.to_string());
    let worker_flags = ["--file-root", &here, "--allow-exec", "--slots", &slots];
    for host in mongo.hosts() {
        cluster.add_worker(launcher, host, &worker_flags).await?;
    }
    eprintln!("Watch its jobs at http://{http}/");
    let mongos = format!("mongodb://{}", mongo.routers[0]);
    let (_, proxy) = cluster.add_proxy(launcher, &mongos).await?;
    // Scripts read these lines in order, so a new one goes last.
    Ok([
        ("MONGOS", mongos),
        ("SHARDMILL_COORDINATOR", cluster.url),
        ("PROXY", format!("mongodb://{proxy}")),
    ])
}
