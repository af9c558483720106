//! Memory per key, and the longest call while a store fills. Each figure comes from a process of its own, so that
//! no contender reuses what another has freed.

use std::hint::black_box;
use std::num::NonZeroU32;
use std::process::Command;
use std::time::{Duration, Instant};

use catraca::{Algorithm, Limiter, Quota};

use super::grid::rate_net_limiter;
use super::keys::BenchKey;
use crate::{Cell, Peer, Row};

/// The first argument of a process that is to call [`fill`].
pub const CHILD: &str = "--fill";

const HOUR: Duration = Duration::from_secs(3600);

pub(super) fn rows() -> Vec<Row> {
    let bytes = |name: String, sides: [&'static str; 2], keys: usize, hits: usize| {
        Cell::figures(name, "bytes", move || sides.map(|side| in_child(side, keys, hits).0).into())
    };
    let sizes = [300_000, 1_000_000, 3_000_000, 10_000_000];
    let logs = ["catraca-log", "rate-net"];
    let longest = Cell::figures("1000000 strings, median of 5 fills", "us", || {
        let mut fills = [(); 2].map(|()| Vec::new());
        for _ in 0..5 {
            fills
                .iter_mut()
                .zip(["catraca", "governor"])
                .for_each(|(fills, side)| fills.push(in_child(side, 1_000_000, 1).1));
        }
        fills.map(|mut fills| *fills.select_nth_unstable_by(2, f64::total_cmp).1).into()
    });
    vec![
        Row {
            id: "bytes",
            work: "Resident bytes per GCRA key",
            peers: vec![Peer::new("governor", 2.0)],
            cells: sizes.map(|keys| bytes(format!("{keys} strings"), ["catraca", "governor"], keys, 1)).into(),
        },
        Row {
            id: "full-log",
            work: "Resident bytes of a full log of 500",
            peers: vec![Peer::new("rate-net", 2.0)],
            cells: vec![bytes("10000 strings".into(), logs, 10_000, 500)],
        },
        Row {
            id: "short-log",
            work: "Resident bytes of a log with one hit",
            peers: vec![Peer::new("rate-net", 0.0)],
            cells: vec![bytes("300000 strings".into(), logs, 300_000, 1)],
        },
        Row {
            id: "longest",
            work: "Longest call while filling",
            peers: vec![Peer::new("governor", 10.0)],
            cells: vec![longest],
        },
    ]
}

/// (resident bytes per key, microseconds of the longest call)
fn in_child(side: &str, keys: usize, hits: usize) -> (f64, f64) {
    let program = std::env::current_exe().expect("this program's path");
    let output = Command::new(program).args([CHILD, side, &keys.to_string(), &hits.to_string()]).output();
    let output = String::from_utf8(output.expect("a child process").stdout).expect("text");
    let mut figures = output.split_whitespace().map(|figure| figure.parse().expect("a number"));
    figures.next().zip(figures.next()).expect("two figures")
}

/// Gives each of `keys` keys `hits` hits on one contender, and prints what that cost.
pub fn fill(side: &str, keys: usize, hits: usize) {
    let ours = |algorithm, count| {
        let limiter = Limiter::new(Quota::new(algorithm, count, HOUR).expect("a valid quota"));
        Box::new(move |key: &String| limiter.check(key).is_allowed())
    };
    let check: Box<dyn Fn(&String) -> bool> = match side {
        "catraca" => ours(Algorithm::Gcra, 2),
        "catraca-log" => ours(Algorithm::SlidingLog, 500),
        "governor" => {
            let limiter =
                governor::RateLimiter::keyed(governor::Quota::per_hour(NonZeroU32::new(2).expect("not zero")));
            Box::new(move |key| limiter.check_key(key).is_ok())
        }
        _ => {
            let limiter = rate_net_limiter(Algorithm::SlidingLog, 500, HOUR);
            Box::new(move |key| key.check_rate_net(&limiter).is_allow())
        }
    };
    let resident = || memory_stats::memory_stats().expect("this process's memory").physical_mem;
    let (before, mut longest) = (resident(), Duration::ZERO);
    for index in (0..hits).flat_map(|_| 0..keys) {
        let (key, start) = (String::nth(index), Instant::now());
        assert!(black_box(check(&key)));
        longest = longest.max(start.elapsed());
    }
    println!("{} {}", (resident() - before) as f64 / keys as f64, longest.as_secs_f64() * 1e6);
}
