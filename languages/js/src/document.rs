//! A BSON document as a JavaScript object that decodes only the fields that are read.
//!
//! This is how such an object is made and stored. How it answers a script is in `hooks`.

use std::{cell::RefCell, ptr::NonNull};

use bson::{RawDocument, spec::ElementType};
use rquickjs::{Ctx, Error, Object, Result, Value, qjs};

use crate::{raw, realm};

/// The start of an allocation on the JavaScript heap, whose limit so covers the BSON that follows.
struct DocumentHeader {
    length: usize,
    decoded: RefCell<DecodedFields>,
}

/// It owns a reference to each of its values.
#[derive(Default)]
pub struct DecodedFields {
    /// The strings and objects handed out, by their field's position, so that `this.a === this.a`.
    pub handed_out: Vec<(usize, qjs::JSValue)>,
    /// How many fields all reads have passed over.
    pub scanned: usize,
    /// An ordinary object with all the fields, which answers for this one once it exists.
    pub plain: Option<qjs::JSValue>,
}

impl DecodedFields {
    fn values(&self) -> impl Iterator<Item = qjs::JSValue> {
        self.handed_out.iter().map(|&(_, value)| value).chain(self.plain)
    }
}

/// Makes lazy documents in one context.
pub struct DocumentMaker {
    class: qjs::JSClassID,
}

impl DocumentMaker {
    pub fn new(ctx: &Ctx) -> Result<Self> {
        Ok(Self { class: realm::document_class(ctx)? })
    }

    pub fn make<'js>(&self, ctx: &Ctx<'js>, document: &RawDocument) -> Result<Value<'js>> {
        let raw_ctx = ctx.as_raw().as_ptr();
        let bytes = document.as_bytes();
        let length = bytes.len();
        // SAFETY: the allocation has room for the header and the bytes, and `finalize` frees it.
        unsafe {
            let object = raw::owned(ctx, qjs::JS_NewObjectClass(raw_ctx, self.class as _))?;
            let allocation = qjs::js_malloc(raw_ctx, (size_of::<DocumentHeader>() + length) as _);
            let header = NonNull::new(allocation).ok_or(Error::Exception)?.cast();
            header.write(DocumentHeader { length, decoded: RefCell::default() });
            header.add(1).cast::<u8>().as_ptr().copy_from_nonoverlapping(bytes.as_ptr(), length);
            qjs::JS_SetOpaque(object.as_raw(), allocation);
            Ok(object)
        }
    }
}

/// A view of one such object.
pub struct LazyDocument<'a> {
    pub bson: &'a RawDocument,
    pub decoded: &'a RefCell<DecodedFields>,
}

impl<'a> LazyDocument<'a> {
    fn of_object(object: &'a Object) -> Option<Self> {
        if raw::class_of(object) != realm::document_class(object.ctx()).ok()? {
            return None;
        }
        // SAFETY: the class is right, and the borrow keeps the object alive.
        unsafe { Self::of_raw(object.as_raw()) }
    }

    /// # Safety
    /// `object` must be of this class, and outlive the view.
    pub unsafe fn of_raw(object: qjs::JSValue) -> Option<Self> {
        // SAFETY: `make` is the only writer of this class's opaque pointer.
        unsafe {
            let header = header_of(object)?;
            let DocumentHeader { length, decoded } = header.as_ref();
            let bytes = std::slice::from_raw_parts(header.add(1).cast::<u8>().as_ptr(), *length);
            let bson = RawDocument::from_bytes(bytes).ok()?;
            Some(Self { bson, decoded })
        }
    }

    fn is_container(&self, position: usize) -> bool {
        let field = self.bson.iter_elements().flatten().nth(position);
        let kind = field.map(|field| field.element_type());
        matches!(kind, Some(ElementType::EmbeddedDocument | ElementType::Array))
    }
}

/// The BSON that an object was made from, if it was.
pub fn origin<'a>(object: &'a Object) -> Option<&'a RawDocument> {
    Some(LazyDocument::of_object(object)?.bson)
}

/// The same, if the script has had no way to change it.
pub fn untouched<'a>(object: &'a Object) -> Option<&'a RawDocument> {
    let document = LazyDocument::of_object(object)?;
    let decoded = document.decoded.borrow();
    let may_differ = decoded.plain.is_some()
        || decoded.handed_out.iter().any(|&(position, _)| document.is_container(position));
    if may_differ { None } else { Some(document.bson) }
}

/// # Safety
/// `object` must be a live object of this class.
unsafe fn header_of(object: qjs::JSValue) -> Option<NonNull<DocumentHeader>> {
    // SAFETY: the caller's promise.
    NonNull::new(unsafe { qjs::JS_GetAnyOpaque(object, &mut 0) }.cast())
}

/// Shows the garbage collector what an object of this class holds.
pub unsafe extern "C" fn mark(
    runtime: *mut qjs::JSRuntime,
    object: qjs::JSValue,
    mark: qjs::JS_MarkFunc,
) {
    // SAFETY: QuickJS gives a live object of this class, which owns those values.
    unsafe {
        let Some(document) = LazyDocument::of_raw(object) else { return };
        for value in document.decoded.borrow().values() {
            qjs::JS_MarkValue(runtime, value, mark);
        }
    }
}

pub unsafe extern "C" fn finalize(runtime: *mut qjs::JSRuntime, object: qjs::JSValue) {
    // SAFETY: this is the last use of the object, so its values and allocation are ours to free.
    unsafe {
        let Some(header) = header_of(object) else { return };
        let decoded = header.read().decoded.into_inner();
        for value in decoded.values() {
            qjs::JS_FreeValueRT(runtime, value);
        }
        qjs::js_free_rt(runtime, header.as_ptr().cast());
    }
}
