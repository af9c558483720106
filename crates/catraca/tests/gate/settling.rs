//! Charging by outcome, and settling later.

use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use axum::body::Body;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Extension, Router};
use catraca::{Gate, GateDecision, GateReceipt};
use futures_lite::future::{block_on, poll_once};
use http_body_util::BodyExt;

use crate::layer::{send, visit};
use crate::stores::{Site, exhaust, on_every_store};
use crate::support::{CLIENT, Remote, Rig, policy, request};

on_every_store!(
    only_the_listed_statuses_stay_charged,
    parallel_guesses_cannot_slip_past_and_cancelled_ones_stay_charged,
    a_refusal_by_a_later_rule_is_no_failed_login,
    less_is_refunded_once_and_more_becomes_debt,
    a_late_refund_earns_nothing,
    a_handler_settles_what_an_outer_layer_charged,
);

const FAILURES: &str = "[[rule]]\nname = 'r'\nkey = ['ip']\nlimit = '3/min'\ncount_statuses = [401, '5xx']\n";
const TOKENS: &str = "[[rule]]\nname = 'calls'\nkey = ['ip']\nlimit = '9/min'\ncost = 1\n\
                      [[rule]]\nname = 'r'\nkey = ['ip']\nlimit = '100/min'\n";

/// Answers with the status that the path names.
fn statuses() -> Router {
    Router::new().route("/{status}", get(async |Path(status): Path<u16>| StatusCode::from_u16(status).unwrap()))
}

async fn used(gate: &Gate, rule: &str) -> u64 {
    gate.counter(rule, &[CLIENT]).unwrap().usage().await.unwrap().used
}

async fn only_the_listed_statuses_stay_charged(site: Site) {
    for algorithm in ["fixed-window", "sliding-log", "gcra"] {
        let gate = site.gate(&format!("{FAILURES}algorithm = '{algorithm}'"));
        let app = statuses().layer(gate.layer().unwrap()).layer(gate.edge_layer());
        let paths = ["/200", "/401", "/200", "/404", "/503", "/200", "/401", "/200"];
        assert_eq!(visit(&app, &paths).await, "200 401 200 404 503 200 401 429", "{algorithm}");
    }
}

async fn parallel_guesses_cannot_slip_past_and_cancelled_ones_stay_charged(site: Site) {
    let (gate, (entered, mut entries)) = (site.gate(FAILURES), tokio::sync::mpsc::unbounded_channel());
    let hang = async move || {
        entered.send(()).unwrap();
        pending::<()>().await;
    };
    let app = statuses().route("/hang", get(hang)).layer(gate.layer().unwrap());
    let guesses = [(); 3].map(|()| app.clone()).map(|app| tokio::spawn(async move { visit(&app, &["/hang"]).await }));
    for _ in &guesses {
        entries.recv().await;
    }
    assert_eq!(visit(&app, &["/200"]).await, "429");
    for guess in guesses {
        guess.abort();
        assert!(guess.await.is_err());
    }
    assert_eq!(visit(&app, &["/200"]).await, "429");
}

async fn a_refusal_by_a_later_rule_is_no_failed_login(site: Site) {
    let gate = site.gate(&format!("charging = 'in-order'\n{FAILURES}[[rule]]\nname = 's'\nkey = []\nlimit = '1/min'"));
    assert_eq!(visit(&statuses().layer(gate.layer().unwrap()), &["/401"; 3]).await, "401 429 429");
    assert_eq!(used(&gate, "r").await, 1);
}

async fn less_is_refunded_once_and_more_becomes_debt(site: Site) {
    for (algorithm, wait) in [("fixed-window", 60_000), ("sliding-log", 60_000), ("gcra", 30_600)] {
        let toml = format!("{TOKENS}algorithm = '{algorithm}'");
        let gate = site.gate(&toml);
        let (_, receipt) = gate.decide_with_receipt(&request("GET /").with_cost(80)).await;
        gate.reload(policy(&format!("[[rule]]\nname = 'first'\nkey = []\nlimit = '999/s'\n{toml}"))).unwrap();
        receipt.settle("r", 30).unwrap().await.unwrap();
        receipt.clone().settle("r", 0).unwrap().await.unwrap();
        assert_eq!((used(&gate, "r").await, used(&gate, "calls").await), (30, 1), "{algorithm}");
        receipt.refund().await.unwrap();
        assert_eq!((used(&gate, "r").await, used(&gate, "calls").await), (30, 0), "{algorithm}");

        let (_, receipt) = gate.decide_with_receipt(&request("GET /").with_cost(0)).await;
        receipt.settle("r", 120).unwrap().await.unwrap();
        let (passed, refusal) = exhaust(&gate, &request("GET /")).await;
        assert_eq!((passed, refusal.retry_after()), (0, Some(Duration::from_millis(wait))), "{algorithm}");
        gate.counter("calls", &[CLIENT]).unwrap().reset().await.unwrap();
    }
}

async fn a_late_refund_earns_nothing(site: Site) {
    let gate = site.gate(TOKENS);
    let (_, receipt) = gate.decide_with_receipt(&request("GET /").with_cost(80)).await;
    site.at_second(60);
    assert!(gate.decide(&request("GET /").with_cost(100)).await.is_allowed());
    receipt.refund().await.unwrap();
    assert_eq!(used(&gate, "r").await, 100);
}

async fn a_handler_settles_what_an_outer_layer_charged(site: Site) {
    let gate = site.gate(TOKENS);
    gate.expose_decisions();
    let streams = async |Extension(receipt): Extension<GateReceipt>| {
        assert!(receipt.settle("tokens", 1).unwrap_err().to_string().contains(r#"there is no rule "tokens""#));
        Body::from_stream(futures_lite::stream::once_future(async move {
            receipt.settle("r", 42).unwrap().await.map(|()| "end")
        }))
    };
    let app = Router::new().route("/", get(streams)).layer(gate.layer().unwrap()).layer(gate.edge_layer());
    let response = send(&app, "/", Body::empty()).await;
    assert_eq!(used(&gate, "r").await, 1);
    response.into_body().collect().await.unwrap();
    assert_eq!(used(&gate, "r").await, 42);
}

#[tokio::test]
async fn the_handler_reads_the_tightest_decision_only_when_asked_to() {
    let gate = Rig::of(
        "[exempt]\nroutes = ['/free']\n[[rule]]\nname = 'edge'\nkey = ['ip']\nlimit = '5/min'\n\
         [[rule]]\nname = 'all'\nkey = []\nlimit = '9/min'\n[[rule]]\nname = 'trial'\nkey = []\nlimit = '0/s'\nshadow = true",
    )
    .gate;
    let describe = async |decision: Option<Extension<GateDecision>>| {
        format!(
            "{:?}",
            decision.as_ref().map(|decision| (decision.rule(), decision.remaining(), decision.shadow_rule()))
        )
    };
    let app = Router::new().fallback(describe).layer(gate.layer().unwrap()).layer(gate.edge_layer());
    let seen = async |uri| send(&app, uri, Body::empty()).await.into_body().collect().await.unwrap().to_bytes();
    assert_eq!(seen("/").await, "None");
    gate.expose_decisions();
    assert_eq!(seen("/").await, r#"Some((Some("edge"), Some(3), Some("trial")))"#);
    assert_eq!(seen("/free").await, "Some((None, None, None))");
}

#[tokio::test]
async fn a_refund_outlives_a_response_that_is_dropped() {
    let (gate, handled) = (Gate::with_store("test", policy(FAILURES), Remote::up()), Arc::new(AtomicUsize::new(0)));
    let counter = handled.clone();
    let app = Router::new().fallback(async move || _ = counter.fetch_add(1, SeqCst)).layer(gate.layer().unwrap());
    {
        let mut response = pin!(send(&app, "/", Body::empty()));
        while handled.load(SeqCst) == 0 {
            assert!(poll_once(&mut response).await.is_none(), "the response waits for its refund");
        }
    }
    tokio::task::yield_now().await;
    assert_eq!(used(&gate, "r").await, 0);
}

#[test]
fn a_settlement_needs_no_runtime() {
    let gate = Gate::with_store("test", policy(TOKENS), Remote::up());
    block_on(gate.decide_with_receipt(&request("GET /"))).1.settle("r", 7).unwrap();
    catraca_test_redis::wait_until("the debt is made", || block_on(used(&gate, "r")) == 7);
}

#[tokio::test]
async fn during_an_outage_the_local_limit_gets_the_refund() {
    let app = statuses().layer(Gate::with_store("test", policy(FAILURES), Remote::down()).layer().unwrap());
    assert_eq!(visit(&app, &["/200", "/401", "/401", "/200", "/401", "/200"]).await, "200 401 401 200 401 429");
}
