use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use catraca_store::{Clock, ManualClock};

struct Wakes(AtomicU64);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Relaxed);
    }
}

#[test]
fn a_sleeper_wakes_at_its_time_and_not_before() {
    let (manual, wakes) = (ManualClock::at(100), Arc::new(Wakes(AtomicU64::new(0))));
    let (clock, waker) = (Clock::from(&manual), Waker::from(wakes.clone()));
    let mut context = Context::from_waker(&waker);
    let (mut sleep, mut dropped) = (pin!(manual.sleep_until(110)), Box::pin(manual.sleep_until(105)));
    assert!(sleep.as_mut().poll(&mut context).is_pending() && dropped.as_mut().poll(&mut context).is_pending());
    assert_eq!((manual.next_wake(), clock.until(110)), (Some(105), Duration::from_micros(10)));
    drop(dropped);

    manual.advance(Duration::from_micros(9));
    assert_eq!((wakes.0.load(Relaxed), manual.next_wake()), (0, Some(110)));
    clock.as_manual().unwrap().set(110);
    assert_eq!((wakes.0.load(Relaxed), manual.next_wake()), (1, None));
    assert!(sleep.poll(&mut context).is_ready());
}
