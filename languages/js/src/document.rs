//! A BSON document as a JavaScript object that decodes only the fields that are read.
//!
//! QuickJS asks the four hooks below about any property of such an object. While a script only
//! reads, they answer from the BSON. At its first change, the fields are decoded into a hidden plain
//! object, which answers from then on. The hooks use QuickJS's C interface, because the safe one
//! has none for `defineProperty` and would bypass the prototype.

use std::{cell::RefCell, collections::HashSet, ffi::c_int, ptr::NonNull, rc::Rc};

use bson::{RawDocument, raw::RawElement, spec::ElementType};
use rquickjs::{Ctx, Error, Exception, Object, Result, Value, qjs};

use shardmill_common::datum;

use super::{decode, realm::Realm};
use crate::runtime::Guess;

/// Each read scans the BSON. Past this many fields in all, as in a loop over a wide document, decoding is cheaper.
const MAX_SCANNED_FIELDS: usize = 2000;

/// The start of an allocation on the JavaScript heap, whose limit so covers the BSON that follows it.
struct Lazy {
    length: usize,
    /// If it has only the fields that the script was guessed to read.
    guessed: Option<Rc<Guessed>>,
    state: RefCell<State>,
}

struct Guessed {
    guess: Rc<Guess>,
    /// Its names, sorted by their atoms, which are freed with the runtime.
    names: Vec<(qjs::JSAtom, String)>,
}

#[derive(Default)]
struct State {
    /// The strings and objects handed out, by their field's position, so that `this.a === this.a`.
    decoded: Vec<(usize, qjs::JSValue)>,
    scanned_fields: usize,
    plain: Option<qjs::JSValue>,
}

static HOOKS: qjs::JSClassExoticMethods = qjs::JSClassExoticMethods {
    get_own_property: Some(get_own_property),
    get_own_property_names: Some(get_own_property_names),
    delete_property: Some(delete_property),
    define_own_property: Some(define_own_property),
    has_property: None,
    get_property: None,
    set_property: None,
};

pub fn register(ctx: &Ctx) -> Result<qjs::JSClassID> {
    let prototype: Value = ctx.eval("Object.prototype")?;
    let definition = qjs::JSClassDef {
        class_name: c"Object".as_ptr(),
        finalizer: Some(finalize),
        gc_mark: Some(mark),
        call: None,
        exotic: (&raw const HOOKS).cast_mut(),
    };
    // SAFETY: QuickJS copies the definition, and only reads the hooks, which are static.
    unsafe {
        let (raw, mut class) = (ctx.as_raw().as_ptr(), 0);
        qjs::JS_NewClassID(qjs::JS_GetRuntime(raw), &raw mut class);
        if qjs::JS_NewClass(qjs::JS_GetRuntime(raw), class, &raw const definition) < 0 {
            return Err(Error::Allocation);
        }
        qjs::JS_SetClassProto(raw, class, into_raw(&prototype));
        Ok(class)
    }
}

fn class(ctx: &Ctx) -> Result<qjs::JSClassID> {
    ctx.userdata::<Realm>().map(|realm| realm.document_class).ok_or(Error::Unknown)
}

/// Makes lazy objects in one context.
pub struct Maker {
    class: qjs::JSClassID,
    guessed: Option<Rc<Guessed>>,
}

impl Maker {
    pub fn new(ctx: &Ctx) -> Result<Self> {
        Ok(Self { class: class(ctx)?, guessed: None })
    }

    /// Says that the documents to come have only the guessed fields.
    pub fn expect_only(&mut self, ctx: &Ctx, guess: Rc<Guess>) {
        // SAFETY: QuickJS copies the name.
        let atom = |name: &str| unsafe {
            qjs::JS_NewAtomLen(ctx.as_raw().as_ptr(), name.as_ptr().cast(), name.len() as _)
        };
        let mut names: Vec<_> =
            guess.names().iter().map(|name| (atom(name), name.clone())).collect();
        names.sort_unstable();
        self.guessed = Some(Rc::new(Guessed { guess, names }));
    }

    pub fn has_missed(&self) -> bool {
        self.guessed.as_ref().is_some_and(|guessed| guessed.guess.has_missed())
    }

    pub fn make<'js>(&self, ctx: &Ctx<'js>, document: &RawDocument) -> Result<Value<'js>> {
        let (raw, bytes) = (ctx.as_raw().as_ptr(), document.as_bytes());
        // SAFETY: the allocation has room for the header and the bytes, and `finalize` frees it.
        unsafe {
            let object = decode::owned(ctx, qjs::JS_NewObjectClass(raw, self.class as _))?;
            let lazy = NonNull::new(qjs::js_malloc(raw, (size_of::<Lazy>() + bytes.len()) as _))
                .ok_or(Error::Exception)?
                .cast();
            lazy.write(Lazy {
                length: bytes.len(),
                guessed: self.guessed.clone(),
                state: RefCell::default(),
            });
            lazy.add(1)
                .cast::<u8>()
                .copy_from_nonoverlapping(NonNull::from(bytes).cast(), bytes.len());
            qjs::JS_SetOpaque(object.as_raw(), lazy.as_ptr().cast());
            Ok(object)
        }
    }
}

/// The BSON that an object was made from, if it was.
pub fn origin<'a>(object: &'a Object) -> Option<&'a RawDocument> {
    view(object).map(|document| document.bson)
}

/// The same, if it is whole, and the script has had no way to change it.
pub fn untouched<'a>(object: &'a Object) -> Option<&'a RawDocument> {
    let document = view(object).filter(|document| document.guessed.is_none())?;
    let state = document.state.borrow();
    let is_container = |&(position, _): &(usize, _)| {
        let field = document.bson.iter_elements().flatten().nth(position);
        field.is_some_and(|field| {
            matches!(field.element_type(), ElementType::EmbeddedDocument | ElementType::Array)
        })
    };
    (state.plain.is_none() && !state.decoded.iter().any(is_container)).then_some(document.bson)
}

fn view<'a>(object: &'a Object) -> Option<Document<'a>> {
    // SAFETY: the class is checked first, and the borrow keeps the object alive.
    unsafe {
        (qjs::JS_GetClassID(object.as_raw()) == class(object.ctx()).ok()?)
            .then(|| Document::of(object.as_raw()))?
    }
}

/// A view of one lazy object.
struct Document<'a> {
    bson: &'a RawDocument,
    guessed: Option<&'a Guessed>,
    state: &'a RefCell<State>,
}

impl Document<'_> {
    /// # Safety
    /// `object` must be of this class, and outlive the view.
    unsafe fn of(object: qjs::JSValue) -> Option<Self> {
        // SAFETY: `new` is the only writer of this class's opaque pointer.
        unsafe {
            let lazy = NonNull::new(qjs::JS_GetAnyOpaque(object, &mut 0))?.cast::<Lazy>();
            let bytes =
                std::slice::from_raw_parts(lazy.add(1).cast::<u8>().as_ptr(), lazy.as_ref().length);
            let Lazy { guessed, state, .. } = lazy.as_ref();
            Some(Self {
                bson: RawDocument::from_bytes(bytes).ok()?,
                guessed: guessed.as_deref(),
                state,
            })
        }
    }

    fn guessed_name(&self, atom: qjs::JSAtom) -> Option<&str> {
        let names = &self.guessed?.names;
        Some(&names[names.binary_search_by_key(&atom, |(atom, _)| *atom).ok()?].1)
    }

    /// Throws if the answer about one property, or with `None` about all, may lie in a field that was not read.
    fn check_guess(&self, ctx: &Ctx, property: Option<qjs::JSAtom>) -> Result<()> {
        let Some(Guessed { guess, .. }) = self.guessed else { return Ok(()) };
        // SAFETY: the atom is alive, and the value made of it is ours.
        let name =
            |atom| unsafe { decode::owned(ctx, qjs::JS_AtomToValue(ctx.as_raw().as_ptr(), atom)) };
        if let Some(atom) = property
            && (self.guessed_name(atom).is_some() || name(atom)?.is_symbol())
        {
            return Ok(());
        }
        guess.miss();
        Err(Exception::throw_internal(ctx, "this field was not read"))
    }

    fn fields<'a>(&'a self, ctx: &'a Ctx) -> impl Iterator<Item = Result<RawElement<'a>>> {
        self.bson.iter_elements().map(|field| field.map_err(|error| decode::malformed(ctx, error)))
    }

    fn get<'js>(&self, ctx: &Ctx<'js>, name: &[u8]) -> Result<Option<Value<'js>>> {
        if let Some((position, value)) = datum::find_simple(self.bson, name) {
            self.state.borrow_mut().scanned_fields += position + 1;
            return self.once(ctx, position, || decode::value(ctx, value)).map(Some);
        }
        let mut scanned = 0;
        let is_it = |field: &Result<RawElement>| {
            field.as_ref().map_or(true, |field| field.key().as_str().as_bytes() == name)
        };
        let found = self.fields(ctx).inspect(|_| scanned += 1).find(is_it).transpose()?;
        self.state.borrow_mut().scanned_fields += scanned;
        found.map(|field| self.once(ctx, scanned - 1, || decode::element(ctx, &field))).transpose()
    }

    /// The value that was handed out for a field, or else a new one.
    fn once<'js>(
        &self,
        ctx: &Ctx<'js>,
        position: usize,
        make: impl FnOnce() -> Result<Value<'js>>,
    ) -> Result<Value<'js>> {
        let earlier = self
            .state
            .borrow()
            .decoded
            .iter()
            .find(|(at, _)| *at == position)
            .map(|&(_, value)| value);
        if let Some(earlier) = earlier {
            // SAFETY: the cache holds a reference, and this takes another.
            return unsafe { decode::owned(ctx, qjs::JS_DupValue(ctx.as_raw().as_ptr(), earlier)) };
        }
        // Decoding may collect garbage, which marks through the state, so that is not borrowed meanwhile.
        let value = make()?;
        let mut state = self.state.borrow_mut();
        if (value.is_object() || value.is_string()) && state.plain.is_none() {
            state.decoded.push((position, into_raw(&value)));
        }
        Ok(value)
    }

    /// The hidden plain object, which is made now if there is none. The state owns it.
    fn plain(&self, ctx: &Ctx) -> Result<qjs::JSValue> {
        if let Some(plain) = self.state.borrow().plain {
            return Ok(plain);
        }
        let plain = Object::new_proto(ctx.clone(), None)?;
        self.state.borrow_mut().plain = Some(into_raw(&plain));
        for (position, field) in self.fields(ctx).enumerate() {
            let field = field?;
            if !plain.contains_key(field.key().as_str())? {
                plain.set(
                    field.key().as_str(),
                    self.once(ctx, position, || decode::element(ctx, &field))?,
                )?;
            }
        }
        Ok(plain.as_raw())
    }

    /// The names of the fields in BSON's order, as on the server, and then those added. The caller owns them.
    fn names(&self, ctx: &Ctx) -> Result<Vec<qjs::JSAtom>> {
        let (raw, plain) = (ctx.as_raw().as_ptr(), self.plain(ctx)?);
        let (mut listed, mut count) = (std::ptr::null_mut(), 0);
        let flags = (qjs::JS_GPN_STRING_MASK | qjs::JS_GPN_SYMBOL_MASK) as c_int;
        // SAFETY: on success QuickJS gives `count` entries, whose atoms become ours when the list is freed.
        unsafe {
            if qjs::JS_GetOwnPropertyNames(raw, &raw mut listed, &raw mut count, plain, flags) < 0 {
                return Err(Error::Exception);
            }
            let all: Vec<_> = std::slice::from_raw_parts(listed, count as usize)
                .iter()
                .map(|entry| entry.atom)
                .collect();
            qjs::js_free(raw, listed.cast());
            let stored = self.bson.iter_elements().flatten().map(|field| {
                let name = field.key().as_str();
                let atom = qjs::JS_NewAtomLen(raw, name.as_ptr().cast(), name.len() as _);
                qjs::JS_FreeAtom(raw, atom);
                atom
            });
            let mut unlisted: HashSet<_> = all.iter().copied().collect();
            Ok(stored.chain(all.iter().copied()).filter(|atom| unlisted.remove(atom)).collect())
        }
    }
}

/// Another reference to `value`, for C to own.
fn into_raw(value: &Value) -> qjs::JSValue {
    // SAFETY: the value and its context are alive.
    unsafe { qjs::JS_DupValue(value.ctx().as_raw().as_ptr(), value.as_raw()) }
}

/// Runs a hook's body, and turns its error into the exception and the -1 that QuickJS expects.
///
/// # Safety
/// The arguments must be those that QuickJS gave a hook of this class.
unsafe fn hook(
    raw: *mut qjs::JSContext,
    object: qjs::JSValue,
    property: Option<qjs::JSAtom>,
    body: impl FnOnce(&Ctx, Document) -> Result<c_int>,
) -> c_int {
    // SAFETY: the caller's promise.
    let (Some(ctx), Some(document)) =
        (unsafe { (NonNull::new(raw).map(|raw| Ctx::from_raw(raw)), Document::of(object)) })
    else {
        return 0;
    };
    document.check_guess(&ctx, property).and_then(|()| body(&ctx, document)).unwrap_or_else(
        |error| {
            if !error.is_exception() {
                decode::malformed(&ctx, error);
            }
            -1
        },
    )
}

unsafe extern "C" fn get_own_property(
    raw: *mut qjs::JSContext,
    descriptor: *mut qjs::JSPropertyDescriptor,
    object: qjs::JSValue,
    atom: qjs::JSAtom,
) -> c_int {
    // SAFETY: QuickJS gives a live object and atom, and a descriptor that is null or ours to fill.
    unsafe {
        hook(raw, object, Some(atom), |ctx, document| {
            let state = document.state.borrow();
            let is_plain = state.plain.is_some() || (state.scanned_fields > MAX_SCANNED_FIELDS);
            drop(state);
            if is_plain {
                return Ok(qjs::JS_GetOwnProperty(raw, descriptor, document.plain(ctx)?, atom));
            }
            let found = match document.guessed_name(atom) {
                Some(name) => document.get(ctx, name.as_bytes())?,
                None => match decode::owned(ctx, qjs::JS_AtomToValue(raw, atom))?.into_string() {
                    Some(name) => document.get(ctx, name.to_cstring()?.as_bytes())?,
                    None => None,
                },
            };
            let Some(value) = found else { return Ok(0) };
            if !descriptor.is_null() {
                let (flags, none) = (qjs::JS_PROP_C_W_E as c_int, qjs::JS_UNDEFINED);
                descriptor.write(qjs::JSPropertyDescriptor {
                    flags,
                    value: into_raw(&value),
                    getter: none,
                    setter: none,
                });
            }
            Ok(1)
        })
    }
}

unsafe extern "C" fn get_own_property_names(
    raw: *mut qjs::JSContext,
    list: *mut *mut qjs::JSPropertyEnum,
    count: *mut u32,
    object: qjs::JSValue,
) -> c_int {
    // SAFETY: QuickJS frees the list, which is why it comes from its allocator, and the atoms in it.
    unsafe {
        hook(raw, object, None, |ctx, document| {
            let names = document.names(ctx)?;
            let entries =
                qjs::js_malloc(raw, (size_of::<qjs::JSPropertyEnum>() * names.len().max(1)) as _)
                    .cast::<qjs::JSPropertyEnum>();
            if entries.is_null() {
                names.into_iter().for_each(|atom| qjs::JS_FreeAtom(raw, atom));
                return Err(Error::Exception);
            }
            names.iter().enumerate().for_each(|(index, &atom)| {
                entries.add(index).write(qjs::JSPropertyEnum { is_enumerable: true, atom })
            });
            (*list, *count) = (entries, names.len() as u32);
            Ok(0)
        })
    }
}

unsafe extern "C" fn delete_property(
    raw: *mut qjs::JSContext,
    object: qjs::JSValue,
    atom: qjs::JSAtom,
) -> c_int {
    // SAFETY: the arguments are passed on as they came.
    unsafe {
        hook(raw, object, Some(atom), |ctx, document| {
            Ok(qjs::JS_DeleteProperty(raw, document.plain(ctx)?, atom, 0))
        })
    }
}

unsafe extern "C" fn define_own_property(
    raw: *mut qjs::JSContext,
    object: qjs::JSValue,
    atom: qjs::JSAtom,
    value: qjs::JSValue,
    getter: qjs::JSValue,
    setter: qjs::JSValue,
    flags: c_int,
) -> c_int {
    // SAFETY: the arguments are passed on as they came.
    unsafe {
        hook(raw, object, Some(atom), |ctx, document| {
            Ok(qjs::JS_DefineProperty(
                raw,
                document.plain(ctx)?,
                atom,
                value,
                getter,
                setter,
                flags,
            ))
        })
    }
}

impl State {
    fn values(&self) -> impl Iterator<Item = qjs::JSValue> {
        self.decoded.iter().map(|&(_, value)| value).chain(self.plain)
    }
}

unsafe extern "C" fn mark(
    runtime: *mut qjs::JSRuntime,
    object: qjs::JSValue,
    mark: qjs::JS_MarkFunc,
) {
    // SAFETY: the state owns a reference to each of its values.
    unsafe {
        if let Some(document) = Document::of(object) {
            document
                .state
                .borrow()
                .values()
                .for_each(|value| qjs::JS_MarkValue(runtime, value, mark));
        }
    }
}

unsafe extern "C" fn finalize(runtime: *mut qjs::JSRuntime, object: qjs::JSValue) {
    // SAFETY: this is the last use of the object, so its state and allocation are ours to free.
    unsafe {
        if let Some(lazy) = NonNull::new(qjs::JS_GetAnyOpaque(object, &mut 0)) {
            lazy.cast::<Lazy>()
                .read()
                .state
                .into_inner()
                .values()
                .for_each(|value| qjs::JS_FreeValueRT(runtime, value));
            qjs::js_free_rt(runtime, lazy.as_ptr());
        }
    }
}
