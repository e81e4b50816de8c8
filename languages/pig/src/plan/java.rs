//! Calls of functions in the jars and the Python files that a script registers.

use bson::{Bson, Document, doc};
use shardmill_common::json;

use super::{
    library::JavaLibraries,
    terms::{Names, Typed},
};
use crate::{
    expression::Operation,
    fault::{Checked, at},
    surroundings::Needed,
    types::{Field, SCALARS, Schema, Type},
};

impl Names<'_> {
    /// `None` unless Pig or a registered file has the function, and Java can be run.
    pub fn call_java(
        &self,
        name: &str,
        constructor: &[String],
        arguments: &[Typed],
        place: usize,
    ) -> Checked<Option<Typed>> {
        let JavaLibraries { jars, scripts } = &self.script.java;
        let fields: Vec<_> = arguments.iter().map(|argument| argument.field.clone()).collect();
        let call = doc! {"class": name, "arguments": constructor, "input": to_bson(&fields)};
        let needed = Needed::Function { call: &call, jars, scripts };
        let Some(answer) = self.script.surroundings.find(&needed).map_err(at(place))? else {
            return Ok(None);
        };

        let described = json::parse_relaxed(&answer).map_err(at(place))?;
        let wanted = from_bson(described.get("input")).unwrap_or_default();
        let mut cast = Vec::new();
        for (argument, wanted) in arguments.iter().zip(wanted.iter()) {
            let is_same =
                std::mem::discriminant(argument.kind()) == std::mem::discriminant(&wanted.kind);
            cast.push(if is_same { argument.clone() } else { argument.clone().cast(&wanted.kind) });
        }
        let field = described.get_document("output").map_or(Field::unnamed(Type::Bytes), field_of);
        let call = described.get_str("call").unwrap_or_default().into();
        let operation = Operation::Java { name: name.into(), call };
        Ok(Some(Typed { field, ..Typed::apply(operation, cast, Type::Null).map_err(at(place))? }))
    }
}

/// As `Schemas.java` has them.
fn to_bson(fields: &[Field]) -> Vec<Document> {
    let describe = |field: &Field| {
        let (kind, inner) = match &field.kind {
            Type::Tuple(inner) => ("tuple", inner.as_deref()),
            Type::Bag(inner) => ("bag", inner.as_deref()),
            Type::Map(_) => ("map", None),
            scalar => {
                (SCALARS.iter().find(|(_, it)| it == scalar).map_or("bytearray", |it| it.0), None)
            }
        };
        doc! {"name": &field.name, "type": kind, "fields": inner.map(to_bson)}
    };
    fields.iter().map(describe).collect()
}

fn from_bson(fields: Option<&Bson>) -> Schema {
    Some(fields?.as_array()?.iter().filter_map(Bson::as_document).map(field_of).collect())
}

fn field_of(described: &Document) -> Field {
    let kind = match described.get_str("type").unwrap_or_default() {
        "tuple" => Type::Tuple(from_bson(described.get("fields"))),
        "bag" => Type::Bag(from_bson(described.get("fields"))),
        "map" => Type::Map(Type::Bytes.into()),
        name => SCALARS.into_iter().find(|(own, _)| *own == name).map_or(Type::Bytes, |it| it.1),
    };
    Field { name: described.get_str("name").ok().map(Into::into), kind }
}
