//! Adds the proxy's jobs to the commands that list and kill operations.
//!
//! The server is asked first, on the client's connection, and so decides what the client may do.

use bson::{Bson, Document, RawDocument, RawDocumentBuf, doc};

use crate::{
    link::Link,
    operations::{ClientUser, ProxyOperations, SessionPattern},
    reply,
    socket::Hangup,
    wire::{self, Malformed},
};

/// The fields of `currentOp` that are no part of its filter, besides those that start with `$`.
const NOT_IN_FILTER: [&str; 9] = [
    "currentOp",
    "lsid",
    "comment",
    "maxTimeMS",
    "readConcern",
    "writeConcern",
    "apiVersion",
    "apiStrict",
    "apiDeprecationErrors",
];
const FILTER_OPERATORS: [&str; 4] = ["$and", "$or", "$nor", "$expr"];

#[derive(Clone, Copy)]
pub enum AdminCommand {
    CurrentOp,
    /// An `aggregate` that starts with `$currentOp`.
    CurrentOpStage,
    KillOp,
    KillSessions,
    KillAllSessions,
    KillAllSessionsByPattern,
}

impl AdminCommand {
    pub fn of(name: &str, command: &RawDocument) -> Option<Self> {
        Some(match name {
            "currentOp" => Self::CurrentOp,
            "killOp" => Self::KillOp,
            "killSessions" => Self::KillSessions,
            "killAllSessions" => Self::KillAllSessions,
            "killAllSessionsByPattern" => Self::KillAllSessionsByPattern,
            "aggregate" => {
                command
                    .get_array("pipeline")
                    .ok()?
                    .get_document(0)
                    .ok()?
                    .get_document("$currentOp")
                    .ok()?;
                Self::CurrentOpStage
            }
            _ => return None,
        })
    }
}

/// Returns the reply for the client.
pub async fn run(
    kind: AdminCommand,
    operations: &ProxyOperations,
    link: &mut Link<'_>,
    command: Document,
) -> Result<RawDocumentBuf, Hangup> {
    let Some(user) = user_of(link, &command).await? else { return link.ask(&command).await };
    let mut request = AdminRequest { operations, link, user, command };
    match kind {
        AdminCommand::CurrentOp => request.current_op().await,
        AdminCommand::CurrentOpStage => request.current_op_stage().await,
        AdminCommand::KillOp => request.kill_op().await,
        _ => request.kill_sessions(kind).await,
    }
}

/// `None` if the server does not say.
pub async fn user_of(link: &mut Link<'_>, cause: &Document) -> Result<Option<ClientUser>, Hangup> {
    let status = link.ask_admin(doc! {"connectionStatus": 1}, cause).await?;
    Ok(ClientUser::from_status(&status))
}

struct AdminRequest<'a, 'l> {
    operations: &'a ProxyOperations,
    link: &'a mut Link<'l>,
    user: ClientUser,
    command: Document,
}

impl AdminRequest<'_, '_> {
    async fn current_op(&mut self) -> Result<RawDocumentBuf, Hangup> {
        let reply = self.link.ask(&self.command).await?;
        if !reply::is_ok(&reply) {
            return Ok(reply);
        }
        let entries = self.entries(!self.command.get("$ownOps").is_some_and(is_truthy));
        let pipeline =
            [doc! {"$documents": {"$literal": entries}}, doc! {"$match": filter_of(&self.command)}];
        let search =
            doc! {"aggregate": 1, "pipeline": pipeline.to_vec(), "cursor": {"batchSize": i32::MAX}};
        let found = wire::decoded(&self.link.ask_admin(search, &self.command).await?)?;
        let found = found.get_document("cursor").and_then(|it| it.get_array("firstBatch"));

        let mut reply = wire::decoded(&reply)?;
        if let (Ok(listed), Ok(found)) = (reply.get_array_mut("inprog"), found) {
            listed.splice(..0, found.iter().cloned());
        }
        Ok(wire::encoded(&reply)?)
    }

    /// Puts the jobs into the pipeline just after its first stage, so that the rest applies to them.
    async fn current_op_stage(&mut self) -> Result<RawDocumentBuf, Hangup> {
        let mut command = self.command.clone();
        let pipeline =
            command.get_array_mut("pipeline").map_err(|_| Malformed("it has two pipelines"))?;
        let options = pipeline
            .first()
            .and_then(Bson::as_document)
            .and_then(|it| it.get_document("$currentOp").ok());
        let wants_all = options.and_then(|it| it.get("allUsers")).is_some_and(is_truthy);
        // A refusal quotes the command, so others' jobs may go into it only if it will be allowed.
        let probe = doc! {"currentOp": 1, "opid": -1};
        let sees_all = wants_all && reply::is_ok(&self.link.ask_admin(probe, &self.command).await?);
        let entries = self.entries(sees_all);
        if !entries.is_empty() && !pipeline.is_empty() {
            // mongos can run no `$unionWith` itself, and no `$group` that might use its disk. The
            // group is never empty, since this command is an operation too.
            let stages = [
                doc! {"$group": {"_id": null, "entry": {"$push": "$$ROOT"}}},
                doc! {"$project": {"entry": {"$concatArrays": [{"$literal": entries}, "$entry"]}}},
                doc! {"$unwind": "$entry"},
                doc! {"$replaceWith": "$entry"},
            ];
            pipeline.splice(1..1, stages.map(Bson::Document));
            command.insert("allowDiskUse", false);
        }
        self.link.ask(&command).await
    }

    fn entries(&self, is_for_all_users: bool) -> Vec<Document> {
        let mut visible = self.operations.all();
        visible.retain(|operation| is_for_all_users || operation.user == self.user);
        visible.iter().map(|operation| operation.describe()).collect()
    }

    async fn kill_op(&mut self) -> Result<RawDocumentBuf, Hangup> {
        // The server knows no such operation, so it agrees only for those who may kill any.
        let reply = self.link.ask(&self.command).await?;
        let id = shardmill_mongo::number(&self.command, "op");
        let operation = self.operations.all().into_iter().find(|it| it.id as u64 == id);
        let is_allowed = reply::is_ok(&reply);
        let is_denied = reply::code_of(&reply) == Some(reply::UNAUTHORIZED)
            && self.command.get_str("$db").is_ok_and(|it| it == "admin");
        match operation {
            Some(operation) if is_allowed || (is_denied && operation.user == self.user) => {
                operation.killed.cancel();
                let mut done = doc! {"info": "attempting to kill op", "ok": 1.0};
                done.extend(reply::times_of(&reply));
                Ok(wire::encoded(&done)?)
            }
            _ => Ok(reply),
        }
    }

    async fn kill_sessions(&mut self, kind: AdminCommand) -> Result<RawDocumentBuf, Hangup> {
        let reply = self.link.ask(&self.command).await?;
        if reply::is_ok(&reply) {
            let patterns = session_patterns(kind, &self.command, &self.user);
            for operation in self.operations.all() {
                if patterns.iter().any(|pattern| operation.is_in(pattern)) {
                    operation.killed.cancel();
                }
            }
        }
        Ok(reply)
    }
}

/// What a command that the server has allowed is to kill.
fn session_patterns(
    kind: AdminCommand,
    command: &Document,
    user: &ClientUser,
) -> Vec<SessionPattern> {
    let session = |lsid: &Document| SessionPattern {
        id: lsid.get("id").cloned(),
        uid: Some(lsid.get("uid").cloned().unwrap_or(user.digest())),
    };
    let pattern = |entry: &Document| match (kind, entry.get_document("lsid")) {
        (AdminCommand::KillSessions, _) => session(entry),
        (AdminCommand::KillAllSessions, _) => {
            SessionPattern { id: None, uid: ClientUser::named_by(entry).map(|it| it.digest()) }
        }
        (_, Ok(lsid)) => session(lsid),
        (_, Err(_)) => SessionPattern { id: None, uid: entry.get("uid").cloned() },
    };
    let Some(entries) = command.values().next().and_then(Bson::as_array) else { return Vec::new() };
    if entries.is_empty() {
        return vec![pattern(&Document::new())];
    }
    entries.iter().filter_map(Bson::as_document).map(pattern).collect()
}

fn filter_of(current_op: &Document) -> Document {
    let is_in_filter = |name: &str| {
        FILTER_OPERATORS.contains(&name)
            || !(name.starts_with('$') || NOT_IN_FILTER.contains(&name))
    };
    current_op.clone().into_iter().filter(|(name, _)| is_in_filter(name)).collect()
}

fn is_truthy(value: &Bson) -> bool {
    !matches!(
        value,
        Bson::Boolean(false)
            | Bson::Null
            | Bson::Undefined
            | Bson::Int32(0)
            | Bson::Int64(0)
            | Bson::Double(0.0)
    )
}
