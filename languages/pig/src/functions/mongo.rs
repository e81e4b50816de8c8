//! mongo-hadoop's functions, which make the BSON types that Pig lacks.

use std::rc::Rc;

use bson::{Binary, RawBson, oid::ObjectId, rawdoc, spec::BinarySubtype};

use super::definition::{Evaluated, Function, function};
use crate::value::Value;

pub const ALL: &[Function] = &[
    function("ToObjectId", "a", "bytearray", |it| bson(object_id(&it[0])?)),
    function("ObjectIdToSeconds", "a", "int", |it| {
        Ok(Value::Int((object_id(&it[0])?.timestamp().timestamp_millis() / 1000) as i32))
    }),
    function("ToBinary", "a", "bytearray", |it| {
        bson(Binary { subtype: BinarySubtype::Generic, bytes: bytes(&it[0]) })
    }),
    function("ToDBRef", "m", "bytearray", reference),
    function("GenMinKey", "", "bytearray", |_| bson(RawBson::MinKey)),
    function("GenMaxKey", "", "bytearray", |_| bson(RawBson::MaxKey)),
];

fn bson(value: impl Into<RawBson>) -> Evaluated {
    Ok(Value::Bson(Rc::new(value.into())))
}

fn bytes(value: &Value) -> Vec<u8> {
    let binary = if let Value::Bson(value) = value { value.as_binary() } else { None };
    binary.map_or_else(|| value.to_string().into(), |binary| binary.bytes.into())
}

fn object_id(value: &Value) -> Result<ObjectId, String> {
    let of_bytes = bytes(value)
        .try_into()
        .ok()
        .filter(|_| matches!(value, Value::Bson(_)))
        .map(ObjectId::from_bytes);
    of_bytes
        .or_else(|| value.to_string().parse().ok())
        .ok_or_else(|| format!("{:?} is not an ObjectId", value.to_string()))
}

fn reference(arguments: &[Value]) -> Evaluated {
    let part = |name: &str| arguments[0].get(name).ok_or_else(|| format!("the map has no {name}"));
    bson(rawdoc! {"$ref": part("$ref")?.to_string(), "$id": object_id(part("$id")?)?})
}
