//! `sandbox`: a whole cluster on this machine, gone again when the command ends.

use std::{ffi::OsString, process::ExitCode};

use shardmill_common::{Failure, Result, process::Interrupts};
use shardmill_sandbox::{Launcher, Member, Mill, Servers, free_address, sample};

pub async fn run(command: &[OsString]) -> Result<ExitCode> {
    let mut interrupts = Interrupts::catch()?;
    let launcher = Launcher::new()?;
    let variables = tokio::select! {
        started = start(&launcher) => started?,
        _ = interrupts.next() => return Ok(ExitCode::FAILURE),
    };
    let Some((program, arguments)) = command.split_first() else {
        eprintln!(
            "Ready. Paste this into another terminal, and press Ctrl-C here to remove everything.\n"
        );
        variables.iter().for_each(|(name, value)| println!("export {name}={value}"));
        interrupts.next().await;
        return Ok(ExitCode::SUCCESS);
    };
    // Ctrl-C reaches the command too, which decides for itself whether to end.
    let status =
        tokio::process::Command::new(program).args(arguments).envs(variables).status().await;
    let status = status
        .map_err(|error| Failure::settings(format!("cannot run {}: {error}", program.display())))?;
    Ok(status.code().map_or(ExitCode::FAILURE, |code| ExitCode::from(code as u8)))
}

/// Returns the variables that say where everything is.
async fn start(launcher: &Launcher) -> Result<[(&'static str, String); 2]> {
    eprintln!(
        "Starting a config server and two shards, with a mongos beside each. Logs are in {}",
        launcher.folder().display()
    );
    let servers = Servers::new(launcher);
    let cluster = servers.sharded(&[vec![Member::on(0)], vec![Member::on(1)]]).await?;
    eprintln!(
        "Loading demo.lines and demo.yields, half on each shard, and the data of the other examples"
    );
    sample::load(&servers, &cluster).await?;

    eprintln!("Starting a coordinator, and a worker on {}", cluster.hosts().join(" and on "));
    let (binary, here) = (std::env::current_exe()?, std::env::current_dir()?);
    let file_root = ["--file-root", &here.to_string_lossy()];
    let http = free_address("127.0.0.1")?;
    let mut mill =
        Mill::start(launcher, &binary, &[&file_root[..], &["--http", &http]].concat()).await?;
    for host in cluster.hosts() {
        mill.add_worker(launcher, host, &[&file_root[..], &["--allow-exec"]].concat()).await?;
    }
    eprintln!("Watch its jobs at http://{http}/");
    Ok([
        ("MONGOS", format!("mongodb://{}", cluster.routers[0])),
        ("SHARDMILL_COORDINATOR", mill.url),
    ])
}
