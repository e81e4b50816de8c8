//! Reads and writes whole messages, within limits of time and memory.

use std::{io, time::Duration};

use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    net::TcpStream,
    time::timeout,
};

use crate::{
    budget::MessageAllowance,
    wire::{self, Malformed},
};

/// Once a message has begun, each piece of it must arrive within this time.
pub const STALL_LIMIT: Duration = Duration::from_secs(20);
const PIECE_BYTES: usize = 64 * 1024;
/// For the whole of a message that is held in memory, waits for room included.
pub const MESSAGE_LIMIT: Duration = Duration::from_secs(300);
/// A client may be slow to read an exhaust cursor. The server gives an idle cursor as long.
const UNREAD_LIMIT: Duration = Duration::from_secs(600);
/// Every connection has two of these for as long as it lasts.
const BUFFER_BYTES: usize = 4 * 1024;
const KEEPALIVE_AFTER: Duration = Duration::from_secs(120);

/// Why a connection ends.
#[derive(Debug, thiserror::Error)]
pub enum Hangup {
    #[error("the other end closed it")]
    Closed,
    #[error("a message is malformed: {0}")]
    Malformed(#[from] Malformed),
    #[error("a message stalled")]
    Stalled,
    #[error("the server no longer answers, or is no longer the primary")]
    UpstreamLost,
    #[error("{0}")]
    Broken(io::Error),
}

impl From<io::Error> for Hangup {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
        match error.kind() {
            BrokenPipe | ConnectionReset | UnexpectedEof => Self::Closed,
            _ => Self::Broken(error),
        }
    }
}

pub async fn within<T, E: Into<Hangup>>(
    limit: Duration,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, Hangup> {
    timeout(limit, work).await.map_err(|_| Hangup::Stalled)?.map_err(Into::into)
}

/// Has small messages sent at once, and a peer that has vanished noticed.
pub fn tune(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    SockRef::from(stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE_AFTER))
}

/// TCP, with or without TLS.
pub trait Transport: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Transport for T {}

pub struct WireSocket(BufReader<Box<dyn Transport>>);

impl WireSocket {
    pub fn new(transport: impl Transport + 'static) -> Self {
        Self(BufReader::with_capacity(BUFFER_BYTES, Box::new(transport)))
    }

    /// Waits until a message begins. Nothing is lost if the wait is dropped.
    pub async fn until_readable(&mut self) -> Result<(), Hangup> {
        if self.0.fill_buf().await?.is_empty() { Err(Hangup::Closed) } else { Ok(()) }
    }

    /// Reads a message that has begun.
    pub async fn read(&mut self, allowance: &mut MessageAllowance<'_>) -> Result<Vec<u8>, Hangup> {
        within(MESSAGE_LIMIT, async {
            let (mut message, length) = self.read_length().await?;
            while message.len() < length {
                let piece_bytes = PIECE_BYTES.min(length - message.len());
                allowance.grow(piece_bytes).await;
                self.read_piece(piece_bytes, &mut message).await?;
            }
            Ok::<_, Hangup>(message)
        })
        .await
    }

    /// Passes on a message that has begun, a piece at a time.
    pub async fn copy_to(&mut self, receiver: &mut Self) -> Result<(), Hangup> {
        let (mut piece, length) = self.read_length().await?;
        let mut unread_bytes = length - piece.len();
        while unread_bytes > 0 {
            let piece_bytes = PIECE_BYTES.min(unread_bytes);
            self.read_piece(piece_bytes, &mut piece).await?;
            receiver.send(&piece).await?;
            piece.clear();
            unread_bytes -= piece_bytes;
        }
        Ok(())
    }

    pub async fn send(&mut self, bytes: &[u8]) -> Result<(), Hangup> {
        within(UNREAD_LIMIT, async {
            self.0.write_all(bytes).await?;
            self.0.flush().await
        })
        .await
    }

    /// For a message that holds memory which other connections may be waiting for.
    pub async fn send_promptly(&mut self, message: &[u8]) -> Result<(), Hangup> {
        within(MESSAGE_LIMIT, async {
            for piece in message.chunks(PIECE_BYTES) {
                within(STALL_LIMIT, self.send(piece)).await?;
            }
            Ok::<_, Hangup>(())
        })
        .await
    }

    /// The bytes that state a message's length, and that length.
    async fn read_length(&mut self) -> Result<(Vec<u8>, usize), Hangup> {
        let mut prefix = [0; 4];
        within(STALL_LIMIT, self.0.read_exact(&mut prefix)).await?;
        Ok((prefix.into(), wire::checked_length(prefix)?))
    }

    async fn read_piece(&mut self, bytes: usize, out: &mut Vec<u8>) -> Result<(), Hangup> {
        let start = out.len();
        out.resize(start + bytes, 0);
        within(STALL_LIMIT, self.0.read_exact(&mut out[start..])).await?;
        Ok(())
    }
}
