//! What a gate skips on the default store changes no answer.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{ConnectInfo, Request};
use axum::response::Response;
use catraca::{Attributes, Gate, ManualClock, MemoryStore, ShardedStore, StoreConfig, Subject};
use tower::{Layer, ServiceExt, service_fn, util::BoxCloneService};

use crate::support::{Rig, START, from, header, ip, policy};

const HEADERS: [&str; 6] = [
    "",
    "[response]\nrate_limit_headers = 'x-ratelimit'",
    "[response.headers]\nx-ratelimit-remaining = '${remaining}'\nx-ratelimit-limit = '${limit}'",
    "[response.headers]\nx-ratelimit-reset = '${reset}'",
    "[response.headers]\nx-ratelimit-limit = '${period}'",
    "[response]\nrate_limit_headers = 'ietf'",
];

const LIMITS: [&str; 5] = [
    "limit = '5/min'",
    "limit = '5/min'\nadvertise = false",
    "limit = '5/min'\nalgorithm = 'sliding-log'",
    "limit = '5/min'\nalgorithm = 'gcra'\nburst = 3",
    "limit = '864000/day'\nalgorithm = 'gcra'\nburst = 1000000000",
];

/// A handler that sets one of the headers itself on `/own`, behind this many layers.
fn service(gate: &Gate, layers: usize) -> BoxCloneService<Request, Response, Infallible> {
    let handler = service_fn(async |request: Request| {
        let response = Response::builder();
        let is_own = request.uri().path() == "/own";
        Ok(if is_own { response.header("x-ratelimit-limit", "own") } else { response }.body(Body::empty()).unwrap())
    });
    (0..layers).fold(handler.boxed_clone(), |inner, _| gate.layer().unwrap().layer(inner).boxed_clone())
}

#[tokio::test]
async fn a_sole_rule_answers_as_it_does_the_long_way() {
    const PEERS: [&str; 6] = ["203.0.113.7", "::ffff:203.0.113.7", "2001:db8::1", "10.0.0.1", "192.0.2.1", "192.0.2.2"];
    let mut rng = fastrand::Rng::with_seed(1);
    let mut statuses = std::collections::BTreeSet::new();
    for (headers, limit) in HEADERS.into_iter().flat_map(|headers| LIMITS.map(|limit| (headers, limit))) {
        let toml = format!(
            "{headers}\n[client_ip]\ntrusted_proxies = ['10.0.0.1']\n[exempt]\nroutes = ['/health']\nips = ['192.0.2.1']\n\
             [block]\nips = ['192.0.2.2']\n[[rule]]\nname = 'r'\nkey = ['ip']\n{limit}"
        );
        for layers in [1, 2] {
            let clock = ManualClock::at(START);
            let config = StoreConfig::new().clock(&clock);
            let gates = [
                Gate::with_store("test", policy(&toml), ShardedStore::with_config(config.clone())),
                Gate::with_store("test", policy(&toml), MemoryStore::with_config(config)),
            ];
            let services = gates.each_ref().map(|gate| service(gate, layers));
            for step in 0..120 {
                if step == 100 {
                    gates.iter().for_each(|gate| gate.set_limit("r", Subject::Key(&[PEERS[0]]), "900000/day").unwrap());
                }
                clock.advance(Duration::from_millis(rng.u64(..2000)));
                let (path, peer) = (["/", "/", "/own", "/health"][rng.usize(..4)], ip(PEERS[rng.usize(..6)]));
                let cost = [None, None, Some(0), Some(2), Some(9)][rng.usize(..5)];
                let mut answers = Vec::new();
                for service in services.clone() {
                    let request = Request::builder().uri(path).header("x-forwarded-for", PEERS[2]);
                    let mut request = request.extension(ConnectInfo(SocketAddr::new(peer, 4000)));
                    if let Some(cost) = cost {
                        request = request.extension(Attributes::new().with_cost(cost));
                    }
                    let response = service.oneshot(request.body(Body::empty()).unwrap()).await.unwrap();
                    answers.push((response.status().as_u16(), response.headers().clone()));
                }
                assert_eq!(answers[0], answers[1], "step {step} under {layers} of\n{toml}");
                statuses.insert(answers[0].0);
            }
        }
    }
    assert_eq!(Vec::from_iter(statuses), [200, 403, 429]);
}

#[tokio::test]
async fn figures_are_the_headers_that_their_templates_give() {
    for (headers, limit) in HEADERS.into_iter().flat_map(|headers| LIMITS.map(|limit| (headers, limit))) {
        let [layered, asked] =
            [(); 2].map(|()| Rig::of(&format!("{headers}\n[[rule]]\nname = 'r'\nkey = ['ip']\n{limit}")));
        let service = service(&layered.gate, 1);
        for _ in 0..3 {
            let response = service.clone().oneshot(crate::layer::request("/", Body::empty())).await.unwrap();
            let decision = asked.send(crate::support::request("GET /"));
            assert_eq!(response.headers().len(), decision.headers().len());
            for (name, value) in response.headers() {
                assert_eq!(value.to_str().ok(), header(&decision, name.as_str()).as_deref(), "{headers}\n{limit}");
            }
        }
    }
}

#[test]
fn a_decision_keeps_its_own_policy_whatever_its_thread_decided_before() {
    let named = |name: &str| policy(&format!("[[rule]]\nname = '{name}'\nkey = ['ip']\nlimit = '9/min'"));
    let rigs = ["a", "b"].map(|name| Rig::new(named(name)));
    let send = |index: usize| rigs[index].send(from("203.0.113.7"));
    assert_eq!([0, 0, 1, 0].map(|index| send(index).rule().unwrap().to_owned()), ["a", "a", "b", "a"]);
    let before = send(0);
    drop(before.clone());
    rigs[0].gate.reload(named("c")).unwrap();
    let after = send(0);
    drop(rigs);
    assert_eq!([before.rule(), after.rule()], [Some("a"), Some("c")]);
}
