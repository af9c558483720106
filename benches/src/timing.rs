use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::{Operation, Side};

const ROUNDS: usize = 9;
const ROUND: Duration = Duration::from_millis(25);

/// Each side's median nanoseconds per operation. The sides take turns, so that noise falls on all alike.
pub fn interleaved(sides: &mut [Side]) -> Vec<f64> {
    let sizes: Vec<u64> = sides.iter_mut().map(round_size).collect();
    let mut samples = vec![Vec::new(); sides.len()];
    for _ in 0..ROUNDS {
        for ((side, size), samples) in sides.iter_mut().zip(&sizes).zip(&mut samples) {
            // The side before has pushed this one's data out of the caches.
            side(size / 2 + 1);
            samples.push(side(*size).as_nanos() as f64 / *size as f64);
        }
    }
    samples.iter_mut().map(|samples| *samples.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1).collect()
}

/// The mean nanoseconds of an operation on each of `threads`, and the 99.9th percentile of single ones. That includes
/// the 30 ns or so of reading the clock.
pub fn mean_and_tail(threads: usize, operation: Operation) -> Vec<f64> {
    let operation = Arc::new(operation);
    let shared = operation.clone();
    let mean = interleaved(&mut [on_threads(threads, move |rng| shared(rng))])[0];
    let count = (2e8 / mean).clamp(10.0, 200_000.0) as usize;
    let sample = |seed| -> Vec<Duration> {
        let mut rng = Rng::with_seed(seed);
        let one = |_| {
            let start = Instant::now();
            operation(&mut rng);
            start.elapsed()
        };
        (0..count).map(one).collect()
    };
    let mut samples: Vec<Duration> = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..threads as u64).map(|seed| scope.spawn(move || sample(seed))).collect();
        workers.into_iter().flat_map(|worker| worker.join().expect("every verdict is as expected")).collect()
    });
    let rank = samples.len() * 999 / 1000;
    vec![mean, samples.select_nth_unstable(rank).1.as_nanos() as f64]
}

/// How many operations fill a round.
fn round_size(side: &mut Side) -> u64 {
    let mut size = 1;
    loop {
        // The better of two, or one stall would leave rounds too small for the callers that share them.
        match side(size).min(side(size)) {
            took if took >= ROUND / 4 => return (size as f64 * ROUND.div_duration_f64(took)).ceil() as u64,
            _ => size *= 4,
        }
    }
}

/// A side that repeats `operation` on this thread.
pub fn side(mut operation: impl FnMut(&mut Rng) + 'static) -> Side {
    let mut rng = Rng::with_seed(0);
    Box::new(move |operations| {
        let start = Instant::now();
        (0..operations).for_each(|_| operation(&mut rng));
        start.elapsed()
    })
}

/// A side whose `threads` each repeat `operation`. Its time runs from the first start to the last finish.
pub fn on_threads(threads: usize, operation: impl Fn(&mut Rng) + Sync + 'static) -> Side {
    let mut seeds = Rng::with_seed(0);
    Box::new(move |operations| {
        let barrier = Barrier::new(threads);
        let work = |mut rng: Rng| {
            barrier.wait();
            let start = Instant::now();
            (0..operations).for_each(|_| operation(&mut rng));
            (start, Instant::now())
        };
        let spans: Vec<_> = std::thread::scope(|scope| {
            let workers: Vec<_> = (0..threads).map(|_| seeds.fork()).map(|rng| scope.spawn(|| work(rng))).collect();
            workers.into_iter().map(|worker| worker.join().expect("every verdict is as expected")).collect()
        });
        let (first, last) = spans.into_iter().reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).expect("a thread");
        last - first
    })
}
