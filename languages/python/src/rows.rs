//! Feeds a reduce that is a generator, and writes the documents that it yields.
//!
//! Python leads: each of its replies has some rows, and says what it `wants` next. A request holds
//! the values of many small keys, or some of a large key's.

use bson::{RawArrayBuf, rawdoc};
use shardmill_common::{Result, datum::Datum};
use shardmill_languages::{ReduceCall, RowTask, ValueStream};

use crate::{
    session::PythonSession,
    wire::{self, REQUEST_BYTES, garbled},
};

pub fn reduce(session: &mut PythonSession, task: RowTask) -> Result<()> {
    let mut feed = ValueFeed { task, unfinished_key: None, sent_keys: Vec::new() };
    let mut request = rawdoc! {"op": "rows"};
    loop {
        let reply = session.step_rows(&request, &feed.sent_keys)?;
        for row in Datum::all(reply.get_binary("rows")?.bytes) {
            wire::check_storable(row.as_bytes())?;
            feed.task.write(row.value()?)?;
        }
        request = match reply.get_str("wants")? {
            "values" => rawdoc! {"pieces": feed.next_pieces()?},
            "room" => rawdoc! {},
            "nothing" => return Ok(()),
            _ => return Err(garbled()),
        };
    }
}

struct ValueFeed<'a> {
    task: RowTask<'a>,
    /// One that may have more values than have been sent.
    unfinished_key: Option<Vec<u8>>,
    /// That of each piece in the latest request.
    sent_keys: Vec<Vec<u8>>,
}

impl ValueFeed<'_> {
    /// Each is `[key, [value, …], whether those are its last]`. There are none at the end.
    fn next_pieces(&mut self) -> Result<RawArrayBuf> {
        self.sent_keys.clear();
        let mut pieces = RawArrayBuf::new();
        while pieces.as_bytes().len() < REQUEST_BYTES {
            let key = match self.unfinished_key.take() {
                None => self.task.next_key()?,
                unfinished => unfinished,
            };
            let Some(key) = key else { break };
            let mut values = Vec::new();
            let mut is_last = false;
            while !is_last && values.len() < REQUEST_BYTES {
                let chunk = self.task.next_chunk()?;
                is_last = chunk.is_none();
                values.extend_from_slice(chunk.unwrap_or_default());
            }
            let mut piece =
                wire::freeze_call(ReduceCall { key: Datum::first(&key)?, values: &values })?;
            piece.push(is_last);
            pieces.push(piece);
            self.unfinished_key = (!is_last).then(|| key.clone());
            self.sent_keys.push(key);
        }
        Ok(pieces)
    }
}
