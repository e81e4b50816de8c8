//! Documents to a program's standard input, and from its standard output.

use std::time::{Duration, Instant};

use bson::{RawDocument, RawDocumentBuf};
use shardmill_common::{
    Failure, MAX_DOCUMENT_BYTES, Result, datum,
    json::{self, MAX_TEXT_BYTES},
    text::shortened,
};
use shardmill_languages::Watchdog;
use shardmill_subprocess::{ErrorLog, Subprocess, misbehaved};

use crate::{
    programs::{Framing, StreamProgram},
    text,
};

/// What a pipe holds.
const FULL_BYTES: usize = 64 * 1024;
/// How long what a program has left running may hold its pipes open without using them.
const ORPHAN_WAIT: Duration = Duration::from_secs(2);

/// What is [`put`](Self::put) waits in memory. It is written during [`exchange`](Self::exchange),
/// which reads at the same time, so that neither side can block the other.
pub struct Pipes<'a> {
    process: &'a mut Subprocess,
    program: &'a StreamProgram,
    errors: &'a mut ErrorLog,
    watchdog: &'a Watchdog,
    /// How many documents or lines have been read.
    output_count: u64,
    /// How much of the unfinished line has been searched for its end.
    searched_bytes: usize,
}

/// Takes a document that a program has written.
pub type OutputHandler<'a> = &'a mut dyn FnMut(&RawDocument) -> Result<()>;

impl<'a> Pipes<'a> {
    pub fn new(
        process: &'a mut Subprocess,
        program: &'a StreamProgram,
        errors: &'a mut ErrorLog,
        watchdog: &'a Watchdog,
    ) -> Self {
        Self { process, program, errors, watchdog, output_count: 0, searched_bytes: 0 }
    }

    pub fn put(&mut self, document: &RawDocument) -> Result<()> {
        match self.program.input.framing {
            Framing::Bson => self.process.send(document.as_bytes()),
            Framing::Json => self.process.send((json::line(document)? + "\n").as_bytes()),
            Framing::Text => self.process.send(text::line(document)?.as_bytes()),
        }
        Ok(())
    }

    /// Whether it is time for an exchange.
    pub fn is_full(&self) -> bool {
        self.process.unsent_bytes() >= FULL_BYTES
    }

    /// Returns once the program has been given all that was put.
    pub fn exchange(&mut self, take: OutputHandler) -> Result<()> {
        self.step_until(|process| process.unsent_bytes() == 0, take)
    }

    /// Ends the program's input, and returns once the program has ended too.
    pub fn finish(&mut self, take: OutputHandler) -> Result<()> {
        self.exchange(take)?;
        self.process.close_input();
        self.step_until(Subprocess::has_ended, take)
    }

    fn step_until(&mut self, is_done: fn(&Subprocess) -> bool, take: OutputHandler) -> Result<()> {
        let mut last_used = Instant::now();
        while !is_done(self.process) {
            let has_moved = self.process.step(self.errors);
            if self.watchdog.is_halted() {
                let problem = "showed no sign of life for as long as mapreduce.task.timeout";
                return Err(misbehaved(problem));
            }
            if has_moved? {
                self.errors.note_progress()?;
                self.take_output(take)?;
                last_used = Instant::now();
            } else if self.process.exit_status().is_none() {
                last_used = Instant::now();
            } else if last_used.elapsed() >= ORPHAN_WAIT {
                self.process.kill();
            }
        }
        Ok(())
    }

    /// Hands over every whole document that has been received.
    fn take_output(&mut self, take: OutputHandler) -> Result<()> {
        let mut start = 0;
        while let Some(length) = self.next_length(start)? {
            let bytes = &self.process.received[start..start + length];
            match self.program.output.framing {
                Framing::Bson => take(datum::checked(bytes).map_err(|it| self.not_bson(&it))?)?,
                Framing::Json if bytes.trim_ascii().is_empty() => {}
                Framing::Json | Framing::Text => take(&self.parse_line(bytes)?)?,
            }
            self.output_count += 1;
            start += length;
        }
        self.process.received.drain(..start);
        Ok(())
    }

    /// The length of the document or line at `start`, if all of it has been received.
    fn next_length(&mut self, start: usize) -> Result<Option<usize>> {
        let rest = &self.process.received[start..];
        let is_last = self.process.has_closed_output() && !rest.is_empty();
        if self.program.output.framing != Framing::Bson {
            let end = rest[self.searched_bytes..].iter().position(|&byte| byte == b'\n');
            let length = match end {
                Some(end) => Some(self.searched_bytes + end + 1),
                None if is_last || rest.len() >= MAX_TEXT_BYTES => Some(rest.len()),
                None => None,
            };
            self.searched_bytes = if length.is_some() { 0 } else { rest.len() };
            return Ok(length);
        }
        if let Some(header) = rest.first_chunk() {
            let length = datum::document_length(*header).map_err(|it| self.not_bson(&it))?;
            if length <= rest.len() {
                return Ok(Some(length));
            }
        }
        if is_last { Err(self.not_bson("it is cut short")) } else { Ok(None) }
    }

    fn parse_line(&self, line: &[u8]) -> Result<RawDocumentBuf> {
        let (document, expected) = match self.program.output.framing {
            Framing::Text if line.len() > MAX_DOCUMENT_BYTES => {
                (Err("it is over 16 MiB".into()), "text")
            }
            Framing::Text => (text::document(line), "text"),
            _ => (json::read_document(line).map_err(|it| it.to_string()), "JSON document"),
        };
        document.map_err(|problem| {
            let line = shortened(&String::from_utf8_lossy(line.trim_ascii()), 100);
            let number = self.output_count + 1;
            misbehaved(format!(
                "wrote {line:?} as line {number}, which is no {expected} ({problem})"
            ))
        })
    }

    fn not_bson(&self, problem: &str) -> Failure {
        let number = self.output_count + 1;
        misbehaved(format!(
            "wrote something other than BSON as its document {number} ({problem}); send messages \
             to standard error, or use -io json or -io text for lines"
        ))
    }
}
