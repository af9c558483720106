use std::time::Duration;

use catraca_core::{Amendment, Booking, Charge, Mode, Outcome, Quota, State};
use catraca_store::{ManualClock, Store};
use catraca_test_redis::Server;

use crate::support::*;

/// Work is counted in commands: each reads a few hits at most, but for the rare one that moves the log whole.
#[tokio::test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
async fn a_log_of_70_000_takes_little_work_per_call_full_or_expired() {
    let (server, clock) = (Server::start(), ManualClock::new());
    let store = patient(&server.url()).clock(&clock).build().unwrap();
    let (hit, start) = (charge("k", Quota::sliding_log("70000/day").unwrap()), clock.now());
    for _ in 0..70 {
        assert!(decide(&store, &[hit; 999], Mode::AllOrNothing).await.unwrap()[998].charged);
        clock.advance(Duration::from_secs(1));
    }

    assert!(memory(&server) < 70_000 * 7);

    let day = 86_400_000_000;
    for (time, cost, remaining, wait) in [
        (start + 70_000_000, 1, 69, 0),
        (start + 70_000_000, 35_000, 69, day - 36_000_000),
        (start + day + 35_000_000, 1, 68 + 36 * 999, 0),
        (start + 3 * day, 1, 69_999, 0),
    ] {
        clock.set(time);
        let before = server.statistic("total_commands_processed:");
        let verdict = check(&store, Charge { cost, ..hit }).await.unwrap();
        assert_eq!((verdict.remaining, verdict.wait), (remaining, wait));
        assert!(server.statistic("total_commands_processed:") - before < 80);
    }
    assert!(memory(&server) < 300, "the memory comes back");
}

fn memory(server: &Server) -> u64 {
    server.query(&["MEMORY", "USAGE", &server.query::<Vec<String>>(&["KEYS", "*"])[0]])
}

#[tokio::test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
async fn a_log_at_its_cap_refuses_as_full_until_hits_expire() {
    let (server, clock) = (Server::start(), ManualClock::new());
    let store = patient(&server.url()).clock(&clock).build().unwrap();
    let hit = Charge { cost: 2, ..charge("k", Quota::sliding_log("1000000000/h").unwrap()) };
    for _ in 0..25 {
        assert!(decide(&store, &[hit; 4000], Mode::AllOrNothing).await.unwrap()[3999].charged);
    }
    assert_eq!(check(&store, hit).await.unwrap().outcome, Outcome::Full);
    assert!(store.amend(&hit, Amendment::Debt).await.unwrap_err().to_string().contains("use gcra"));
    assert!(store.book(&hit, Booking { split: false, within: 0 }).await.unwrap().is_err());
    clock.advance(Duration::from_secs(3600));
    assert!(allows(&store, hit).await);
}

/// The differential test's logs are short. These grow, shrink, gain marks and lose hits from the middle.
#[tokio::test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
async fn busy_logs_agree_with_core() {
    let server = Server::start();
    for seed in 0..6 {
        let (clock, mut rng) = (ManualClock::new(), fastrand::Rng::with_seed(seed));
        let store = patient(&server.url()).prefix(fresh_prefix()).clock(&clock).build().unwrap();
        let quota = Quota::sliding_log(["300/s", "300/2h", "300/30day"][seed as usize % 3]).unwrap();
        let (mut state, mut receipts) = (State::new(quota.algorithm()), Vec::new());
        for step in 0..2000 {
            let pace = [2000, 400, 30][step / 400 % 3];
            clock.set(clock.now() + rng.u64(..3) * quota.period_ticks() / pace);
            let cost = if seed > 2 && step > 200 && rng.u8(..20) == 0 { rng.u64(2..40) } else { 1 };
            let (mut charge, now) = (Charge { cost, ..charge("k", quota) }, clock.now());
            let amendment = match rng.u8(..100) {
                0 => Amendment::Pause(1),
                1..15 if !receipts.is_empty() => {
                    let stamp;
                    (charge.cost, stamp) =
                        receipts.remove(rng.usize(receipts.len().saturating_sub(300)..receipts.len()));
                    Amendment::Refund(stamp)
                }
                _ => {
                    let verdict = state.decide(&charge, Mode::AllOrNothing, now);
                    assert_eq!(check(&store, charge).await.unwrap(), verdict, "seed {seed}, step {step}");
                    receipts.extend(verdict.charged.then_some((cost, verdict.stamp)));
                    continue;
                }
            };
            state.amend(&charge, amendment, now);
            store.amend(&charge, amendment).await.unwrap();
        }
    }
}
