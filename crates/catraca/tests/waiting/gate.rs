use catraca::{BookError, Gate, ManualClock, Policy, Request, ScheduleError, Subject};
use futures_lite::future::block_on;

use crate::schedule::plan;
use crate::simulation::{Down, Simulation, on_every_store};

on_every_store!(notti_paces_android_deliveries_by_app_and_plan);

const RULE: &str = "[[rule]]\nalgorithm = 'fixed-window'\nkey = ['attr:app']\nlimit = '2/s'\n";

fn delivery<'a>(app: &'a str, plan: &'a str) -> Request<'a> {
    Request::job("android-delivery").with_attr("app", app).with_attr("plan", plan)
}

fn gate(toml: &str) -> Gate {
    Gate::with_store("test", toml.parse().unwrap(), Simulation::new().store())
}

fn job() -> Request<'static> {
    Request::job("mail").with_attr("app", "a")
}

fn notti_paces_android_deliveries_by_app_and_plan(world: Simulation) {
    let [here, there] = [(); 2].map(|()| Gate::with_store("test", Policy::preset("notti").unwrap(), world.store()));
    let runs = block_on(here.schedule(&delivery("shop", "start"), 1050)).unwrap();
    assert_eq!(plan(&runs), [(0, 250), (60_000, 250), (120_000, 250), (180_000, 250), (240_000, 50)]);
    let later = block_on(there.schedule(&delivery("shop", "start"), 201)).unwrap();
    assert_eq!(plan(&later), [(240_000, 200), (300_000, 1)]);
    assert_eq!(block_on(there.reserve(&delivery("shop", "start"), 250)).unwrap().delay.as_secs(), 360);

    for (name, count) in [("free", 100), ("pro", 500), ("business", 1000), ("unheard of", 100)] {
        let runs = block_on(here.schedule(&delivery(name, name), count + 1)).unwrap();
        assert_eq!(plan(&runs), [(0, count), (60_000, 1)]);
    }
}

#[test]
fn an_outage_does_not_release_a_backlog() {
    let gate = Gate::with_store("test", Policy::preset("notti").unwrap(), Down(ManualClock::new().into()));
    let runs = block_on(gate.schedule(&delivery("shop", "free"), 150)).unwrap();
    assert_eq!(plan(&runs), [(0, 100), (60_000, 50)]);
    assert!(runs.iter().all(|run| run.degraded));
}

#[test]
fn a_rule_may_allow_or_deny_bookings_in_an_outage() {
    let book = |mode: &str| {
        let policy = format!("{RULE}name = 'r'\noperations = ['mail']\nfailure_mode = '{mode}'").parse().unwrap();
        block_on(Gate::with_store("test", policy, Down(ManualClock::new().into())).schedule(&job(), 5))
    };
    assert_eq!(plan(&book("allow").unwrap()), [(0, 5)]);
    assert!(matches!(book("deny"), Err(ScheduleError::Book(BookError::Unavailable))));
}

#[test]
fn only_the_operations_own_enforcing_rule_books() {
    let gate = gate(&format!(
        "{RULE}name = 'global'\n{RULE}name = 'trial'\noperations = ['mail']\nshadow = true\n\
         {RULE}name = 'mail'\noperations = ['mail']\nunless = ['attr:urgent']"
    ));
    gate.set_limit("mail", Subject::Account("big"), "4/s").unwrap();
    assert_eq!(plan(&block_on(gate.schedule(&job().with_attr("account", "big"), 5)).unwrap()), [(0, 4), (1000, 1)]);
    assert_eq!(plan(&block_on(gate.schedule(&job().with_attr("urgent", "yes"), 5)).unwrap()), [(0, 5)]);
}

#[test]
fn work_that_comes_to_no_single_limit_is_an_error() {
    let gate = gate(&format!(
        "{RULE}name = 'a'\noperations = ['mail', 'sms']\n{RULE}name = 'b'\noperations = ['sms']\n\
         {RULE}name = 'c'\noperations = ['fax']\ncost = 2"
    ));
    gate.on_refusal(|refusal| panic!("a mistake in a job is no refusal: {refusal:?}"));
    for (job, cause) in [
        (job().with_operation("mial"), r#"no rule lists the operation "mial""#),
        (job().with_operation("sms"), r#"a booking takes one limit, and "a" and "b" apply"#),
        (job().with_operation("fax"), r#"rule "c" gives it a cost of 2"#),
        (Request::job("mail"), "it lacks a value of its rule's key"),
        (Request::new("GET", "/"), "the work has no operation"),
    ] {
        let error = block_on(gate.schedule(&job, 1)).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(plan(&block_on(gate.schedule(&job(), 2)).unwrap()), [(0, 2)]);
}
