//! Keeps the runtime's thread awake for a reply that is about to come.
//!
//! When replies follow each other closely, putting the thread to sleep and waking it again costs both sides as much as
//! the script does. So the task keeps yielding for a moment instead, which lets every other task run first. Where that
//! brings no reply, as from a Redis that is distant or busy, it is only tried now and then.

use std::pin::pin;
use std::sync::LazyLock;
use std::task::Context;
use std::time::{Duration, Instant};

/// Fewer requests in flight are not worth the CPU.
const MIN_REQUESTS: usize = 6;
/// How long the thread stays awake for one reply: so much for each request in flight, up to `MAX_REQUESTS`.
const SPAN_PER_REQUEST: Duration = Duration::from_micros(6);
const MAX_REQUESTS: usize = 16;
/// The replies that it takes to pay off a vigil that ended without one. A reply that followed soon was likely held up
/// by this very thread, on its core, and the scheduler tends to part the two after a few tries.
const NEAR_MISS: u32 = 4;
const FAR_MISS: u32 = 48;
const SOON: Duration = Duration::from_micros(200);
/// With more debt than this the thread sleeps.
const MAX_DEBT: u32 = 32;

/// With one core, staying awake takes it from whoever has work to do.
static HAS_CORES: LazyLock<bool> =
    LazyLock::new(|| std::thread::available_parallelism().is_ok_and(|cores| cores.get() > 1));

#[derive(Default)]
pub(super) struct Vigil {
    /// In real time, since tokio's may be paused. `None` until the task starts to wait for the next reply.
    began_at: Option<Instant>,
    is_over: bool,
    debt: u32,
}

impl Vigil {
    /// Has the task polled again soon, if that is worth it with so many `requests` in flight.
    pub(super) fn keep(&mut self, requests: usize, context: &mut Context<'_>) {
        if *HAS_CORES && self.stays_awake(requests, Instant::now) {
            // Unlike a plain wake-up, this one comes after the runtime has run its other tasks and polled its sockets.
            _ = pin!(tokio::task::yield_now()).poll(context);
        }
    }

    fn stays_awake(&mut self, requests: usize, clock: impl FnOnce() -> Instant) -> bool {
        if requests < MIN_REQUESTS || self.is_over || self.debt > MAX_DEBT {
            return false;
        }
        let now = clock();
        self.is_over = now - *self.began_at.get_or_insert(now) >= SPAN_PER_REQUEST * requests.min(MAX_REQUESTS) as u32;
        !self.is_over
    }

    /// A reply has come.
    pub(super) fn end(&mut self, clock: impl FnOnce() -> Instant) {
        if let (true, Some(began_at)) = (self.is_over, self.began_at) {
            self.debt += if clock() - began_at < SOON { NEAR_MISS } else { FAR_MISS };
        }
        *self = Self { debt: self.debt.saturating_sub(1), ..Self::default() };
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
            let awake = times.filter(|&now| vigil.stays_awake(requests, || now)).count();
            vigil.end(|| start + Duration::from_micros(delay));
            awake
        };
        (0..replies).map(wait_for_one).sum()
    }

    #[test]
    fn it_lasts_by_the_requests_in_flight_up_to_a_bound() {
        let spans = [1, 5, 6, 16, 500].map(|requests| time_awake(&mut Vigil::default(), requests, 1, 500));
        assert_eq!(spans, [0, 0, 36, 96, 96]);
    }

    #[test]
    fn a_distant_server_costs_two_microseconds_a_reply() {
        let mut vigil = Vigil::default();
        time_awake(&mut vigil, 100, 10, 500);
        assert_eq!(time_awake(&mut vigil, 100, 960, 500), 2 * 960);
    }

    #[test]
    fn a_server_that_is_just_too_slow_gets_one_try_in_four() {
        let mut vigil = Vigil::default();
        time_awake(&mut vigil, 16, 100, 150);
        assert_eq!(time_awake(&mut vigil, 16, 400, 150), 100 * 96);
    }

    #[test]
    fn a_server_that_is_quick_again_is_soon_waited_for_again() {
        let mut vigil = Vigil::default();
        time_awake(&mut vigil, 16, 1000, 500);
        time_awake(&mut vigil, 16, 48, 20);
        assert_eq!(time_awake(&mut vigil, 16, 1000, 20), 20_000);
    }
}
