//! The globals that scripts for `mapReduce` expect, and the BSON types that JavaScript lacks.
//!
//! Each such value is a [`Scalar`] that holds its BSON unchanged. Its methods are in `prelude.js`,
//! and the helpers that need no Rust to know of them are in `helpers.js`.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use bson::{Bson, RawBson, RawBsonRef};
use md5::{Digest, Md5};
use rquickjs::{
    Class, Coerced, Constructor, Ctx, Exception, Function, JsLifetime, Object, Result, Value,
    class::{JsClass, Readable, Trace, Tracer},
    context::EvalOptions,
    qjs,
};
use shardmill_common::{
    datum::{self, Datum},
    key,
};

use super::{decode, encode::Encoder, lazy};
use crate::runtime::Pulse;

/// What Rust needs to make values of one context.
pub struct Realm<'js> {
    pub document_class: qjs::JSClassID,
    scalar_class: qjs::JSClassID,
    /// What `prelude.js` returned: prototypes by BSON type number, and helpers by name.
    types: Object<'js>,
}

// SAFETY: `'js` is its only lifetime.
unsafe impl<'js> JsLifetime<'js> for Realm<'js> {
    type Changed<'to> = Realm<'to>;
}

pub struct Scalar(pub RawBson);

// SAFETY: it holds nothing of JavaScript's.
unsafe impl JsLifetime<'_> for Scalar {
    type Changed<'to> = Self;
}

impl<'js> Trace<'js> for Scalar {
    fn trace<'a>(&self, _: Tracer<'a, 'js>) {}
}

impl<'js> JsClass<'js> for Scalar {
    const NAME: &'static str = "BSON";
    type Mutable = Readable;

    fn constructor(_: &Ctx<'js>) -> Result<Option<Constructor<'js>>> {
        Ok(None)
    }
}

pub fn install<'js>(ctx: &Ctx<'js>, pulse: &Arc<Pulse>) -> Result<()> {
    let types = Object::new_proto(ctx.clone(), None)?;
    let scalar_class = class_of(Class::instance(ctx.clone(), Scalar(RawBson::Null))?.as_inner());
    let realm = Realm { document_class: lazy::register(ctx)?, scalar_class, types: types.clone() };
    ctx.store_userdata(realm).map_err(|_| rquickjs::Error::Unknown)?;

    let host = Object::new(ctx.clone())?;
    host.set("fromJson", Function::new(ctx.clone(), from_json)?)?;
    host.set("toJson", Function::new(ctx.clone(), to_json)?)?;
    host.set(
        "int",
        Function::new(ctx.clone(), |ctx: Ctx<'js>, number: f64| {
            wrap(&ctx, (number as i32).into())
        })?,
    )?;
    host.set(
        "long",
        Function::new(ctx.clone(), |ctx: Ctx<'js>, number: f64| {
            wrap(&ctx, (number as i64).into())
        })?,
    )?;
    host.set("primitive", Function::new(ctx.clone(), primitive)?)?;
    host.set(
        "newObjectId",
        Function::new(ctx.clone(), |ctx: Ctx<'js>| wrap(&ctx, bson::oid::ObjectId::new().into()))?,
    )?;
    let (speaker, sleeper) = (pulse.clone(), pulse.clone());
    host.set(
        "print",
        Function::new(ctx.clone(), move |text: Coerced<String>| speaker.voice.say(&text))?,
    )?;
    host.set(
        "sleep",
        Function::new(ctx.clone(), move |milliseconds: f64| sleep(milliseconds, &sleeper))?,
    )?;
    host.set("md5", Function::new(ctx.clone(), |text: String| Md5::digest(text).to_vec())?)?;
    host.set("size", Function::new(ctx.clone(), size)?)?;
    host.set(
        "bytes",
        Function::new(ctx.clone(), |ctx: Ctx<'js>, value: Value<'js>| encoded(&ctx, &value))?,
    )?;
    host.set("compare", Function::new(ctx.clone(), compare)?)?;
    host.set("version", env!("CARGO_PKG_VERSION"))?;
    [include_str!("prelude.js"), include_str!("helpers.js")].into_iter().try_for_each(|source| {
        let mut options = EvalOptions::default();
        options.filename = Some("<prelude>".into());
        ctx.eval_with_options::<Function, _>(source, options)?.call((host.clone(), types.clone()))
    })
}

fn sleep(milliseconds: f64, pulse: &Pulse) {
    const LOOK_EVERY: Duration = Duration::from_millis(20);
    let (started, length) = (Instant::now(), Duration::from_millis(milliseconds as u64));
    while let Some(rest) = length.checked_sub(started.elapsed()).filter(|_| !pulse.is_halted()) {
        std::thread::sleep(rest.min(LOOK_EVERY));
    }
}

/// A value as a datum.
pub fn encoded<'js>(ctx: &Ctx<'js>, value: &Value<'js>) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    Encoder::new(ctx, &mut out).datum(value).map(|()| out)
}

fn size<'js>(ctx: Ctx<'js>, object: Object<'js>) -> Result<usize> {
    match lazy::untouched(&object) {
        Some(document) => Ok(document.as_bytes().len()),
        None => Ok(encoded(&ctx, &object)?.len() - datum::FRAME_BYTES),
    }
}

fn compare<'js>(ctx: Ctx<'js>, a: Value<'js>, b: Value<'js>) -> Result<i32> {
    let as_key = |value| {
        let datum = encoded(&ctx, value)?;
        Datum::first(&datum)
            .and_then(Datum::value)
            .and_then(key::encoded)
            .map_err(|it| decode::malformed(&ctx, it))
    };
    Ok(as_key(&a)?.cmp(&as_key(&b)?) as i32)
}

fn types<'js>(ctx: &Ctx<'js>) -> Result<Object<'js>> {
    ctx.userdata::<Realm>().map(|realm| realm.types.clone()).ok_or(rquickjs::Error::Unknown)
}

pub fn helper<'js>(ctx: &Ctx<'js>, name: &str) -> Result<Function<'js>> {
    types(ctx)?.get(name)
}

pub fn wrap<'js>(ctx: &Ctx<'js>, value: RawBsonRef) -> Result<Value<'js>> {
    let types = types(ctx)?;
    let singleton = match value {
        RawBsonRef::MinKey => types.get("MinKey")?,
        RawBsonRef::MaxKey => types.get("MaxKey")?,
        // A pattern that JavaScript cannot compile stays a scalar, so that it can still be passed on.
        RawBsonRef::RegularExpression(regex) => types
            .get::<_, Function>("regex")?
            .call((regex.pattern.as_str(), regex.options.as_str()))?,
        RawBsonRef::JavaScriptCode(code) => types.get::<_, Function>("code")?.call((code,))?,
        _ => None,
    };
    if let Some(value) = singleton {
        return Ok(value);
    }
    let prototype: Option<Object> = types.get(value.element_type() as u32)?;
    let prototype = prototype.map_or_else(|| types.get("other"), Ok)?;
    Ok(Class::instance_proto(Scalar(value.into()), prototype)?.into_value())
}

pub fn unwrap<'a, 'js>(object: &'a Object<'js>) -> Option<&'a Class<'js, Scalar>> {
    // Asking an object of another class would throw, and an exception costs more than the rest of an `emit`.
    (class_of(object) == object.ctx().userdata::<Realm>()?.scalar_class)
        .then(|| object.as_class())?
}

fn class_of(object: &Object) -> qjs::JSClassID {
    // SAFETY: this only looks at a live value.
    unsafe { qjs::JS_GetClassID(object.as_raw()) }
}

pub fn to_bson_regex<'js>(ctx: &Ctx<'js>, regex: &Object<'js>) -> Result<RawBson> {
    let (pattern, flags): (String, String) = (regex.get("source")?, regex.get("flags")?);
    let options: String = flags.chars().filter(|flag| "imsu".contains(*flag)).collect();
    let text = |text: String| text.try_into().map_err(|error| decode::malformed(ctx, error));
    Ok(RawBson::RegularExpression(bson::Regex { pattern: text(pattern)?, options: text(options)? }))
}

fn from_json<'js>(ctx: Ctx<'js>, json: String) -> Result<Value<'js>> {
    let parse = || -> std::result::Result<RawBson, crate::JobError> {
        Ok(Bson::try_from(serde_json::from_str::<serde_json::Value>(&json)?)?.try_into()?)
    };
    let value = parse()
        .map_err(|error| Exception::throw_type(&ctx, &format!("{json} is not valid: {error}")))?;
    wrap(&ctx, value.as_raw_bson_ref())
}

fn to_json<'js>(ctx: Ctx<'js>, scalar: Class<'js, Scalar>) -> Result<Value<'js>> {
    let value = Bson::try_from(scalar.borrow().0.clone())
        .map_err(|error| decode::malformed(&ctx, error))?;
    ctx.json_parse(value.into_canonical_extjson().to_string())
}

/// What `valueOf` gives, for the types that jobs use on every document.
fn primitive<'js>(ctx: Ctx<'js>, scalar: Class<'js, Scalar>) -> Result<Value<'js>> {
    match scalar.borrow().0 {
        RawBson::Int32(number) => decode::value(&ctx, number.into()),
        RawBson::Int64(number) => decode::value(&ctx, (number as f64).into()),
        RawBson::ObjectId(id) => decode::value(&ctx, id.to_hex().as_str().into()),
        _ => Ok(Value::new_undefined(ctx)),
    }
}
