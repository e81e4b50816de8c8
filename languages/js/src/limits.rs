//! The limits on a script's memory and time, which it cannot catch.
//!
//! QuickJS reports a failed allocation as an ordinary exception. So a limit that has been reached
//! is also noted here. That interrupts the script, and fails its call whatever it does meanwhile.

use std::{
    cell::{Cell, RefCell},
    ptr,
    rc::Rc,
    sync::Arc,
};

use rquickjs::{
    Ctx, Error, Exception,
    allocator::{Allocator, RustAllocator},
    qjs,
};
use shardmill_common::{Failure, FailureKind};
use shardmill_languages::Watchdog;

const OUT_OF_MEMORY: &str = "it needs more memory than a slot has; raise the worker's --memory";
/// Once the heap is full, room for the error that says where.
const RESERVE_BYTES: usize = 64 * 1024;

pub struct Limits {
    pub watchdog: Arc<Watchdog>,
    heap_bytes: usize,
    used_bytes: Cell<usize>,
    /// Says which limit on memory has been reached, until that is reported.
    reached: RefCell<Option<String>>,
}

impl Limits {
    pub fn new(heap_bytes: usize, watchdog: Arc<Watchdog>) -> Rc<Self> {
        Rc::new(Self {
            watchdog,
            heap_bytes,
            used_bytes: Cell::new(0),
            reached: RefCell::new(None),
        })
    }

    /// For a context that runs no script.
    pub fn none() -> Rc<Self> {
        Self::new(usize::MAX, Arc::default())
    }

    #[inline]
    pub fn must_stop(&self) -> bool {
        self.reached.borrow().is_some() || self.watchdog.is_halted()
    }

    /// Notes that the script needs more memory than it may have, and throws.
    pub fn exceed(&self, ctx: &Ctx, problem: String) -> Error {
        self.reached.borrow_mut().get_or_insert(problem);
        Exception::throw_internal(ctx, "out of memory")
    }

    /// What a call has come to, if a limit has ended it. The next call may then try again.
    pub fn take_failure(&self) -> Option<Failure> {
        let reached = self.reached.take();
        if self.watchdog.is_halted() {
            return Some(Watchdog::overdue());
        }
        reached.map(|problem| Failure::new(FailureKind::Memory, problem))
    }

    /// Ends a call that has returned: runs what it has left to promises, as the server does, and
    /// throws if it has reached a limit.
    #[inline]
    pub fn settle(&self, ctx: &Ctx) -> rquickjs::Result<()> {
        // SAFETY: the context is alive, and so is its runtime, which has no other.
        unsafe {
            let runtime = qjs::JS_GetRuntime(ctx.as_raw().as_ptr());
            while qjs::JS_IsJobPending(runtime) && !self.must_stop() {
                if qjs::JS_ExecutePendingJob(runtime, &mut ptr::null_mut()) < 0 {
                    return Err(Error::Exception);
                }
            }
        }
        if self.must_stop() {
            return Err(Exception::throw_internal(ctx, "a limit was reached"));
        }
        Ok(())
    }

    /// Counts memory that a script's value holds outside QuickJS, until the result is dropped.
    pub fn charge(self: &Rc<Self>, ctx: &Ctx, bytes: usize) -> rquickjs::Result<HeapCharge> {
        if !self.has_room_for(bytes) {
            return Err(self.exceed(ctx, OUT_OF_MEMORY.into()));
        }
        self.used_bytes.update(|used| used + bytes);
        Ok(HeapCharge { limits: self.clone(), bytes })
    }

    #[inline]
    fn has_room_for(&self, bytes: usize) -> bool {
        let needed = self.used_bytes.get().saturating_add(bytes);
        if needed <= self.heap_bytes {
            return true;
        }
        let was_full = self.reached.replace(Some(OUT_OF_MEMORY.into())).is_some();
        was_full && needed - self.heap_bytes <= RESERVE_BYTES
    }
}

pub struct HeapCharge {
    limits: Rc<Limits>,
    bytes: usize,
}

impl Drop for HeapCharge {
    fn drop(&mut self) {
        self.limits.used_bytes.update(|used| used - self.bytes);
    }
}

pub struct CountingAllocator(pub Rc<Limits>);

impl CountingAllocator {
    /// # Safety
    /// `allocation` must be null, or come from [`RustAllocator`].
    unsafe fn bytes_of(allocation: *mut u8) -> usize {
        // SAFETY: the caller's promise.
        if allocation.is_null() { 0 } else { unsafe { RustAllocator::usable_size(allocation) } }
    }

    /// Makes an allocation of about `bytes` in place of one of `old_bytes`, if there is room.
    fn counted(
        &self,
        bytes: usize,
        old_bytes: usize,
        allocate: impl FnOnce() -> *mut u8,
    ) -> *mut u8 {
        if bytes > old_bytes && !self.0.has_room_for(bytes - old_bytes) {
            return ptr::null_mut();
        }
        let allocation = allocate();
        if !allocation.is_null() {
            // SAFETY: every caller allocates with `RustAllocator`.
            let bytes = unsafe { Self::bytes_of(allocation) };
            self.0.used_bytes.update(|used| used - old_bytes + bytes);
        }
        allocation
    }
}

// SAFETY: every allocation is `RustAllocator`'s, which keeps the trait's contract.
unsafe impl Allocator for CountingAllocator {
    fn alloc(&mut self, size: usize) -> *mut u8 {
        self.counted(size, 0, || RustAllocator.alloc(size))
    }

    fn calloc(&mut self, count: usize, size: usize) -> *mut u8 {
        self.counted(count.saturating_mul(size), 0, || RustAllocator.calloc(count, size))
    }

    unsafe fn dealloc(&mut self, allocation: *mut u8) {
        // SAFETY: QuickJS gives back only what it was given.
        unsafe {
            self.0.used_bytes.update(|used| used - Self::bytes_of(allocation));
            RustAllocator.dealloc(allocation);
        }
    }

    unsafe fn realloc(&mut self, allocation: *mut u8, size: usize) -> *mut u8 {
        // SAFETY: as for `dealloc`.
        unsafe {
            self.counted(size, Self::bytes_of(allocation), || {
                RustAllocator.realloc(allocation, size)
            })
        }
    }

    unsafe fn usable_size(allocation: *mut u8) -> usize {
        // SAFETY: as for `dealloc`.
        unsafe { Self::bytes_of(allocation) }
    }
}
