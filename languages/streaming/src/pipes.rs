//! Documents to a program's standard input, and from its standard output.

use std::cell::Cell;

use bson::RawDocument;
use shardmill_common::{
    Failure, FailureKind, Result, datum,
    job::Framing,
    json::{self, MAX_TEXT_BYTES},
    text::shortened,
};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{ChildStdin, ChildStdout},
};

use crate::runtime::Pulse;

const BUFFER_BYTES: usize = 64 * 1024;

pub fn misbehaved(problem: impl std::fmt::Display) -> Failure {
    Failure::new(FailureKind::Program, problem)
}

/// What tells a program that is working from one that is not.
pub struct Activity<'a> {
    pub pulse: &'a Pulse,
    /// Counts reads and writes on the two pipes of data.
    pub transfers: Cell<u64>,
    /// It is we who have nothing to send.
    pub is_starved: Cell<bool>,
}

impl<'a> Activity<'a> {
    pub fn new(pulse: &'a Pulse) -> Self {
        Self { pulse, transfers: Cell::new(0), is_starved: Cell::new(false) }
    }

    pub fn note(&self) -> Result<()> {
        self.transfers.set(self.transfers.get() + 1);
        self.pulse.beat()
    }
}

pub struct Feed<'a> {
    pipe: ChildStdin,
    framing: Framing,
    buffer: Vec<u8>,
    activity: &'a Activity<'a>,
}

impl<'a> Feed<'a> {
    pub(super) fn new(pipe: ChildStdin, framing: Framing, activity: &'a Activity) -> Self {
        Self { pipe, framing, buffer: Vec::new(), activity }
    }

    pub async fn put(&mut self, document: &RawDocument) -> Result<()> {
        match self.framing {
            Framing::Bson => self.buffer.extend_from_slice(document.as_bytes()),
            Framing::Json => {
                self.buffer.extend_from_slice((json::line(document)? + "\n").as_bytes())
            }
        }
        if self.buffer.len() >= BUFFER_BYTES { self.flush().await } else { Ok(()) }
    }

    /// Waits for more to send. A stall meanwhile is not the program's.
    pub async fn starving<T>(&self, wait: impl Future<Output = T>) -> T {
        self.activity.is_starved.set(true);
        let more = wait.await;
        self.activity.is_starved.set(false);
        more
    }

    pub(super) async fn flush(&mut self) -> Result<()> {
        let mut rest = &self.buffer[..];
        while !rest.is_empty() {
            let written = self
                .pipe
                .write(rest)
                .await
                .map_err(|_| misbehaved("did not read all of its input"))?;
            rest = &rest[written..];
            self.activity.note()?;
        }
        self.buffer.clear();
        Ok(())
    }
}

pub async fn drain(
    pipe: ChildStdout,
    framing: Framing,
    activity: &Activity<'_>,
    mut take: impl FnMut(&RawDocument) -> Result<()>,
) -> Result<()> {
    let (mut pipe, mut bytes) = (BufReader::with_capacity(BUFFER_BYTES, pipe), Vec::new());
    let broken = |error| misbehaved(format!("could not be read: {error}"));
    for number in 1_u64.. {
        if pipe.fill_buf().await.map_err(broken)?.is_empty() {
            break;
        }
        activity.note()?;
        bytes.clear();
        if framing == Framing::Json {
            (&mut pipe)
                .take(MAX_TEXT_BYTES as u64)
                .read_until(b'\n', &mut bytes)
                .await
                .map_err(broken)?;
            if !bytes.trim_ascii().is_empty() {
                let parsed = serde_json::from_slice(&bytes).map_err(|error| error.to_string());
                take(&parsed.and_then(json::to_raw_document).map_err(|problem| {
                    let line = shortened(&String::from_utf8_lossy(bytes.trim_ascii()), 100);
                    misbehaved(format!(
                        "wrote {line:?} as line {number}, which is no JSON document ({problem})"
                    ))
                })?)?;
            }
            continue;
        }
        let garbage = |problem| {
            let advice = "send messages to standard error, or use -io json for lines of JSON";
            misbehaved(format!(
                "wrote something other than BSON as its document {number} ({problem}); {advice}"
            ))
        };
        let cut_short = |_| garbage("it is cut short".into());
        let start = pipe.read_u32_le().await.map_err(cut_short)?.to_le_bytes();
        bytes.extend_from_slice(&start);
        bytes.resize(datum::document_length(start).map_err(garbage)?, 0);
        pipe.read_exact(&mut bytes[start.len()..]).await.map_err(cut_short)?;
        take(datum::checked(&bytes).map_err(garbage)?)?;
    }
    Ok(())
}
