//! What a JVM says during a task, and how its sorted runs pass through the shuffle.
//!
//! The worker sends a JVM its job once, and then a request for each task. It answers each
//! [`TaskMessage::Pull`] with `{data}`, or with `{}` at the end.
//!
//! No order of bytes stands for a job's comparator, so Java sorts and merges. The shuffle carries
//! each run as pieces, under keys that keep them together and in order.

use bson::RawDocument;
use shardmill_common::{Failure, Result, datum::Datum};
use shardmill_languages::partition_key;

pub enum TaskMessage<'a> {
    Pull,
    /// How many records map has taken so far.
    Mapped(u64),
    /// Results, end to end.
    Documents(&'a [u8]),
    Piece {
        partition: u32,
        spill: u32,
        bytes: &'a [u8],
    },
    Done(TaskEnd<'a>),
}

pub struct TaskEnd<'a> {
    pub counters: Vec<(String, i64)>,
    /// Of the pairs that map emitted, in any order.
    pub checksum: u64,
    pub emitted: u64,
    pub reduced: u64,
    /// Hadoop's id of the attempt, if it has left files for the driver to commit.
    pub uncommitted: Option<&'a str>,
}

impl<'a> TaskMessage<'a> {
    pub fn parse(message: &'a RawDocument) -> Result<Self> {
        let first = message.iter().next().transpose()?;
        Ok(match first.map_or("", |(name, _)| name.as_str()) {
            "pull" => Self::Pull,
            "mapped" => Self::Mapped(message.get_i64("mapped")? as u64),
            "documents" => Self::Documents(message.get_binary("documents")?.bytes),
            "piece" => Self::Piece {
                partition: message.get_i32("partition")? as u32,
                spill: message.get_i32("spill")? as u32,
                bytes: message.get_binary("piece")?.bytes,
            },
            _ => Self::Done(TaskEnd::parse(message)?),
        })
    }
}

impl<'a> TaskEnd<'a> {
    fn parse(message: &'a RawDocument) -> Result<Self> {
        let mut counters = Vec::new();
        for counter in message.get_document("counters")? {
            let (name, amount) = counter?;
            counters.push((name.as_str().into(), amount.as_i64().unwrap_or_default()));
        }
        Ok(Self {
            counters,
            checksum: message.get_i64("checksum")? as u64,
            emitted: message.get_i64("emitted")? as u64,
            reduced: message.get_i64("reduced")? as u64,
            uncommitted: message.get_str("uncommitted").ok(),
        })
    }
}

/// Where a piece belongs, within its partition.
#[derive(Clone, Copy, PartialEq)]
pub struct PiecePlace {
    pub map: u32,
    pub spill: u32,
    pub number: u32,
}

impl PiecePlace {
    /// A map that has left files cannot give results, so the first reducer passes its id on.
    pub const UNCOMMITTED: Self = Self { map: u32::MAX, spill: 0, number: 0 };

    pub fn key(self, partition: u32) -> Vec<u8> {
        let order = [self.map, self.spill, self.number].map(u32::to_be_bytes);
        partition_key(partition, order.as_flattened())
    }

    pub fn of(key: Datum) -> Result<Self> {
        match key.value()?.as_binary().map(|binary| binary.bytes.as_chunks()) {
            Some((&[_, map, spill, number], [])) => {
                let [map, spill, number] = [map, spill, number].map(u32::from_be_bytes);
                Ok(Self { map, spill, number })
            }
            _ => Err(Failure::internal("a key of the shuffle is not a piece's")),
        }
    }
}
