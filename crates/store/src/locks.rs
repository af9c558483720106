use crate::fingerprint::Fingerprint;
use crate::step::{PerCharge, Seating};
use crate::sync::{Mutex, MutexGuard};

/// The locks of all the shards that a step touches, taken in order, each once.
pub(crate) struct Locked<'a, T>(PerCharge<(u8, MutexGuard<'a, T>)>);

impl<'a, T> Locked<'a, T> {
    #[inline]
    pub(crate) fn new(shards: &'a [Mutex<T>], seating: &Seating) -> Self {
        let mut locked: PerCharge<(u8, MutexGuard<'a, T>)> = PerCharge::new();
        for (id, _) in &seating.counters {
            if locked.last().is_none_or(|(last, _)| *last != id.shard) {
                locked.push((id.shard, shards[id.shard as usize].lock()));
            }
        }
        Self(locked)
    }

    #[inline]
    pub(crate) fn of(&mut self, id: &Fingerprint) -> &mut T {
        let index = self.0.partition_point(|(number, _)| *number < id.shard);
        &mut self.0[index].1
    }
}
