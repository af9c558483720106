//! A decision's hold on its policy.
//!
//! Counting an `Arc` up and down took a sixth of a simple decision, and every thread did it on the same cache line. So
//! a decision that is dropped leaves its count with its thread, for the next one. A thread thereby keeps one policy
//! alive, and never a store.

use std::cell::Cell;
use std::ops::Deref;
use std::sync::Arc;

use super::Active;

thread_local! {
    static SPARE: Cell<Option<Arc<Active>>> = const { Cell::new(None) };
}

/// Empty only while it is being dropped.
#[derive(Clone)]
pub(crate) struct Lease(Option<Arc<Active>>);

impl Lease {
    #[inline(always)]
    pub(super) fn of(active: &Arc<Active>) -> Self {
        match SPARE.try_with(Cell::take) {
            Ok(Some(spare)) if Arc::ptr_eq(&spare, active) => Self(Some(spare)),
            _ => Self(Some(Arc::clone(active))),
        }
    }
}

impl Deref for Lease {
    type Target = Active;

    #[inline(always)]
    fn deref(&self) -> &Active {
        self.0.as_ref().expect("it is not being dropped")
    }
}

impl Drop for Lease {
    #[inline(always)]
    fn drop(&mut self) {
        // A thread that is ending has no place for it.
        _ = SPARE.try_with(|spare| spare.set(self.0.take()));
    }
}
