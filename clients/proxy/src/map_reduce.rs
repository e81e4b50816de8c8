//! Answers one `mapReduce`.
//!
//! The server has the last word. It gets every command that it would refuse, that might give
//! another result here, or whose job fails before it writes. Only if it runs no JavaScript does the
//! client hear of such a failure from the proxy.

use std::sync::Arc;

use bson::{Document, RawArrayBuf, RawDocument, RawDocumentBuf, doc, raw::cstr};
use shardmill_common::{Failure, settings::Settings};
use tokio::time::Instant;
use tracing::Instrument;

use crate::{
    administration,
    command::{CommandTarget, WireCommand},
    jobs::{PreparedJob, Setback, cancel_at},
    link::Link,
    metrics::CommandOutcome,
    operations::{ClientUser, ListedOperation},
    reply, shadow,
    shared::SharedByClients,
    socket::Hangup,
    translate::Requester,
    wire,
};

/// Returns the reply for the client.
pub async fn run(
    shared: &Arc<SharedByClients>,
    link: &mut Link<'_>,
    raw: &RawDocument,
) -> Result<RawDocumentBuf, Hangup> {
    let started = Instant::now();
    let command = match WireCommand::parse(raw) {
        Ok(command) => command,
        Err(reason) => return forward(shared, link, raw, &reason).await,
    };
    let span = tracing::info_span!("mapReduce", namespace = ?command.namespace(), application = link.peer.application());
    let Some(user) = administration::user_of(link, &command.document).await? else {
        return forward(
            shared,
            link,
            raw,
            &Failure::refused("the server does not say who is logged in"),
        )
        .await;
    };
    let requester =
        Requester { user: user.full_name(), application: link.peer.application().map(Into::into) };
    if shared.is_shadow {
        return shadow::run(shared, link, command, requester).instrument(span).await;
    }
    let mut call =
        MapReduceCall { shared, link, command, user, requester, started, times: Document::new() };
    call.answer().instrument(span).await
}

async fn forward(
    shared: &SharedByClients,
    link: &mut Link<'_>,
    command: &RawDocument,
    reason: &Failure,
) -> Result<RawDocumentBuf, Hangup> {
    tracing::warn!(reason = reason.message, "mapReduce is forwarded to the server");
    shared.outcomes.count(CommandOutcome::Forwarded);
    link.ask_raw(command).await
}

struct MapReduceCall<'a, 'l> {
    shared: &'a SharedByClients,
    link: &'a mut Link<'l>,
    command: WireCommand,
    user: ClientUser,
    requester: Requester,
    started: Instant,
    /// The last fields of the server's latest reply.
    times: Document,
}

impl<'a> MapReduceCall<'a, '_> {
    async fn answer(&mut self) -> Result<RawDocumentBuf, Hangup> {
        let verdict = self.link.ask(&self.command.explanation()).await?;
        self.times = reply::times_of(&verdict);
        match reply::code_of(&verdict) {
            _ if reply::is_ok(&verdict) => {}
            // The server checks rights and options before it looks for its engine.
            Some(reply::NO_JAVASCRIPT) => {}
            // The command itself would only wait as long again.
            Some(reply::MAX_TIME_EXPIRED | reply::NO_SUCH_MEMBER) => return Ok(verdict),
            code => {
                let reason =
                    format!("the server would refuse it, with code {}", code.unwrap_or_default());
                return self.forward(&Failure::refused(reason)).await;
            }
        }

        let server =
            self.shared.upstream.current(&self.link.upstream).ok_or(Hangup::UpstreamLost)?;
        let PreparedJob { translated, doubt } =
            match self.shared.jobs.prepare(&self.command, &server, &self.requester).await {
                Ok(prepared) => prepared,
                Err(failure) => return self.forward_or_fail(failure).await,
            };
        if let Some(doubt) = doubt {
            let reply = self.forward(&Failure::refused(doubt)).await?;
            if reply::code_of(&reply) != Some(reply::NO_JAVASCRIPT) {
                return Ok(reply);
            }
        }
        match self.run_job(translated.settings).await {
            Ok(results) => self.succeed(results).await,
            Err(Setback::Unfit(failure)) => self.forward_or_fail(failure).await,
            Err(Setback::Final(failure)) => self.fail(&failure),
            Err(Setback::ResultsTooLarge) => self.fail(&results_too_large(server.is_mongos())),
            Err(Setback::Cancelled) => self.fail(&self.interruption()),
        }
    }

    /// The job is listed as an operation meanwhile, and is cancelled if this is dropped.
    async fn run_job(&mut self, settings: Settings) -> Result<RawArrayBuf, Setback> {
        self.link.release_reply();
        let listed = self.list();
        let stop = listed.operation.killed.child_token();
        let _stop_when_dropped = stop.clone().drop_guard();
        if let Some(limit) = self.command.time_limit() {
            tokio::spawn(cancel_at(self.started + limit, stop.clone()));
        }
        let turn = stop.run_until_cancelled(self.shared.jobs.turn()).await;
        let turn = turn.flatten().ok_or(Setback::Cancelled)?;
        let jobs = self.shared.jobs.clone();
        // A task of its own sees the job to its end, even if the connection is lost.
        let running = async move {
            let _turn = turn;
            jobs.run(settings, stop).await
        };
        let outcome = tokio::spawn(running.in_current_span()).await;
        let outcome = outcome.map_err(|error| Setback::Final(Failure::internal(error)))?;
        match outcome {
            // It failed by itself just as it was killed, and must not start again on the server.
            Err(Setback::Unfit(_)) if listed.operation.killed.is_cancelled() => {
                Err(Setback::Cancelled)
            }
            outcome => outcome?.results(&mut self.link.reply_allowance).await,
        }
    }

    fn list(&self) -> ListedOperation<'a> {
        let Self { shared, command, user, link, .. } = self;
        shared.operations.begin(&command.document, &command.namespace(), user.clone(), &link.peer)
    }

    async fn succeed(&mut self, results: RawArrayBuf) -> Result<RawDocumentBuf, Hangup> {
        let times = match self.shared.jobs.times_after(&self.command).await {
            Ok(times) => times,
            Err(failure) => {
                return self.fail(
                    &failure.during("the job succeeded, but its cluster time cannot be read"),
                );
            }
        };
        let mut reply = RawDocumentBuf::new();
        let mut rest = match &self.command.target {
            None => {
                reply.append(cstr!("results"), results);
                Document::new()
            }
            Some(CommandTarget { database: None, collection }) => doc! {"result": collection},
            Some(CommandTarget { database, collection }) => {
                doc! {"result": {"db": database, "collection": collection}}
            }
        };
        rest.insert("ok", 1.0);
        rest.extend(times);
        for (name, value) in wire::encoded(&rest)?.iter().flatten() {
            reply.append(name, value);
        }
        self.shared.outcomes.count(CommandOutcome::Ran);
        Ok(reply)
    }

    fn fail(&self, failure: &Failure) -> Result<RawDocumentBuf, Hangup> {
        tracing::warn!(error = failure.message, "mapReduce failed");
        self.shared.outcomes.count(CommandOutcome::Failed);
        let mut reply = reply::error(failure);
        reply.extend(self.times.clone());
        Ok(wire::encoded(&reply)?)
    }

    fn interruption(&self) -> Failure {
        if self.command.time_limit().is_some_and(|limit| self.started.elapsed() >= limit) {
            return Failure::refused("operation exceeded time limit")
                .with_code(reply::MAX_TIME_EXPIRED);
        }
        Failure::refused("operation was interrupted").with_code(reply::INTERRUPTED)
    }

    async fn forward(&mut self, reason: &Failure) -> Result<RawDocumentBuf, Hangup> {
        let command = wire::encoded(&self.command.after(self.started.elapsed()))?;
        forward(self.shared, self.link, &command, reason).await
    }

    async fn forward_or_fail(&mut self, failure: Failure) -> Result<RawDocumentBuf, Hangup> {
        let reply = self.forward(&failure).await?;
        if reply::code_of(&reply) != Some(reply::NO_JAVASCRIPT) {
            return Ok(reply);
        }
        if failure.code() == Some(reply::OBJECT_TOO_LARGE) && self.command.target.is_some() {
            // Programs look for the server's words.
            return self.fail(&failure.during("object to insert too large"));
        }
        if failure.code().is_some() {
            return self.fail(&failure);
        }
        let failure =
            failure.during("the server runs no JavaScript, and Shardmill cannot run this");
        self.fail(&failure.with_code(reply::NO_JAVASCRIPT))
    }
}

fn results_too_large(is_mongos: bool) -> Failure {
    let code = if is_mongos { reply::INLINE_TOO_LARGE_FOR_MONGOS } else { reply::OBJECT_TOO_LARGE };
    Failure::data("the inline results of mapReduce are over the limit of 16MB")
        .advise("write them to a collection")
        .with_code(code)
}
