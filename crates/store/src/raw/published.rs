use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use parking_lot::Mutex;

use super::pin::{EarlierPins, Pin};

/// The alignment of what is published. The bits of an address below it hold a short slice's length.
const ALIGN: usize = 128;

/// The most items in a short slice.
pub(crate) const MAX_SHORT: usize = ALIGN - 1;

/// From 1 to [`MAX_SHORT`] items, or a value that holds more. A reader gets to a short slice's items with one load,
/// which is a tenth of a decision less than going through a header.
#[derive(Clone, Copy)]
pub(crate) enum Items<Short, Long> {
    Short(Short),
    Long(Long),
}

pub(crate) type Owned<E, T> = Items<Box<[E]>, Box<T>>;

/// `N` optional [`Items`] that readers borrow without writing to shared memory.
pub(crate) struct Published<E, T, const N: usize> {
    values: [AtomicPtr<()>; N],
    garbage: Mutex<Garbage<E, T>>,
    /// Of values that were replaced and are not freed yet.
    garbage_bytes: AtomicUsize,
    /// Values are shared between threads, and dropped on any of them.
    owns: PhantomData<std::sync::Arc<(E, T)>>,
}

struct Garbage<E, T> {
    /// Replaced since the last collection.
    fresh: Vec<Unlinked<E, T>>,
    waiting: Vec<(EarlierPins, Vec<Unlinked<E, T>>)>,
}

/// A value that pins may still borrow, so it is no `Box`. It is dropped only when they are gone, or with the owner.
struct Unlinked<E, T> {
    value: Items<*mut [E], *mut T>,
    bytes: usize,
}

// SAFETY: it only ever drops the value.
unsafe impl<E: Send, T: Send> Send for Unlinked<E, T> {}

impl<E, T> Drop for Unlinked<E, T> {
    fn drop(&mut self) {
        // SAFETY: the pointer came from `Box::into_raw`, and was unlinked once. Every borrow from `load` ends with
        // its pin and with its borrow of the `Published`, and one of the two is gone.
        unsafe {
            match self.value {
                Items::Short(items) => drop(Box::from_raw(items)),
                Items::Long(value) => drop(Box::from_raw(value)),
            }
        }
    }
}

fn into_word<E, T>(value: Owned<E, T>) -> *mut () {
    const { assert!(align_of::<E>() >= ALIGN && align_of::<T>() >= ALIGN) };
    match value {
        Items::Short(items) => {
            let length = items.len();
            assert!((1..=MAX_SHORT).contains(&length));
            Box::into_raw(items).cast::<()>().map_addr(|address| address | length)
        }
        Items::Long(value) => Box::into_raw(value).cast(),
    }
}

/// The pointer that `into_word` was given, or `None` for null.
#[inline(always)]
fn from_word<E, T>(word: *mut ()) -> Option<Items<*mut [E], *mut T>> {
    match word.addr() % ALIGN {
        0 if word.is_null() => None,
        0 => Some(Items::Long(word.cast())),
        length => Some(Items::Short(ptr::slice_from_raw_parts_mut(word.wrapping_byte_sub(length).cast(), length))),
    }
}

impl<E, T, const N: usize> Published<E, T, N> {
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
    pub(crate) fn load<'a>(&'a self, index: usize, _pin: &'a Pin) -> Option<Items<&'a [E], &'a T>> {
        let value = from_word(self.values[index % N].load(Acquire))?;
        // SAFETY: the pointer came from a `Box`, which `replace` released. It is freed by `collect` only once the pin
        // is gone, and by `drop` only once `self` is no longer borrowed.
        unsafe {
            Some(match value {
                Items::Short(items) => Items::Short(&*items),
                Items::Long(value) => Items::Long(&*value),
            })
        }
    }

    /// The old value, which takes `bytes`, stays until a collection.
    pub(crate) fn replace(&self, index: usize, value: Option<Owned<E, T>>, bytes: usize) {
        if let Some(value) = from_word(self.values[index].swap(value.map_or(ptr::null_mut(), into_word), AcqRel)) {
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

impl<E, T, const N: usize> Drop for Published<E, T, N> {
    fn drop(&mut self) {
        (0..N).for_each(|index| self.replace(index, None, 0));
    }
}

#[test]
fn an_old_value_outlives_the_pins_that_may_have_it() {
    #[derive(Clone)]
    #[repr(align(128))]
    struct Counted(std::sync::Arc<()>);

    // 0 stands for a long value.
    for length in [0, 1, MAX_SHORT] {
        let (published, value) = (Published::<_, _, 1>::new(), Counted(Default::default()));
        let owned = if length == 0 {
            Items::Long(Box::new(value.clone()))
        } else {
            Items::Short(vec![value.clone(); length].into())
        };
        published.replace(0, Some(owned), 0);
        let pin = Pin::new();
        let borrowed = published.load(0, &pin).unwrap();
        published.replace(0, None, 8);
        drop(Pin::new());
        published.collect(0);
        let (seen, last) = match borrowed {
            Items::Short(items) => (items.len(), items.last().unwrap()),
            Items::Long(value) => (0, value),
        };
        assert_eq!((seen, std::sync::Arc::strong_count(&last.0)), (length, 1 + length.max(1)));
        assert!(published.load(0, &pin).is_none());
        drop(pin);
        // Other tests' threads may be pinned for a moment.
        while published.garbage_bytes.load(Relaxed) > 0 {
            published.collect(0);
        }
        assert_eq!(std::sync::Arc::strong_count(&value.0), 1);
    }
}
