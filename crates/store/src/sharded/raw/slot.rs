use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::sync::{AtomicU64, fence, spin_loop, yield_now};

/// In `control`: a guard exists. The 31 bits above it count writes, and the 32 below are the tag.
const LOCKED: u64 = 1 << 32;
/// In `head`: `body` is the address of a `Box<T>` that the slot owns.
const BOXED: u64 = 1;

/// Half a cache line: 96 bits of key, a sequence lock, and either 127 bits of data or 63 bits and a `Box<T>`.
///
/// A reader copies the words and then checks that `control` has not changed. A writer takes the lock with one
/// compare-and-swap from the `control` that it read, which also proves that what it read is still there. Only a
/// guard ever follows the box's address. A reader would be fooled by exactly 2^31 writes to this slot between two
/// of its own instructions; even then memory stays safe, as a guard reads `head` and `body` again.
#[repr(C, align(32))]
pub(crate) struct Slot<T> {
    /// 0 in an empty slot.
    word: AtomicU64,
    control: AtomicU64,
    head: AtomicU64,
    body: AtomicU64,
    /// Shared between threads on the same terms as a mutex.
    owns: PhantomData<std::sync::Mutex<Box<T>>>,
}

/// A slot as it stood at one moment.
#[derive(Clone, Copy)]
pub(crate) struct Snapshot {
    pub(crate) word: u64,
    control: u64,
    head: u64,
    body: u64,
}

impl Snapshot {
    #[inline(always)]
    pub(crate) fn tag(&self) -> u32 {
        self.control as u32
    }

    #[inline(always)]
    pub(crate) fn head(&self) -> u64 {
        self.head >> 1
    }

    /// `None` if the slot has a box instead.
    #[inline(always)]
    pub(crate) fn body(&self) -> Option<u64> {
        (self.head & BOXED == 0).then_some(self.body)
    }
}

/// What a slot holds beside its key. The top bit of each `head` is dropped.
pub(crate) enum Contents<T> {
    Inline { head: u64, body: u64 },
    Boxed { head: u64, value: Box<T> },
}

impl<T> Slot<T> {
    pub(crate) fn empty() -> Self {
        let [word, control, head, body] = [0; 4].map(AtomicU64::new);
        Self { word, control, head, body, owns: PhantomData }
    }

    /// The first 64 bits of the key. Only a snapshot or a guard confirms them.
    #[inline(always)]
    pub(crate) fn word(&self) -> u64 {
        self.word.load(Relaxed)
    }

    /// The other 32 bits, on the same terms.
    pub(crate) fn tag(&self) -> u32 {
        self.control.load(Relaxed) as u32
    }

    /// `None` if a writer got in the way.
    #[inline(always)]
    pub(crate) fn read(&self) -> Option<Snapshot> {
        let control = self.control.load(Acquire);
        let (word, head, body) = (self.word.load(Relaxed), self.head.load(Relaxed), self.body.load(Relaxed));
        fence(Acquire);
        (control & LOCKED == 0 && self.control.load(Relaxed) == control).then_some(Snapshot {
            word,
            control,
            head,
            body,
        })
    }

    /// Locks the slot if nobody has since `seen`.
    #[inline(always)]
    pub(crate) fn lock_unchanged(&self, seen: &Snapshot) -> Option<SlotGuard<'_, T>> {
        // A snapshot's `control` is never locked, so this succeeds only on an unlocked slot.
        self.control.compare_exchange(seen.control, seen.control | LOCKED, Acquire, Relaxed).ok()?;
        // A reader that sees one of the writes to come must then see the lock.
        fence(Release);
        Some(SlotGuard { slot: self, control: seen.control, lends: PhantomData })
    }

    /// Replaces the two words of a slot that has no box, if nobody has locked it since `seen`.
    #[inline(always)]
    pub(crate) fn overwrite_unchanged(&self, seen: &Snapshot, head: u64, body: u64) -> bool {
        let Some(_guard) = self.lock_unchanged(seen) else { return false };
        // Had the slot a box after all, this would leak it, which is safe.
        self.head.store(head << 1, Relaxed);
        self.body.store(body, Relaxed);
        true
    }

    /// Waits for the lock. Whoever has it is between two instructions of a decision, or has been preempted there.
    pub(crate) fn lock(&self) -> SlotGuard<'_, T> {
        let mut spins = 0..64;
        loop {
            if let Some(guard) = self.read().and_then(|seen| self.lock_unchanged(&seen)) {
                return guard;
            }
            if spins.next().is_some() { spin_loop() } else { yield_now() }
        }
    }
}

impl<T> Drop for Slot<T> {
    fn drop(&mut self) {
        if *self.head.get_mut() & BOXED != 0 {
            SlotGuard { slot: self, control: 0, lends: PhantomData }.take();
        }
    }
}

/// The only way to write a slot or reach its box. At most one exists per slot.
pub(crate) struct SlotGuard<'a, T> {
    slot: &'a Slot<T>,
    control: u64,
    lends: PhantomData<&'a mut T>,
}

impl<T> SlotGuard<'_, T> {
    #[inline(always)]
    pub(crate) fn snapshot(&self) -> Snapshot {
        let Slot { word, head, body, .. } = self.slot;
        Snapshot { word: word.load(Relaxed), control: self.control, head: head.load(Relaxed), body: body.load(Relaxed) }
    }

    #[inline(always)]
    fn set_key(&mut self, word: u64, tag: u32) {
        self.slot.word.store(word, Relaxed);
        self.control = self.control >> 32 << 32 | u64::from(tag);
    }

    /// Replaces the head alone.
    #[inline(always)]
    pub(crate) fn set_head(&mut self, head: u64) {
        self.slot.head.store(head << 1 | self.slot.head.load(Relaxed) & BOXED, Relaxed);
    }

    #[inline(always)]
    pub(crate) fn boxed(&mut self) -> Option<&mut T> {
        // SAFETY: the address is that of a live box which the slot owns (see `replace`). The lock keeps other
        // threads from it and orders us after their writes, and the borrow of `self` keeps this one from it.
        self.address().map(|address| unsafe { &mut *address })
    }

    #[inline(always)]
    pub(crate) fn replace(&mut self, contents: Contents<T>) -> Contents<T> {
        let (old, address) = (self.snapshot(), self.address());
        let (head, body) = match contents {
            Contents::Inline { head, body } => (head << 1, body),
            Contents::Boxed { head, value } => (head << 1 | BOXED, Box::into_raw(value).expose_provenance() as u64),
        };
        self.slot.head.store(head, Relaxed);
        self.slot.body.store(body, Relaxed);
        match address {
            // SAFETY: `BOXED` is set only above, with an address from `Box::into_raw`, which the slot has now forgotten.
            Some(address) => Contents::Boxed { head: old.head(), value: unsafe { Box::from_raw(address) } },
            None => Contents::Inline { head: old.head(), body: old.body },
        }
    }

    /// Empties the slot, and returns its word, tag and contents.
    #[inline]
    pub(crate) fn take(&mut self) -> (u64, u32, Contents<T>) {
        let old = self.snapshot();
        self.set_key(0, 0);
        (old.word, old.tag(), self.replace(Contents::Inline { head: 0, body: 0 }))
    }

    /// Fills an empty slot.
    #[inline]
    pub(crate) fn put(&mut self, word: u64, tag: u32, contents: Contents<T>) {
        self.set_key(word, tag);
        self.replace(contents);
    }

    #[inline(always)]
    fn address(&self) -> Option<*mut T> {
        let Snapshot { head, body, .. } = self.snapshot();
        (head & BOXED != 0).then(|| ptr::with_exposed_provenance_mut(body as usize))
    }
}

impl<T> Drop for SlotGuard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.slot.control.store(self.control.wrapping_add(2 * LOCKED), Release);
    }
}
