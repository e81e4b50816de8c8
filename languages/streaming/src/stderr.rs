//! A program's standard error: counters, status, and a log whose end explains a failure.

use std::collections::{BTreeMap, VecDeque};

use shardmill_common::{MIB, Result, text::shortened};
use tokio::{io::AsyncReadExt, process::ChildStderr};

use super::pipes::{Activity, misbehaved};

const MAX_LINE_BYTES: usize = 4096;
const TAIL_BYTES: usize = 3000;
const MAX_COUNTERS: usize = 200;
/// So much, with no document read or written in between, is a flood. A line counts for its handling too.
const FLOOD_BYTES: usize = 64 * MIB;
const LINE_COST: usize = 16;

/// By `group.name`.
pub type Counters = BTreeMap<String, i64>;

pub struct Listener<'a> {
    pipe: &'a mut ChildStderr,
    activity: &'a Activity<'a>,
    prefix: &'a str,
    counters: &'a mut Counters,
    line: Vec<u8>,
    tail: VecDeque<u8>,
    /// The count of transfers when it last moved, and how much has been written since.
    since: (u64, usize),
}

impl<'a> Listener<'a> {
    pub fn new(
        pipe: &'a mut ChildStderr,
        activity: &'a Activity,
        prefix: &'a str,
        counters: &'a mut Counters,
    ) -> Self {
        Self {
            pipe,
            activity,
            prefix,
            counters,
            line: Vec::new(),
            tail: VecDeque::new(),
            since: (0, 0),
        }
    }

    /// Reads to the end. It may be dropped and called again.
    pub async fn listen(&mut self) -> Result<()> {
        let mut buffer = vec![0; 16 * 1024];
        while let Ok(length @ 1..) = self.pipe.read(&mut buffer).await {
            if self.since.0 != self.activity.transfers.get() {
                self.since = (self.activity.transfers.get(), 0);
            }
            for piece in buffer[..length].split_inclusive(|&byte| byte == b'\n') {
                self.since.1 += piece.len() + LINE_COST;
                self.line.extend_from_slice(piece);
                if piece.ends_with(b"\n") || self.line.len() >= MAX_LINE_BYTES {
                    self.end_line();
                }
            }
            if self.since.1 > FLOOD_BYTES {
                return Err(misbehaved(
                    "flooded its standard error, and read and wrote no document meanwhile",
                ));
            }
            self.activity.pulse.beat()?;
        }
        self.end_line();
        Ok(())
    }

    fn end_line(&mut self) {
        let bytes = std::mem::take(&mut self.line);
        let text = String::from_utf8_lossy(&bytes);
        let (line, voice) = (text.trim_end(), &self.activity.pulse.voice);
        match line.strip_prefix(self.prefix).and_then(|report| report.split_once(':')) {
            _ if bytes.is_empty() => {}
            Some(("status", status)) => voice.set_status(status.trim()),
            Some(("counter", counter)) if self.count(counter).is_some() => {}
            Some(("counter", _)) => {
                voice.say(&format!("not one of at most {MAX_COUNTERS} group,name,amount: {line}"))
            }
            _ => {
                voice.say(line);
                self.tail.extend(&bytes);
                self.tail.drain(..self.tail.len().saturating_sub(TAIL_BYTES));
            }
        }
    }

    fn count(&mut self, counter: &str) -> Option<()> {
        let [group, name, amount] = counter.split(',').map(str::trim).collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let (name, amount) = (shortened(&format!("{group}.{name}"), 200), amount.parse().ok()?);
        (self.counters.len() < MAX_COUNTERS || self.counters.contains_key(&name)).then(|| {
            let total = self.counters.entry(name).or_default();
            *total = total.saturating_add(amount);
        })
    }

    pub fn into_tail(mut self) -> String {
        self.end_line();
        String::from_utf8_lossy(self.tail.make_contiguous()).trim().into()
    }
}
