//! Builds and drops indexes, given as `createIndexes` takes them.

use bson::{Document, doc};

use crate::{
    codes::{INDEX_NOT_FOUND, NAMESPACE_NOT_FOUND},
    connection::{Connection, is_on},
    error::DbResult,
};

pub const EXPIRY: &str = "expireAfterSeconds";

pub fn is_unique(index: &Document) -> bool {
    is_on(index, "unique")
}

pub fn starts_with(index: &Document, key: &Document) -> bool {
    index.get_document("key").is_ok_and(|own| own.keys().take(key.len()).eq(key.keys()))
}

/// The same indexes, but deleting nothing. Results must stay in staging until they are counted.
pub fn without_expiry(mut indexes: Vec<Document>) -> Vec<Document> {
    for index in &mut indexes {
        index.remove(EXPIRY);
    }
    indexes
}

/// Makes indexes that `listIndexes` gave mean the same on another collection.
pub fn as_listed(mut indexes: Vec<Document>) -> Vec<Document> {
    for index in &mut indexes {
        // One that lists no collation has the simple one, but a new one would inherit another.
        index.entry("collation").or_insert_with(|| doc! {"locale": "simple"}.into());
    }
    indexes
}

/// One that exists already is left as it is.
pub async fn build(
    connection: &Connection,
    collection: &str,
    indexes: &[Document],
) -> DbResult<()> {
    if !indexes.is_empty() {
        let create = doc! {"createIndexes": collection, "indexes": indexes};
        connection.for_whole_collections().write(create).await?;
    }
    Ok(())
}

pub async fn drop_any(
    connection: &Connection,
    collection: &str,
    indexes: &[Document],
) -> DbResult<()> {
    for index in indexes {
        match connection.write(doc! {"dropIndexes": collection, "index": index.get("name")}).await {
            Err(error) if !error.is(&[INDEX_NOT_FOUND, NAMESPACE_NOT_FOUND]) => return Err(error),
            _ => {}
        }
    }
    Ok(())
}
