//! Asks a target whether a unique index would refuse a result, without writing it.

use bson::{Bson, Document, RawDocument, doc};
use shardmill_common::Result;

use super::statements::{id_of, root};
use crate::{connection::Connection, error::DbResult, reader::Reader};

pub struct UniqueIndex<'a> {
    pub name: &'a str,
    /// Matches the documents that have an entry in it.
    pub covered: Document,
    /// The collection that has it.
    holder: &'a str,
    key: &'a Document,
    collation: Document,
}

impl<'a> UniqueIndex<'a> {
    /// `index` is as `listIndexes` gives it.
    pub fn parse(holder: &'a str, index: &'a Document) -> DbResult<Self> {
        let key = index.get_document("key")?;
        let covered = if index.get_bool("sparse").unwrap_or(false) {
            let has_field: Vec<_> = key.keys().map(|name| doc! {name: {"$exists": true}}).collect();
            doc! {"$or": has_field}
        } else {
            index.get_document("partialFilterExpression").cloned().unwrap_or_default()
        };
        let collation = index.get_document("collation").cloned();
        let collation = collation.unwrap_or_else(|_| doc! {"locale": "simple"});
        Ok(Self { name: index.get_str("name")?, covered, holder, key, collation })
    }

    /// A document of the target that has an entry in common with one of `results`, but not its
    /// `_id`.
    pub async fn find_collision(
        &self,
        connection: &Connection,
        results: &[&RawDocument],
    ) -> DbResult<Option<Document>> {
        let collisions = results.iter().map(|result| self.collides_with(result));
        let collisions = collisions.collect::<Result<Vec<_>>>()?;
        let find = doc! {
            "find": self.holder,
            "filter": {"$and": [&self.covered, {"$or": collisions}]},
            "collation": &self.collation,
            "limit": 1,
        };
        Ok(Reader::primary(connection).all(find).await?.pop())
    }

    fn collides_with(&self, result: &RawDocument) -> Result<Document> {
        let parsed = Bson::Document(result.try_into()?);
        let mut clauses = vec![doc! {"_id": {"$ne": Bson::try_from(id_of(result)?)?}}];
        for field in self.key.keys() {
            let path: Vec<_> = field.split('.').collect();
            let entries = index_entries(&parsed, &path).into_iter();
            let has_entry: Vec<_> = entries.map(|entry| doc! {field: {"$eq": entry}}).collect();
            clauses.push(doc! {"$or": has_entry});
        }
        Ok(doc! {"$and": clauses})
    }
}

/// A stage that keeps all that `indexes` look at, unless a filter of theirs may look at anything.
pub fn projection(indexes: &[Document]) -> Option<Document> {
    let mut kept = Document::new();
    for index in indexes {
        if index.contains_key("partialFilterExpression") {
            return None;
        }
        for field in index.get_document("key").ok()?.keys() {
            kept.insert(root(field), 1);
        }
    }
    Some(doc! {"$project": kept})
}

/// What an index holds for `path`: an entry for each element of an array, and null for nothing.
fn index_entries<'a>(value: &'a Bson, path: &[&str]) -> Vec<&'a Bson> {
    match (value, path) {
        (Bson::Array(elements), []) if !elements.is_empty() => elements.iter().collect(),
        (Bson::Array(elements), _) if !elements.is_empty() => {
            elements.iter().flat_map(|element| index_entries(element, path)).collect()
        }
        (_, []) => vec![value],
        (Bson::Document(fields), [name, rest @ ..]) => {
            index_entries(fields.get(name).unwrap_or(&Bson::Null), rest)
        }
        _ => vec![&Bson::Null],
    }
}
