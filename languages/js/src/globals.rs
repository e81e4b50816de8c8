//! The globals that scripts for `mapReduce` expect.
//!
//! They are written in JavaScript: BSON's types in `prelude.js`, sorting in `sort.js`, and the rest
//! in `helpers.js`. `decimal.js` and `rows.js` have what the server lacks.
//! Each is given a `host` object, which has the few functions that need Rust.

use std::{
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

use bson::{Bson, RawBson, oid::ObjectId};
use md5::{Digest, Md5};
use rquickjs::{Class, Coerced, Context, Ctx, Exception, Object, Result, Value, function::Func};
use shardmill_common::{
    Failure,
    datum::{self, Datum},
    key,
};
use shardmill_languages::{LogBuffer, Watchdog};

use crate::{
    decimal, decode, document,
    encode::{Undefined, encoded, encoded_with},
    engine,
    exception::throw_malformed,
    hooks,
    limits::Limits,
    realm::{self, BsonScalar, wrap},
};

const PRELUDES: [&str; 6] = [
    include_str!("prelude.js"),
    include_str!("decimal.js"),
    include_str!("helpers.js"),
    include_str!("rows.js"),
    include_str!("sort.js"),
    include_str!("compiled/checks.js"),
];

/// A context with the server's globals.
pub fn new_context(
    limits: &Rc<Limits>,
    log: &Arc<LogBuffer>,
) -> std::result::Result<Context, Failure> {
    let context = engine::new_context(limits)?;
    context.with(|ctx| install(&ctx, limits, log.clone())).map_err(Failure::internal)?;
    Ok(context)
}

fn install<'js>(ctx: &Ctx<'js>, limits: &Rc<Limits>, log: Arc<LogBuffer>) -> Result<()> {
    let exports = realm::install(ctx, hooks::register(ctx)?, limits)?;
    let watchdog = limits.watchdog.clone();

    let host = Object::new(ctx.clone())?;
    host.set("fromJson", Func::from(from_json))?;
    host.set("toJson", Func::from(to_json))?;
    host.set("int", Func::from(|ctx: Ctx<'js>, number: f64| wrap(&ctx, (number as i32).into())))?;
    host.set("long", Func::from(|ctx: Ctx<'js>, number: f64| wrap(&ctx, (number as i64).into())))?;
    host.set("primitive", Func::from(primitive))?;
    host.set("newObjectId", Func::from(|ctx: Ctx<'js>| wrap(&ctx, ObjectId::new().into())))?;
    host.set("print", Func::from(move |text: Coerced<String>| log.add_line(&text)))?;
    host.set("sleep", Func::from(move |milliseconds: f64| sleep(milliseconds, &watchdog)))?;
    host.set("md5", Func::from(|text: String| Md5::digest(text).to_vec()))?;
    host.set(
        "isDocument",
        Func::from(|it: Value| it.as_object().and_then(document::origin).is_some()),
    )?;
    host.set("isProxy", Func::from(|it: Value| it.is_proxy()))?;
    host.set("size", Func::from(size))?;
    host.set("bytes", Func::from(|ctx: Ctx<'js>, value: Value<'js>| encoded(&ctx, &value)))?;
    host.set("compare", Func::from(compare))?;
    host.set("calculate", Func::from(decimal::calculate))?;
    host.set("version", env!("CARGO_PKG_VERSION"))?;

    for source in PRELUDES {
        engine::prelude(ctx, source)?.call::<_, ()>((host.clone(), exports.clone()))?;
    }
    Ok(())
}

fn sleep(milliseconds: f64, watchdog: &Watchdog) {
    const LOOK_EVERY: Duration = Duration::from_millis(20);
    let started = Instant::now();
    let length = Duration::from_millis(milliseconds as u64);
    while let Some(rest) = length.checked_sub(started.elapsed())
        && !watchdog.is_halted()
    {
        std::thread::sleep(rest.min(LOOK_EVERY));
    }
}

fn size<'js>(ctx: Ctx<'js>, object: Object<'js>) -> Result<usize> {
    match document::untouched(&object) {
        Some(document) => Ok(document.as_bytes().len()),
        None => Ok(encoded(&ctx, &object)?.len() - datum::FRAME_BYTES),
    }
}

fn compare<'js>(ctx: Ctx<'js>, a: Value<'js>, b: Value<'js>) -> Result<i32> {
    let as_key = |value| {
        let datum = encoded_with(&ctx, value, Undefined::Kept)?;
        let key = Datum::first(&datum).and_then(Datum::value).and_then(key::encoded);
        key.map_err(|failure| throw_malformed(&ctx, failure))
    };
    Ok(as_key(&a)?.cmp(&as_key(&b)?) as i32)
}

fn from_json(ctx: Ctx<'_>, json: String) -> Result<Value<'_>> {
    match parse_extended_json(&json) {
        Ok(value) => wrap(&ctx, value.as_raw_bson_ref()),
        Err(error) => Err(Exception::throw_type(&ctx, &format!("{json} is not valid: {error}"))),
    }
}

fn parse_extended_json(json: &str) -> std::result::Result<RawBson, Box<dyn std::error::Error>> {
    let parsed: serde_json::Value = serde_json::from_str(json)?;
    Ok(Bson::try_from(parsed)?.try_into()?)
}

fn to_json<'js>(ctx: Ctx<'js>, scalar: Class<'js, BsonScalar>) -> Result<Value<'js>> {
    let raw = scalar.borrow().value.clone();
    let value = Bson::try_from(raw).map_err(|error| throw_malformed(&ctx, error))?;
    ctx.json_parse(value.into_canonical_extjson().to_string())
}

/// What `valueOf` gives, for the types that jobs use on every document.
fn primitive<'js>(ctx: Ctx<'js>, scalar: Class<'js, BsonScalar>) -> Result<Value<'js>> {
    match scalar.borrow().value {
        RawBson::Int32(number) => decode::value(&ctx, number.into()),
        RawBson::Int64(number) => decode::value(&ctx, (number as f64).into()),
        RawBson::ObjectId(id) => decode::value(&ctx, id.to_hex().as_str().into()),
        _ => Ok(Value::new_undefined(ctx)),
    }
}
