//! Moves partitions between workers: `shardmill.v1.Shuffle`, and its client.
//!
//! A reducer lands everything on its own disk before merging, so no stream ever waits unread.

use std::{
    collections::HashMap,
    io::Read,
    sync::{Arc, Mutex, PoisonError},
};

use futures_util::{StreamExt, TryStreamExt, stream};
use shardmill_common::{
    Failure, MIB, Result,
    ids::AttemptId,
    protocol::PeerOutputs,
    rpc::{Channel, Trust},
};
use shardmill_proto::{
    FetchChunk, FetchRequest, shuffle_client::ShuffleClient, shuffle_server::Shuffle,
};
use tempfile::TempPath;
use tokio::{io::AsyncWriteExt, sync::mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};

use super::Segment;
use crate::scratch::Scratch;

const CHUNK_BYTES: u64 = MIB as u64 / 4;
const PEERS_AT_ONCE: usize = 4;
/// Workers come and go at new ports, so the channels to them are forgotten now and then.
const KEPT_CHANNELS: usize = 4096;

pub struct ShuffleService(pub Arc<Scratch>);

#[tonic::async_trait]
impl Shuffle for ShuffleService {
    type FetchStream = ReceiverStream<Result<FetchChunk, Status>>;

    async fn fetch(
        &self,
        request: Request<FetchRequest>,
    ) -> Result<Response<Self::FetchStream>, Status> {
        let FetchRequest { outputs, partition } = request.into_inner();
        let (scratch, (sender, chunks)) = (self.0.clone(), mpsc::channel(2));
        tokio::task::spawn_blocking(move || {
            let send_all = outputs.iter().try_for_each(|output| {
                send(Segment::of_output(&scratch, output.try_into()?, partition)?, &sender)
            });
            send_all.or_else(|failure| sender.blocking_send(Err(failure.into()))).ok();
        });
        Ok(Response::new(chunks.into()))
    }
}

fn send(segment: Segment, chunks: &mpsc::Sender<Result<FetchChunk, Status>>) -> Result<()> {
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
    channels: Mutex<HashMap<String, Channel>>,
}

/// One partition of every map output, on this worker's disk.
#[derive(Default)]
pub struct Fetched {
    pub segments: Vec<Segment>,
    /// How much came from each peer, by its URL.
    pub bytes: Vec<(Option<String>, u64)>,
    landed: Vec<TempPath>,
}

impl Peers {
    pub fn new(trust: Trust) -> Self {
        Self { trust, channels: Mutex::default() }
    }

    pub async fn fetch(
        &self,
        scratch: &Arc<Scratch>,
        partition: u32,
        inputs: &[PeerOutputs],
    ) -> Result<Fetched> {
        let fetches: Vec<_> =
            inputs.iter().map(|peer| self.fetch_from(scratch, partition, peer)).collect();
        let gather = |mut all: Fetched, one: Fetched| async {
            let bytes =
                one.segments.iter().map(|segment| segment.range.end - segment.range.start).sum();
            all.bytes.push((inputs[all.bytes.len()].url.clone(), bytes));
            all.segments.extend(one.segments);
            all.landed.extend(one.landed);
            Ok(all)
        };
        stream::iter(fetches).buffered(PEERS_AT_ONCE).try_fold(Fetched::default(), gather).await
    }

    async fn fetch_from(
        &self,
        scratch: &Arc<Scratch>,
        partition: u32,
        peer: &PeerOutputs,
    ) -> Result<Fetched> {
        let Some(address) = &peer.url else {
            let (scratch, attempts) = (scratch.clone(), peer.attempts.clone());
            let find = move || {
                attempts
                    .into_iter()
                    .map(|attempt| Segment::of_output(&scratch, attempt, partition))
                    .collect::<Result<_>>()
            };
            let segments = tokio::task::spawn_blocking(find).await.map_err(Failure::internal)??;
            return Ok(Fetched { segments, ..Fetched::default() });
        };
        let lost = |attempt: &AttemptId, cause: &str| {
            Failure::lost_output(attempt, format_args!("fetching from {address}: {cause}"))
        };
        let request = FetchRequest {
            outputs: peer.attempts.iter().map(|&attempt| attempt.into()).collect(),
            partition,
        };
        let mut reply = ShuffleClient::new(self.channel(address)?)
            .fetch(request)
            .await
            .map(Response::into_inner);

        let (file, path) = scratch.new_file()?.into_parts();
        let (mut file, mut segments, mut end) = (tokio::fs::File::from_std(file), Vec::new(), 0);
        for attempt in &peer.attempts {
            let chunks = reply
                .as_mut()
                .map_err(|status| lost(attempt, &Failure::from(status.clone()).message))?;
            let start = end;
            loop {
                let chunk =
                    chunks.message().await.map_err(|status| lost(attempt, status.message()))?;
                let chunk = chunk.ok_or_else(|| lost(attempt, "the stream ended early"))?;
                file.write_all(&chunk.data).await?;
                end += chunk.data.len() as u64;
                if chunk.last {
                    let largest_block = chunk.largest_block_bytes;
                    segments.push(Segment {
                        path: path.to_path_buf(),
                        range: start..end,
                        largest_block,
                        origin: Some(*attempt),
                    });
                    break;
                }
            }
        }
        file.flush().await?;
        Ok(Fetched { segments, landed: vec![path], bytes: Vec::new() })
    }

    fn channel(&self, address: &str) -> Result<Channel> {
        let mut channels = self.channels.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(channel) = channels.get(address) {
            return Ok(channel.clone());
        }
        if channels.len() >= KEPT_CHANNELS {
            channels.clear();
        }
        Ok(channels.entry(address.into()).or_insert(self.trust.channel(address)?).clone())
    }
}
