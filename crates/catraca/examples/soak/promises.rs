//! Holds what the clients saw against what catraca promises.

use std::time::{Duration, Instant};

use crate::load::{Admission, Rule, Tally};
use crate::{LIMITS, PERIOD};

const RECOVERY: Duration = Duration::from_secs(2);
/// What an allocator may add to a process whose data has not grown.
const MEMORY_SLACK: u64 = 4 << 20;

/// What the soak did and measured.
#[derive(Default)]
pub(crate) struct History {
    /// When Redis came back, each time.
    pub(crate) returns: Vec<Instant>,
    /// The bytes of each replica and of Redis, after each cycle.
    pub(crate) memory: Vec<[u64; 3]>,
}

/// Prints the figures and each promise, and says whether all were kept.
pub(crate) fn report(tallies: &[Tally], history: &History) -> bool {
    let total = |rule, figure: fn(&Tally) -> u64| -> u64 {
        tallies.iter().filter(|tally| tally.rule == rule).map(figure).sum()
    };
    println!("\n{:<8} {:>12} {:>16} {:>12} {:>12}", "rule", "by Redis", "by failure mode", "429", "503");
    for rule in Rule::ALL {
        let (by_redis, degraded) = (total(rule, |tally| tally.by_redis), total(rule, |tally| tally.by_failure_mode));
        let (refused, denied) = (total(rule, |tally| tally.refused), total(rule, |tally| tally.denied));
        println!("{:<8} {by_redis:>12} {degraded:>16} {refused:>12} {denied:>12}", format!("{rule:?}"));
    }
    println!();

    let mut are_kept = true;
    let mut check = |is_kept: bool, promise: String| {
        println!("{} {promise}", if is_kept { "kept:  " } else { "BROKEN:" });
        are_kept &= is_kept;
    };
    let failures: Vec<_> = tallies.iter().filter_map(|tally| tally.failure.as_ref()).collect();
    let slowest = tallies.iter().map(|tally| tally.slowest).max().unwrap_or_default();
    check(failures.is_empty(), format!("no request hangs or fails (slowest {slowest:.0?}, failures {failures:?})"));

    let admissions = |rule, replicas: &[usize], is_degraded| -> Vec<Admission> {
        let tallies = tallies.iter().filter(|tally| tally.rule == rule && replicas.contains(&tally.replica));
        tallies.flat_map(|tally| &tally.admissions).filter(|one| one.is_degraded == is_degraded).copied().collect()
    };
    let mut check_limit = |who: String, admissions| {
        let peaks = peaks(admissions);
        // Half the limit shows that the load pressed on it.
        let holds = peaks.iter().zip(LIMITS).all(|(peak, limit)| *peak <= limit) && peaks[0] > LIMITS[0] / 2;
        check(holds, format!("{who} within the limit (most in a second {peaks:?}, limits {LIMITS:?})"));
    };
    for rule in [Rule::Local, Rule::Deny, Rule::Allow] {
        check_limit(format!("Redis holds both replicas together, under {rule:?},"), admissions(rule, &[0, 1], false));
    }
    for replica in 0..2 {
        check_limit(format!("`local` holds replica {replica}"), admissions(Rule::Local, &[replica], true));
    }
    let degraded = |rule| total(rule, |tally| tally.by_failure_mode);
    check(degraded(Rule::Deny) == 0 && total(Rule::Deny, |tally| tally.denied) > 0, "`deny` admits nothing".into());
    check(degraded(Rule::Allow) > 0, "`allow` admits".into());

    for replica in 0..2 {
        let decided = [Rule::Local, Rule::Deny, Rule::Allow].map(|rule| admissions(rule, &[replica], false)).concat();
        let reloads = LIMITS.iter().all(|limit| decided.iter().any(|admission| admission.limit == *limit));
        check(reloads, format!("replica {replica} takes up each policy"));
    }
    let resumed = |tally: &Tally, back: Instant| {
        tally.resumptions.iter().find(|time| **time >= back).map_or(Duration::MAX, |time| *time - back)
    };
    let watchers = tallies.iter().filter(|tally| tally.rule == Rule::NewKeys);
    let delays = watchers.flat_map(|tally| history.returns.iter().map(|back| resumed(tally, *back)));
    let slowest = delays.max().unwrap_or_default();
    check(slowest <= RECOVERY, format!("limiting resumes within {RECOVERY:?} of Redis (slowest {slowest:.0?})"));

    for (index, who) in ["replica 0", "replica 1", "Redis"].into_iter().enumerate() {
        let bytes: Vec<u64> = history.memory.iter().map(|sample| sample[index]).collect();
        let is_flat = bytes[0] > 0 && bytes.iter().all(|later| *later <= bytes[0] + bytes[0] / 4 + MEMORY_SLACK);
        let mebibytes: Vec<f64> = bytes.iter().map(|bytes| *bytes as f64 / f64::from(1 << 20)).collect();
        check(is_flat, format!("the memory of {who} stays flat (MiB after each cycle {mebibytes:.1?})"));
    }
    are_kept
}

/// For each of the limits, the most admissions that certainly fell within one period, among the periods in which that
/// was the highest limit.
fn peaks(mut admissions: Vec<Admission>) -> [usize; 2] {
    admissions.sort_by_key(|admission| admission.sent);
    let mut peaks = [0; 2];
    for (index, first) in admissions.iter().enumerate() {
        let end = first.sent + PERIOD;
        let started = admissions[index..].iter().take_while(|admission| admission.sent < end);
        let within = started.filter(|admission| admission.answered < end);
        let (count, limit) = within.fold((0, 0), |(count, limit), admission| (count + 1, admission.limit.max(limit)));
        let peak = &mut peaks[usize::from(limit == LIMITS[1])];
        *peak = count.max(*peak);
    }
    peaks
}
