use std::time::Duration;

use catraca::{Algorithm, FailureMode, Limiter, ManualClock, Quota, Shared, WaitError};
use catraca_test_redis::wait_until;
use futures_lite::future::{block_on, poll_once};
use futures_lite::{StreamExt, stream};

use crate::simulation::{Down, Simulation, Task, on_every_store};

on_every_store!(
    a_large_cost_is_not_starved,
    a_small_cost_does_not_overtake,
    a_dropped_waiter_blocks_nobody,
    a_waiter_dropped_in_flight_spends_nothing,
    a_deadline_fails_at_once_exactly_when_it_cannot_be_met,
    waiters_that_all_fit_meet_any_deadline,
    a_deadline_ends_a_wait_that_a_pause_made_longer,
    the_queue_is_bounded,
    a_refund_wakes_the_head,
    a_pause_holds_one_key_on_every_replica,
    a_stream_is_paced,
);

const SECOND: Duration = Duration::from_secs(1);

type Waiter = Task<Result<(), WaitError>>;

fn gcra(limit: &str, burst: u64) -> Quota {
    Quota::gcra(limit).unwrap().with_burst(burst).unwrap()
}

fn limiter(world: &Simulation, quota: Quota) -> Limiter<Shared> {
    Limiter::with_store("test", quota, world.store())
}

/// A limiter whose key "k" has nothing left.
fn emptied(world: &Simulation, quota: Quota) -> Limiter<Shared> {
    let limiter = limiter(world, quota);
    assert!(block_on(limiter.check_n("k", quota.burst())).is_allowed());
    limiter
}

fn wait(world: &mut Simulation, limiter: &Limiter<Shared>, cost: u64) -> Waiter {
    wait_within(world, limiter, cost, Duration::MAX)
}

fn wait_within(world: &mut Simulation, limiter: &Limiter<Shared>, cost: u64, longest: Duration) -> Waiter {
    let limiter = limiter.clone();
    world.spawn(async move { limiter.wait_within("k", cost, longest).await.map(|got| assert!(got.is_allowed())) })
}

fn a_large_cost_is_not_starved(mut world: Simulation) {
    let limiter = emptied(&world, gcra("1/s", 3));
    let mut waiters = vec![wait(&mut world, &limiter, 3)];
    for second in 0..4 {
        world.run_to(500 + 1000 * second);
        waiters.push(wait(&mut world, &limiter, 1));
    }
    world.run();
    assert_eq!(Vec::from_iter(waiters.iter().map(Task::end)), [3000, 4000, 5000, 6000, 7000].map(|at| (at, Ok(()))));
}

fn a_small_cost_does_not_overtake(mut world: Simulation) {
    let limiter = limiter(&world, gcra("1/s", 3));
    assert!(block_on(limiter.check("k")).is_allowed());
    let (large, small) = (wait(&mut world, &limiter, 3), wait(&mut world, &limiter, 1));
    let other_key = world.spawn(async move { limiter.wait("other").await.is_ok() });
    world.run();
    assert_eq!((large.end().0, small.end().0, other_key.end()), (1000, 2000, (0, true)));
}

fn a_dropped_waiter_blocks_nobody(mut world: Simulation) {
    let limiter = emptied(&world, gcra("1/s", 1));
    let [a, b, c, d] = [(); 4].map(|()| wait(&mut world, &limiter, 1));
    world.run_to(500);
    world.cancel(&a);
    world.cancel(&c);
    world.run();
    assert_eq!((b.end(), d.end()), ((1000, Ok(())), (2000, Ok(()))));
}

fn a_waiter_dropped_in_flight_spends_nothing(world: Simulation) {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    for (algorithm, in_runtime) in [(Algorithm::Gcra, true), (Algorithm::SlidingLog, false)] {
        let _context = in_runtime.then(|| runtime.enter());
        let limiter = limiter(&world, Quota::new(algorithm, 3, 60 * SECOND).unwrap());
        assert!(block_on(limiter.check("k")).is_allowed());
        // A store that answers within the first poll leaves no call in flight, and the waiter is served.
        if let Some(served) = block_on(poll_once(limiter.wait_n("k", 2))) {
            assert_eq!(served.unwrap().remaining(), 0);
            continue;
        }
        let left = || block_on(limiter.peek("k")).remaining();
        wait_until("the charge is given back", || left() == 2);
        let next = runtime.block_on(async { tokio::time::timeout(60 * SECOND, limiter.wait_n("k", 2)).await });
        assert_eq!(next.unwrap().unwrap().remaining(), 0);
    }
}

fn a_deadline_fails_at_once_exactly_when_it_cannot_be_met(mut world: Simulation) {
    // With the key empty and three ahead, the fourth is served at 2 s under each.
    for (round, algorithm) in [Algorithm::Gcra, Algorithm::FixedWindow, Algorithm::SlidingLog].into_iter().enumerate() {
        let start = 10_000 * round as u64;
        world.run_to(start);
        let limiter = emptied(&world, Quota::new(algorithm, 2, SECOND).unwrap());
        let alone = wait_within(&mut world, &limiter, 1, SECOND / 4);
        world.run_to(start);
        assert_eq!(alone.end(), (start, Err(WaitError::Deadline)));

        let _ahead = [(); 3].map(|()| wait(&mut world, &limiter, 1));
        world.run_to(start);
        let hasty = wait_within(&mut world, &limiter, 1, 2 * SECOND - Duration::from_micros(1));
        world.run_to(start);
        let patient = wait_within(&mut world, &limiter, 1, 2 * SECOND);
        let too_large = wait(&mut world, &limiter, 3);
        world.run();
        assert_eq!(hasty.end(), (start, Err(WaitError::Deadline)), "{algorithm}");
        assert_eq!(patient.end(), (start + 2000, Ok(())), "{algorithm}");
        assert_eq!(too_large.end(), (start, Err(WaitError::NeverFits)));
    }
}

fn waiters_that_all_fit_meet_any_deadline(mut world: Simulation) {
    let limiter = limiter(&world, gcra("1/min", 20));
    let waiters = [(); 20].map(|()| wait_within(&mut world, &limiter, 1, SECOND));
    world.run();
    assert_eq!(waiters.map(|waiter| waiter.end()), [(0, Ok(())); 20]);
}

fn a_deadline_ends_a_wait_that_a_pause_made_longer(mut world: Simulation) {
    let limiter = emptied(&world, gcra("1/s", 1));
    let (head, second) = (wait(&mut world, &limiter, 1), wait_within(&mut world, &limiter, 1, 3 * SECOND));
    world.run_to(500);
    block_on(limiter.pause("k", 10 * SECOND)).unwrap();
    world.run();
    assert_eq!((head.end(), second.end()), ((10_500, Ok(())), (3000, Err(WaitError::Deadline))));
}

fn the_queue_is_bounded(mut world: Simulation) {
    let limiter = emptied(&world, gcra("1/s", 1)).with_max_waiters(2);
    let waiters = [(); 3].map(|()| wait(&mut world, &limiter, 1));
    world.run_to(1000);
    let later = wait(&mut world, &limiter, 1);
    world.run();
    assert_eq!(waiters.map(|waiter| waiter.end()), [(1000, Ok(())), (2000, Ok(())), (0, Err(WaitError::QueueFull))]);
    assert_eq!(later.end(), (3000, Ok(())));
}

fn a_refund_wakes_the_head(mut world: Simulation) {
    let limiter = limiter(&world, Quota::sliding_log("1/min").unwrap());
    let receipt = block_on(limiter.check("k")).into_receipt().unwrap();
    let waiter = wait(&mut world, &limiter, 1);
    world.run_to(200);
    block_on(limiter.refund("k", receipt)).unwrap();
    world.run();
    assert_eq!(waiter.end(), (200, Ok(())));
}

fn a_pause_holds_one_key_on_every_replica(mut world: Simulation) {
    let [here, there] = [(); 2].map(|()| limiter(&world, gcra("100/s", 100)));
    block_on(here.pause("k", 30 * SECOND)).unwrap();
    block_on(here.pause("k", SECOND)).unwrap();
    assert_eq!(block_on(there.check("k")).retry_after(), Some(30 * SECOND));
    assert!(block_on(there.check("another device")).is_allowed());
    let waiter = wait(&mut world, &there, 1);
    world.run();
    assert_eq!(waiter.end(), (30_000, Ok(())));
}

fn a_stream_is_paced(mut world: Simulation) {
    let limiter = limiter(&world, gcra("2/s", 2)).with_max_waiters(0);
    let (clock, start) = (world.clock.clone(), world.clock.now());
    let paced = limiter.pace("k", stream::iter("abcde".chars())).unwrap();
    let items = world.spawn(paced.map(move |item| (item, (clock.now() - start) / 1000)).collect::<Vec<_>>());
    world.run();
    assert_eq!(items.end().1, [('a', 0), ('b', 0), ('c', 500), ('d', 1000), ('e', 1500)]);
    let closed = limiter.with_quota(Quota::gcra("0/s").unwrap());
    assert_eq!(closed.pace("k", stream::once(())).err(), Some(WaitError::NeverFits));
}

#[test]
fn a_hundred_thousand_waiters_cost_no_polling() {
    const WAITERS: u64 = 100_000;
    let mut world = Simulation::new();
    let limiter = Limiter::with_clock(gcra("1/s", 1), &world.clock);
    let waiters: Vec<_> = (0..WAITERS)
        .map(|_| limiter.clone())
        .map(|limiter| world.spawn(async move { limiter.wait("k").await.is_ok() }))
        .collect();
    world.run_to(999);
    assert_eq!(world.polls, WAITERS);
    world.run();
    // One to join, one on becoming the head, and one when there is room.
    assert!(world.polls <= 3 * WAITERS, "{} polls", world.polls);
    assert!(waiters.iter().zip(0..).all(|(waiter, second)| waiter.end() == (second * 1000, true)));
}

#[test]
fn a_blocking_wait_needs_no_runtime() {
    let clock = ManualClock::new();
    let limiter = Limiter::with_clock(gcra("1/s", 1), &clock);
    assert!(limiter.wait_blocking("k", 1, None).is_ok());
    assert_eq!(limiter.wait_blocking("k", 1, Some(SECOND / 2)).err(), Some(WaitError::Deadline));
    std::thread::scope(|scope| {
        let waiter = scope.spawn(|| limiter.wait_blocking("k", 1, None).is_ok());
        wait_until("the thread sleeps", || clock.next_wake().is_some());
        assert_eq!(clock.next_wake(), Some(clock.now() + 1_000_000));
        clock.advance(SECOND);
        assert!(waiter.join().unwrap());
    });
}

#[test]
fn threads_on_the_system_clock_are_all_served_and_never_early() {
    let start = std::time::Instant::now();
    let limiter = Limiter::new(gcra("1000/s", 1));
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| (0..10).for_each(|_| assert!(limiter.wait_blocking("k", 1, None).is_ok())));
        }
    });
    assert!(start.elapsed() >= Duration::from_millis(78));
}

#[test]
fn waiting_follows_the_failure_mode() {
    for (mode, second) in [
        (FailureMode::Local, (1000, Ok(()))),
        (FailureMode::Allow, (0, Ok(()))),
        (FailureMode::Deny, (5000, Err(WaitError::Deadline))),
    ] {
        let mut world = Simulation::new();
        let down = Down((&world.clock).into());
        let limiter = Limiter::with_store("test", gcra("1/s", 1), down).with_failure_mode(mode);
        let waiters = [(); 2].map(|()| wait_within(&mut world, &limiter, 1, 5 * SECOND));
        world.run();
        assert_eq!(waiters[1].end(), second, "{mode:?}");
    }
}
