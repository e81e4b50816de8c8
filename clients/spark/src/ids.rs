//! Spark has ObjectIds and UUIDs as strings. Written back as strings, they would match none of the
//! target's `_id`s.

use bson::{Bson, doc, spec::BinarySubtype};
use serde::{Deserialize, Serialize};
use shardmill_common::{Failure, Result, job::Mode};
use shardmill_mongo::{Clients, Connection, output::MongoOutput};

use crate::{
    table::LABEL,
    types::{SparkColumn, SparkType},
};

/// What the target's `_id`s are, and so what a string in that column stands for.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum IdType {
    Text,
    ObjectId,
    Uuid,
    Other,
}

impl IdType {
    /// It asks the target only if the answer matters to `columns`.
    pub async fn of(target: &MongoOutput, columns: &[SparkColumn]) -> Result<Self> {
        if !columns.iter().any(is_text_id) {
            return Ok(Self::Text);
        }
        let database = Clients::default().commenting(LABEL).database(&target.uri).await?;
        // `_id`s are ordered by type, so the least and the greatest tell of all.
        let least = Self::of_first(&database, &target.uri.collection, 1).await?;
        let greatest = Self::of_first(&database, &target.uri.collection, -1).await?;
        Ok(if least == greatest { least } else { Self::Other })
    }

    async fn of_first(database: &Connection, collection: &str, direction: i32) -> Result<Self> {
        let pipeline = vec![doc! {"$sort": {"_id": direction}}, doc! {"$project": {"_id": 1}}];
        let first = database.first(collection, pipeline).await?;
        Ok(match first.as_ref().and_then(|document| document.get("_id")) {
            None | Some(Bson::String(_)) => Self::Text,
            Some(Bson::ObjectId(_)) => Self::ObjectId,
            Some(Bson::Binary(binary)) if binary.subtype == BinarySubtype::Uuid => Self::Uuid,
            Some(_) => Self::Other,
        })
    }

    /// Gives this type to a column of strings that is written to `_id`.
    pub fn apply_to(self, columns: &mut [SparkColumn], mode: Mode) -> Result<()> {
        for column in columns.iter_mut().filter(|column| is_text_id(column)) {
            column.kind = match self {
                Self::ObjectId => SparkType::ObjectId,
                Self::Uuid => SparkType::Uuid,
                Self::Other if matches!(mode, Mode::Merge | Mode::Set) => {
                    return Err(Failure::settings(
                        "_id is a string here, and would not match the target's, which are of \
                         other types; cast it",
                    ));
                }
                Self::Text | Self::Other => SparkType::String,
            };
        }
        Ok(())
    }
}

fn is_text_id(column: &SparkColumn) -> bool {
    column.path == ["_id"] && column.kind == SparkType::String
}
