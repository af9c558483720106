use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::sync::{AtomicU32, AtomicU64, fence, spin_loop, yield_now};

/// In `sequence`: a guard exists. The 31 bits above it count writes.
const LOCKED: u32 = 1;
/// In `head`: `body` is the address of a `Box<T>` that the slot owns.
const BOXED: u64 = 1 << 63;

/// Half a cache line: 96 bits of key, a sequence lock, and either 127 bits of data or 63 bits and a `Box<T>`.
///
/// A reader copies the words and then checks that `sequence` has not changed. A writer takes the lock with one
/// compare-and-swap from the `sequence` that it read, which also proves that what it read is still there. Only a
/// guard ever follows the box's address. A reader would be fooled by exactly 2^31 writes to this slot between two
/// of its own instructions; even then memory stays safe, as a guard reads `head` and `body` again.
#[repr(C, align(32))]
pub(crate) struct Slot<T> {
    /// 0 in an empty slot.
    word: AtomicU64,
    tag: AtomicU32,
    sequence: AtomicU32,
    head: AtomicU64,
    body: AtomicU64,
    /// Shared between threads on the same terms as a mutex.
    owns: PhantomData<std::sync::Mutex<Box<T>>>,
}

/// A copy of a slot's words. They belong together only if the slot then proves to be unchanged, or is locked.
#[derive(Clone, Copy)]
pub(crate) struct Snapshot {
    pub(crate) word: u64,
    pub(crate) tag: u32,
    /// Never locked, so a snapshot that was taken during a write matches no later state.
    sequence: u32,
    /// The top bit is set if the slot has a box.
    pub(crate) head: u64,
    pub(crate) body: u64,
}

impl Snapshot {
    #[inline(always)]
    pub(crate) fn is_boxed(&self) -> bool {
        self.head & BOXED != 0
    }
}

/// What a slot holds beside its key. The top bit of each `head` is dropped.
pub(crate) enum Contents<T> {
    Inline { head: u64, body: u64 },
    Boxed { head: u64, value: Box<T> },
}

impl<T> Slot<T> {
    pub(crate) fn empty() -> Self {
        let ([word, head, body], [tag, sequence]) = ([0; 3].map(AtomicU64::new), [0; 2].map(AtomicU32::new));
        Self { word, tag, sequence, head, body, owns: PhantomData }
    }

    /// The first 64 bits of the key. Only a snapshot or a guard confirms them.
    #[inline(always)]
    pub(crate) fn word(&self) -> u64 {
        self.word.load(Relaxed)
    }

    /// The other 32 bits, on the same terms.
    #[inline(always)]
    pub(crate) fn tag(&self) -> u32 {
        self.tag.load(Relaxed)
    }

    #[inline(always)]
    pub(crate) fn glance(&self) -> Snapshot {
        let sequence = self.sequence.load(Acquire) & !LOCKED;
        let (head, body) = (self.head.load(Relaxed), self.body.load(Relaxed));
        Snapshot { word: self.word(), tag: self.tag(), sequence, head, body }
    }

    /// Whether nobody has had the lock since before `seen`.
    #[inline(always)]
    pub(crate) fn is_unchanged(&self, seen: &Snapshot) -> bool {
        fence(Acquire);
        self.sequence.load(Relaxed) == seen.sequence
    }

    /// The slot as it stood at one moment. `None` if a writer got in the way.
    #[inline(always)]
    pub(crate) fn read(&self) -> Option<Snapshot> {
        Some(self.glance()).filter(|seen| self.is_unchanged(seen))
    }

    /// Locks the slot if nobody has since `seen`.
    #[inline(always)]
    pub(crate) fn lock_unchanged(&self, seen: &Snapshot) -> Option<SlotGuard<'_, T>> {
        self.sequence.compare_exchange(seen.sequence, seen.sequence | LOCKED, Acquire, Relaxed).ok()?;
        // A reader that sees one of the writes to come must then see the lock.
        fence(Release);
        Some(SlotGuard { slot: self, sequence: seen.sequence, lends: PhantomData })
    }

    /// Replaces the two words of a slot that has no box, if nobody has locked it since `seen`.
    #[inline(always)]
    pub(crate) fn overwrite_unchanged(&self, seen: &Snapshot, head: u64, body: u64) -> bool {
        let Some(mut guard) = self.lock_unchanged(seen) else { return false };
        guard.overwrite(head, body);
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
            SlotGuard { slot: self, sequence: 0, lends: PhantomData }.take();
        }
    }
}

/// The only way to write a slot or reach its box. At most one exists per slot.
pub(crate) struct SlotGuard<'a, T> {
    slot: &'a Slot<T>,
    sequence: u32,
    lends: PhantomData<&'a mut T>,
}

impl<T> SlotGuard<'_, T> {
    #[inline(always)]
    pub(crate) fn snapshot(&self) -> Snapshot {
        let Slot { head, body, .. } = self.slot;
        let (word, tag, head, body) = (self.slot.word(), self.slot.tag(), head.load(Relaxed), body.load(Relaxed));
        Snapshot { word, tag, sequence: self.sequence, head, body }
    }

    #[inline(always)]
    fn set_key(&mut self, word: u64, tag: u32) {
        self.slot.word.store(word, Relaxed);
        self.slot.tag.store(tag, Relaxed);
    }

    /// Replaces the two words of a slot that has no box. Had it one after all, this would leak it, which is safe.
    #[inline(always)]
    pub(crate) fn overwrite(&mut self, head: u64, body: u64) {
        self.slot.head.store(head & !BOXED, Relaxed);
        self.slot.body.store(body, Relaxed);
    }

    /// Replaces the head alone.
    #[inline(always)]
    pub(crate) fn set_head(&mut self, head: u64) {
        self.slot.head.store(head & !BOXED | self.slot.head.load(Relaxed) & BOXED, Relaxed);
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
            Contents::Inline { head, body } => (head & !BOXED, body),
            Contents::Boxed { head, value } => (head | BOXED, Box::into_raw(value).expose_provenance() as u64),
        };
        self.slot.head.store(head, Relaxed);
        self.slot.body.store(body, Relaxed);
        match address {
            // SAFETY: `BOXED` is set only above, with an address from `Box::into_raw`, which the slot has now forgotten.
            Some(address) => Contents::Boxed { head: old.head & !BOXED, value: unsafe { Box::from_raw(address) } },
            None => Contents::Inline { head: old.head, body: old.body },
        }
    }

    /// Empties the slot, and returns its word, tag and contents.
    #[inline]
    pub(crate) fn take(&mut self) -> (u64, u32, Contents<T>) {
        let old = self.snapshot();
        self.set_key(0, 0);
        (old.word, old.tag, self.replace(Contents::Inline { head: 0, body: 0 }))
    }

    /// Fills an empty slot.
    #[inline]
    pub(crate) fn put(&mut self, word: u64, tag: u32, contents: Contents<T>) {
        self.set_key(word, tag);
        self.replace(contents);
    }

    #[inline(always)]
    fn address(&self) -> Option<*mut T> {
        let (head, body) = (self.slot.head.load(Relaxed), self.slot.body.load(Relaxed));
        (head & BOXED != 0).then(|| ptr::with_exposed_provenance_mut(body as usize))
    }
}

impl<T> Drop for SlotGuard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.slot.sequence.store(self.sequence.wrapping_add(2 * LOCKED), Release);
    }
}
