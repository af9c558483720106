use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use crossbeam_epoch::{Atomic, Guard, Owned, Shared};

/// While a thread holds one, nothing that it has loaded from a [`Published`] is freed.
pub(crate) struct Pin(Guard);

impl Pin {
    #[inline(always)]
    pub(crate) fn new() -> Self {
        Self(crossbeam_epoch::pin())
    }
}

/// An optional value that readers borrow without writing to shared memory.
pub(crate) struct Published<T: Send + Sync + 'static>(Atomic<T>);

impl<T: Send + Sync + 'static> Published<T> {
    pub(crate) fn new() -> Self {
        Self(Atomic::null())
    }

    #[inline(always)]
    pub(crate) fn load<'a>(&'a self, pin: &'a Pin) -> Option<&'a T> {
        // SAFETY: the pointer is null or came from an `Owned`, which `replace` released. It is freed by `replace`
        // only once `pin` is gone, and by `drop` only once `self` is no longer borrowed.
        unsafe { self.0.load(Acquire, &pin.0).as_ref() }
    }

    pub(crate) fn replace(&self, value: Option<T>, pin: &Pin) {
        let new = value.map_or(Shared::null(), |value| Owned::new(value).into_shared(&pin.0));
        let old = self.0.swap(new, AcqRel, &pin.0);
        if !old.is_null() {
            // SAFETY: the swap unlinked `old`, so only this call has it, and no later load sees it. `T` is `Send`
            // and `'static`, so any thread may drop it at any later time.
            unsafe { pin.0.defer_destroy(old) };
            // It may be large, so it must not wait for this thread's list of garbage to fill.
            pin.0.flush();
        }
    }
}

impl<T: Send + Sync + 'static> Drop for Published<T> {
    fn drop(&mut self) {
        // SAFETY: every borrow from `load` also borrowed `self`, so none is left.
        drop(unsafe { self.0.load(Relaxed, crossbeam_epoch::unprotected()).try_into_owned() });
    }
}

/// Starts loading `value` into the cache, so that the miss overlaps with reading the clock.
#[inline(always)]
pub(crate) fn prefetch<T>(value: &T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has SSE, and a prefetch changes nothing that a program can observe.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(std::ptr::from_ref(value).cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = value;
}
