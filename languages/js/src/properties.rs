//! The names and values of an object, as `Object.entries` gives them.
//!
//! This uses QuickJS's C interface, because the safe one takes and drops several references for
//! each property, which is much of the cost of emitting a small object.

use std::{ffi::c_char, ptr, slice};

use rquickjs::{Error, Object, Result, Value, qjs};

use crate::raw;

pub struct OwnProperties<'a, 'js> {
    object: &'a Object<'js>,
    list: *mut qjs::JSPropertyEnum,
    count: u32,
}

/// UTF-8, except that half of a surrogate pair is encoded like a character.
pub struct PropertyName<'a, 'js> {
    object: &'a Object<'js>,
    text: *const c_char,
    length: usize,
}

fn context_of(object: &Object) -> *mut qjs::JSContext {
    object.ctx().as_raw().as_ptr()
}

impl<'a, 'js> OwnProperties<'a, 'js> {
    pub fn of(object: &'a Object<'js>) -> Result<Self> {
        let flags = (qjs::JS_GPN_STRING_MASK | qjs::JS_GPN_ENUM_ONLY) as _;
        let ctx = context_of(object);
        let mut list = ptr::null_mut();
        let mut count = 0;
        // SAFETY: the object is alive, and `drop` frees the list.
        let status = unsafe {
            qjs::JS_GetOwnPropertyNames(ctx, &raw mut list, &raw mut count, object.as_raw(), flags)
        };
        if status < 0 { Err(Error::Exception) } else { Ok(Self { object, list, count }) }
    }

    pub fn iter(&self) -> impl Iterator<Item = Result<(PropertyName<'a, 'js>, Value<'js>)>> {
        (0..self.count as usize).map(|index| {
            let object = self.object;
            let ctx = context_of(object);
            let mut length = 0;
            // SAFETY: the list keeps its atoms alive, and the value and the text are ours to free.
            unsafe {
                let atom = (*self.list.add(index)).atom;
                let value = qjs::JS_GetProperty(ctx, object.as_raw(), atom);
                let value = raw::owned(object.ctx(), value)?;
                let text = qjs::JS_AtomToCStringLen(ctx, &raw mut length, atom);
                if text.is_null() {
                    return Err(Error::Exception);
                }
                Ok((PropertyName { object, text, length: length as usize }, value))
            }
        })
    }
}

impl Drop for OwnProperties<'_, '_> {
    fn drop(&mut self) {
        // SAFETY: QuickJS made the list, and it is freed once.
        unsafe { qjs::JS_FreePropertyEnum(context_of(self.object), self.list, self.count) }
    }
}

impl PropertyName<'_, '_> {
    pub fn as_bytes(&self) -> &[u8] {
        // SAFETY: QuickJS gave so many bytes, which last until `drop`.
        unsafe { slice::from_raw_parts(self.text.cast(), self.length) }
    }
}

impl Drop for PropertyName<'_, '_> {
    fn drop(&mut self) {
        // SAFETY: QuickJS made the text, and it is freed once.
        unsafe { qjs::JS_FreeCString(context_of(self.object), self.text) }
    }
}
