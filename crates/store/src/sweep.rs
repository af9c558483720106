//! When expired counters go: a little at a time, on the calls that come anyway.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use catraca_core::SECOND;

/// How long a rested counter is kept, so that a key in steady use is not dropped and made again between requests.
pub(crate) const GRACE: u64 = SECOND / 2;
/// Places looked at in one sample.
pub(crate) const SAMPLE: usize = 32;
/// The most samples that one call takes.
const SAMPLES_PER_CALL: usize = 32;
/// The ticks from a sample that found little to the next.
const PAUSE: u64 = 1000;
/// The same from one that found next to nothing.
const LONG_PAUSE: u64 = 16 * PAUSE;
/// How much of a quiet spell is made up for afterwards.
const CATCH_UP: u64 = 256 * PAUSE;

/// What one sample found.
#[derive(Clone, Copy, Default)]
pub(crate) struct Sample {
    pub(crate) seen: usize,
    pub(crate) removed: usize,
    /// It was the last of a pass over its shard, so the next is taken from another.
    pub(crate) finished_shard: bool,
}

/// Paces a store's sweeping: no pause while a quarter of what it sees has expired, else one sample a millisecond, or
/// fewer while under a sixteenth has.
#[derive(Default)]
pub(crate) struct Sweeper {
    due: AtomicU64,
    shard: AtomicU64,
}

impl Sweeper {
    #[inline(always)]
    pub(crate) fn is_due(&self, now: u64) -> bool {
        now >= self.due.load(Relaxed)
    }

    /// Calls `sample` with shard numbers below `shards`, unless another thread is sweeping.
    pub(crate) fn run(&self, now: u64, shards: usize, mut sample: impl FnMut(usize) -> Sample) {
        let due = self.due.load(Relaxed);
        if now < due || self.due.compare_exchange(due, now + SECOND, Relaxed, Relaxed).is_err() {
            return;
        }
        let mut shard = self.shard.load(Relaxed) as usize;
        let (mut samples, mut empty, mut pause) = (0, 0, 0);
        while pause == 0 && samples < SAMPLES_PER_CALL {
            let Sample { seen, removed, finished_shard } = sample(shard);
            shard = (shard + usize::from(finished_shard)) & (shards - 1);
            *(if seen == 0 { &mut empty } else { &mut samples }) += 1;
            if removed * 4 < seen || empty > shards.max(SAMPLES_PER_CALL) {
                pause = if removed * 16 < seen { LONG_PAUSE } else { PAUSE };
            }
        }
        self.shard.store(shard as u64, Relaxed);
        self.due.store(due.max(now.saturating_sub(CATCH_UP)) + pause, Relaxed);
    }
}
