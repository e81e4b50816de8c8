//! What is left: `Object`, sets, BSON's types, tests of a value's type, and the server's helpers.

use bson::{oid::ObjectId, spec::ElementType};

use super::{Arguments, Builtin, OtherMethod, json, numbers, patterns};
use crate::compiled::{
    machine::Machine,
    values::{Array, GiveUp, JsValue, Object, OrGiveUp, require},
};

pub fn function(path: &str) -> Option<Builtin> {
    Some(match path {
        "Object.keys" | "Object.keySet" => |m, a| Array::of(m.arena, m.own_names(a.at(0))?),
        "Object.values" => |m, a| {
            let entries = as_object(a.at(0))?.entries(m.arena)?;
            Array::collect(m.arena, entries.iter().map(|entry| Ok(entry.value)))
        },
        "Object.entries" => |m, a| {
            let entries = as_object(a.at(0))?.entries(m.arena)?;
            let pairs = entries.iter().map(|it| [JsValue::String(it.name), it.value].map(Ok));
            Array::collect(m.arena, pairs.map(|pair| Array::collect(m.arena, pair.into_iter())))
        },
        "Object.assign" => |m, a| {
            let target = as_object(a.at(0))?;
            for &source in &a.0[1..] {
                m.copy_properties(source, target)?;
            }
            Ok(a.at(0))
        },
        "Object.hasOwn" | "Object.prototype.hasOwnProperty.call" => {
            |m, a| m.has_own(a.at(0), a.at(1)).map(JsValue::Bool)
        }
        "new Object" => |m, a| {
            require(a.0.is_empty())?;
            Object::new(m.arena).map(JsValue::Object)
        },
        "new Set" => new_set,
        "JSON.stringify" => json::stringify,
        "String" => |m, a| a.0.first().map_or(Ok(""), |&it| m.to_text(it)).map(JsValue::String),
        "Boolean" => |_, a| Ok(JsValue::Bool(a.at(0).is_truthy())),
        "ObjectId" | "new ObjectId" => |m, a| {
            let JsValue::String(digits) = a.at(0) else { return Err(GiveUp) };
            let id = ObjectId::parse_str(digits).map_err(|_| GiveUp)?;
            Ok(JsValue::ObjectId(m.arena.keep(id.bytes())?))
        },
        "isNumber" => |_, a| Ok(JsValue::Bool(a.at(0).type_name() == "number")),
        "isString" => |_, a| Ok(JsValue::Bool(a.at(0).type_name() == "string")),
        "isObject" => |_, a| Ok(JsValue::Bool(a.at(0).type_name() == "object")),
        "instanceof Object" => |_, a| Ok(JsValue::Bool(!a.at(0).is_primitive())),
        // Compiled code has no primitives in boxes.
        "instanceof String" | "instanceof Number" | "instanceof Boolean" => {
            |_, _| Ok(JsValue::Bool(false))
        }
        "instanceof RegExp" => |_, a| Ok(JsValue::Bool(matches!(a.at(0), JsValue::Regex(_)))),
        "instanceof ObjectId" => |_, a| Ok(JsValue::Bool(matches!(a.at(0), JsValue::ObjectId(_)))),
        "instanceof NumberInt" => |_, a| Ok(JsValue::Bool(matches!(a.at(0), JsValue::Int(_)))),
        "instanceof NumberLong" => |_, a| Ok(JsValue::Bool(matches!(a.at(0), JsValue::Long(_)))),
        "instanceof NumberDecimal" => |_, a| Ok(is_opaque(a.at(0), ElementType::Decimal128)),
        "instanceof BinData" => |_, a| Ok(is_opaque(a.at(0), ElementType::Binary)),
        "print" => print,
        "assert" => |_, a| require(a.at(0).is_truthy()).map(|()| JsValue::Undefined),
        // These are called only on the way to an exception.
        "doassert" | "Error" | "new Error" | "new TypeError" | "new RangeError" => {
            |_, _| Err(GiveUp)
        }
        _ => return None,
    })
}

pub fn method(name: &str) -> Option<OtherMethod> {
    Some(match name {
        "hasOwnProperty" => |m, object, a| {
            if let JsValue::Object(object) = object {
                require(object.get(m.arena, "hasOwnProperty")?.is_none())?;
            }
            m.has_own(object, a.at(0)).map(JsValue::Bool)
        },
        "toString" => |m, value, a| {
            require(!value.is_nullish() && a.0.is_empty())?;
            m.to_text(value).map(JsValue::String)
        },
        "valueOf" => |m, value, _| {
            require(!value.is_nullish() && !matches!(value, JsValue::Array(_)))?;
            value.to_primitive(m.arena)
        },
        "toNumber" => |m, value, _| {
            require(matches!(value, JsValue::Int(_) | JsValue::Long(_)))?;
            value.to_primitive(m.arena)
        },
        "toFixed" => numbers::to_fixed,
        "getTimestamp" => |m, id, _| {
            let JsValue::ObjectId(&[a, b, c, d, ..]) = id else { return Err(GiveUp) };
            JsValue::new_date(m.arena, f64::from(u32::from_be_bytes([a, b, c, d])) * 1000.0)
        },
        "equals" => |_, id, a| match (id, a.at(0)) {
            (JsValue::ObjectId(id), JsValue::ObjectId(other)) => Ok(JsValue::Bool(id == other)),
            _ => Err(GiveUp),
        },
        "test" => patterns::test,
        "exec" => patterns::exec,
        "add" => |m, set, a| add_member(m, as_set(set)?, a.at(0)).map(|()| set),
        "has" => |m, set, a| {
            Ok(JsValue::Bool(as_set(set)?.get(m.arena, member_name(m, a.at(0))?)?.is_some()))
        },
        _ => return None,
    })
}

fn as_object(value: JsValue) -> OrGiveUp<Object> {
    if let JsValue::Object(object) = value { Ok(object) } else { Err(GiveUp) }
}

fn as_set(value: JsValue) -> OrGiveUp<Object> {
    if let JsValue::Set(members) = value { Ok(members) } else { Err(GiveUp) }
}

fn is_opaque<'a>(value: JsValue, element_type: ElementType) -> JsValue<'a> {
    JsValue::Bool(matches!(value, JsValue::Opaque(opaque) if opaque.element_type == element_type))
}

fn new_set<'a>(machine: &mut Machine<'a>, arguments: Arguments<'_, 'a>) -> OrGiveUp<JsValue<'a>> {
    let members = Object::new(machine.arena)?;
    if !arguments.at(0).is_nullish() {
        for member in machine.iterable(arguments.at(0))?.iter() {
            add_member(machine, members, member)?;
        }
    }
    Ok(JsValue::Set(members))
}

fn add_member<'a>(machine: &Machine<'a>, members: Object<'a>, member: JsValue<'a>) -> OrGiveUp<()> {
    // A set has 0 in place of -0.
    let member = if let JsValue::Number(it) = member { JsValue::Number(it + 0.0) } else { member };
    members.set(machine.arena, member_name(machine, member)?, member)
}

fn member_name<'a>(machine: &Machine<'a>, member: JsValue<'a>) -> OrGiveUp<&'a str> {
    let text = if member.is_primitive() { member } else { JsValue::count(member.identity()?) };
    machine.arena.concatenate(&[member.type_name(), text.to_text(machine.arena)?])
}

fn print<'a>(machine: &mut Machine<'a>, arguments: Arguments<'_, 'a>) -> OrGiveUp<JsValue<'a>> {
    let arena = machine.arena;
    let parts = arguments.0.iter().map(|&part| machine.to_text(part).map(JsValue::String));
    let line = Array::new(arena, arena.collect(parts)?)?.join(arena, " ")?;
    arena.push(&mut machine.printed, line)?;
    Ok(JsValue::Undefined)
}
