//! Values on their way between QuickJS's C interface and the safe one.

use rquickjs::{Ctx, Error, Result, Value, qjs};

/// Takes ownership of what a QuickJS call returned.
///
/// # Safety
/// `raw` must be a value of this context that nothing else will free.
pub unsafe fn owned<'js>(ctx: &Ctx<'js>, raw: qjs::JSValue) -> Result<Value<'js>> {
    // SAFETY: the caller's promise.
    let value = unsafe { Value::from_raw(ctx.clone(), raw) };
    if value.is_exception() { Err(Error::Exception) } else { Ok(value) }
}

/// Takes another reference to a value that something else owns.
///
/// # Safety
/// `raw` must be a live value of this context.
pub unsafe fn shared<'js>(ctx: &Ctx<'js>, raw: qjs::JSValue) -> Result<Value<'js>> {
    // SAFETY: the value is alive, and the new reference is ours.
    unsafe { owned(ctx, qjs::JS_DupValue(ctx.as_raw().as_ptr(), raw)) }
}

/// Another reference to `value`, for C to own.
pub fn into_raw(value: &Value) -> qjs::JSValue {
    // SAFETY: the value and its context are alive.
    unsafe { qjs::JS_DupValue(value.ctx().as_raw().as_ptr(), value.as_raw()) }
}

/// A reference to the atom for a property's name, which the caller owns.
pub fn new_atom(ctx: &Ctx, name: &str) -> qjs::JSAtom {
    // SAFETY: the context is alive, and QuickJS copies the name.
    unsafe { qjs::JS_NewAtomLen(ctx.as_raw().as_ptr(), name.as_ptr().cast(), name.len() as _) }
}

/// The string or symbol that an atom stands for.
///
/// # Safety
/// `atom` must be a live atom of this context.
pub unsafe fn atom_value<'js>(ctx: &Ctx<'js>, atom: qjs::JSAtom) -> Result<Value<'js>> {
    // SAFETY: the atom is alive, and the value made of it is ours.
    unsafe { owned(ctx, qjs::JS_AtomToValue(ctx.as_raw().as_ptr(), atom)) }
}

pub fn class_of(value: &Value) -> qjs::JSClassID {
    // SAFETY: this only looks at a live value.
    unsafe { qjs::JS_GetClassID(value.as_raw()) }
}
