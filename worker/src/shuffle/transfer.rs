//! Moves partitions between workers: `shardmill.v1.Shuffle`, and its client.
//!
//! A reducer lands everything on its own disk before merging, so no stream ever waits unread.

use std::{
    collections::HashMap,
    io::Read,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use futures_util::{StreamExt, TryStreamExt, stream};
use shardmill_common::{Failure, MIB, Result, ids::AttemptId, protocol::PeerOutputs};
use shardmill_connectors::run_blocking;
use shardmill_proto::{
    FetchChunk, FetchRequest, shuffle_client::ShuffleClient, shuffle_server::Shuffle,
};
use shardmill_rpc::{
    Channel, Trust,
    status::{to_failure, to_status},
    wire::{decode_attempt, encode_attempt},
};
use tempfile::TempPath;
use tokio::{io::AsyncWriteExt, sync::mpsc, time::timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};

use super::block::Segment;
use crate::scratch::Scratch;

const CHUNK_BYTES: u64 = MIB as u64 / 4;
const PEERS_AT_ONCE: usize = 4;
/// A limit that suits job code may be too short for a busy peer.
const LEAST_PATIENCE: Duration = Duration::from_secs(10);
const SILENT: &str = "it sent nothing within mapreduce.task.timeout";
/// Workers come and go at new ports, so the channels to them are forgotten now and then.
const KEPT_CHANNELS: usize = 4096;

type ChunkSender = mpsc::Sender<Result<FetchChunk, Status>>;

pub struct ShuffleService(pub Arc<Scratch>);

#[tonic::async_trait]
impl Shuffle for ShuffleService {
    type FetchStream = ReceiverStream<Result<FetchChunk, Status>>;

    async fn fetch(
        &self,
        request: Request<FetchRequest>,
    ) -> Result<Response<Self::FetchStream>, Status> {
        let scratch = self.0.clone();
        let (sender, chunks) = mpsc::channel(2);
        tokio::task::spawn_blocking(move || {
            if let Err(failure) = send_partition(&scratch, request.get_ref(), &sender) {
                sender.blocking_send(Err(to_status(failure))).ok();
            }
        });
        Ok(Response::new(chunks.into()))
    }
}

fn send_partition(scratch: &Scratch, request: &FetchRequest, chunks: &ChunkSender) -> Result<()> {
    for output in &request.outputs {
        let segment = Segment::of_output(scratch, decode_attempt(output)?, request.partition)?;
        send_segment(&segment, chunks)?;
    }
    Ok(())
}

fn send_segment(segment: &Segment, chunks: &ChunkSender) -> Result<()> {
    let mut file = segment.open()?;
    loop {
        let mut data = vec![0; file.limit().min(CHUNK_BYTES) as usize];
        file.read_exact(&mut data).map_err(|error| segment.unreadable(error))?;
        let last = file.limit() == 0;
        let chunk =
            FetchChunk { data: data.into(), last, largest_block_bytes: segment.largest_block };
        chunks.blocking_send(Ok(chunk)).map_err(|_| Failure::stopped())?;
        if last {
            return Ok(());
        }
    }
}

/// One channel to each peer, since a connection for each fetch would use up the ports.
pub struct Peers {
    trust: Trust,
    scratch: Arc<Scratch>,
    channels: Mutex<HashMap<String, Channel>>,
}

/// One partition of some outputs, on this worker's disk for as long as this lives.
#[derive(Default)]
pub struct Fetched {
    pub segments: Vec<Segment>,
    /// How much came from each peer, by its URL.
    pub bytes: Vec<(Option<String>, u64)>,
    landed: Vec<TempPath>,
}

/// What one peer had.
struct PeerSegments {
    segments: Vec<Segment>,
    /// `None` if the peer is this worker.
    landed: Option<TempPath>,
}

impl Peers {
    pub fn new(trust: Trust, scratch: Arc<Scratch>) -> Self {
        Self { trust, scratch, channels: Mutex::default() }
    }

    /// `patience` is how long a peer may send nothing, as one whose disk hangs does.
    pub async fn fetch(
        &self,
        partition: u32,
        peers: &[PeerOutputs],
        patience: Option<Duration>,
    ) -> Result<Fetched> {
        let patience = patience.map_or(Duration::MAX, |it| it.max(LEAST_PATIENCE));
        let mut fetches: Vec<_> =
            peers.iter().map(|peer| self.fetch_from(peer, partition, patience)).collect();
        // Each reducer starts at another peer, so that they do not all ask the same ones at once.
        let start = partition as usize % peers.len().max(1);
        fetches.rotate_left(start);
        let mut parts: Vec<_> = stream::iter(fetches).buffered(PEERS_AT_ONCE).try_collect().await?;
        parts.rotate_right(start);

        let mut fetched = Fetched::default();
        for (peer, part) in peers.iter().zip(parts) {
            fetched.bytes.push((peer.url.clone(), part.segments.iter().map(Segment::bytes).sum()));
            fetched.segments.extend(part.segments);
            if let Some(file) = part.landed {
                fetched.landed.push(file);
            }
        }
        Ok(fetched)
    }

    async fn fetch_from(
        &self,
        peer: &PeerOutputs,
        partition: u32,
        patience: Duration,
    ) -> Result<PeerSegments> {
        let attempts: Vec<_> = peer.attempts.iter().collect();
        match &peer.url {
            Some(url) => self.download(url, &attempts, partition, patience).await,
            None => {
                let found = timeout(patience, self.find_here(attempts, partition)).await;
                found.map_err(std::io::Error::from)?
            }
        }
    }

    async fn find_here(&self, attempts: Vec<AttemptId>, partition: u32) -> Result<PeerSegments> {
        let scratch = self.scratch.clone();
        run_blocking(move || {
            let mut segments = Vec::new();
            for attempt in attempts {
                segments.push(Segment::of_output(&scratch, attempt, partition)?);
            }
            Ok(PeerSegments { segments, landed: None })
        })
        .await
    }

    async fn download(
        &self,
        url: &str,
        attempts: &[AttemptId],
        partition: u32,
        patience: Duration,
    ) -> Result<PeerSegments> {
        let lost = |attempt: &AttemptId, cause: &str| {
            Failure::lost_output(attempt, format_args!("fetching from {url}: {cause}"))
        };
        let Some(first) = attempts.first() else {
            return Ok(PeerSegments { segments: Vec::new(), landed: None });
        };
        let outputs = attempts.iter().copied().map(encode_attempt).collect();
        let mut client = ShuffleClient::new(self.channel(url)?);
        let reply = timeout(patience, client.fetch(FetchRequest { outputs, partition })).await;
        let reply = reply.map_err(|_| lost(first, SILENT))?;
        let mut chunks =
            reply.map_err(|status| lost(first, &to_failure(status).message))?.into_inner();

        let (file, path) = self.scratch.new_file()?.into_parts();
        let mut file = tokio::fs::File::from_std(file);
        let mut segments = Vec::new();
        let mut end = 0;
        for attempt in attempts {
            let start = end;
            let largest_block = loop {
                let message = timeout(patience, chunks.message()).await;
                let chunk = match message.map_err(|_| lost(attempt, SILENT))? {
                    Ok(Some(chunk)) => chunk,
                    Ok(None) => return Err(lost(attempt, "the stream ended early")),
                    Err(status) => return Err(lost(attempt, status.message())),
                };
                file.write_all(&chunk.data).await?;
                end += chunk.data.len() as u64;
                if chunk.last {
                    break chunk.largest_block_bytes;
                }
            };
            segments.push(Segment {
                path: path.to_path_buf(),
                range: start..end,
                largest_block,
                origin: Some(*attempt),
            });
        }
        file.flush().await?;
        Ok(PeerSegments { segments, landed: Some(path) })
    }

    fn channel(&self, url: &str) -> Result<Channel> {
        let mut channels = self.channels.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(channel) = channels.get(url) {
            return Ok(channel.clone());
        }
        if channels.len() >= KEPT_CHANNELS {
            channels.clear();
        }
        let channel = self.trust.channel(url)?;
        channels.insert(url.into(), channel.clone());
        Ok(channel)
    }
}
