//! Expiry and eviction, one stripe at a time.

use super::{Counter, Inner, Stripe, bytes_of};
use crate::sweep::{SAMPLE, Sample};
use crate::victims::Evictable;

struct Upkeep<'a> {
    store: &'a Inner,
    stripe: &'a mut Stripe,
    now: u64,
}

impl Inner {
    pub(super) fn sweep(&self, now: u64) {
        self.sweeper.run(now, self.stripes.len(), |number| {
            let sample = Upkeep { store: self, stripe: &mut self.stripes[number].lock(), now }.sample();
            if sample.finished_shard {
                self.shrink_map(number);
            }
            sample
        });
    }

    pub(super) fn evict(&self, number: usize, now: u64) -> bool {
        let mut stripe = self.stripes[number].lock();
        let mut victims = std::mem::take(&mut stripe.victims);
        let evicted = victims.evict_from(&mut Upkeep { store: self, stripe: &mut stripe, now }, now);
        stripe.victims = victims;
        evicted
    }

    /// `DashMap::shrink_to_fit` would rehash every key in one call, so each stripe takes its share of the map's shards.
    fn shrink_map(&self, number: usize) {
        for shard in self.entries.shards().iter().skip(number).step_by(self.stripes.len()) {
            let mut shard = shard.write();
            if shard.len() < shard.buckets() / 8 {
                shard.shrink_to(0, |(counter, _)| self.entries.hasher().hash_one(counter));
            }
        }
    }
}

impl Upkeep<'_> {
    fn sample(&mut self) -> Sample {
        let mut sample = Sample::default();
        while let Some(counter) = self.stripe.counters.get(self.stripe.swept).filter(|_| sample.seen < SAMPLE) {
            sample.seen += 1;
            if self.store.inspect(counter, |entry| Some(entry.is_stale(self.now))) == Some(true) {
                self.remove(&counter.clone());
                sample.removed += 1;
            } else {
                self.stripe.swept += 1;
            }
        }
        let stripe = &mut *self.stripe;
        sample.finished_shard = stripe.swept >= stripe.counters.len();
        if sample.finished_shard {
            stripe.swept = 0;
            if stripe.counters.len() < stripe.counters.capacity() / 4 {
                stripe.counters.shrink_to_fit();
                stripe.victims = Default::default();
            }
        }
        sample
    }

    fn remove(&mut self, counter: &Counter) {
        let Some((_, stored)) = self.store.entries.remove(counter) else { return };
        self.store.budget.dropped(&stored.entry, self.now, &mut self.stripe.rested_until);
        self.store.budget.resize(bytes_of(counter.key().as_key().bytes(), &stored.entry), 0);
        self.stripe.counters.swap_remove(stored.place);
        if let Some(mut moved) =
            self.stripe.counters.get(stored.place).and_then(|moved| self.store.entries.get_mut(moved))
        {
            moved.place = stored.place;
        }
    }
}

impl Evictable for Upkeep<'_> {
    type Id = Counter;

    fn places(&self) -> usize {
        self.stripe.counters.len()
    }

    fn scan(&mut self, mut found: impl FnMut(u32, Counter)) {
        for counter in &self.stripe.counters {
            if let Some(share) = self.share(counter) {
                found(share, counter.clone());
            }
        }
    }

    fn share(&self, counter: &Counter) -> Option<u32> {
        self.store.inspect(counter, |entry| entry.used_share(self.now))
    }

    fn evict(&mut self, counter: &Counter) -> bool {
        self.remove(counter);
        true
    }
}
