//! What Rust needs to make values of one context, and the BSON types that JavaScript lacks.
//!
//! Each such value is a [`BsonScalar`] that holds its BSON unchanged. Its methods are in
//! `prelude.js`.

use std::rc::Rc;

use bson::{RawBson, RawBsonRef, Timestamp};
use rquickjs::{
    Class, Constructor, Ctx, Error, FromJs, Function, JsLifetime, Object, Result, Value,
    class::{JsClass, Readable, Trace, Tracer},
    function::IntoArgs,
    object::Property,
    qjs,
};

use shardmill_common::datum;

use crate::{
    limits::{HeapCharge, Limits},
    raw::class_of,
};

struct Realm<'js> {
    document_class: qjs::JSClassID,
    scalar_class: qjs::JSClassID,
    /// What the preludes give to Rust: prototypes by BSON type number, and helpers by name.
    exports: Object<'js>,
    limits: Rc<Limits>,
}

// SAFETY: `'js` is its only lifetime.
unsafe impl<'js> JsLifetime<'js> for Realm<'js> {
    type Changed<'to> = Realm<'to>;
}

pub struct BsonScalar {
    pub value: RawBson,
    _charge: HeapCharge,
}

impl BsonScalar {
    fn new(ctx: &Ctx, value: RawBsonRef, limits: &Rc<Limits>) -> Result<Self> {
        let own_bytes = match value {
            RawBsonRef::Binary(binary) => binary.bytes.len(),
            RawBsonRef::JavaScriptCodeWithScope(it) => it.code.len() + it.scope.as_bytes().len(),
            RawBsonRef::RegularExpression(regex) => regex.pattern.len(),
            RawBsonRef::DbPointer(_) => {
                let mut bytes = Vec::new();
                datum::write(value, &mut bytes);
                bytes.len()
            }
            _ => 0,
        };
        Ok(Self {
            _charge: limits.charge(ctx, size_of::<Self>() + own_bytes)?,
            value: value.into(),
        })
    }
}

// SAFETY: it holds nothing of JavaScript's.
unsafe impl JsLifetime<'_> for BsonScalar {
    type Changed<'to> = Self;
}

impl<'js> Trace<'js> for BsonScalar {
    fn trace<'a>(&self, _: Tracer<'a, 'js>) {}
}

impl<'js> JsClass<'js> for BsonScalar {
    const NAME: &'static str = "BSON";
    type Mutable = Readable;

    fn constructor(_: &Ctx<'js>) -> Result<Option<Constructor<'js>>> {
        Ok(None)
    }
}

/// Comes before anything else here. It returns the object for the preludes' exports.
pub fn install<'js>(
    ctx: &Ctx<'js>,
    document_class: qjs::JSClassID,
    limits: &Rc<Limits>,
) -> Result<Object<'js>> {
    let exports = Object::new_proto(ctx.clone(), None)?;
    let scalar = Class::instance(ctx.clone(), BsonScalar::new(ctx, RawBsonRef::Null, limits)?)?;
    let scalar_class = class_of(scalar.as_inner());
    let realm =
        Realm { document_class, scalar_class, exports: exports.clone(), limits: limits.clone() };
    ctx.store_userdata(realm).map_err(|_| Error::Unknown)?;
    Ok(exports)
}

pub fn document_class(ctx: &Ctx) -> Result<qjs::JSClassID> {
    Ok(ctx.userdata::<Realm>().ok_or(Error::Unknown)?.document_class)
}

fn exports<'js>(ctx: &Ctx<'js>) -> Result<Object<'js>> {
    Ok(ctx.userdata::<Realm>().ok_or(Error::Unknown)?.exports.clone())
}

pub fn helper<'js>(ctx: &Ctx<'js>, name: &str) -> Result<Function<'js>> {
    exports(ctx)?.get(name)
}

/// Calls a helper. `None` if that throws, as it does for a variable that does not exist.
pub fn ask<'js, T: FromJs<'js>>(
    ctx: &Ctx<'js>,
    question: &str,
    arguments: impl IntoArgs<'js>,
) -> Option<T> {
    let answer = helper(ctx, question).and_then(|helper| helper.call(arguments));
    answer.inspect_err(|_| drop(ctx.catch())).ok()
}

pub fn wrap<'js>(ctx: &Ctx<'js>, value: RawBsonRef) -> Result<Value<'js>> {
    let exports = exports(ctx)?;
    let special = match value {
        RawBsonRef::MinKey => exports.get("MinKey")?,
        RawBsonRef::MaxKey => exports.get("MaxKey")?,
        // A pattern that JavaScript cannot compile stays a scalar, so that it can be passed on.
        RawBsonRef::RegularExpression(regex) => {
            helper(ctx, "regex")?.call((regex.pattern.as_str(), regex.options.as_str()))?
        }
        RawBsonRef::JavaScriptCode(code) => helper(ctx, "code")?.call((code,))?,
        _ => None,
    };
    if let Some(value) = special {
        return Ok(value);
    }
    let prototype = match exports.get(value.element_type() as u32)? {
        Some(prototype) => prototype,
        None => exports.get("other")?,
    };
    let limits = ctx.userdata::<Realm>().ok_or(Error::Unknown)?.limits.clone();
    let object = Class::instance_proto(BsonScalar::new(ctx, value, &limits)?, prototype)?;
    if let RawBsonRef::Timestamp(Timestamp { time, increment }) = value {
        object.prop("t", Property::from(f64::from(time)).enumerable())?;
        object.prop("i", Property::from(f64::from(increment)).enumerable())?;
    }
    Ok(object.into_value())
}

/// As on the server, these two values are functions.
pub fn as_min_or_max_key(function: &Object) -> Result<Option<RawBsonRef<'static>>> {
    let exports = exports(function.ctx())?;
    for (name, key) in [("MinKey", RawBsonRef::MinKey), ("MaxKey", RawBsonRef::MaxKey)] {
        if exports.get::<_, Object>(name)? == *function {
            return Ok(Some(key));
        }
    }
    Ok(None)
}

pub fn unwrap<'a, 'js>(object: &'a Object<'js>) -> Option<&'a Class<'js, BsonScalar>> {
    // Asking an object of another class would throw, which costs more than the rest of an `emit`.
    let is_scalar = class_of(object) == object.ctx().userdata::<Realm>()?.scalar_class;
    if is_scalar { object.as_class() } else { None }
}
