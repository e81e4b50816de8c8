//! The globals that scripts for `mapReduce` expect, and the BSON types that JavaScript lacks.
//!
//! Each such value is a [`Scalar`] that holds its BSON unchanged. Its methods are in `prelude.js`.

use std::{cell::OnceCell, rc::Rc};

use bson::{Bson, RawBson, RawBsonRef};
use rquickjs::{
    Class, Coerced, Constructor, Ctx, Exception, Function, JsLifetime, Object, Result, Value,
    class::{JsClass, Readable, Trace, Tracer},
    context::EvalOptions,
    qjs,
};

use super::{decode, lazy};
use crate::runtime::Guess;

/// What Rust needs to make values of one context.
pub struct Realm<'js> {
    pub document_class: qjs::JSClassID,
    /// What `prelude.js` returned: prototypes by BSON type number, and helpers by name.
    types: Object<'js>,
    /// With the atoms of its names, sorted, which are freed with the runtime.
    pub guess: OnceCell<(Rc<Guess>, Vec<qjs::JSAtom>)>,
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

pub fn install<'js>(ctx: &Ctx<'js>) -> Result<()> {
    let types = Object::new_proto(ctx.clone(), None)?;
    let realm = Realm { document_class: lazy::register(ctx)?, types: types.clone(), guess: OnceCell::new() };
    ctx.store_userdata(realm).map_err(|_| rquickjs::Error::Unknown)?;

    let host = Object::new(ctx.clone())?;
    host.set("fromJson", Function::new(ctx.clone(), from_json)?)?;
    host.set("toJson", Function::new(ctx.clone(), to_json)?)?;
    host.set("int", Function::new(ctx.clone(), |ctx: Ctx<'js>, number: f64| wrap(&ctx, (number as i32).into()))?)?;
    host.set("long", Function::new(ctx.clone(), |ctx: Ctx<'js>, number: f64| wrap(&ctx, (number as i64).into()))?)?;
    host.set("primitive", Function::new(ctx.clone(), primitive)?)?;
    host.set(
        "newObjectId",
        Function::new(ctx.clone(), |ctx: Ctx<'js>| wrap(&ctx, bson::oid::ObjectId::new().into()))?,
    )?;
    host.set(
        "print",
        Function::new(ctx.clone(), |text: Coerced<String>| tracing::info!(target: "print", text = text.0))?,
    )?;
    let mut options = EvalOptions::default();
    options.filename = Some("<prelude>".into());
    ctx.eval_with_options::<Function, _>(include_str!("prelude.js"), options)?.call((host, types))
}

fn types<'js>(ctx: &Ctx<'js>) -> Result<Object<'js>> {
    ctx.userdata::<Realm>().map(|realm| realm.types.clone()).ok_or(rquickjs::Error::Unknown)
}

pub fn helper<'js>(ctx: &Ctx<'js>, name: &str) -> Result<Function<'js>> {
    types(ctx)?.get(name)
}

pub fn expect_only(ctx: &Ctx, guess: Rc<Guess>) -> Result<()> {
    // SAFETY: QuickJS copies the name.
    let atom =
        |name: &String| unsafe { qjs::JS_NewAtomLen(ctx.as_raw().as_ptr(), name.as_ptr().cast(), name.len() as _) };
    let mut atoms: Vec<_> = guess.names().iter().map(atom).collect();
    atoms.sort_unstable();
    ctx.userdata::<Realm>().and_then(|realm| realm.guess.set((guess, atoms)).ok()).ok_or(rquickjs::Error::Unknown)
}

pub fn wrap<'js>(ctx: &Ctx<'js>, value: RawBsonRef) -> Result<Value<'js>> {
    let types = types(ctx)?;
    let singleton = match value {
        RawBsonRef::MinKey => types.get("MinKey")?,
        RawBsonRef::MaxKey => types.get("MaxKey")?,
        // A pattern that JavaScript cannot compile stays a scalar, so that it can still be passed on.
        RawBsonRef::RegularExpression(regex) => {
            types.get::<_, Function>("regex")?.call((regex.pattern.as_str(), regex.options.as_str()))?
        }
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
    object.as_class()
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
    let value = parse().map_err(|error| Exception::throw_type(&ctx, &format!("{json} is not valid: {error}")))?;
    wrap(&ctx, value.as_raw_bson_ref())
}

fn to_json<'js>(ctx: Ctx<'js>, scalar: Class<'js, Scalar>) -> Result<Value<'js>> {
    let value = Bson::try_from(scalar.borrow().0.clone()).map_err(|error| decode::malformed(&ctx, error))?;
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
