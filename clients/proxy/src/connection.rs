//! Serves one client: reads each request, and decides what becomes of it.

use std::{net::SocketAddr, sync::Arc};

use bson::{Document, RawDocument, RawDocumentBuf};
use shardmill_common::Failure;
use tokio::{net::TcpStream, sync::SemaphorePermit, time::timeout};

use crate::{
    administration::{self, AdminCommand},
    handshake,
    link::{self, Link, PeerInfo, Received},
    map_reduce, reply,
    shared::SharedByClients,
    socket::{self, Hangup, MESSAGE_LIMIT, STALL_LIMIT, WireSocket, within},
    wire::{self, Malformed, MessageForm, WireEnvelope, WireMessage},
};

/// No honest handshake, login or `killOp` comes near this, and decoding one takes many times its
/// size.
const MAX_DECODED_BYTES: usize = 1024 * 1024;

enum Treatment {
    Pass,
    Hello,
    Login,
    MapReduce,
    Administer(AdminCommand),
}

impl Treatment {
    fn of(request: &WireMessage, has_jobs: impl FnOnce() -> bool) -> Result<Self, Malformed> {
        // The server takes none of the other commands in any other form.
        let is_plain =
            matches!(request.envelope.form, MessageForm::Message { .. }) && !request.has_sequences;
        let is_small = request.body.as_bytes().len() <= MAX_DECODED_BYTES;
        Ok(match request.command_name()? {
            "hello" | "isMaster" | "ismaster" => Self::Hello,
            "authenticate" | "saslStart" => Self::Login,
            "mapReduce" | "mapreduce" if is_plain => Self::MapReduce,
            name => match AdminCommand::of(name, request.body) {
                Some(command) if is_plain && is_small && has_jobs() => Self::Administer(command),
                _ => Self::Pass,
            },
        })
    }
}

/// Returns why the connection ended.
pub async fn serve(
    shared: &Arc<SharedByClients>,
    stream: TcpStream,
    address: SocketAddr,
) -> Hangup {
    let link = match Box::pin(open(shared, stream, address)).await {
        Ok(link) => link,
        Err(hangup) => return hangup,
    };
    let upstream = link.upstream.clone();
    let mut connection = ClientConnection { shared, link, is_greeting: false };
    tokio::select! {
        biased;
        Err(hangup) = connection.run() => hangup,
        () = shared.upstream.until_lost(&upstream) => Hangup::UpstreamLost,
    }
}

async fn open(
    shared: &SharedByClients,
    stream: TcpStream,
    address: SocketAddr,
) -> Result<Link<'_>, Hangup> {
    socket::tune(&stream)?;
    let local = stream.local_addr()?;
    let mut proxy_address = SocketAddr::new(local.ip().to_canonical(), local.port()).to_string();
    let mut client = match &shared.tls {
        None => WireSocket::new(stream),
        Some(tls) => {
            let stream = within(STALL_LIMIT, tls.accept(stream)).await?;
            // The client would not accept the certificate under another name.
            if let Some(name) = stream.get_ref().1.server_name() {
                proxy_address = format!("{name}:{}", local.port());
            }
            WireSocket::new(stream)
        }
    };
    // A driver speaks at once. Whatever only tries the port costs the server nothing.
    within(STALL_LIMIT, client.until_readable()).await?;
    match shared.upstream.connect().await {
        Ok((upstream, server)) => {
            let proxy_address = shared.advertised.clone().unwrap_or(proxy_address);
            let peer = PeerInfo {
                address,
                proxy_address,
                metadata: RawDocumentBuf::new(),
                connection_id: None,
            };
            let budget = &shared.budget;
            Ok(Link { client, server, budget, reply_allowance: budget.allowance(), upstream, peer })
        }
        Err(failure) => {
            let request = Received::from(&mut client, &shared.budget).await?.parse()?.envelope;
            refuse(&mut client, request, &failure.with_code(reply::HOST_UNREACHABLE)).await?;
            Err(Hangup::UpstreamLost)
        }
    }
}

async fn refuse(
    client: &mut WireSocket,
    request: WireEnvelope,
    failure: &Failure,
) -> Result<(), Hangup> {
    link::answer(client, request, wire::encoded(&reply::error(failure))?).await
}

struct ClientConnection<'a> {
    shared: &'a Arc<SharedByClients>,
    link: Link<'a>,
    /// Whether the last request was a `hello`, which the server may answer again and again.
    is_greeting: bool,
}

impl<'a> ClientConnection<'a> {
    async fn run(&mut self) -> Result<std::convert::Infallible, Hangup> {
        loop {
            tokio::select! {
                biased;
                // After the first reply, an exhaust request gets more without asking.
                readable = self.link.server.until_readable() => {
                    readable?;
                    self.pass_reply().await?;
                }
                readable = self.link.client.until_readable() => {
                    readable?;
                    self.take_request().await?;
                }
            }
        }
    }

    async fn take_request(&mut self) -> Result<(), Hangup> {
        let received = Received::from(&mut self.link.client, &self.shared.budget).await?;
        let request = received.parse()?;
        let envelope = request.envelope;
        let treatment = Treatment::of(&request, || !self.shared.operations.is_empty())?;
        self.is_greeting = matches!(treatment, Treatment::Hello);
        match treatment {
            Treatment::Pass => self.link.server.send(&received.bytes).await?,
            // These two are sent as they were understood, so the server cannot read them otherwise.
            Treatment::Hello => {
                let mut hello = decoded_if_small(request.body)?;
                handshake::remove_certificate_login(&mut hello);
                self.link.peer.note_metadata(request.body);
                self.link.server.send(&envelope.encode(&wire::encoded(&hello)?)).await?;
            }
            Treatment::Login => {
                let login = decoded_if_small(request.body)?;
                if handshake::is_certificate_login(&login) {
                    // Some drivers do not pass the message on.
                    tracing::warn!(client = %self.link.peer.address, "{}", handshake::NO_X509);
                    let failure = Failure::refused(handshake::NO_X509)
                        .with_code(reply::AUTHENTICATION_FAILED);
                    return refuse(&mut self.link.client, envelope, &failure).await;
                }
                self.link.server.send(&envelope.encode(&wire::encoded(&login)?)).await?;
            }
            Treatment::MapReduce => {
                let _room = self.room_to_decode(request.body).await?;
                let command = request.body.to_owned();
                drop(received);
                let reply =
                    Box::pin(map_reduce::run(self.shared, &mut self.link, &command)).await?;
                return self.answer(envelope, reply).await;
            }
            Treatment::Administer(kind) => {
                let _room = self.room_to_decode(request.body).await?;
                let command = wire::decoded(request.body)?;
                drop(received);
                let operations = &self.shared.operations;
                let reply =
                    Box::pin(administration::run(kind, operations, &mut self.link, command))
                        .await?;
                return self.answer(envelope, reply).await;
            }
        }
        drop(received);
        if envelope.reply().is_some() {
            self.link.until_reply().await?;
            self.pass_reply().await?;
        }
        Ok(())
    }

    async fn room_to_decode(
        &mut self,
        command: &RawDocument,
    ) -> Result<SemaphorePermit<'a>, Hangup> {
        let room = self.link.budget.room_to_decode(command.as_bytes().len());
        timeout(MESSAGE_LIMIT, room).await.ok().flatten().ok_or(Hangup::Stalled)
    }

    async fn answer(&mut self, request: WireEnvelope, reply: RawDocumentBuf) -> Result<(), Hangup> {
        link::answer(&mut self.link.client, request, reply).await?;
        self.link.release_reply();
        Ok(())
    }

    async fn pass_reply(&mut self) -> Result<(), Hangup> {
        let Link { client, server, budget, peer, .. } = &mut self.link;
        if !self.is_greeting {
            return server.copy_to(client).await;
        }
        let received = Received::from(server, budget).await?;
        let WireMessage { envelope, body, .. } = received.parse()?;
        let mut hello = wire::decoded(body)?;
        drop(received);
        peer.connection_id = hello.get("connectionId").cloned();
        handshake::hide_members(&mut hello, &peer.proxy_address);
        client.send(&envelope.encode(&wire::encoded(&hello)?)).await
    }
}

fn decoded_if_small(body: &RawDocument) -> Result<Document, Malformed> {
    if body.as_bytes().len() > MAX_DECODED_BYTES {
        return Err(Malformed("it is a handshake or a login of over 1 MiB"));
    }
    wire::decoded(body)
}
