//! Long queues: what one waiter costs, and how much of the rate a crowd of them gets.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use catraca::{Limiter, ManualClock, Quota};
use futures_lite::{FutureExt, future::Boxed};

use crate::{Cell, Operation, Peer, Row};

const TASKS: u64 = 100_000;
const PER_SECOND: u64 = 50_000;

pub(super) fn rows() -> Vec<Row> {
    let cost = |waiters| Cell::alone(format!("wait, behind {waiters} waiters"), 1, move || one_in_one_out(waiters));
    let rate = |keys| Cell::figures(format!("{TASKS} tasks, {keys} keys"), "ns", move || drain(keys));
    vec![
        Row { id: "wait-cost", work: "Limiter", peers: Vec::new(), cells: [100, 10_000, 100_000].map(cost).into() },
        Row {
            id: "wait-rate",
            work: "Time between waiters that are served",
            peers: vec![Peer::new("the quota's rate", 0.95)],
            cells: [1, 1000].map(rate).into(),
        },
    ]
}

fn poll(waiter: &mut Boxed<bool>) -> Poll<bool> {
    waiter.poll(&mut Context::from_waker(Waker::noop()))
}

/// All that a waiter goes through, on a manual clock: it joins, becomes the head, sleeps and is served.
fn one_in_one_out(waiters: usize) -> Operation {
    let clock = ManualClock::new();
    let limiter = Limiter::with_clock(Quota::gcra("1/ms").expect("a valid quota"), &clock);
    assert!(limiter.check("key").is_allowed());
    let join = move || {
        let limiter = limiter.clone();
        let mut waiter = async move { limiter.wait("key").await.is_ok() }.boxed();
        assert!(poll(&mut waiter).is_pending());
        waiter
    };
    let queue = Mutex::new(VecDeque::from_iter((0..waiters).map(|_| join())));
    Box::new(move |_| {
        let mut queue = queue.lock().expect("no panic");
        queue.push_back(join());
        let mut head = queue.pop_front().expect("a waiter");
        assert!(poll(&mut head).is_pending());
        clock.advance(Duration::from_millis(1));
        assert_eq!(poll(&mut head), Poll::Ready(true));
    })
}

/// Nanoseconds for each task on tokio and the system clock, and the quota's. The keys start with nothing left.
fn drain(keys: u64) -> Vec<f64> {
    let count = PER_SECOND / keys;
    let limiter = Limiter::new(Quota::gcra(&format!("{count}/s")).expect("a valid quota"));
    let runtime = tokio::runtime::Runtime::new().expect("a runtime");
    let start = Instant::now();
    assert!((0..keys).all(|key| limiter.check_n(key, count).is_allowed()));
    let tasks = Vec::from_iter((0..TASKS).map(|task| {
        let limiter = limiter.clone();
        runtime.spawn(async move { limiter.wait(task % keys).await.is_ok() })
    }));
    runtime.block_on(async {
        for task in tasks {
            assert!(task.await.expect("no panic"));
        }
    });
    vec![start.elapsed().as_nanos() as f64 / TASKS as f64, 1e9 / PER_SECOND as f64]
}
