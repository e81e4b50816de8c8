//! One client's socket and the server's, with the ways in which a message can cross between them.

use std::net::SocketAddr;

use bson::{Document, RawDocument, RawDocumentBuf, doc};
use tokio::task::block_in_place;

use crate::{
    budget::{MessageAllowance, MessageBudget},
    socket::{Hangup, MESSAGE_LIMIT, WireSocket, within},
    upstream::UpstreamServer,
    wire::{self, Compressed, Malformed, WireEnvelope, WireMessage},
};

/// Expanding more than this would hold up other connections.
const EXPANDED_IN_PLACE_BYTES: usize = 256 * 1024;

pub struct Link<'a> {
    pub client: WireSocket,
    /// Only this client's messages travel on it, so the server knows who is asking.
    pub server: WireSocket,
    pub budget: &'a MessageBudget,
    /// For the reply that the proxy is putting together.
    pub reply_allowance: MessageAllowance<'a>,
    pub upstream: UpstreamServer,
    pub peer: PeerInfo,
}

/// What is known of a client without asking the server.
#[derive(Clone)]
pub struct PeerInfo {
    pub address: SocketAddr,
    /// The address by which it knows the proxy.
    pub proxy_address: String,
    /// What its driver said of itself.
    pub metadata: RawDocumentBuf,
    /// The server's number for the connection.
    pub connection_id: Option<bson::Bson>,
}

impl PeerInfo {
    /// As on the server, only the first that a client gives counts, and only if it is small.
    pub fn note_metadata(&mut self, hello: &RawDocument) {
        const MAX_METADATA_BYTES: usize = 1024;
        if let Ok(metadata) = hello.get_document("client")
            && metadata.as_bytes().len() <= MAX_METADATA_BYTES
            && self.metadata.is_empty()
        {
            self.metadata = metadata.to_owned();
        }
    }

    pub fn application(&self) -> Option<&str> {
        self.metadata.get_document("application").ok()?.get_str("name").ok()
    }
}

/// A whole message, which counts against the budget until it is dropped.
pub struct Received<'a> {
    /// As it arrived.
    pub bytes: Vec<u8>,
    expanded: Option<Vec<u8>>,
    allowance: MessageAllowance<'a>,
}

impl<'a> Received<'a> {
    /// Reads a message that has begun.
    pub async fn from(socket: &mut WireSocket, budget: &'a MessageBudget) -> Result<Self, Hangup> {
        let mut allowance = budget.allowance();
        let bytes = socket.read(&mut allowance).await?;
        let expanded = match Compressed::parse(&bytes)? {
            Some(compressed) => Some(expand(&compressed, &mut allowance).await?),
            None => None,
        };
        Ok(Self { bytes, expanded, allowance })
    }

    pub fn parse(&self) -> Result<WireMessage<'_>, Malformed> {
        WireMessage::parse(self.expanded.as_ref().unwrap_or(&self.bytes))
    }
}

async fn expand(
    message: &Compressed<'_>,
    allowance: &mut MessageAllowance<'_>,
) -> Result<Vec<u8>, Hangup> {
    within(MESSAGE_LIMIT, async {
        allowance.grow(message.length).await;
        if message.length <= EXPANDED_IN_PLACE_BYTES {
            message.expand()
        } else {
            block_in_place(|| message.expand())
        }
    })
    .await
}

impl Link<'_> {
    /// Waits until the server's reply begins, for as long as the client does. The server ends some
    /// operations when it sees that their client has gone.
    pub async fn until_reply(&mut self) -> Result<(), Hangup> {
        tokio::select! {
            biased;
            replied = self.server.until_readable() => return replied,
            sent_more = self.client.until_readable() => sent_more?,
        }
        self.server.until_readable().await
    }

    /// Runs a command with the client's rights, and keeps the reply from the client.
    pub async fn ask_raw(&mut self, command: &RawDocument) -> Result<RawDocumentBuf, Hangup> {
        let envelope = WireEnvelope::request();
        // It must not wait for room that it holds itself.
        self.release_reply();
        self.server.send(&envelope.encode(command)).await?;
        self.server.until_readable().await?;
        let received = Received::from(&mut self.server, self.budget).await?;
        let reply = received.parse()?;
        // Otherwise a reply to something else could pass for the server's consent.
        if reply.envelope.answers != envelope.id {
            return Err(Malformed("it came while the server was still answering another").into());
        }
        let body = reply.body.to_owned();
        self.reply_allowance = received.allowance;
        Ok(body)
    }

    pub fn release_reply(&mut self) {
        self.reply_allowance = self.budget.allowance();
    }

    pub async fn ask(&mut self, command: &Document) -> Result<RawDocumentBuf, Hangup> {
        self.ask_raw(&wire::encoded(command)?).await
    }

    /// Runs a command of the proxy's own in `admin`, on behalf of the client's `cause`.
    pub async fn ask_admin(
        &mut self,
        mut command: Document,
        cause: &Document,
    ) -> Result<RawDocumentBuf, Hangup> {
        // A server may insist on a version.
        if let Some(version) = cause.get("apiVersion") {
            command.insert("apiVersion", version);
        }
        command.extend(doc! {"$db": "admin", "$readPreference": {"mode": "primaryPreferred"}});
        self.ask(&command).await
    }
}

/// Sends `reply`, unless the request asks for none.
pub async fn answer(
    client: &mut WireSocket,
    request: WireEnvelope,
    reply: RawDocumentBuf,
) -> Result<(), Hangup> {
    let Some(envelope) = request.reply() else { return Ok(()) };
    let message = envelope.encode(&reply);
    drop(reply);
    client.send_promptly(&message).await
}
