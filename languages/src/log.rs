//! What job code has said, until it is sent to the coordinator.

use std::sync::{Mutex, MutexGuard, PoisonError};

use bson::RawDocument;
use shardmill_common::{MIB, json, protocol::Remarks, text::shortened};

const MAX_LINE_CHARACTERS: usize = 4000;
const MAX_WAITING_BYTES: usize = MIB;

#[derive(Default)]
pub struct Voice(Mutex<(Remarks, usize)>);

impl Voice {
    pub fn say(&self, line: &str) {
        let (remarks, bytes) = &mut *self.lock();
        if *bytes >= MAX_WAITING_BYTES {
            remarks.dropped += 1;
            return;
        }
        let line = shortened(line, MAX_LINE_CHARACTERS);
        *bytes += line.len() + size_of::<String>();
        remarks.lines.push(line);
    }

    pub fn set_status(&self, status: &str) {
        self.lock().0.status = Some(shortened(status, 200));
    }

    pub fn blame(&self, document: &RawDocument) {
        self.lock().0.culprit =
            json::line(document).ok().map(|line| shortened(&line, MAX_LINE_CHARACTERS));
    }

    pub fn take(&self) -> Option<Remarks> {
        Some(std::mem::take(&mut *self.lock()).0).filter(|remarks| *remarks != Remarks::default())
    }

    fn lock(&self) -> MutexGuard<'_, (Remarks, usize)> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
