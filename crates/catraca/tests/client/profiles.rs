//! Each preset's clients, and retry profiles as data.

use std::iter::repeat_n;

use catraca::client::PaceError;
use catraca::{Policy, Request};

use crate::simulation::Simulation;
use crate::support::*;

/// The seconds between one call's attempts, and the status that its caller gets.
fn waits(
    name: &str,
    request: &Request<'static>,
    script: impl IntoIterator<Item = Response> + 'static,
) -> (Vec<u64>, u16) {
    let mut world = Simulation::new();
    let (api, pacer) = (Api::scripted(&world, script), pacer(&world, &steady(name)));
    let caller = api.spawn(&mut world, &pacer, request);
    world.run();
    (api.gaps().iter().map(|gap| gap / 1000).collect(), caller.end().1.unwrap())
}

#[test]
fn notti_eligible_waits_three_times_and_at_most_a_minute() {
    assert_eq!(waits("notti", &eligible("d"), [refusal("60"), status(429), refusal("?")]), (vec![60, 60, 60], 200));
    assert_eq!(waits("notti", &eligible("d"), repeat_n(refusal("5"), 9)), (vec![5, 5, 5], 429));
    assert_eq!(waits("notti", &eligible("d"), [refusal("61")]), (vec![], 429));
}

#[test]
fn notti_eligible_then_stops_until_the_application_resumes() {
    let mut world = Simulation::new();
    let (api, pacer) = (Api::scripted(&world, [refusal("5"), refusal("61")]), pacer(&world, &steady("notti")));
    let [first, queued] = [(); 2].map(|()| api.spawn(&mut world, &pacer, &eligible("d")));
    world.run_to(3_600_000);
    assert_eq!((first.end(), queued.end()), ((5000, Ok(429)), (5000, Err(PaceError::Stopped))));

    let later = [eligible("d"), eligible("other"), event()].map(|request| api.spawn(&mut world, &pacer, &request));
    world.run();
    assert_eq!(later.map(|caller| caller.end().1), [Err(PaceError::Stopped), Ok(200), Ok(200)]);
    pacer.resume();
    let resumed = api.spawn(&mut world, &pacer, &eligible("d"));
    world.run();
    assert_eq!(resumed.end(), (3_600_000, Ok(200)));
}

#[test]
fn notti_events_are_never_dropped() {
    let script = [refusal("0"), refusal("301"), status(429), refusal("soon")];
    assert_eq!(waits("notti", &event(), script), (vec![1, 300, 60, 60], 200));
    assert_eq!(waits("notti", &event(), repeat_n(refusal("2"), 500)), (vec![2; 500], 200));
}

#[test]
fn notti_events_pause_their_whole_queue_and_keep_its_order() {
    let mut world = Simulation::new();
    let (api, pacer) = (Api::scripted(&world, [refusal("10"), refusal("10")]), pacer(&world, &steady("notti")));
    let events = [(); 3].map(|()| api.spawn(&mut world, &pacer, &event()));
    world.run();
    assert_eq!(events.map(|event| event.end()), [20_000, 20_502, 21_005].map(|at| (at, Ok(200))));
}

#[test]
fn chatwoot_makes_three_attempts() {
    assert_eq!(waits("chatwoot", &get(), repeat_n(status(429), 9)), (vec![1, 2], 429));
    assert_eq!(waits("chatwoot", &get(), [refusal("900")]), (vec![900], 200));
}

#[test]
fn smsbat_doubles_from_a_second() {
    assert_eq!(waits("smsbat", &sms(), repeat_n(status(429), 9)), (vec![1, 2, 4, 8, 16], 429));
}

#[test]
fn joinotify_retries_three_times() {
    let script = [refusal("12"), status(429), status(429), status(429)];
    assert_eq!(waits("joinotify", &message("a"), script), (vec![12, 5, 5], 429));
}

#[test]
fn joinotify_pauses_the_key_or_the_whole_account_and_leaves_metas_errors_alone() {
    let body = |json: &str| refusal("12").body(json);
    for (response, seconds, status) in [
        (refusal("12").header("X-RateLimit-Scope", "key"), [12, 12, 0, 0], 200),
        (refusal("12").header("X-RateLimit-Scope", "account"), [12, 12, 12, 0], 200),
        (body(r#"{"error":{"type":"rate_limit","scope":"key"}}"#), [12, 12, 0, 0], 200),
        (body(r#"{"error":{"type":"rate_limit","scope":"account"}}"#), [12, 12, 12, 0], 200),
        (body(r#"{"error":{"type":"meta_error","meta":{}}}"#), [0, 0, 0, 0], 429),
    ] {
        let mut world = Simulation::new();
        let (api, pacer) = (Api::scripted(&world, [response]), pacer(&world, &steady("joinotify")));
        let dashboard = Request::new("POST", "/messages").with_attr("account", "acme").with_attr("session", "ana");
        let callers = [message("a"), message("a"), message("b"), dashboard];
        let callers = callers.map(|request| api.spawn(&mut world, &pacer, &request));
        world.run();
        let ends = callers.map(|caller| caller.end());
        assert_eq!((ends.map(|(at, _)| at / 1000), ends[0].1), (seconds, Ok(status)));
    }
}

#[test]
fn a_bad_profile_names_its_place_and_its_mend() {
    for (setting, mend) in [
        ("retries = 'lots'", r#"or "forever""#),
        ("backoff = '0s'", "a wait of zero"),
        ("backoff = 'soon'", "is not a period"),
        ("max_wait = '9year'", "the most is 366day"),
        ("min_wait = '1h'", "it exceeds max_wait, 5min"),
        ("factor = 0", "from 1 to 1000"),
        ("over_max = 'clmap'", "clamp"),
        ("scope_from = ['query:scope']", "write header:NAME or body:NAME"),
        ("except = { type = 'x' }", "write header:NAME or body:NAME"),
        ("retrys = 3", "retries"),
    ] {
        let toml = format!("[retry]\n{setting}\n[[rule]]\nname = 'r'\nkey = []\nalgorithm = 'gcra'\nlimit = '1/s'");
        let error = toml.parse::<Policy>().unwrap_err().to_string();
        assert!(error.starts_with("policy:2:") && error.contains(mend), "{error}");
    }
}

#[test]
fn the_limits_page_tells_clients_what_to_do() {
    let events = "**Under events.** Wait for any `Retry-After`, but at least 1s and at most 5min. Without one, wait \
                  1min. Send the same request until it passes.";
    assert!(preset("notti").limits_page().contains(events));
    assert!(preset("joinotify").limits_page().contains("whose body has `error.type` set to `meta_error`"));
}
