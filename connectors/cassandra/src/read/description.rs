//! The fields of a table's documents, for code that is compiled against them.

use bson::{Document, doc};
use shardmill_common::{Failure, Result, settings::Settings, uri::is_named};

use super::{input::TableInput, query::resolve};
use crate::{schema::TableSchema, sessions::Sessions};

/// A `{name, type, role}` for each field but `_id`, in order.
pub async fn describe(place: &str, settings: &Settings) -> Result<Vec<Document>> {
    if is_named(place) {
        return Err(Failure::settings("only a coordinator can look at a named connection")
            .advise("name the columns with AS"));
    }
    let TableInput { place, selection, .. } = TableInput::parse(place, settings)?;
    let cluster = Sessions::default().get(&place.endpoint).await?;
    let schema = TableSchema::load(&cluster, &place.table).await?;
    let mut fields = Vec::new();
    for selector in resolve(&schema, &selection)? {
        let column =
            &schema.columns[schema.require(&selector.column).map_err(Failure::settings)?];
        let (kind, role) = match selector.function.as_deref() {
            Some("ttl") => ("int", "regular"),
            Some(_) => ("bigint", "regular"),
            None => (column.type_name.as_str(), column.role.word()),
        };
        fields.push(doc! {"name": selector.field(), "type": kind, "role": role});
    }
    Ok(fields)
}
