mod counter;
mod upkeep;

use std::{fmt, mem, sync::Arc};

use catraca_core::{Amendment, BookError, Booking, Charge, KeyBuf, Mode, Name, Quota, Schedule, Verdict};
use dashmap::DashMap;

use self::counter::{Counter, Identified};
use crate::fingerprint::{Fingerprinter, secret};
use crate::step::{Entry, Held, PerCharge, Seating, Step};
use crate::{Clock, LocalStore, Stats, StoreConfig, Unavailable};
use crate::{budget::Budget, locks::Locked, sweep::Sweeper, sync::Mutex, victims::Victims};

/// The plain store: whole keys in a dashmap, which it can list. Clones share their counters.
///
/// It expires and caps its entries as [`ShardedStore`](crate::ShardedStore) does, with more memory per key.
#[derive(Clone)]
pub struct MemoryStore(Arc<Inner>);

/// One key's use of one limit, from [`MemoryStore::usage`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KeyUsage {
    /// The limiter or rule.
    pub name: Name,
    /// The key, which `key.as_key()` displays.
    pub key: KeyBuf,
    /// The quota that it was last charged under.
    pub quota: Quota,
    /// The largest cost that would pass now.
    pub remaining: u64,
}

struct Inner {
    clock: Clock,
    entries: DashMap<Counter, Box<Stored>, ahash::RandomState>,
    /// Two dashmap guards at once can deadlock. So a step locks its keys' stripes, in order, and then visits the map
    /// one key at a time.
    stripes: Box<[Mutex<Stripe>]>,
    fingerprinter: Fingerprinter,
    sweeper: Sweeper,
    budget: Budget,
}

struct Stored {
    entry: Entry,
    /// Its place in the stripe's list.
    place: usize,
}

#[derive(Default)]
struct Stripe {
    /// A dashmap has no cursor, so the sweep walks this.
    counters: Vec<Counter>,
    swept: usize,
    /// The latest time at which a key that has been dropped came to rest. No new key starts earlier.
    rested_until: u64,
    victims: Victims<Counter>,
}

impl MemoryStore {
    /// A store on the system's clock, capped at 512 MiB.
    pub fn new() -> Self {
        Self::with_config(StoreConfig::new())
    }

    /// A store with another clock or cap.
    pub fn with_config(config: StoreConfig) -> Self {
        Self::with_stripes(config.shards(256), config)
    }

    pub(crate) fn with_stripes(stripes: usize, config: StoreConfig) -> Self {
        Self(Arc::new(Inner {
            clock: config.clock,
            entries: DashMap::with_hasher_and_shard_amount(secret(), stripes.max(2)),
            stripes: (0..stripes).map(|_| Mutex::new(Stripe::default())).collect(),
            fingerprinter: Fingerprinter::new(stripes),
            sweeper: Sweeper::default(),
            budget: Budget::new(config.memory_cap),
        }))
    }

    /// Every key that is not at rest, in no order. The list is not one snapshot: decisions go on meanwhile.
    pub fn usage(&self) -> Vec<KeyUsage> {
        let (now, mut usage) = (self.0.clock.now(), Vec::new());
        for stripe in &self.0.stripes {
            for counter in &stripe.lock().counters {
                usage.extend(self.0.inspect(counter, |entry| {
                    (entry.rests_at() > now).then(|| KeyUsage {
                        name: counter.name().clone(),
                        key: KeyBuf::of(counter.key()),
                        quota: entry.quota,
                        remaining: entry.state.remaining(&entry.quota, now),
                    })
                }));
            }
        }
        usage
    }
}

impl Inner {
    /// A short cut for one known key, under the quota that it has. `None`, with nothing changed, for anything else.
    fn decide_known(&self, charge: &Charge<'_>, mode: Mode) -> Option<Verdict> {
        let now = Some(self.clock.now()).filter(|&now| !self.sweeper.is_due(now))?;
        let _stripe = self.stripes[usize::from(self.fingerprinter.of(charge).shard)].lock();
        let mut stored = self.entries.get_mut(charge as &dyn Identified)?;
        let entry = &mut stored.entry;
        if entry.quota != charge.quota || !self.budget.has_room(entry.most_growth(charge, now)) {
            return None;
        }
        let before = entry.state.heap_bytes();
        let verdict = entry.state.decide(charge, mode, now);
        self.budget.resize(before, entry.state.heap_bytes());
        Some(verdict)
    }

    fn transact(&self, charges: &[Charge<'_>], mut step: Step<'_>) {
        let now = self.clock.now();
        if self.sweeper.is_due(now) {
            self.sweep(now);
        }
        Seating::new(charges.iter().map(|charge| self.fingerprinter.of(charge))).run_making_room(
            |seating| self.try_step(seating, charges, &mut step, now),
            |id, bytes| self.budget.free(bytes, id.shard as usize, self.stripes.len(), |at| self.evict(at, now)),
        );
    }

    /// Runs the step, or changes no counter and names one that lacks room, with the bytes wanted.
    fn try_step(
        &self,
        seating: &Seating,
        charges: &[Charge<'_>],
        step: &mut Step<'_>,
        mut now: u64,
    ) -> Result<(), (usize, usize)> {
        let mut stripes = Locked::new(&self.stripes, seating);
        // Each entry, taken out of the map, with its bytes. A new key has none yet.
        let mut taken: PerCharge<(Entry, Option<usize>)> = PerCharge::new();
        let (mut wanted, mut result) = (0, Ok(()));
        for (seat, (id, first)) in seating.counters.iter().enumerate() {
            let (charge, mut entry) = (&charges[*first], Entry::new(charges[*first].quota));
            let stored = self.entries.get_mut(charge as &dyn Identified);
            let known = stored.map(|mut stored| mem::swap(&mut stored.entry, &mut entry)).is_some();
            let bytes = bytes_of(charge.key.bytes(), &entry);
            if !known {
                now = now.max(stripes.of(id).rested_until);
            }
            let mut growth = if known || !step.creates() { 0 } else { bytes };
            let most = entry.most_growth(charge, now);
            if self.budget.has_room(wanted + growth + most) {
                growth += most;
            } else {
                growth += step.growth(&entry, charge, now);
                if growth > 0 && !self.budget.has_room(wanted + growth) {
                    result = result.and(Err((seat, wanted + growth)));
                }
            }
            wanted += growth;
            taken.push((entry, known.then_some(bytes)));
        }
        if result.is_ok() {
            let mut held: PerCharge<Held<'_>> = taken.iter_mut().map(|(entry, _)| Held(entry)).collect();
            step.run(&mut held, &seating.seats, charges, now);
        }
        let amended = matches!(step, Step::Amend(..));
        for ((entry, bytes), (id, first)) in taken.into_iter().zip(&seating.counters) {
            self.put(stripes.of(id), &charges[*first], entry, bytes, amended, now);
        }
        result
    }

    fn put(
        &self,
        stripe: &mut Stripe,
        charge: &Charge<'_>,
        entry: Entry,
        bytes: Option<usize>,
        amended: bool,
        now: u64,
    ) {
        if bytes.is_none() && entry.rests_at() <= now {
            return;
        }
        self.budget.resize(bytes.unwrap_or(0), bytes_of(charge.key.bytes(), &entry));
        if let Some(mut stored) = self.entries.get_mut(charge as &dyn Identified) {
            if amended {
                stripe.victims.offer(|| Some((entry.used_share(now)?, stored.key().clone())));
            }
            stored.entry = entry;
        } else {
            let counter = Counter::of(charge);
            stripe.victims.offer(|| Some((entry.used_share(now)?, counter.clone())));
            self.entries.insert(counter.clone(), Box::new(Stored { entry, place: stripe.counters.len() }));
            stripe.counters.push(counter);
        }
    }

    /// Needs the lock of the counter's stripe.
    fn inspect<R>(&self, counter: &Counter, look: impl FnOnce(&Entry) -> Option<R>) -> Option<R> {
        look(&self.entries.get(counter)?.entry)
    }
}

/// What a counter costs: its key, its entry, and its share of the map and the list when they are at their emptiest.
fn bytes_of(key: &[u8], entry: &Entry) -> usize {
    const COUNTER_AND_LISTS: usize = 176;
    COUNTER_AND_LISTS + size_of::<Stored>() + 4 * Budget::OVERHEAD + 2 * key.len() + entry.state.heap_bytes()
}

impl Default for MemoryStore {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("MemoryStore").field(&self.stats()).finish()
    }
}

impl LocalStore for MemoryStore {
    fn decide_now(&self, charges: &[Charge<'_>], mode: Mode, verdicts: &mut [Verdict]) {
        match charges {
            [charge] if let Some(verdict) = self.0.decide_known(charge, mode) => verdicts[0] = verdict,
            _ => self.0.transact(charges, Step::Decide(mode, verdicts)),
        }
    }

    fn amend_now(&self, charge: &Charge<'_>, amendment: Amendment) -> Result<(), Unavailable> {
        Step::amend(amendment, |step| self.0.transact(&[*charge], step))
    }

    fn book_now(&self, charge: &Charge<'_>, booking: Booking) -> Result<Schedule, BookError> {
        Step::book(booking, |step| self.0.transact(&[*charge], step))
    }

    fn local_clock(&self) -> &Clock {
        &self.0.clock
    }

    fn stats(&self) -> Stats {
        self.0.budget.stats(self.0.entries.len())
    }
}
