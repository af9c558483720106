//! How a thread shows that it is reading, so that a writer can tell when an old table may be freed.
//!
//! A reader enters, fences and then loads the table. A writer unlinks the table, fences and then looks at the readers.
//! So either the reader gets the new table, or the writer sees it inside and waits until it has seen it outside.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::sync::ReaderWord;

/// Counts the entries that have not been left. Written by one thread only, on a cache line of its own, with no atomic
/// read-modify-write.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Reader(ReaderWord);

impl Reader {
    #[inline(always)]
    pub(crate) fn enter(&self) {
        self.0.store(self.0.load(Relaxed) + 1, Release);
    }

    #[inline(always)]
    pub(crate) fn leave(&self) {
        self.0.store(self.0.load(Relaxed) - 1, Release);
    }

    pub(crate) fn is_inside(&self) -> bool {
        self.0.load(Acquire) != 0
    }
}
