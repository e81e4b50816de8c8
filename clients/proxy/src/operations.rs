//! The `mapReduce` commands that are running as jobs, and which of them a client may see or kill.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Instant,
};

use bson::{Binary, Bson, DateTime, Document, RawDocument, doc, spec::BinarySubtype};
use sha2::{Digest, Sha256};
use shardmill_common::text;
use tokio_util::sync::CancellationToken;

use crate::{link::PeerInfo, wire};

/// The server shortens a longer command in `currentOp` too.
const MAX_SHOWN_BYTES: usize = 1000;
/// The server counts its own ids up from 0, so ours come from the other end.
const FIRST_ID: i32 = i32::MAX - ID_COUNT;
const ID_COUNT: i32 = 1 << 24;

/// Who is logged in on a connection, if anyone is.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClientUser(Option<(String, String)>);

impl ClientUser {
    /// From the reply to `connectionStatus`.
    pub fn from_status(status: &RawDocument) -> Option<Self> {
        let users = status.get_document("authInfo").ok()?.get_array("authenticatedUsers").ok()?;
        let Some(user) = users.into_iter().next() else { return Some(Self(None)) };
        Self::named_by(&wire::decoded(user.ok()?.as_document()?).ok()?)
    }

    /// From `{user, db}`.
    pub fn named_by(user: &Document) -> Option<Self> {
        Some(Self(Some((user.get_str("user").ok()?.into(), user.get_str("db").ok()?.into()))))
    }

    pub fn full_name(&self) -> Option<String> {
        self.0.as_ref().map(|(name, database)| format!("{name}@{database}"))
    }

    /// The `uid` of its sessions.
    pub fn digest(&self) -> Bson {
        let bytes = Sha256::digest(self.full_name().unwrap_or_default()).to_vec();
        Binary { subtype: BinarySubtype::Generic, bytes }.into()
    }
}

/// Sessions to kill. A part that is absent matches all.
#[derive(Default)]
pub struct SessionPattern {
    pub id: Option<Bson>,
    pub uid: Option<Bson>,
}

pub struct ProxyOperation {
    pub id: i32,
    pub user: ClientUser,
    pub killed: CancellationToken,
    session_id: Option<Bson>,
    started: Instant,
    /// What `$currentOp` shows of it, and that does not change.
    facts: Document,
}

impl ProxyOperation {
    pub fn is_in(&self, sessions: &SessionPattern) -> bool {
        self.session_id.is_some()
            && sessions.id.as_ref().is_none_or(|id| self.session_id.as_ref() == Some(id))
            && sessions.uid.as_ref().is_none_or(|uid| self.user.digest() == *uid)
    }

    /// Its entry in `$currentOp`.
    pub fn describe(&self) -> Document {
        let elapsed = self.started.elapsed();
        let mut entry = self.facts.clone();
        entry.extend(doc! {
            "currentOpTime": DateTime::now().try_to_rfc3339_string().unwrap_or_default(),
            "secs_running": elapsed.as_secs() as i64,
            "microsecs_running": elapsed.as_micros() as i64,
        });
        if self.killed.is_cancelled() {
            entry.insert("killPending", true);
        }
        entry
    }
}

#[derive(Default)]
pub struct ProxyOperations(Mutex<OperationTable>);

#[derive(Default)]
struct OperationTable {
    running: BTreeMap<i32, Arc<ProxyOperation>>,
    begun: i32,
}

/// Its operation is listed until this is dropped.
pub struct ListedOperation<'a> {
    pub operation: Arc<ProxyOperation>,
    operations: &'a ProxyOperations,
}

impl ProxyOperations {
    pub fn begin(
        &self,
        command: &Document,
        namespace: &str,
        user: ClientUser,
        peer: &PeerInfo,
    ) -> ListedOperation<'_> {
        let session_id = command.get_document("lsid").ok().and_then(|it| it.get("id")).cloned();
        let mut facts = doc! {
            "type": "op",
            "host": &peer.proxy_address,
            "desc": "shardmill proxy",
            "connectionId": peer.connection_id.clone(),
            "client": peer.address.to_string(),
            "clientMetadata": wire::decoded(&peer.metadata).unwrap_or_default(),
            "active": true,
            "op": "command",
            "ns": namespace,
            "command": shown(command),
            "numYields": 0,
            "waitingForLock": false,
        };
        if let Some(application) = peer.application() {
            facts.insert("appName", application);
        }
        if let ClientUser(Some((name, database))) = &user {
            facts.insert("effectiveUsers", vec![doc! {"user": name, "db": database}]);
        }
        if let Some(id) = &session_id {
            facts.insert("lsid", doc! {"id": id, "uid": user.digest()});
        }

        let mut table = self.lock();
        table.begun = (table.begun + 1) % ID_COUNT;
        let id = FIRST_ID + table.begun;
        facts.insert("opid", id);
        let killed = CancellationToken::new();
        let operation = Arc::new(ProxyOperation {
            id,
            user,
            killed,
            session_id,
            started: Instant::now(),
            facts,
        });
        table.running.insert(id, operation.clone());
        ListedOperation { operation, operations: self }
    }

    pub fn is_empty(&self) -> bool {
        self.lock().running.is_empty()
    }

    pub fn all(&self) -> Vec<Arc<ProxyOperation>> {
        self.lock().running.values().cloned().collect()
    }

    fn lock(&self) -> MutexGuard<'_, OperationTable> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for ListedOperation<'_> {
    fn drop(&mut self) {
        self.operations.lock().running.remove(&self.operation.id);
    }
}

/// Long fields are shortened one by one, so that the command can still be found by any other.
fn shown(command: &Document) -> Document {
    let shorten = |(name, value): (&String, &Bson)| {
        let text = value.to_string();
        if text.len() <= MAX_SHOWN_BYTES {
            return (name.clone(), value.clone());
        }
        (name.clone(), doc! {"$truncated": text::shortened(&text, MAX_SHOWN_BYTES)}.into())
    };
    command.iter().map(shorten).collect()
}
