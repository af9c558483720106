use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use arc_swap::{ArcSwap, Guard};

use super::Active;

/// The policy in force. Readers never wait, and until the first reload they write nothing.
pub(super) struct Current {
    first: Arc<Active>,
    reloaded: OnceLock<ArcSwap<Active>>,
}

/// The policy that was in force when it was asked for. One decision uses one of these throughout.
pub(super) enum Snapshot<'a> {
    First(&'a Arc<Active>),
    Reloaded(Guard<Arc<Active>>),
}

impl Current {
    pub(super) fn new(first: Active) -> Self {
        Self { first: Arc::new(first), reloaded: OnceLock::new() }
    }

    #[inline]
    pub(super) fn get(&self) -> Snapshot<'_> {
        match self.reloaded.get() {
            None => Snapshot::First(&self.first),
            Some(reloaded) => Snapshot::Reloaded(reloaded.load()),
        }
    }

    pub(super) fn set(&self, active: Active) {
        self.reloaded.get_or_init(|| Arc::clone(&self.first).into()).store(Arc::new(active));
    }
}

impl Deref for Snapshot<'_> {
    type Target = Arc<Active>;

    #[inline]
    fn deref(&self) -> &Arc<Active> {
        match self {
            Self::First(active) => active,
            Self::Reloaded(active) => active,
        }
    }
}
