//! Regular expressions, on QuickJS's own engine, so that both tiers find the same matches.
//!
//! `rquickjs` links that engine but does not declare it. These declarations are of `libregexp.h` in
//! the version that the workspace pins.

use std::{
    ffi::{CString, c_char, c_int, c_void},
    ops::Range,
    ptr::{self, NonNull},
    slice,
};

use rquickjs::{Ctx, qjs};
use smallvec::{SmallVec, smallvec};

use super::values::{GiveUp, OrGiveUp, Text};

unsafe extern "C" {
    fn lre_compile(
        length: *mut c_int,
        error: *mut c_char,
        error_size: c_int,
        pattern: *const c_char,
        pattern_length: usize,
        flags: c_int,
        context: *mut c_void,
    ) -> *mut u8;
    fn lre_get_alloc_count(bytecode: *const u8) -> c_int;
    fn lre_get_capture_count(bytecode: *const u8) -> c_int;
    fn lre_exec(
        captures: *mut *mut u8,
        bytecode: *const u8,
        text: *const u8,
        start: c_int,
        length: c_int,
        is_wide: c_int,
        context: *mut c_void,
    ) -> c_int;
}

/// The flags that are compiled, in the order of their bits.
const FLAGS: &str = "gimsu";

/// It must be dropped before the context that it was made in, whose memory and time it uses.
pub struct Regex {
    bytecode: Vec<u8>,
    context: NonNull<qjs::JSContext>,
    pub is_global: bool,
}

/// Where the whole pattern matched and then each group did, in units.
pub struct Match {
    pub whole: Range<usize>,
    pub groups: SmallVec<[Option<Range<usize>>; 4]>,
}

impl Regex {
    /// Whether it has no surrogate pair, named group or rare flag.
    pub fn is_supported(pattern: &str, flags: &str) -> bool {
        let looks_behind = |after_bracket: &str| after_bracket.starts_with(['=', '!']);
        pattern.chars().all(|it| it.len_utf16() == 1)
            && pattern.split("(?<").skip(1).all(looks_behind)
            && flags.chars().all(|it| FLAGS.contains(it))
    }

    pub fn compile(ctx: &Ctx, pattern: &str, flags: &str) -> Option<Self> {
        let text = CString::new(pattern).ok().filter(|_| Self::is_supported(pattern, flags))?;
        let bits = flags.chars().filter_map(|flag| FLAGS.find(flag)).map(|bit| 1 << bit).sum();
        let context = ctx.as_raw();
        let mut length = 0;
        let mut error = [0; 64];
        // SAFETY: the pattern ends in NUL, and the result is `length` bytes of QuickJS's heap.
        unsafe {
            let compiled = NonNull::new(lre_compile(
                &raw mut length,
                error.as_mut_ptr(),
                error.len() as c_int,
                text.as_ptr(),
                pattern.len(),
                bits,
                context.as_ptr().cast(),
            ))?;
            let bytecode = slice::from_raw_parts(compiled.as_ptr(), length as usize).to_vec();
            qjs::js_free(context.as_ptr(), compiled.as_ptr().cast());
            Some(Self { bytecode, context, is_global: flags.contains('g') })
        }
    }

    /// The first match that starts at or after `start`.
    pub fn find(&self, text: Text, start: usize) -> OrGiveUp<Option<Match>> {
        if start > text.len() {
            return Ok(None);
        }
        let (units, is_wide) = match text {
            Text::Ascii(text) => (text.as_ptr(), 0),
            Text::Wide(units) => (units.as_ptr().cast(), 1),
        };
        let length = c_int::try_from(text.len()).map_err(|_| GiveUp)?;
        let bytecode = self.bytecode.as_ptr();
        // SAFETY: the bytecode is the engine's own, and there is as much room as it asks for.
        let (found, captures, count) = unsafe {
            let mut captures: SmallVec<[*mut u8; 16]> =
                smallvec![ptr::null_mut(); lre_get_alloc_count(bytecode) as usize];
            let (room, context) = (captures.as_mut_ptr(), self.context.as_ptr().cast());
            let found = lre_exec(room, bytecode, units, start as c_int, length, is_wide, context);
            (found, captures, lre_get_capture_count(bytecode) as usize)
        };
        match found {
            0 => return Ok(None),
            1 => {}
            _ => return Err(GiveUp),
        }
        let offset = |at: *mut u8| (!at.is_null()).then(|| (at.addr() - units.addr()) >> is_wide);
        let mut ranges =
            (0..count).map(|at| Some(offset(captures[2 * at])?..offset(captures[2 * at + 1])?));
        let whole = ranges.next().flatten().ok_or(GiveUp)?;
        Ok(Some(Match { whole, groups: ranges.collect() }))
    }
}
