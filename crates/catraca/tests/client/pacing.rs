//! A paced client is not refused in the first place.

use std::time::Duration;

use catraca::client::{PaceError, Pacer};
use catraca::{Attributes, Request};

use crate::simulation::{Down, Simulation, on_every_store};
use crate::support::*;

on_every_store!(replicas_share_a_budget);

#[test]
fn no_preset_refuses_and_nearly_all_of_its_rate_is_used() {
    let search = Request::new("GET", "/api/v1/accounts/7/contacts/search");
    let balance = Request::new("GET", "/balance").with_attr("account", "acme");
    let cases = [
        ("smsbat", vec![sms()], 6000),
        ("smsbat", vec![balance], 3000),
        ("notti", vec![event()], 120),
        ("notti", vec![eligible("a"), eligible("b")], 60),
        ("chatwoot", vec![search.clone()], 100),
        ("chatwoot", vec![search, get()], 3000),
        ("joinotify", vec![message("a")], 500),
        ("joinotify", ["a", "b", "c", "d"].map(message).into(), 1500),
    ];
    for (seed, (name, requests, per_minute)) in (0..).zip(cases) {
        let (mut world, policy) = (Simulation::new(), preset(name));
        let (api, pacer) = (Api::enforcing(&world, &policy).with_jitter(250, seed), pacer(&world, &policy));
        requests.iter().for_each(|request| api.flood(&mut world, &pacer, request, 32));
        world.run_to(180_000);
        assert_eq!(api.count(429), 0, "{name}");
        assert!(api.count(200) * 100 >= 3 * per_minute * 98, "{name}: {} of {per_minute}/min", api.count(200));
    }
}

#[test]
fn without_a_margin_the_same_jitter_is_refused() {
    for (name, request) in [("smsbat", sms()), ("joinotify", message("a"))] {
        let (mut world, policy) = (Simulation::new(), preset(name));
        let api = Api::enforcing(&world, &policy).with_jitter(250, 1);
        let pacer = pacer(&world, &policy).with_margin(Duration::ZERO);
        api.flood(&mut world, &pacer, &request, 600);
        world.run_to(70_000);
        assert!(api.count(429) > 0, "{name}");
    }
}

#[test]
fn the_margin_covers_any_quota_cost_and_timing() {
    for seed in 0..400 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (count, period, margin) = (random.u64(1..30), random.u64(20..2000), random.u64(0..400));
        let algorithm = ["gcra", "gcra", "fixed-window", "sliding-log"][random.usize(0..4)];
        let burst = if algorithm == "gcra" { random.u64(1..12) } else { count };
        let setting = if algorithm == "gcra" { format!("burst = {burst}") } else { String::new() };
        let (mut world, policy) = (Simulation::new(), rule(algorithm, &format!("{count}/{period}ms"), &setting));
        let api = Api::enforcing(&world, &policy).with_jitter(margin, seed);
        let pacer = pacer(&world, &policy).with_margin(Duration::from_millis(margin));
        let mut now = 0;
        for _ in 0..60 {
            let cost = if random.u8(0..4) == 0 { random.u64(1..=burst) } else { 1 };
            api.spawn(&mut world, &pacer, &get().with_cost(cost));
            now += if random.u8(0..5) == 0 { random.u64(0..2 * period) } else { 0 };
            world.run_to(now);
        }
        world.run();
        assert_eq!((api.count(200), api.count(429)), (60, 0), "seed {seed}");
    }
}

#[test]
fn a_fast_clock_never_uses_up_the_margin() {
    let (mut world, policy) = (Simulation::new(), rule("gcra", "1/s", "burst = 2"));
    let (api, pacer) = (Api::enforcing(&world, &policy), pacer(&world, &policy));
    api.flood(&mut world, &pacer, &get(), 2);
    world.run_to(6_000_000);
    assert_eq!((api.count(200) / 100, api.count(429)), (59, 0));
}

fn replicas_share_a_budget(mut world: Simulation) {
    let policy = preset("smsbat");
    let api = Api::enforcing(&world, &policy).with_jitter(250, 0);
    for replica in [(); 3].map(|()| pacer(&world, &policy)) {
        api.flood(&mut world, &replica, &sms(), 12);
    }
    world.run_to(4000);
    assert_eq!(api.count(429), 0);
    assert!(api.count(200) >= 400, "{}", api.count(200));
}

#[test]
fn a_process_paces_itself_while_the_store_is_down() {
    let (mut world, policy) = (Simulation::new(), preset("notti"));
    let (api, pacer) =
        (Api::enforcing(&world, &policy), Pacer::with_store("test", policy, Down((&world.clock).into())));
    api.flood(&mut world, &pacer, &event(), 4);
    world.run_to(90_000);
    assert_eq!((api.count(200), api.count(429)), (240, 0));
}

#[test]
fn the_pacers_attributes_choose_the_limit() {
    let (mut world, policy) = (Simulation::new(), rule("sliding-log", "1/min", "plans.pro = '5/min'"));
    let api = Api::scripted(&world, []);
    let pacer = pacer(&world, &policy).with_attributes(Attributes::new().with("plan", "pro"));
    api.flood(&mut world, &pacer, &get(), 1);
    world.run_to(1000);
    assert_eq!(api.count(200), 5);
}

#[test]
fn a_shared_budget_is_first_come_first_served_and_an_unshared_one_blocks_nobody() {
    let login = "[[rule]]\nname = 'login'\nroutes = ['/login']\nkey = []\nalgorithm = 'gcra'\nlimit = '1/h'";
    let (mut world, policy) = (Simulation::new(), rule("sliding-log", "1/s", login));
    let (api, pacer) = (Api::scripted(&world, []), pacer(&world, &policy).with_margin(Duration::ZERO));
    let callers =
        ["/", "/", "/login", "/login", "/", "/"].map(|path| api.spawn(&mut world, &pacer, &Request::new("GET", path)));
    world.run();
    assert_eq!(callers.map(|caller| caller.end().0 / 1000), [0, 1, 2, 3605, 3, 4]);
}

#[test]
fn a_long_line_costs_no_polling() {
    let (mut world, policy) = (Simulation::new(), preset("smsbat"));
    let (api, pacer) = (Api::enforcing(&world, &policy), pacer(&world, &policy));
    (0..20_000).for_each(|_| _ = api.spawn(&mut world, &pacer, &sms()));
    world.run();
    assert_eq!((api.count(200), api.count(429)), (20_000, 0));
    assert!(world.polls < 4 * 20_000, "{} polls", world.polls);
}

#[test]
fn a_call_that_cannot_go_says_why_and_blocks_nobody() {
    let (mut world, policy) = (Simulation::new(), rule("sliding-log", "1/10s", ""));
    let (api, pacer) = (Api::scripted(&world, []), pacer(&world, &policy).with_max_waiters(2));
    let hasty = pacer.clone().with_longest_wait(Duration::from_secs(5));
    let [first, too_slow, dropped, second, too_many] =
        [&pacer, &hasty, &pacer, &pacer, &pacer].map(|pacer| api.spawn(&mut world, pacer, &get()));
    let too_large = api.spawn(&mut world, &pacer, &get().with_cost(2));
    world.run_to(1000);
    world.cancel(&dropped);
    world.run();
    assert_eq!((first.end(), second.end()), ((0, Ok(200)), (10_260, Ok(200))));
    let errors = [too_slow, too_many, too_large].map(|caller| caller.end());
    assert_eq!(errors, [PaceError::Deadline, PaceError::QueueFull, PaceError::NeverFits].map(|why| (0, Err(why))));
}

#[test]
fn what_the_server_does_not_count_is_not_paced() {
    for setting in ["shadow = true", "count_statuses = [401]"] {
        let (mut world, policy) = (Simulation::new(), rule("sliding-log", "1/min", setting));
        let (api, pacer) = (Api::scripted(&world, []), pacer(&world, &policy));
        (0..3).for_each(|_| _ = api.spawn(&mut world, &pacer, &get()));
        world.run();
        assert_eq!(api.arrivals(), [0, 0, 0], "{setting}");
    }
}
