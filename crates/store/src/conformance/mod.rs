//! The suite that every store must pass. It is for people who write their own, and runs on ours.
//!
//! ```
//! use catraca_store::{MemoryStore, StoreConfig, conformance};
//!
//! # futures_lite::future::block_on(async {
//! conformance::run(|clock| MemoryStore::with_config(StoreConfig::new().clock(clock))).await;
//! # });
//! ```

mod random;
mod scenarios;

use std::time::Duration;

use catraca_core::{Amendment, Charge, Mode, Name, Quota, Verdict};

use crate::{ManualClock, Store};

/// Runs every check, each on a store from `make`. That store must be empty and decide on the given clock.
///
/// # Panics
///
/// At the first wrong answer, saying what was asked.
pub async fn run<S: Store>(mut make: impl FnMut(ManualClock) -> S) {
    let mut subject = || {
        let clock = ManualClock::new();
        Subject { store: Box::new(make(clock.clone())), clock, name: Name::limiter("conformance") }
    };
    scenarios::counters_are_told_apart(&subject()).await;
    scenarios::several_charges_are_one_step(&subject()).await;
    scenarios::a_shadow_changes_nothing_for_the_others(&subject()).await;
    scenarios::usage_carries_over_to_a_new_limit(&subject()).await;
    scenarios::a_late_refund_earns_nothing(&subject()).await;
    scenarios::a_clock_that_steps_back_earns_nothing(&subject()).await;
    scenarios::bans_grow_and_are_forgotten(&subject()).await;
    scenarios::bookings_queue_behind_each_other(&subject()).await;
    scenarios::concurrent_callers_get_exactly_the_limit(&subject()).await;
    for seed in 1..=24 {
        random::agrees_with_core(&subject(), seed).await;
    }
}

struct Subject {
    store: Box<dyn Store>,
    clock: ManualClock,
    name: Name,
}

impl Subject {
    fn charge<'a>(&'a self, key: &'a str, quota: Quota) -> Charge<'a> {
        Charge::new(&self.name, key.into(), quota, 1)
    }

    async fn decide(&self, charges: &[Charge<'_>], mode: Mode) -> Vec<Verdict> {
        let mut verdicts = vec![Verdict::default(); charges.len()];
        self.store.decide(charges, mode, &mut verdicts).await.expect("the store is available");
        verdicts
    }

    async fn check(&self, charge: Charge<'_>) -> Verdict {
        self.decide(&[charge], Mode::AllOrNothing).await[0]
    }

    async fn remaining(&self, charge: Charge<'_>) -> u64 {
        self.decide(&[charge], Mode::Peek).await[0].remaining
    }

    async fn amend(&self, charge: Charge<'_>, amendment: Amendment) {
        self.store.amend(&charge, amendment).await.expect("the store is available");
    }

    fn advance(&self, millis: u64) {
        self.clock.advance(Duration::from_millis(millis));
    }
}
