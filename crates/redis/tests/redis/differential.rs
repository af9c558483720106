//! Holds the script equal to catraca-core, field by field, on random lists of operations.

use std::collections::HashMap;
use std::time::Duration;

use catraca_core::{
    Algorithm, Amendment, Ban, BookError, Booking, Charge, HORIZON, MAX_TIME, Mode, Quota, Stamp, State, Verdict,
};
use catraca_redis::RedisStore;
use catraca_store::{ManualClock, Store, conformance};
use catraca_test_redis::Server;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use proptest::{collection::vec, sample::select};

use crate::support::{charge, decide, fresh_prefix, patient};

const ALGORITHMS: [Algorithm; 3] = [Algorithm::FixedWindow, Algorithm::Gcra, Algorithm::SlidingLog];

/// A few counters, the quotas that they are charged under, and what happens to them.
#[derive(Clone, Debug)]
struct Case {
    start: u64,
    period: u64,
    algorithms: [Algorithm; 2],
    /// Counts and bursts.
    limits: Vec<(u64, u64)>,
    steps: Vec<Step>,
}

#[derive(Clone, Debug)]
enum Step {
    Decide(Vec<Pick>, Mode),
    /// Refunds one of the charges made so far, with its own cost or another.
    Refund(usize, Option<Cost>),
    Debt(Pick),
    Pause(Pick, Span),
    Reset(Pick),
    Book(Pick, bool, Span),
    Forward(Span),
    Back(Span),
    /// Moves to a tick before, at or after the last wait or reset reported.
    Approach(u64),
}

#[derive(Clone, Copy, Debug)]
struct Pick {
    counter: usize,
    limit: usize,
    cost: Cost,
    shadow: bool,
    bans: bool,
}

#[derive(Clone, Copy, Debug)]
enum Cost {
    Units(u64),
    /// In sixteenths of the burst.
    Share(u64),
}

#[derive(Clone, Copy, Debug)]
enum Span {
    Ticks(u64),
    /// In sixteenths of the period.
    Share(u64),
}

/// Numbers of every magnitude up to `max`.
fn up_to(max: u64) -> impl Strategy<Value = u64> {
    prop_oneof![4 => (any::<u64>(), 0..64).prop_map(move |(bits, shift)| (bits % max) >> shift), 1 => Just(max)]
}

fn cost() -> impl Strategy<Value = Cost> {
    prop_oneof![
        10 => Just(Cost::Units(1)),
        4 => (0..5_u64).prop_map(Cost::Units),
        5 => (1..18_u64).prop_map(Cost::Share),
        1 => (18..200_u64).prop_map(Cost::Share),
        1 => up_to(u64::MAX).prop_map(Cost::Units),
    ]
}

fn span() -> impl Strategy<Value = Span> {
    prop_oneof![
        2 => (0..4_u64).prop_map(Span::Ticks),
        6 => (1..6_u64).prop_map(Span::Share),
        2 => (6..80_u64).prop_map(Span::Share),
        1 => up_to(2 * HORIZON).prop_map(Span::Ticks),
    ]
}

fn pick() -> impl Strategy<Value = Pick> {
    let limit = prop_oneof![4 => Just(0), 1 => 0..3_usize];
    (0..3_usize, limit, cost(), prop::bool::weighted(0.15), prop::bool::weighted(0.1))
        .prop_map(|(counter, limit, cost, shadow, bans)| Pick { counter, limit, cost, shadow, bans })
}

fn step() -> impl Strategy<Value = Step> {
    let mode = || select(&[Mode::AllOrNothing, Mode::AllOrNothing, Mode::InOrder, Mode::Peek]);
    prop_oneof![
        20 => (vec(pick(), 1), mode()).prop_map(|(picks, mode)| Step::Decide(picks, mode)),
        8 => (vec(pick(), 2..5), mode()).prop_map(|(picks, mode)| Step::Decide(picks, mode)),
        6 => (0..8_usize, prop::option::weighted(0.3, cost())).prop_map(|(back, cost)| Step::Refund(back, cost)),
        2 => pick().prop_map(Step::Debt),
        1 => (pick(), span()).prop_map(|(pick, span)| Step::Pause(pick, span)),
        2 => pick().prop_map(Step::Reset),
        3 => (pick(), any::<bool>(), span()).prop_map(|(pick, split, span)| Step::Book(pick, split, span)),
        6 => span().prop_map(Step::Forward),
        1 => span().prop_map(Step::Back),
        4 => (0..3_u64).prop_map(Step::Approach),
    ]
}

fn case() -> impl Strategy<Value = Case> {
    let period = prop_oneof![select(&[1000, 1_000_000, 100_000_000, 1 << 32, 1 << 40]), up_to(HORIZON)];
    let count = prop_oneof![6 => 1..12_u64, 3 => 12..3000_u64, 4 => up_to(Quota::MAX_COUNT)];
    let burst = prop_oneof![3 => Just(0), 3 => 1..6_u64, 2 => up_to(1_000_000_000_000_000_000)];
    let start = prop_oneof![6 => Just(ManualClock::new().now()), 1 => up_to(MAX_TIME)];
    (start, period, [select(&ALGORITHMS), select(&ALGORITHMS)], vec((count, burst), 3), vec(step(), 1..120)).prop_map(
        |(start, period, algorithms, limits, steps)| Case {
            start,
            period: period.max(1000),
            algorithms,
            limits,
            steps,
        },
    )
}

/// Plays a case on a store and on core side by side.
struct Player<'a> {
    case: &'a Case,
    ban: &'a Ban,
    store: RedisStore,
    clock: ManualClock,
    states: HashMap<usize, State>,
    receipts: Vec<(Pick, Stamp)>,
    last_wait: u64,
}

impl<'a> Player<'a> {
    fn charge(&self, pick: Pick) -> Charge<'a> {
        let (count, burst) = self.case.limits[pick.limit];
        let quota = Quota::new(self.case.algorithms[pick.counter / 2], count, Duration::from_micros(self.case.period));
        let quota = quota.map(|quota| quota.with_burst(burst).unwrap_or(quota)).unwrap();
        let cost = match pick.cost {
            Cost::Units(units) => units,
            Cost::Share(share) => (u128::from(quota.burst()) * u128::from(share)).div_ceil(16) as u64,
        };
        let ban = pick.bans.then_some(self.ban);
        Charge { cost, shadow: pick.shadow, ban, ..charge(["a", "b", "c"][pick.counter], quota) }
    }

    fn ticks(&self, span: Span) -> u64 {
        match span {
            Span::Ticks(ticks) => ticks,
            Span::Share(share) => self.case.period * share / 16,
        }
    }

    fn state(&mut self, pick: Pick) -> &mut State {
        self.states.entry(pick.counter).or_insert_with(|| State::new(self.case.algorithms[pick.counter / 2]))
    }

    async fn play(&mut self, step: &Step) -> Result<(), TestCaseError> {
        let now = self.clock.now();
        match *step {
            Step::Decide(ref picks, mode) => self.decide(picks, mode).await?,
            Step::Refund(back, cost) => {
                if let Some(&(pick, stamp)) = self.receipts.iter().rev().nth(back) {
                    self.amend(Pick { cost: cost.unwrap_or(pick.cost), ..pick }, Amendment::Refund(stamp)).await?;
                }
            }
            Step::Debt(pick) => self.amend(pick, Amendment::Debt).await?,
            Step::Pause(pick, span) => self.amend(pick, Amendment::Pause(self.ticks(span))).await?,
            Step::Reset(pick) => self.amend(pick, Amendment::Reset).await?,
            Step::Book(pick, split, span) => self.book(pick, Booking { split, within: 8 * self.ticks(span) }).await?,
            Step::Forward(span) => self.clock.set(now + self.ticks(span)),
            Step::Back(span) => self.clock.set(now.saturating_sub(self.ticks(span))),
            Step::Approach(ticks) => self.clock.set((now + self.last_wait + ticks).saturating_sub(1)),
        }
        Ok(())
    }

    async fn decide(&mut self, picks: &[Pick], mode: Mode) -> Result<(), TestCaseError> {
        let charges: Vec<_> = picks.iter().map(|pick| self.charge(*pick)).collect();
        let mut counters: Vec<_> = picks.iter().map(|pick| pick.counter).collect();
        counters.sort_unstable();
        counters.dedup();
        let seats: Vec<_> = picks.iter().map(|pick| counters.binary_search(&pick.counter).ok()).collect();
        let mut states: Vec<_> =
            counters.iter().map(|&counter| self.state(Pick { counter, ..picks[0] }).clone()).collect();
        let mut expected = vec![Verdict::default(); picks.len()];
        catraca_core::decide(&mut states, &seats, &charges, mode, self.clock.now(), &mut expected);
        self.states.extend(counters.into_iter().zip(states));

        prop_assert_eq!(&decide(&self.store, &charges, mode).await?, &expected, "{:?}", charges);
        let charged = picks.iter().zip(&expected).filter(|(_, verdict)| verdict.charged);
        self.receipts.extend(charged.map(|(pick, verdict)| (*pick, verdict.stamp)));
        if mode != Mode::Peek {
            self.last_wait = expected[0].wait_duration().map_or(0, |_| expected[0].wait.max(expected[0].reset));
        }
        Ok(())
    }

    async fn amend(&mut self, pick: Pick, amendment: Amendment) -> Result<(), TestCaseError> {
        let (charge, now) = (self.charge(pick), self.clock.now());
        self.state(pick).amend(&charge, amendment, now);
        self.store.amend(&charge, amendment).await?;
        self.decide(&[pick], Mode::Peek).await
    }

    async fn book(&mut self, pick: Pick, booking: Booking) -> Result<(), TestCaseError> {
        let (mut charge, now) = (self.charge(pick), self.clock.now());
        // Keeps the test quick: a schedule has at most a run per unit, and runs of a whole burst at least a tick apart.
        if charge.cost > 3000 && charge.quota.algorithm() == Algorithm::Gcra {
            charge.cost = charge.cost.min(charge.quota.burst());
        }
        charge.cost = charge.cost.min(charge.quota.burst().saturating_mul(20).max(3000));
        let mut state = self.state(pick).clone();
        let (expected, actual) = (state.book(&charge, booking, now), self.store.book(&charge, booking).await?);
        let steps_by_run = charge.quota.count() > self.case.period && charge.quota.algorithm() == Algorithm::Gcra;
        if steps_by_run && expected.as_ref().is_ok_and(|schedule| schedule.runs.len() > 10_000) {
            prop_assert_eq!(actual, Err(BookError::TooManyRuns));
        } else {
            prop_assert_eq!(actual, expected, "{:?}", charge);
            *self.state(pick) = state;
        }
        self.decide(&[pick], Mode::Peek).await
    }
}

/// `PROPTEST_CASES` and `PROPTEST_RNG_SEED` ask for a longer or another run.
#[test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
fn the_script_agrees_with_core() {
    let (server, runtime) =
        (Server::start(), tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap());
    let config = Config { cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let result = TestRunner::new(proptest::test_runner::contextualize_config(config)).run(&case(), |case| {
        runtime.block_on(async {
            let clock = ManualClock::at(case.start);
            let [first, max] =
                [case.period / 3, 2 * case.period].map(|span| Duration::from_micros(span.clamp(1000, HORIZON)));
            let ban = Ban::new(first, 2, max, max).unwrap();
            let store = patient(&server.url()).prefix(fresh_prefix()).clock(&clock).build().unwrap();
            let (states, receipts) = Default::default();
            let mut player = Player { case: &case, ban: &ban, store, clock, states, receipts, last_wait: 0 };
            for step in &case.steps {
                player.play(step).await?;
            }
            Ok(())
        })
    });
    result.unwrap_or_else(|error| panic!("{error}"));
}

#[tokio::test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
async fn it_passes_the_conformance_suite() {
    let server = Server::start();
    conformance::run(|clock| patient(&server.url()).prefix(fresh_prefix()).clock(clock).build().unwrap()).await;
}
