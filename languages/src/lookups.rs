//! The results of other stages, held in memory for map to look up by `_id`.

use std::collections::HashMap;

use bson::{RawBsonRef, RawDocument};
use bytesize::ByteSize;
use shardmill_common::{Failure, Result, datum, json, key::Order};

/// What a key costs beside its bytes.
const ENTRY_BYTES: usize = 64;

#[derive(Default)]
pub struct Lookups {
    order: Order,
    tables: Vec<Table>,
    limit_bytes: usize,
    bytes: usize,
}

struct Table {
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
        self.tables.push(Table {
            name: name.into(),
            documents: Vec::new(),
            starts: HashMap::new(),
        });
    }

    /// Adds to the table that was begun last.
    pub fn add(&mut self, document: &RawDocument) -> Result<()> {
        let Some(Table { name, documents, starts }) = self.tables.last_mut() else { return Ok(()) };
        let unfit = |problem| Failure::data(format!("{name} cannot be looked up: {problem}"));
        let id = document
            .get("_id")?
            .ok_or_else(|| unfit(format!("{} has no _id", json::identify(document))))?;
        let encoded = self.order.encoded(id)?;
        self.bytes += ENTRY_BYTES + encoded.len() + document.as_bytes().len();
        if self.bytes > self.limit_bytes {
            let limit = ByteSize(self.limit_bytes as u64);
            return Err(unfit(format!(
                "it takes over {limit}; raise the worker's --memory, or use a join"
            )));
        }
        if starts.insert(encoded, documents.len()).is_some() {
            return Err(unfit(format!(
                "two of its results have the _id {}; use a join",
                json::brief(id)
            )));
        }
        documents.extend_from_slice(document.as_bytes());
        Ok(())
    }

    pub fn get(&self, name: &str, id: RawBsonRef) -> Result<Option<&RawDocument>> {
        let table = self.tables.iter().find(|table| table.name == name);
        let table = table
            .ok_or_else(|| Failure::job_code(format!("{name:?} is not in the stage's lookup")))?;
        let start = table.starts.get(&self.order.encoded(id)?);
        start.and_then(|&start| datum::documents(&table.documents[start..]).next()).transpose()
    }

    /// Each table's name and documents.
    pub fn all(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.tables.iter().map(|table| (table.name.as_str(), &table.documents[..]))
    }
}
