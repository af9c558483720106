//! The process's readers, and the pair of fences between them and writers.
//!
//! On Linux the writer's `membarrier` makes every running thread fence, so a reader's own fence is free. Libraries
//! for this (crossbeam-epoch, seize) put an atomic read-modify-write in every read: a fifth of a decision's time.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::Once;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, compiler_fence, fence};

use parking_lot::Mutex;

use super::reader::Reader;

/// Set before the first store exists, and so before any pin.
static HAS_MEMBARRIER: AtomicBool = AtomicBool::new(false);
/// As many as there have ever been threads at once.
static READERS: Mutex<Vec<&'static Reader>> = Mutex::new(Vec::new());
static SPARE: Mutex<Vec<&'static Reader>> = Mutex::new(Vec::new());

thread_local! {
    static OWN: Cell<Option<&'static Reader>> = const { Cell::new(None) };
    /// The same, if this thread needs no fence of its own.
    static UNFENCED: Cell<Option<&'static Reader>> = const { Cell::new(None) };
    static LEASE: Lease = const { Lease };
}

/// Passes a thread's reader on when the thread ends.
struct Lease;

impl Drop for Lease {
    fn drop(&mut self) {
        UNFENCED.take();
        SPARE.lock().extend(OWN.take());
    }
}

/// While a thread holds one, nothing that it has loaded from a [`Published`](super::Published) is freed.
pub(crate) struct Pin(&'static Reader, PhantomData<*const ()>);

impl Pin {
    #[inline(always)]
    pub(crate) fn new() -> Self {
        let Some(reader) = UNFENCED.get() else { return Self::fenced() };
        reader.enter();
        compiler_fence(SeqCst);
        Self(reader, PhantomData)
    }

    #[cold]
    fn fenced() -> Self {
        let reader = OWN.get().unwrap_or_else(adopt_reader);
        reader.enter();
        fence(SeqCst);
        Self(reader, PhantomData)
    }
}

impl Drop for Pin {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.leave();
    }
}

#[cold]
fn adopt_reader() -> &'static Reader {
    let reader = SPARE.lock().pop().unwrap_or_else(|| {
        let reader = &*Box::leak(Box::default());
        READERS.lock().push(reader);
        reader
    });
    OWN.set(Some(reader));
    UNFENCED.set(HAS_MEMBARRIER.load(Relaxed).then_some(reader));
    // This fails only in a later destructor of an ending thread, which then keeps its reader for good.
    _ = LEASE.try_with(|_| ());
    reader
}

/// The pins that may have loaded what was unlinked before this was made.
pub(super) struct EarlierPins(Vec<&'static Reader>);

impl EarlierPins {
    /// Chooses the fences. It must be called before the first pin.
    pub(super) fn prepare() {
        static ONCE: Once = Once::new();
        ONCE.call_once(|| HAS_MEMBARRIER.store(membarrier::register(), Relaxed));
    }

    /// `None` if the system refuses the fence, so that nothing is known.
    pub(super) fn now() -> Option<Self> {
        fence(SeqCst);
        if HAS_MEMBARRIER.load(Relaxed) && !membarrier::fence_all_threads() {
            return None;
        }
        Some(Self(READERS.lock().iter().copied().filter(|reader| reader.is_inside()).collect()))
    }

    /// Whether each of their threads has by now been seen without a pin. A pin lasts for part of one call.
    pub(super) fn look_again(&mut self) -> bool {
        self.0.retain(|reader| reader.is_inside());
        self.0.is_empty()
    }
}

#[cfg(target_os = "linux")]
mod membarrier {
    use rustix::thread::{MembarrierCommand, membarrier};

    pub(super) fn register() -> bool {
        membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok() && fence_all_threads()
    }

    pub(super) fn fence_all_threads() -> bool {
        membarrier(MembarrierCommand::PrivateExpedited).is_ok()
    }
}

#[cfg(not(target_os = "linux"))]
mod membarrier {
    pub(super) fn register() -> bool {
        false
    }

    pub(super) fn fence_all_threads() -> bool {
        false
    }
}
