//! A whole key, in a form that the map can look up without making an owned copy.

use std::borrow::Borrow;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use catraca_core::{Algorithm, Charge, KeyBuf, Name};

/// What tells counters apart: (name, algorithm, period, kind of key, key).
type Identity<'a> = (&'a Name, Algorithm, u64, u8, &'a [u8]);

pub(super) trait Identified {
    fn identity(&self) -> Identity<'_>;
}

/// A counter's identity, owned. Cheap to clone.
#[derive(Clone)]
pub(super) struct Counter(Arc<(Name, Algorithm, u64, KeyBuf<16>)>);

impl Counter {
    pub(super) fn of(charge: &Charge<'_>) -> Self {
        let mut key = KeyBuf::default();
        key.push(charge.key);
        Self(Arc::new((charge.name.clone(), charge.quota.algorithm(), charge.quota.period_ticks(), key)))
    }

    pub(super) fn name(&self) -> &Name {
        &self.0.0
    }

    pub(super) fn key(&self) -> &KeyBuf<16> {
        &self.0.3
    }
}

impl Identified for Counter {
    fn identity(&self) -> Identity<'_> {
        let (name, algorithm, period, key) = &*self.0;
        (name, *algorithm, *period, key.as_key().kind(), key.as_key().bytes())
    }
}

impl Identified for Charge<'_> {
    fn identity(&self) -> Identity<'_> {
        (self.name, self.quota.algorithm(), self.quota.period_ticks(), self.key.kind(), self.key.bytes())
    }
}

impl<'a> Borrow<dyn Identified + 'a> for Counter {
    fn borrow(&self) -> &(dyn Identified + 'a) {
        self
    }
}

macro_rules! compare_by_identity {
    ($($type:ty),+) => {$(
        impl PartialEq for $type {
            fn eq(&self, other: &Self) -> bool {
                self.identity() == other.identity()
            }
        }

        impl Eq for $type {}

        impl Hash for $type {
            fn hash<H: Hasher>(&self, state: &mut H) {
                self.identity().hash(state);
            }
        }
    )+};
}

compare_by_identity!(Counter, dyn Identified + '_);
