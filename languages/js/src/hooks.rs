//! How a lazy document answers a script.
//!
//! QuickJS asks the four hooks below about any property of such an object. While a script only
//! reads, they answer from the BSON. At its first change, the fields are decoded into a hidden
//! plain object, which answers from then on. The hooks use QuickJS's C interface, because the safe
//! one has none for `defineProperty` and would bypass the prototype.

use std::{collections::HashSet, ffi::c_int, ptr::NonNull};

use bson::raw::RawElement;
use rquickjs::{Ctx, Error, Object, Result, Value, qjs};
use shardmill_common::datum;

use crate::{
    decode,
    document::{self, LazyDocument},
    exception::throw_malformed,
    raw,
};

/// Each read scans the BSON. Past this many fields in all, as in a loop over a wide document,
/// decoding is cheaper.
const MAX_SCANNED_FIELDS: usize = 2000;

// What a hook returns to QuickJS.
const THROWN: c_int = -1;
const ABSENT: c_int = 0;
const PRESENT: c_int = 1;
const LISTED: c_int = 0;

static HOOKS: qjs::JSClassExoticMethods = qjs::JSClassExoticMethods {
    get_own_property: Some(get_own_property),
    get_own_property_names: Some(get_own_property_names),
    delete_property: Some(delete_property),
    define_own_property: Some(define_own_property),
    has_property: None,
    get_property: None,
    set_property: None,
};

/// Makes the class of lazy documents.
pub fn register(ctx: &Ctx) -> Result<qjs::JSClassID> {
    let prototype: Value = ctx.eval("Object.prototype")?;
    let definition = qjs::JSClassDef {
        class_name: c"Object".as_ptr(),
        finalizer: Some(document::finalize),
        gc_mark: Some(document::mark),
        call: None,
        exotic: (&raw const HOOKS).cast_mut(),
    };
    let raw_ctx = ctx.as_raw().as_ptr();
    let mut class = 0;
    // SAFETY: QuickJS copies the definition, and only reads the hooks, which are static.
    unsafe {
        let runtime = qjs::JS_GetRuntime(raw_ctx);
        qjs::JS_NewClassID(runtime, &raw mut class);
        if qjs::JS_NewClass(runtime, class, &raw const definition) < 0 {
            return Err(Error::Allocation);
        }
        qjs::JS_SetClassProto(raw_ctx, class, raw::into_raw(&prototype));
    }
    Ok(class)
}

unsafe extern "C" fn get_own_property(
    raw_ctx: *mut qjs::JSContext,
    descriptor: *mut qjs::JSPropertyDescriptor,
    object: qjs::JSValue,
    atom: qjs::JSAtom,
) -> c_int {
    // SAFETY: QuickJS gives a live object and atom, and a descriptor that is null or ours to fill.
    unsafe {
        run_hook(raw_ctx, object, |ctx, document| {
            if document.prefers_plain() {
                return Ok(qjs::JS_GetOwnProperty(raw_ctx, descriptor, document.plain(ctx)?, atom));
            }
            let Some(value) = document.property(ctx, atom)? else { return Ok(ABSENT) };
            if !descriptor.is_null() {
                descriptor.write(qjs::JSPropertyDescriptor {
                    flags: qjs::JS_PROP_C_W_E as c_int,
                    value: raw::into_raw(&value),
                    getter: qjs::JS_UNDEFINED,
                    setter: qjs::JS_UNDEFINED,
                });
            }
            Ok(PRESENT)
        })
    }
}

unsafe extern "C" fn get_own_property_names(
    raw_ctx: *mut qjs::JSContext,
    list: *mut *mut qjs::JSPropertyEnum,
    count: *mut u32,
    object: qjs::JSValue,
) -> c_int {
    // SAFETY: QuickJS frees the atoms and the list, which is why that comes from its allocator.
    unsafe {
        run_hook(raw_ctx, object, |ctx, document| {
            let names = document.names(ctx)?;
            let bytes = size_of::<qjs::JSPropertyEnum>() * names.len().max(1);
            let entries = qjs::js_malloc(raw_ctx, bytes as _).cast::<qjs::JSPropertyEnum>();
            if entries.is_null() {
                for atom in names {
                    qjs::JS_FreeAtom(raw_ctx, atom);
                }
                return Err(Error::Exception);
            }
            for (index, &atom) in names.iter().enumerate() {
                entries.add(index).write(qjs::JSPropertyEnum { is_enumerable: true, atom });
            }
            *list = entries;
            *count = names.len() as u32;
            Ok(LISTED)
        })
    }
}

unsafe extern "C" fn delete_property(
    raw_ctx: *mut qjs::JSContext,
    object: qjs::JSValue,
    atom: qjs::JSAtom,
) -> c_int {
    // SAFETY: the arguments are passed on as they came.
    unsafe {
        run_hook(raw_ctx, object, |ctx, document| {
            Ok(qjs::JS_DeleteProperty(raw_ctx, document.plain(ctx)?, atom, 0))
        })
    }
}

unsafe extern "C" fn define_own_property(
    raw_ctx: *mut qjs::JSContext,
    object: qjs::JSValue,
    atom: qjs::JSAtom,
    value: qjs::JSValue,
    getter: qjs::JSValue,
    setter: qjs::JSValue,
    flags: c_int,
) -> c_int {
    // SAFETY: the arguments are passed on as they came.
    unsafe {
        run_hook(raw_ctx, object, |ctx, document| {
            let plain = document.plain(ctx)?;
            Ok(qjs::JS_DefineProperty(raw_ctx, plain, atom, value, getter, setter, flags))
        })
    }
}

/// Runs the body of a hook, and turns an error into the exception that QuickJS expects.
///
/// # Safety
/// The arguments must be those that QuickJS gave a hook of this class.
unsafe fn run_hook(
    raw_ctx: *mut qjs::JSContext,
    object: qjs::JSValue,
    body: impl FnOnce(&Ctx, &LazyDocument) -> Result<c_int>,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        let Some(raw_ctx) = NonNull::new(raw_ctx) else { return ABSENT };
        let Some(document) = LazyDocument::of_raw(object) else { return ABSENT };
        let ctx = Ctx::from_raw(raw_ctx);
        match body(&ctx, &document) {
            Ok(answer) => answer,
            Err(Error::Exception) => THROWN,
            Err(error) => {
                throw_malformed(&ctx, error);
                THROWN
            }
        }
    }
}

impl LazyDocument<'_> {
    fn prefers_plain(&self) -> bool {
        let decoded = self.decoded.borrow();
        decoded.plain.is_some() || decoded.scanned > MAX_SCANNED_FIELDS
    }

    /// # Safety
    /// `atom` must be a live atom of this context.
    unsafe fn property<'js>(
        &self,
        ctx: &Ctx<'js>,
        atom: qjs::JSAtom,
    ) -> Result<Option<Value<'js>>> {
        // SAFETY: the caller's promise.
        match unsafe { raw::atom_value(ctx, atom) }?.into_string() {
            Some(name) => self.field(ctx, name.to_cstring()?.as_bytes()),
            None => Ok(None),
        }
    }

    fn field<'js>(&self, ctx: &Ctx<'js>, name: &[u8]) -> Result<Option<Value<'js>>> {
        if let Some((position, value)) = datum::find_simple(self.bson, name) {
            self.decoded.borrow_mut().scanned += position + 1;
            return self.decode_once(ctx, position, || decode::value(ctx, value)).map(Some);
        }
        for (position, field) in self.elements(ctx).enumerate() {
            let field = field?;
            self.decoded.borrow_mut().scanned += 1;
            if field.key().as_str().as_bytes() == name {
                return self.decode_once(ctx, position, || decode::element(ctx, &field)).map(Some);
            }
        }
        Ok(None)
    }

    fn elements<'a>(&'a self, ctx: &'a Ctx) -> impl Iterator<Item = Result<RawElement<'a>>> {
        self.bson.iter_elements().map(|field| field.map_err(|error| throw_malformed(ctx, error)))
    }

    /// The value that was handed out for a field, or else a new one.
    fn decode_once<'js>(
        &self,
        ctx: &Ctx<'js>,
        position: usize,
        decode: impl FnOnce() -> Result<Value<'js>>,
    ) -> Result<Value<'js>> {
        let is_it = |(at, _): &&(usize, _)| *at == position;
        if let Some(&(_, earlier)) = self.decoded.borrow().handed_out.iter().find(is_it) {
            // SAFETY: the document holds a reference to it.
            return unsafe { raw::shared(ctx, earlier) };
        }
        // Decoding may collect garbage, which marks through `decoded`, so that is not borrowed yet.
        let value = decode()?;
        let mut decoded = self.decoded.borrow_mut();
        if (value.is_object() || value.is_string()) && decoded.plain.is_none() {
            decoded.handed_out.push((position, raw::into_raw(&value)));
        }
        Ok(value)
    }

    /// The hidden plain object, which is made now if there is none. The document owns it.
    fn plain(&self, ctx: &Ctx) -> Result<qjs::JSValue> {
        if let Some(plain) = self.decoded.borrow().plain {
            return Ok(plain);
        }
        let plain = Object::new_proto(ctx.clone(), None)?;
        self.decoded.borrow_mut().plain = Some(raw::into_raw(&plain));
        for (position, field) in self.elements(ctx).enumerate() {
            let field = field?;
            let name = field.key().as_str();
            if !plain.contains_key(name)? {
                plain
                    .set(name, self.decode_once(ctx, position, || decode::element(ctx, &field))?)?;
            }
        }
        Ok(plain.as_raw())
    }

    /// The names of the fields in BSON's order, as on the server, and then those added. The caller
    /// owns them.
    fn names(&self, ctx: &Ctx) -> Result<Vec<qjs::JSAtom>> {
        let present = self.names_of_plain(ctx)?;
        let stored = self.bson.iter_elements().flatten().map(|field| {
            let atom = raw::new_atom(ctx, field.key().as_str());
            // SAFETY: the reference is ours. The number is only compared with those of `present`,
            // which are alive.
            unsafe { qjs::JS_FreeAtom(ctx.as_raw().as_ptr(), atom) };
            atom
        });
        let mut unlisted: HashSet<_> = present.iter().copied().collect();
        Ok(stored.chain(present.iter().copied()).filter(|atom| unlisted.remove(atom)).collect())
    }

    /// In JavaScript's order, which puts numbers first. The caller owns them.
    fn names_of_plain(&self, ctx: &Ctx) -> Result<Vec<qjs::JSAtom>> {
        let raw_ctx = ctx.as_raw().as_ptr();
        let plain = self.plain(ctx)?;
        let flags = (qjs::JS_GPN_STRING_MASK | qjs::JS_GPN_SYMBOL_MASK) as c_int;
        let mut list = std::ptr::null_mut();
        let mut count = 0;
        // SAFETY: on success there are `count` entries, whose atoms are ours once the list is
        // freed.
        unsafe {
            if qjs::JS_GetOwnPropertyNames(raw_ctx, &mut list, &mut count, plain, flags) < 0 {
                return Err(Error::Exception);
            }
            let entries = std::slice::from_raw_parts(list, count as usize);
            let atoms = entries.iter().map(|entry| entry.atom).collect();
            qjs::js_free(raw_ctx, list.cast());
            Ok(atoms)
        }
    }
}
