//! `--shadow`: the server answers, and an inline command then also runs as a job, for comparison.

use std::{sync::Arc, time::Duration};

use bson::{Document, RawArray, RawDocumentBuf};
use shardmill_builtin_connectors::FileAccess;
use shardmill_common::{
    Failure, Result,
    comparison::{Comparison, Difference, compare},
    key::Order,
};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, info, warn};

use crate::{
    command::WireCommand,
    jobs::{PreparedJob, Setback, cancel_at},
    link::Link,
    metrics::CommandOutcome,
    reply,
    shared::SharedByClients,
    socket::Hangup,
    translate::Requester,
    upstream::UpstreamServer,
};

const MAX_LOGGED_DIFFERENCES: usize = 5;
/// A job that takes this much longer than the server did is cancelled.
const PATIENCE: Duration = Duration::from_secs(600);

/// Returns the server's reply, without waiting for the job.
pub async fn run(
    shared: &Arc<SharedByClients>,
    link: &mut Link<'_>,
    command: WireCommand,
    requester: Requester,
) -> Result<RawDocumentBuf, Hangup> {
    let started = Instant::now();
    let reply = link.ask(&command.document).await?;
    let server_time = started.elapsed();
    shared.outcomes.count(CommandOutcome::Forwarded);

    // That the server has run it also shows that the client may.
    let turn = match shared.jobs.shadow_turn() {
        _ if command.target.is_some() => Err("it writes to a collection"),
        _ if !reply::is_ok(&reply) => Err("the server refused it, or it failed there"),
        turn => turn.ok_or("too many comparisons are under way"),
    };
    match turn {
        Ok(turn) => {
            let server = link.upstream.clone();
            let trial = ShadowTrial {
                shared: shared.clone(),
                command,
                requester,
                server,
                reply: reply.clone(),
                server_time,
            };
            let comparing = async move {
                let _turn = turn;
                let outcome = trial.run().await.unwrap_or_else(|failure| skipped(&failure.message));
                trial.shared.outcomes.count(outcome);
            };
            tokio::spawn(comparing.in_current_span());
        }
        Err(reason) => shared.outcomes.count(skipped(reason)),
    }
    Ok(reply)
}

fn skipped(reason: &str) -> CommandOutcome {
    info!(reason, "shadow: not compared");
    CommandOutcome::ShadowSkipped
}

struct ShadowTrial {
    shared: Arc<SharedByClients>,
    command: WireCommand,
    requester: Requester,
    server: UpstreamServer,
    reply: RawDocumentBuf,
    server_time: Duration,
}

impl ShadowTrial {
    async fn run(&self) -> Result<CommandOutcome> {
        let would_forward = |failure: Failure| failure.during("it would be forwarded");
        let started = Instant::now();
        let prepared = self.shared.jobs.prepare(&self.command, &self.server, &self.requester).await;
        let PreparedJob { translated, doubt } = prepared.map_err(would_forward)?;
        if let Some(doubt) = doubt {
            return Err(would_forward(Failure::refused(doubt)));
        }
        let stop = CancellationToken::new();
        let _stop_timer = stop.clone().drop_guard();
        tokio::spawn(cancel_at(started + self.server_time + PATIENCE, stop.clone()));
        let mut allowance = self.shared.budget.allowance();
        let running = async {
            self.shared.jobs.run(translated.settings, stop).await?.results(&mut allowance).await
        };
        let ours = running.await.map_err(|setback| match setback {
            Setback::Unfit(failure) => would_forward(failure),
            Setback::Final(failure) => failure,
            Setback::ResultsTooLarge => Failure::data("the job's results are over 16 MiB"),
            Setback::Cancelled => Failure::stopped(),
        })?;
        let own_time = started.elapsed();

        // Only a plan knows how keys compare, since a job may take its collection's collation.
        let connectors = shardmill_builtin_connectors::connectors(FileAccess::None);
        let plan = connectors.plan(&translated.job, "shadow").await?;
        let order = Order::new(plan.context.collation.as_ref())?;
        let theirs = self.reply.get_array("results")?;
        let comparison = tokio::task::block_in_place(|| {
            compare(&documents(theirs)?, &documents(&ours)?, &order)
        })?;
        Ok(report(&comparison, self.server_time, own_time))
    }
}

fn documents(results: &RawArray) -> Result<Vec<Document>> {
    let mut documents = Vec::new();
    for result in results {
        documents.extend(result?.as_document().map(Document::try_from).transpose()?);
    }
    Ok(documents)
}

fn report(comparison: &Comparison, server_time: Duration, own_time: Duration) -> CommandOutcome {
    let Comparison { differences, rounded } = comparison;
    let [server_seconds, shardmill_seconds] =
        [server_time, own_time].map(|time| time.as_millis() as f64 / 1000.0);
    if differences.is_empty() {
        info!(server_seconds, shardmill_seconds, rounded, "shadow: the results are the same");
        return CommandOutcome::ShadowSame;
    }
    warn!(
        server_seconds,
        shardmill_seconds,
        keys = differences.len(),
        "shadow: the results differ"
    );
    for Difference { key, map_reduce, shardmill } in differences.iter().take(MAX_LOGGED_DIFFERENCES)
    {
        warn!(key, server = map_reduce, shardmill, "shadow: a result differs");
    }
    CommandOutcome::ShadowDifferent
}
