//! Asks the server what its own `mapReduce` makes of a job. Nothing here writes.

use bson::{Bson, Document, doc};
use shardmill_common::{Result, uri::DatabaseUri};

use crate::{clients::Clients, input::MongoInput, reader::Reader};

/// The `_id`s of up to `size` documents that the job reads: a random few or, if it filters or
/// sorts, its first.
pub async fn sample(clients: &Clients, input: &MongoInput, size: u64) -> Result<Vec<Bson>> {
    let collection = &input.uri.collection;
    let mut command = if input.query.is_empty() && !input.is_ordered() {
        doc! {
            "aggregate": collection,
            "pipeline": [{"$sample": {"size": size as i64}}, {"$project": {"_id": 1}}],
            "cursor": {},
        }
    } else {
        let limit = if input.limit == 0 { size } else { input.limit.min(size) };
        doc! {
            "find": collection,
            "filter": &input.query,
            "projection": {"_id": 1},
            "sort": &input.sort,
            "skip": input.skip as i64,
            "limit": limit as i64,
        }
    };
    if let Some(collation) = &input.collation {
        command.insert("collation", collation);
    }
    let reader = Reader::preferred(&clients.for_reading(input).await?).await?;
    let found = reader.all(command).await?;
    Ok(found.into_iter().filter_map(|mut document| document.remove("_id")).collect())
}

/// Runs `mapReduce` inline over the input, with the functions and scope in `code`.
pub async fn map_reduce(
    clients: &Clients,
    input: &MongoInput,
    code: Document,
) -> Result<Vec<Document>> {
    let mut command =
        doc! {"mapReduce": &input.uri.collection, "query": &input.query, "out": {"inline": 1}};
    command.extend(code);
    if !input.sort.is_empty() {
        command.insert("sort", &input.sort);
    }
    if let Some(collation) = &input.collation {
        command.insert("collation", collation);
    }
    let reply = clients.for_reading(input).await?.ask(command).await?;
    Ok(reply.get_array("results")?.iter().filter_map(Bson::as_document).cloned().collect())
}

/// The `{_id, value}` that the collection `target` holds for any of `keys`.
pub async fn stored(
    clients: &Clients,
    target: &DatabaseUri,
    keys: Vec<Bson>,
) -> Result<Vec<Document>> {
    let find = doc! {
        "find": &target.collection,
        "filter": {"_id": {"$in": keys}},
        "projection": {"value": 1},
    };
    Ok(Reader::primary(&clients.database(target).await?).all(find).await?)
}
