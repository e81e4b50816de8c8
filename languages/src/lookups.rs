//! The results of other stages, held in memory for map to look up by `_id`.

use std::collections::HashMap;

use bson::{RawBsonRef, RawDocument};
use bytesize::ByteSize;
use shardmill_common::{Failure, Result, datum, json, key::Order};

/// What a key costs beside its bytes.
const ENTRY_BYTES: usize = 64;

/// A table for each stage, by the stage's name.
#[derive(Default)]
pub struct Lookups {
    order: Order,
    tables: Vec<LookupTable>,
    limit_bytes: usize,
    bytes: usize,
}

struct LookupTable {
    name: String,
    /// Back to back.
    documents: Vec<u8>,
    /// Where each starts, by its encoded `_id`.
    starts: HashMap<Vec<u8>, usize>,
}

impl Lookups {
    pub fn new(order: Order, limit_bytes: usize) -> Self {
        Self { order, limit_bytes, ..Self::default() }
    }

    pub fn begin(&mut self, name: &str) {
        let name = name.into();
        self.tables.push(LookupTable { name, documents: Vec::new(), starts: HashMap::new() });
    }

    /// Adds to the table that was begun last.
    pub fn add(&mut self, document: &RawDocument) -> Result<()> {
        let Some(LookupTable { name, documents, starts }) = self.tables.last_mut() else {
            return Err(Failure::internal("no lookup table has been begun"));
        };
        let unfit = |problem| Failure::data(format!("{name} cannot be looked up: {problem}"));
        let Some(id) = document.get("_id")? else {
            return Err(unfit(format!("{} has no _id", json::identify(document))));
        };
        let encoded = self.order.encoded(id)?;
        self.bytes += ENTRY_BYTES + encoded.len() + document.as_bytes().len();
        if self.bytes > self.limit_bytes {
            let limit = ByteSize(self.limit_bytes as u64);
            let advice = "raise the worker's --memory, or use a join";
            return Err(unfit(format!("it takes over {limit}; {advice}")));
        }
        if starts.insert(encoded, documents.len()).is_some() {
            let id = json::brief(id);
            return Err(unfit(format!("two of its results have the _id {id}; use a join")));
        }
        documents.extend_from_slice(document.as_bytes());
        Ok(())
    }

    pub fn get(&self, name: &str, id: RawBsonRef) -> Result<Option<&RawDocument>> {
        let Some(table) = self.tables.iter().find(|table| table.name == name) else {
            return Err(Failure::job_code(format!("{name:?} is not in the stage's lookup")));
        };
        let Some(&start) = table.starts.get(&self.order.encoded(id)?) else { return Ok(None) };
        datum::documents(&table.documents[start..]).next().transpose()
    }

    /// Each table's name, and its documents back to back.
    pub fn tables(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.tables.iter().map(|table| (table.name.as_str(), &table.documents[..]))
    }
}
