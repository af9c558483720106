use crate::Clock;

/// The settings of an in-process store.
///
/// ```
/// # use catraca_store::{ManualClock, ShardedStore, StoreConfig};
/// let store = ShardedStore::with_config(StoreConfig::new().clock(ManualClock::new()).memory_cap(64 << 20));
/// ```
#[derive(Clone, Debug)]
pub struct StoreConfig {
    pub(crate) clock: Clock,
    pub(crate) memory_cap: usize,
}

impl StoreConfig {
    /// The system's clock and a cap of 512 MiB.
    pub fn new() -> Self {
        Self { clock: Clock::default(), memory_cap: 512 << 20 }
    }

    /// Sets the clock to decide on.
    #[must_use]
    pub fn clock(self, clock: impl Into<Clock>) -> Self {
        Self { clock: clock.into(), ..self }
    }

    /// Sets the most bytes that counters may hold. They are allocated as needed. Less than 4 KiB means 4 KiB.
    #[must_use]
    pub fn memory_cap(self, bytes: usize) -> Self {
        Self { memory_cap: bytes.max(4096), ..self }
    }

    /// A power of two up to `most`. Each shard gets at least 1 MiB, so that keys spread evenly enough for one
    /// shard's least used key to stand for the whole store's.
    pub(crate) fn shards(&self, most: usize) -> usize {
        1 << (self.memory_cap >> 20).clamp(1, most).ilog2()
    }
}

impl Default for StoreConfig {
    fn default() -> Self {
        Self::new()
    }
}
