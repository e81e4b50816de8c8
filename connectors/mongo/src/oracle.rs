//! Asks the server what its own `mapReduce` makes of a job. Nothing here writes.

use bson::{Bson, Document, doc};
use shardmill_common::{
    Result,
    job::{MongoInput, MongoOutput},
};

use super::{clients::Clients, reader::Reader};

/// The `_id`s of up to `size` documents that the job reads: a random few or, if it filters or sorts, its first.
pub async fn sample(clients: &Clients, input: &MongoInput, size: u64) -> Result<Vec<Bson>> {
    let (collection, only_id) = (&input.uri.collection, doc! {"_id": 1});
    let mut command = if input.query.is_empty() && !input.is_ordered() {
        let pipeline = [doc! {"$sample": {"size": size as i64}}, doc! {"$project": only_id}];
        doc! {"aggregate": collection, "pipeline": &pipeline[..], "cursor": {}}
    } else {
        let limit = if input.limit == 0 { size } else { input.limit.min(size) };
        doc! {
            "find": collection, "filter": &input.query, "projection": only_id, "sort": &input.sort,
            "skip": input.skip as i64, "limit": limit as i64,
        }
    };
    command
        .extend(input.collation.iter().map(|collation| ("collation".to_owned(), collation.into())));
    let found = Reader::preferred(&clients.for_reading(input).await?).await?.all(command).await?;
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
    command.extend((!input.sort.is_empty()).then(|| ("sort".to_owned(), (&input.sort).into())));
    command
        .extend(input.collation.iter().map(|collation| ("collation".to_owned(), collation.into())));
    let reply = clients.for_reading(input).await?.ask(command).await?;
    Ok(reply.get_array("results")?.iter().filter_map(Bson::as_document).cloned().collect())
}

/// The `{_id, value}` that the target holds for any of `keys`.
pub async fn stored(
    clients: &Clients,
    target: &MongoOutput,
    keys: Vec<Bson>,
) -> Result<Vec<Document>> {
    let find = doc! {"find": &target.uri.collection, "filter": {"_id": {"$in": keys}}, "projection": {"value": 1}};
    Ok(Reader::primary(&clients.database(&target.uri).await?).all(find).await?)
}
