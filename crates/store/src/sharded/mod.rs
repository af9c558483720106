//! The default store. `single` decides one known key and `several` charges a few, `transaction` does everything
//! else, and `upkeep` grows, sweeps and evicts.
//!
//! Locks are taken in one order: shards by number, then slots. Only the holder of a shard's lock waits for one of
//! its slots, and everybody else who holds a slot waits for nothing, so there is no cycle.

mod packing;
mod several;
mod single;
mod table;
mod transaction;
mod upkeep;

use std::{fmt, sync::Arc};

use catraca_core::{Amendment, BookError, Booking, Charge, Mode, Name, Quota, Schedule, Verdict};

use self::{
    packing::Quotas,
    table::{Bucket, Pages, Table},
    upkeep::Shard,
};
use crate::sync::Mutex;
use crate::{Answer, Clock, Lane, LocalStore, Stats, StoreConfig, Unavailable};
use crate::{
    budget::Budget,
    fingerprint::{Fingerprint, Fingerprinter},
    raw::{Pin, Published},
    step::Step,
    sweep::Sweeper,
};

/// More would shorten the longest pause for growth, and take more of the cache that every decision needs.
const MAX_SHARDS: usize = 128;

/// The default store: compact, bounded and fast. Clones share their counters.
///
/// A window or GCRA key takes one 32-byte slot, whatever its length: the store keeps 96 bits of a secret hash in
/// place of the key. A decision on a known key takes no lock but that of its own slot, and a refusal writes nothing.
///
/// Expired keys go a little at a time as calls come, and their memory is freed. At the memory cap, the key with
/// the least used share goes first, and never an exhausted, banned, paused or booked one. If none may go, the new
/// key is refused.
#[derive(Clone)]
pub struct ShardedStore(Arc<Inner>);

struct Inner {
    clock: Clock,
    fingerprinter: Fingerprinter,
    sweeper: Sweeper,
    /// Apart from `shards`, whose locks are written to, so that readers keep these lines in their caches.
    tables: Published<Bucket, Pages, MAX_SHARDS>,
    shards: Box<[Mutex<Shard>]>,
    /// The size past which no table grows. Equal tables fill at the same pace.
    max_buckets: usize,
    quotas: Quotas,
    budget: Budget,
}

impl Inner {
    #[inline(always)]
    fn table<'a>(&'a self, id: &Fingerprint, pin: &'a Pin) -> Option<Table<'a>> {
        self.tables.load(id.shard.into(), pin).map(Table)
    }
}

impl ShardedStore {
    /// A store on the system's clock, capped at 512 MiB.
    pub fn new() -> Self {
        Self::with_config(StoreConfig::new())
    }

    /// A store with another clock or cap.
    pub fn with_config(config: StoreConfig) -> Self {
        Self::with_shards(config.shards(MAX_SHARDS), config)
    }

    pub(crate) fn with_shards(shards: usize, config: StoreConfig) -> Self {
        let budget = Budget::new(config.memory_cap);
        Self(Arc::new(Inner {
            clock: config.clock,
            fingerprinter: Fingerprinter::new(shards),
            sweeper: Sweeper::default(),
            tables: Published::new(),
            shards: (0..shards).map(|_| Mutex::new(Shard::default())).collect(),
            // An eighth is left for boxes, so that tables full of plain keys do not shut out logs and bans.
            max_buckets: budget.limit() / 8 * 7 / shards / Table::BUCKET_BYTES,
            quotas: Quotas::new(),
            budget,
        }))
    }
}

impl Default for ShardedStore {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for ShardedStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ShardedStore").field(&self.stats()).finish()
    }
}

impl LocalStore for ShardedStore {
    fn decide_now(&self, charges: &[Charge<'_>], mode: Mode, verdicts: &mut [Verdict]) {
        match charges {
            [charge] => {
                verdicts[0] = self
                    .0
                    .decide_one(&self.lane(charge.name, &charge.quota), charge, mode)
                    .verdict(&charge.quota, charge.cost)
            }
            [_, _, ..] if mode != Mode::Peek && self.0.charge_several(charges, verdicts).is_some() => {}
            _ => self.0.transact(charges, Step::Decide(mode, verdicts)),
        }
    }

    #[inline]
    fn lane(&self, name: &Name, quota: &Quota) -> Lane {
        let plain = Lane::new(name, quota);
        self.0.quotas.number(quota).map_or(plain, |number| plain.numbered(number))
    }

    #[inline(always)]
    fn decide_one(&self, lane: &Lane, charge: &Charge<'_>, mode: Mode) -> Answer {
        self.0.decide_one(lane, charge, mode)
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
        self.0.budget.stats(self.0.shards.iter().map(|shard| shard.lock().keys).sum())
    }
}
