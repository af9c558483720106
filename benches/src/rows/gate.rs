//! Policies through `Gate`, with no framework.

use std::collections::HashMap;
use std::hint::black_box;
use std::net::IpAddr;

use catraca::{Gate, Policy, Request};
use limitador::limit::{Context, Limit};

use super::keys::BenchKey;
use crate::{Cell, Operation, Peer, Row, Side, side};

const CLIENTS: usize = 1000;

/// (method, target, operation). Most requests meet few rules, as in real traffic.
type Route = (&'static str, &'static str, Option<&'static str>);

const CHATWOOT: &[Route] = &[
    ("GET", "/app/accounts/7/dashboard", None),
    ("GET", "/api/v1/accounts/7/conversations/31/messages", None),
    ("GET", "/api/v1/profile", None),
    ("POST", "/api/v1/accounts/7/conversations/31/messages", None),
    ("GET", "/api/v1/accounts/7/contacts/search?q=ana", None),
    ("POST", "/api/v1/accounts/8/upload", None),
    ("POST", "/api/v1/widget/conversations", None),
    ("GET", "/widget?website_token=w", None),
    ("GET", "/api/v2/accounts/7/reports.json", None),
    ("POST", "/auth/sign_in?email=ana@example.com", None),
];
const JOINOTIFY: &[Route] = &[("POST", "/messages", None), ("POST", "/v1/55/media", None), ("GET", "/templates", None)];
const SMSBAT: &[Route] = &[("POST", "/bat/messagelist", None), ("GET", "/bat/message/9", None)];
const NOTTI: &[Route] = &[
    ("POST", "/v1/apps/a1/in-app-messages/eligible", None),
    ("POST", "/login", Some("login")),
    ("GET", "/v1/apps", None),
];

pub(super) fn rows() -> Vec<Row> {
    let chatwoot = Cell::timed("10 routes, 1000 addresses", || vec![side(preset("chatwoot", CHATWOOT)), limitador()]);
    let rules = Cell::timed("2 rules match", || vec![side(many_rules(1000)), side(many_rules(10))]);
    let mut alone: Vec<Cell> = [("chatwoot", CHATWOOT), ("joinotify", JOINOTIFY), ("smsbat", SMSBAT), ("notti", NOTTI)]
        .map(|(name, routes)| Cell::alone(format!("{name} preset"), 1, move || preset(name, routes)))
        .into();
    alone.push(Cell::alone("10000 rules, of which 2 match", 1, || many_rules(10_000)));
    alone
        .extend([100, 10_000, 1_000_000].map(|bytes| {
            Cell::alone(format!("a field of a JSON body of {bytes} bytes"), 1, move || body_field(bytes))
        }));
    alone.extend(
        [10, 1000, 10_000].map(|rules| Cell::alone(format!("loading {rules} rules"), 1, move || loading(rules))),
    );
    vec![
        Row {
            id: "chatwoot",
            work: "The chatwoot preset through Gate",
            peers: vec![Peer::new("limitador, one rule", 20.0)],
            cells: vec![chatwoot],
        },
        Row {
            id: "rules",
            work: "A policy of 1,000 rules",
            peers: vec![Peer::new("ours with 10", 0.667)],
            cells: vec![rules],
        },
        Row { id: "gate", work: "Gate", peers: Vec::new(), cells: alone },
    ]
}

fn decide(gate: &Gate, request: &Request<'_>) {
    let decision = black_box(gate.decide_now(request)).expect("the store is in this process");
    assert!(decision.is_allowed() && !decision.is_degraded());
}

/// A preset with its counts raised, so that every request passes.
fn preset(name: &str, routes: &'static [Route]) -> Operation {
    let raised = Policy::preset(name).expect("a preset").edit(|spec| {
        for limit in spec.rules.iter_mut().filter_map(|rule| rule.limit.as_mut()) {
            if let Some((_, period)) = limit.split_once('/') {
                *limit = format!("100000000/{period}");
            }
        }
    });
    let gate = Gate::new(raised.expect("a valid policy"));
    let clients: Vec<(IpAddr, String)> = (0..CLIENTS).map(|index| (IpAddr::nth(index), String::nth(index))).collect();
    let authenticated = name != "chatwoot";
    Box::new(move |rng| {
        let ((method, target, operation), (peer, id)) =
            (routes[rng.usize(..routes.len())], &clients[rng.usize(..CLIENTS)]);
        let mut request = Request::new(method, target).with_peer(*peer);
        if authenticated {
            request = request.with_attr("account", &id[..8]).with_attr("api_key", id).with_attr("device", id);
        }
        if let Some(operation) = operation {
            request = request.with_operation(operation);
        }
        decide(&gate, &request);
    })
}

/// One rule by address. Its context is built per request, as its callers must.
fn limitador() -> Side {
    let limiter = limitador::RateLimiter::new(100_000);
    let (condition, variable) = ("method == 'GET'".try_into().expect("CEL"), "address".try_into().expect("CEL"));
    limiter.add_limit(Limit::new("api", 1_000_000_000, 3600, vec![condition], vec![variable]));
    let (namespace, addresses) =
        ("api".into(), (0..CLIENTS).map(|index| IpAddr::nth(index).to_string()).collect::<Vec<_>>());
    side(move |rng| {
        let values =
            [("method".to_owned(), "GET".to_owned()), ("address".to_owned(), addresses[rng.usize(..CLIENTS)].clone())];
        let checked = limiter.check_rate_limited_and_update(&namespace, &Context::from(HashMap::from(values)), 1);
        assert!(!black_box(checked).expect("an answer").limited);
    })
}

fn policy_text(rules: usize) -> String {
    let rule = |name: &str, routes: &str| {
        format!("[[rule]]\nname = '{name}'\n{routes}\nkey = ['ip']\nlimit = '1000000000/day'\n")
    };
    let routed =
        (1..rules).map(|index| rule(&format!("r{index}"), &format!("routes = ['POST /api/things{index}/{{id}}']")));
    format!("algorithm = 'fixed-window'\n{}{}", rule("global", ""), routed.collect::<String>())
}

/// Requests go to the same nine routes whatever the size of the policy, so that the counters are the same too.
fn many_rules(rules: usize) -> Operation {
    let gate = Gate::new(policy_text(rules).parse().expect("a valid policy"));
    let paths: Vec<String> = (1..10).map(|index| format!("/api/things{}/42", index * rules / 10)).collect();
    Box::new(move |rng| {
        decide(&gate, &Request::new("POST", &paths[rng.usize(..9)]).with_peer(IpAddr::nth(rng.usize(..CLIENTS))))
    })
}

fn loading(rules: usize) -> Operation {
    let text = policy_text(rules);
    Box::new(move |_| assert_eq!(text.parse::<Policy>().expect("a valid policy").rules().len(), rules))
}

fn body_field(bytes: usize) -> Operation {
    let policy = "[[rule]]\nname = 'r'\nalgorithm = 'fixed-window'\nkey = ['body:email']\nlimit = '1000000000/day'";
    let gate = Gate::new(policy.parse().expect("a valid policy"));
    let body =
        format!(r#"{{"items": [{}0], "email": "ana@example.com"}}"#, r#"{"to": "+15550100"},"#.repeat(bytes / 20 - 2));
    Box::new(move |_| {
        let request =
            Request::new("POST", "/").with_peer(IpAddr::nth(0)).with_header("content-type", "application/json");
        decide(&gate, &request.with_body(&body));
    })
}
