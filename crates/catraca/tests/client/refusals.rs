//! What responses teach the client: pauses, and slowing down.

use catraca::Request;

use crate::simulation::{Simulation, on_every_store};
use crate::support::*;

on_every_store!(a_pause_is_shared_and_ends_gradually_on_every_replica);

#[test]
fn retry_after_is_honoured_in_every_form() {
    // The manual clock starts on Wed, 15 Nov 2023 at 00:00:00. The floor is 2 s and the backoff 7 s.
    let nines = "9".repeat(20);
    for (retry_after, over_max, arrivals) in [
        ("Wed, 15 Nov 2023 00:00:30 GMT", "give-up", &[0, 30_000][..]),
        ("Tue, 14 Nov 2023 00:00:00 GMT", "give-up", &[0, 2000]),
        ("2.2", "give-up", &[0, 2200]),
        ("0", "give-up", &[0, 2000]),
        ("-5", "give-up", &[0, 7000]),
        ("soon", "give-up", &[0, 7000]),
        (&nines, "give-up", &[0]),
        (&nines, "clamp", &[0, 300_000]),
    ] {
        let retry = format!("retry = {{ min_wait = '2s', backoff = '7s', over_max = '{over_max}' }}");
        let mut world = Simulation::new();
        let (api, pacer) = (Api::scripted(&world, [refusal(retry_after)]), pacer(&world, &rule("gcra", "9/s", &retry)));
        let caller = api.spawn(&mut world, &pacer, &get());
        world.run();
        assert_eq!(api.arrivals(), arrivals, "{retry_after}");
        assert_eq!(caller.end().1, Ok(if arrivals.len() == 1 { 429 } else { 200 }));
    }
}

#[test]
fn jitter_only_adds() {
    let wait = |_| {
        let mut world = Simulation::new();
        let (api, pacer) = (Api::scripted(&world, [refusal("1.2")]), pacer(&world, &preset("smsbat")));
        api.spawn(&mut world, &pacer, &sms());
        world.run();
        api.gaps()[0]
    };
    let waits: std::collections::BTreeSet<u64> = (0..50).map(wait).collect();
    assert!(waits.len() > 10 && waits.iter().all(|wait| (1200..=1800).contains(wait)), "{waits:?}");
}

fn a_pause_is_shared_and_ends_gradually_on_every_replica(mut world: Simulation) {
    let policy = steady("smsbat");
    let [here, there] = [(); 2].map(|()| pacer(&world, &policy));
    let (near, far) = (Api::scripted(&world, [refusal("5")]), Api::scripted(&world, []));
    near.spawn(&mut world, &here, &sms());
    world.run_to(1000);
    for _ in 0..3 {
        near.spawn(&mut world, &here, &sms());
        far.spawn(&mut world, &there, &sms());
    }
    let others = [sms().with_attr("account", "other"), get().with_attr("account", "acme")];
    let others = others.map(|request| Api::scripted(&world, []).spawn(&mut world, &here, &request));
    world.run();
    assert_eq!(near.arrivals(), [0, 5000, 5010, 5020, 5030]);
    assert_eq!(far.arrivals(), [5000, 5010, 5020]);
    assert_eq!(others.map(|caller| caller.end().0), [1000, 1000]);
}

#[test]
fn the_end_of_a_pause_is_not_a_second_wave_of_refusals() {
    let (mut world, policy) = (Simulation::new(), rule("gcra", "10/s", "burst = 100"));
    let (api, pacer) = (Api::enforcing(&world, &policy), pacer(&world, &policy));
    while api.answer(&get()) == 200 {}
    (0..50).for_each(|_| _ = api.spawn(&mut world, &pacer, &get()));
    world.run_to(1500);
    assert_eq!((api.count(429), api.count(200)), (1, 5));
}

#[test]
fn a_route_without_a_rule_is_paused_alone() {
    let mut world = Simulation::new();
    let (api, pacer) = (Api::scripted(&world, [refusal("9")]), pacer(&world, &steady("notti")));
    let callers = ["/a", "/a", "/b"].map(|path| api.spawn(&mut world, &pacer, &Request::new("GET", path)));
    world.run();
    assert_eq!(callers.map(|caller| caller.end().0), [9000, 9100, 0]);
}

#[test]
fn the_ietf_field_names_the_refused_rule_and_its_wait() {
    let login = "[[rule]]\nname = 'login'\nroutes = ['/login']\nkey = []\nalgorithm = 'gcra'\nlimit = '9/s'";
    let mut world = Simulation::new();
    let api = Api::scripted(&world, [status(429).header("RateLimit", r#""r";r=8;t=1, "login";r=0;t=20"#)]);
    let pacer = pacer(&world, &rule("gcra", "9/s", login));
    let callers = ["/login", "/"].map(|path| api.spawn(&mut world, &pacer, &Request::new("GET", path)));
    world.run();
    assert_eq!(callers.map(|caller| caller.end().0), [20_000, 0]);
}

#[test]
fn a_policys_own_status_is_a_refusal_only_with_its_retry_after() {
    let mut world = Simulation::new();
    let api = Api::scripted(&world, [status(503).header("retry-after", "3"), status(503)]);
    let pacer = pacer(&world, &rule("gcra", "9/s", "[response]\nstatus = 503"));
    let caller = api.spawn(&mut world, &pacer, &get());
    world.run();
    assert_eq!(caller.end(), (3000, Ok(503)));
}

#[test]
fn it_slows_down_as_the_allowance_runs_out_and_speeds_up_when_it_is_back() {
    let spellings: [fn(u64) -> Response; 3] = [
        |left| status(200).header("X-RateLimit-Remaining", &left.to_string()).header("X-RateLimit-Reset", "12"),
        |left| status(200).header("RateLimit", &format!(r#""r";r={left};t=12"#)),
        |left| status(200).header("RateLimit", &format!(r#""r";a={left};w=12"#)),
    ];
    for spelling in spellings {
        let mut world = Simulation::new();
        let api = Api::scripted(&world, [90, 26, 23, 11, 3, 0, 99, 98].map(spelling));
        let pacer = pacer(&world, &rule("sliding-log", "100/s", ""));
        (0..8).for_each(|_| _ = api.spawn(&mut world, &pacer, &get()));
        world.run();
        assert_eq!(api.gaps(), [0, 0, 500, 1000, 3000, 12_000, 0]);
    }
}

#[test]
fn a_key_that_somebody_else_spends_is_not_run_into_its_limit() {
    let (mut world, policy) = (Simulation::new(), preset("joinotify"));
    let (api, pacer) = (Api::enforcing(&world, &policy).with_jitter(50, 0), pacer(&world, &policy));
    (0..300).for_each(|_| assert_eq!(api.answer(&message("a")), 200));
    api.flood(&mut world, &pacer, &message("a"), 32);
    world.run_to(59_000);
    assert!(api.count(200) > 120, "{}", api.count(200));
    world.run_to(300_000);
    assert_eq!(api.count(429), 0);
    assert!(api.count(200) > 1500, "{}", api.count(200));
}

#[test]
fn an_absurd_reset_holds_no_longer_than_the_profile_allows() {
    let mut world = Simulation::new();
    let api = Api::scripted(&world, [status(200).header("RateLimit", &format!("r;r=0;t={}", "9".repeat(40)))]);
    let pacer = pacer(&world, &rule("gcra", "100/s", ""));
    (0..2).for_each(|_| _ = api.spawn(&mut world, &pacer, &get()));
    world.run();
    assert_eq!(api.arrivals(), [0, 300_000]);
}
