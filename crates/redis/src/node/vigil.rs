//! Keeps the runtime's thread awake for a reply that is about to come.
//!
//! When replies follow each other closely, putting the thread to sleep and waking it again costs both sides as much as
//! the script does. So the task keeps yielding for a moment instead, which lets every other task run first. Where that
//! brings no reply, as from a distant or busy Redis, it is only tried now and then.

use std::pin::pin;
use std::task::Context;
use std::time::{Duration, Instant};

/// The longest that the thread stays awake for one reply: about the delay of two wake-ups in a virtual machine.
const SPAN: Duration = Duration::from_micros(50);
/// Fewer requests in flight are not worth the CPU.
const MIN_REQUESTS: usize = 4;
/// Of every 256 replies in a row that no vigil sees, how many get one all the same.
const TRIES: u8 = 4;

#[derive(Default)]
pub(super) struct Vigil {
    /// In real time, since tokio's may be paused. `None` until the task starts to wait for the next reply.
    ends_at: Option<Instant>,
    is_awake: bool,
    misses: u8,
}

impl Vigil {
    /// Has the task polled again soon, if that is worth it with so many `requests` in flight.
    pub(super) fn keep(&mut self, requests: usize, context: &mut Context<'_>) {
        if self.stays_awake(requests, Instant::now) {
            // Unlike a plain wake-up, this one comes after the runtime has run its other tasks and polled its sockets.
            _ = pin!(tokio::task::yield_now()).poll(context);
        }
    }

    fn stays_awake(&mut self, requests: usize, clock: impl FnOnce() -> Instant) -> bool {
        self.is_awake = requests >= MIN_REQUESTS && self.misses < TRIES && {
            let now = clock();
            now < *self.ends_at.get_or_insert(now + SPAN)
        };
        self.is_awake
    }

    /// A reply has come.
    pub(super) fn end(&mut self) {
        if self.is_awake {
            self.misses = 0;
        } else if self.ends_at.is_some() || self.misses >= TRIES {
            self.misses = self.misses.wrapping_add(1);
        }
        (self.ends_at, self.is_awake) = (None, false);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The microseconds spent awake over some `replies` that each take `delay` microseconds.
    fn time_awake(vigil: &mut Vigil, requests: usize, replies: usize, delay: u64) -> usize {
        let start = Instant::now();
        let wait_for_one = |_| {
            let times = (0..delay).map(|micros| start + Duration::from_micros(micros));
            let awake = times.take_while(|&now| vigil.stays_awake(requests, || now)).count();
            vigil.end();
            awake
        };
        (0..replies).map(wait_for_one).sum()
    }

    #[test]
    fn a_few_callers_never_keep_the_thread_awake() {
        let mut vigil = Vigil::default();
        assert_eq!(time_awake(&mut vigil, 3, 100, 20), 0);
        assert_eq!(time_awake(&mut vigil, 4, 100, 20), 2000);
    }

    #[test]
    fn a_distant_server_costs_under_a_microsecond_a_reply() {
        assert_eq!(time_awake(&mut Vigil::default(), 100, 2560, 500), 2000);
    }

    #[test]
    fn a_server_that_is_quick_again_is_soon_waited_for_again() {
        let mut vigil = Vigil::default();
        time_awake(&mut vigil, 16, 10, 500);
        time_awake(&mut vigil, 16, 256, 20);
        assert_eq!(time_awake(&mut vigil, 16, 1000, 20), 20_000);
    }
}
