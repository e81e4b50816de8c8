//! `system.js`, whose values JavaScript sees as globals, as it does on the server.

use bson::{Document, RawDocument, RawDocumentBuf, doc, raw::CStr};
use shardmill_common::{MIB, Result};

use crate::{clients::Clients, input::MongoInput, reader::Reader};

/// Every assignment carries them.
pub const MAX_MIB: usize = 2;

/// The values in the database of `input`, by name. `None` if they are too large.
pub async fn load(clients: &Clients, input: &MongoInput) -> Result<Option<Document>> {
    let reader = Reader::preferred(&clients.for_reading(input).await?).await?;
    let mut cursor = match reader.open(doc! {"find": "system.js"}, None).await {
        // A role that grants single collections is common, and a job that needs a function names
        // it when it fails.
        Err(error) if error.is_denial() => return Ok(Some(Document::new())),
        opened => opened?,
    };
    let mut stored = RawDocumentBuf::new();
    let mut bytes = 0;
    while let Some(batch) = cursor.next().await? {
        for entry in batch.documents()? {
            let entry = entry?;
            if let Some(value) = entry.get("value")?
                && let Some(name) = name_of(entry)
            {
                stored.append(name, value);
            }
            bytes += entry.as_bytes().len();
        }
        if bytes > MAX_MIB * MIB {
            return Ok(None);
        }
    }
    Ok(Some(stored.try_into()?))
}

fn name_of(entry: &RawDocument) -> Option<&CStr> {
    entry.get_str("_id").ok()?.try_into().ok()
}
