use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use parking_lot::Mutex;

use super::pin::{EarlierPins, Pin};

/// `N` optional values that readers borrow without writing to shared memory.
pub(crate) struct Published<T, const N: usize> {
    values: [AtomicPtr<T>; N],
    garbage: Mutex<Garbage<T>>,
    /// Of values that were replaced and are not freed yet.
    garbage_bytes: AtomicUsize,
    /// Values are shared between threads, and dropped on any of them.
    owns: PhantomData<std::sync::Arc<T>>,
}

struct Garbage<T> {
    /// Replaced since the last collection.
    fresh: Vec<Unlinked<T>>,
    waiting: Vec<(EarlierPins, Vec<Unlinked<T>>)>,
}

/// A value that pins may still borrow, so it is no `Box`. It is dropped only when they are gone, or with the owner.
struct Unlinked<T> {
    value: NonNull<T>,
    bytes: usize,
}

// SAFETY: it only ever drops the value.
unsafe impl<T: Send> Send for Unlinked<T> {}

impl<T> Drop for Unlinked<T> {
    fn drop(&mut self) {
        // SAFETY: the pointer came from `Box::into_raw`, and was unlinked once. Every borrow from `load` ends with
        // its pin and with its borrow of the `Published`, and one of the two is gone.
        drop(unsafe { Box::from_raw(self.value.as_ptr()) });
    }
}

impl<T, const N: usize> Published<T, N> {
    pub(crate) fn new() -> Self {
        EarlierPins::prepare();
        Self {
            values: [const { AtomicPtr::new(ptr::null_mut()) }; N],
            garbage: Mutex::new(Garbage { fresh: Vec::new(), waiting: Vec::new() }),
            garbage_bytes: AtomicUsize::new(0),
            owns: PhantomData,
        }
    }

    #[inline(always)]
    pub(crate) fn load<'a>(&'a self, index: usize, _pin: &'a Pin) -> Option<&'a T> {
        // SAFETY: the pointer is null or came from a `Box`, which `replace` released. It is freed by `collect` only
        // once the pin is gone, and by `drop` only once `self` is no longer borrowed.
        unsafe { self.values[index % N].load(Acquire).as_ref() }
    }

    /// The old value, which takes `bytes`, stays until a collection.
    pub(crate) fn replace(&self, index: usize, value: Option<T>, bytes: usize) {
        let new = value.map_or(ptr::null_mut(), |value| Box::into_raw(Box::new(value)));
        if let Some(value) = NonNull::new(self.values[index].swap(new, AcqRel)) {
            self.garbage_bytes.fetch_add(bytes, Relaxed);
            self.garbage.lock().fresh.push(Unlinked { value, bytes });
        }
    }

    /// Frees the old values that no pin can have loaded, if they take more than `spare` bytes. That interrupts the
    /// process's other running threads, so it is worth batching.
    pub(crate) fn collect(&self, spare: usize) {
        if self.garbage_bytes.load(Relaxed) <= spare {
            return;
        }
        let Some(mut garbage) = self.garbage.try_lock() else { return };
        let Garbage { fresh, waiting } = &mut *garbage;
        if !fresh.is_empty() {
            waiting.extend(EarlierPins::now().map(|pins| (pins, std::mem::take(fresh))));
        }
        let free: Vec<_> =
            waiting.extract_if(.., |(pins, _)| pins.look_again()).flat_map(|(_, values)| values).collect();
        drop(garbage);
        self.garbage_bytes.fetch_sub(free.iter().map(|value| value.bytes).sum(), Relaxed);
    }
}

impl<T, const N: usize> Drop for Published<T, N> {
    fn drop(&mut self) {
        (0..N).for_each(|index| self.replace(index, None, 0));
    }
}

#[test]
fn an_old_value_outlives_the_pins_that_may_have_it() {
    let (published, value) = (Published::<_, 1>::new(), std::sync::Arc::new(()));
    published.replace(0, Some(value.clone()), 0);
    let pin = Pin::new();
    let borrowed = published.load(0, &pin).unwrap();
    published.replace(0, None, 8);
    drop(Pin::new());
    published.collect(0);
    assert_eq!(std::sync::Arc::strong_count(borrowed), 2);
    drop(pin);

    // Other tests' threads may be pinned for a moment.
    while published.garbage_bytes.load(Relaxed) > 0 {
        published.collect(0);
    }
    assert_eq!(std::sync::Arc::strong_count(&value), 1);
}
