use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use catraca::{BookError, Limiter, Quota, Run, Shared};
use futures_lite::future::block_on;

use crate::simulation::{Simulation, on_every_store};

on_every_store!(
    windows_and_logs_spread_a_backlog_over_minutes,
    gcra_gives_its_burst_and_then_its_rate,
    a_reservation_says_when_work_may_start,
    a_failed_booking_books_nothing,
    replicas_never_book_the_same_slot,
);

/// (milliseconds from now, count)
pub(crate) fn plan(runs: &[Run]) -> Vec<(u128, u64)> {
    runs.iter().map(|run| (run.delay.as_millis(), run.count)).collect()
}

fn limiter(world: &Simulation, quota: Result<Quota, catraca::QuotaError>) -> Limiter<Shared> {
    Limiter::with_store("test", quota.unwrap(), world.store())
}

fn windows_and_logs_spread_a_backlog_over_minutes(mut world: Simulation) {
    world.run_to(20_000);
    for (quota, next) in [(Quota::fixed_window("250/min"), 40_000), (Quota::sliding_log("250/min"), 60_000)] {
        let limiter = limiter(&world, quota);
        let minute = |number: u128| next + 60_000 * (number - 1);
        let runs = block_on(limiter.schedule("app", 1050)).unwrap();
        assert_eq!(plan(&runs), [(0, 250), (minute(1), 250), (minute(2), 250), (minute(3), 250), (minute(4), 50)]);
        assert_eq!(runs[1].start, UNIX_EPOCH + Duration::from_micros(world.clock.now()) + runs[1].delay);

        assert_eq!(plan(&block_on(limiter.schedule("app", 300)).unwrap()), [(minute(4), 200), (minute(5), 100)]);
        assert_eq!(block_on(limiter.check("app")).retry_after().unwrap().as_millis(), minute(5));
        assert_eq!(plan(&block_on(limiter.schedule("other app", 1)).unwrap()), [(0, 1)]);
    }
}

fn gcra_gives_its_burst_and_then_its_rate(world: Simulation) {
    let limiter = limiter(&world, Quota::gcra("250/min"));
    let expected: Vec<_> = [(0, 250)].into_iter().chain((1..=800).map(|nth| (240 * nth, 1))).collect();
    assert_eq!(plan(&block_on(limiter.schedule("app", 1050)).unwrap()), expected);
    assert_eq!(plan(&block_on(limiter.schedule("app", 1)).unwrap()), [(240 * 801, 1)]);
}

fn a_reservation_says_when_work_may_start(world: Simulation) {
    let cases = [
        (Quota::gcra("4/s"), [0, 500, 750]),
        (Quota::fixed_window("4/s"), [0, 1000, 1000]),
        (Quota::sliding_log("4/s"), [0, 1000, 1000]),
    ];
    for (quota, starts) in cases {
        let limiter = limiter(&world, quota);
        assert_eq!([3, 3, 1].map(|cost| block_on(limiter.reserve("k", cost)).unwrap().delay.as_millis()), starts);
    }
}

fn a_failed_booking_books_nothing(world: Simulation) {
    for quota in [Quota::gcra("2/day"), Quota::fixed_window("2/day"), Quota::sliding_log("2/day")] {
        let limiter = limiter(&world, quota);
        assert_eq!(block_on(limiter.schedule("k", 1000)), Err(BookError::PastHorizon));
        assert_eq!(block_on(limiter.reserve("k", 3)), Err(BookError::NeverFits));
        assert_eq!(block_on(limiter.schedule("k", 0)), Ok(vec![]));
        assert_eq!(block_on(limiter.reserve("k", 2)).unwrap().delay, Duration::ZERO);
        assert_eq!(block_on(limiter.reserve_within("k", 1, Duration::from_secs(60))), Err(BookError::PastHorizon));
        assert!(block_on(limiter.reserve("k", 1)).unwrap().delay <= Duration::from_secs(86_400));
    }
}

fn replicas_never_book_the_same_slot(world: Simulation) {
    for quota in [Quota::gcra("25/min"), Quota::fixed_window("25/min"), Quota::sliding_log("25/min")] {
        let replicas = [(); 4].map(|()| limiter(&world, quota.clone()));
        let book = |replica: &Limiter<Shared>| {
            Vec::from_iter((0..10).flat_map(|_| block_on(replica.schedule("k", 7)).unwrap()))
        };
        let mut together = BTreeMap::new();
        std::thread::scope(|scope| {
            let threads = replicas.each_ref().map(|replica| scope.spawn(|| book(replica)));
            for (delay, count) in threads.into_iter().flat_map(|thread| plan(&thread.join().unwrap())) {
                *together.entry(delay).or_insert(0) += count;
            }
        });
        assert_eq!(Vec::from_iter(together), plan(&block_on(replicas[0].schedule("in one step", 280)).unwrap()));
    }
}

#[test]
fn the_synchronous_limiter_books_and_pauses() {
    let limiter = Limiter::with_clock(Quota::fixed_window("2/s").unwrap(), catraca::ManualClock::new());
    limiter.pause("k", Duration::from_millis(1500)).unwrap();
    assert_eq!(plan(&limiter.schedule("k", 3).unwrap()), [(1500, 2), (2000, 1)]);
    assert_eq!(plan(&[limiter.reserve("k", 2).unwrap()]), [(3000, 2)]);
}
