//! `coordinator`, `proxy` and `local`: the commands that accept jobs until they are stopped.

use std::path::PathBuf;

use shardmill_builtin_connectors::{FileAccess, with_certificates_under};
use shardmill_common::{Failure, Result};
use shardmill_coordinator::{Config, Coordinator, Teams};
use shardmill_proxy::Proxy;
use shardmill_rpc::process::Interrupts;
use shardmill_worker::Resources;
use tokio::{
    io::AsyncReadExt,
    signal::unix::{Signal, SignalKind, signal},
};

use crate::{
    args::{CoordinatorArgs, ProxyArgs},
    print,
    session::EmbeddedCluster,
};

/// The first interrupt stops it in good order, and the second at once.
pub async fn coordinator(args: CoordinatorArgs) -> Result<()> {
    let mut interrupts = Interrupts::catch()?;
    let trust = args.security.trust()?;
    let files = FileAccess::from_roots(&args.file_root)?;
    let confined = with_certificates_under(args.certificate_root.as_deref())?;
    let teams = Teams::open(args.config.as_deref(), &trust.token)?;
    if args.config.is_some() {
        let hangups = signal(SignalKind::hangup()).map_err(Failure::internal)?;
        tokio::spawn(reload_at_each(hangups, teams.clone()));
    }
    let mut coordinator = Coordinator::start_for(
        teams,
        Config {
            listen: args.listen,
            http: args.http,
            trust,
            state: args.state,
            is_embedded: false,
            connectors: shardmill_builtin_connectors::connectors(files).overridden_by(&confined),
            languages: shardmill_builtin_languages::for_parsing(),
        },
    )
    .await?;
    tracing::info!(address = %coordinator.address, "listening");
    tokio::select! {
        failure = coordinator.failure() => return Err(failure),
        _ = interrupts.next() => {}
    }
    tokio::select! {
        () = coordinator.stop() => {}
        _ = interrupts.next() => {}
    }
    Ok(())
}

async fn reload_at_each(mut hangups: Signal, teams: Teams) {
    while hangups.recv().await.is_some() {
        match teams.reload() {
            Ok(()) => tracing::info!("the configuration was reloaded"),
            Err(failure) => {
                tracing::error!(%failure, "the old configuration stays, since the new one is bad")
            }
        }
    }
}

pub async fn proxy(args: ProxyArgs) -> Result<()> {
    let interrupts = Interrupts::catch()?;
    let embedded = EmbeddedCluster::unless_named(&args.coordinator, &args.resources, None).await?;
    let outcome = proxy_until_interrupted(args, embedded.as_ref(), interrupts).await;
    if let Some(cluster) = embedded {
        cluster.stop().await;
    }
    outcome
}

async fn proxy_until_interrupted(
    args: ProxyArgs,
    embedded: Option<&EmbeddedCluster>,
    mut interrupts: Interrupts,
) -> Result<()> {
    let trust = args.security.trust()?;
    let mut proxy = Proxy::bind(shardmill_proxy::Config {
        listen: args.listen,
        advertise: args.advertise,
        upstream: args.upstream,
        definitions: args.define,
        is_shadow: args.shadow,
        max_connections: args.max_connections as usize,
        tls: args.security.pem()?,
        is_insecure: args.security.is_insecure(),
        http: args.http.map(|address| (address, trust.clone())),
        coordinators: embedded.map_or(args.coordinator, |cluster| vec![cluster.url()]),
        coordinator_trust: embedded.map_or(trust, EmbeddedCluster::trust),
    })
    .await?;
    tracing::info!(address = %proxy.address, "listening");
    tokio::select! {
        failure = proxy.serve() => return Err(failure),
        _ = interrupts.next() => {}
    }
    tokio::select! {
        () = proxy.stop() => {}
        _ = interrupts.next() => {}
    }
    Ok(())
}

/// A coordinator and a worker for the program that started this one, such as the Python package.
///
/// It prints the address and the token, and runs until standard input has anything or ends.
pub async fn local(resources: Resources, python: PathBuf) -> Result<()> {
    let mut interrupts = Interrupts::catch()?;
    let cluster = EmbeddedCluster::start(resources, Some(python)).await?;
    print::line(&cluster.credentials());
    let mut stdin = tokio::io::stdin();
    tokio::select! {
        _ = stdin.read_u8() => {}
        _ = interrupts.next() => {}
    }
    cluster.stop().await;
    Ok(())
}
