//! Spark has ObjectIds and UUIDs as strings. Written back as strings, they would match none of the target's `_id`s.

use bson::{Bson, doc, spec::BinarySubtype};
use serde::{Deserialize, Serialize};
use shardmill_common::{
    Failure, Result,
    job::{Mode, MongoOutput},
};
use shardmill_connectors::mongo::Clients;

use crate::schema::{Column, Kind};

/// What the target's `_id`s are, and so what a string in that column stands for.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum IdType {
    Text,
    ObjectId,
    Uuid,
    Other,
}

impl IdType {
    /// `_id`s are ordered by type, so the least and the greatest tell of all.
    pub async fn of(clients: &Clients, output: &MongoOutput) -> Result<Self> {
        let (database, mut ends) = (clients.database(&output.uri).await?, Vec::new());
        for direction in [1, -1] {
            let pipeline = vec![doc! {"$sort": {"_id": direction}}, doc! {"$project": {"_id": 1}}];
            ends.push(
                match database
                    .first(&output.uri.collection, pipeline)
                    .await?
                    .and_then(|mut it| it.remove("_id"))
                {
                    None | Some(Bson::String(_)) => Self::Text,
                    Some(Bson::ObjectId(_)) => Self::ObjectId,
                    Some(Bson::Binary(binary)) if binary.subtype == BinarySubtype::Uuid => {
                        Self::Uuid
                    }
                    Some(_) => Self::Other,
                },
            );
        }
        Ok(if ends[0] == ends[1] { ends[0] } else { Self::Other })
    }

    pub fn applied(self, mut columns: Vec<Column>, mode: Mode) -> Result<Vec<Column>> {
        for column in columns.iter_mut().filter(|column| is_text_id(column)) {
            column.kind = match self {
                Self::ObjectId => Kind::ObjectId,
                Self::Uuid => Kind::Uuid,
                Self::Other if matches!(mode, Mode::Merge | Mode::Set) => {
                    return Err(Failure::settings(
                        "_id is a string here, and would not match the target's, which are of other types; cast it",
                    ));
                }
                _ => Kind::String,
            };
        }
        Ok(columns)
    }
}

pub fn is_text_id(column: &Column) -> bool {
    column.path == ["_id"] && column.kind == Kind::String
}
