//! `system.js`, whose values JavaScript sees as globals, as it does on the server.

use bson::{Document, RawDocumentBuf, doc};
use shardmill_common::{MIB, Result, job::MongoInput};

use super::{clients::Clients, reader::Reader};

/// Every assignment carries them.
const MAX_BYTES: usize = 2 * MIB;

pub async fn stored_functions(
    clients: &Clients,
    input: &MongoInput,
    warnings: &mut Vec<String>,
) -> Result<Document> {
    let reader = Reader::preferred(&clients.for_reading(input).await?).await?;
    let mut cursor = match reader.open(doc! {"find": "system.js"}, None).await {
        // A role that grants single collections is common, and a job that needs a function names it when it fails.
        Err(error) if error.is_denial() => return Ok(Document::new()),
        opened => opened?,
    };
    let (mut stored, mut bytes) = (RawDocumentBuf::new(), 0);
    while let Some(batch) = cursor.next().await? {
        for entry in batch.documents()? {
            let entry = entry?;
            let name =
                entry.get_str("_id").ok().and_then(|name| <&bson::raw::CStr>::try_from(name).ok());
            name.zip(entry.get("value")?)
                .into_iter()
                .for_each(|(name, value)| stored.append(name, value));
            bytes += entry.as_bytes().len();
        }
        if bytes > MAX_BYTES {
            warnings.push(format!(
                "system.js holds over {} MiB, so none of it was loaded",
                MAX_BYTES / MIB
            ));
            return Ok(Document::new());
        }
    }
    Ok(stored.try_into()?)
}
