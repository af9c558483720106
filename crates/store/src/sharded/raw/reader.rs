//! How a thread shows that it is reading, so that a writer can tell when an old table may be freed.
//!
//! A reader enters, fences and then loads the table. A writer unlinks the table, fences and then looks at the readers.
//! So either the reader gets the new table, or the writer sees it inside and waits until it has left.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::sync::ReaderWord;

/// The bits below this count the entries that have not been left. Those from it up count the times that all were.
const EXIT: u64 = 1 << 16;

/// Written by one thread only, on a cache line of its own, with no atomic read-modify-write.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Reader(ReaderWord);

/// A reader that was inside when a writer looked.
#[derive(Clone, Copy)]
pub(crate) struct Visit(u64);

impl Reader {
    #[inline(always)]
    pub(crate) fn enter(&self) {
        self.0.store(self.0.load(Relaxed) + 1, Release);
    }

    #[inline(always)]
    pub(crate) fn leave(&self) {
        let left = self.0.load(Relaxed) - 1;
        self.0.store(if left.is_multiple_of(EXIT) { left.wrapping_add(EXIT) } else { left }, Release);
    }

    pub(crate) fn visit(&self) -> Option<Visit> {
        let word = self.0.load(Acquire);
        (!word.is_multiple_of(EXIT)).then_some(Visit(word / EXIT))
    }

    pub(crate) fn has_ended(&self, visit: Visit) -> bool {
        self.0.load(Acquire) / EXIT != visit.0
    }
}
