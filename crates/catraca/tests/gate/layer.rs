//! The tower layer under axum.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{ConnectInfo, Request};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{Next, from_fn, map_request};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use catraca::{Attributes, Gate, GateReceipt};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use tower::{Layer, ServiceBuilder, ServiceExt};

use crate::support::{CLIENT, Remote, Rig, ip, log_of, policy};

const ADDRESS_AND_USER: &str = "[response]\nrate_limit_headers = 'x-ratelimit'\n\
                                [[rule]]\nname = 'address'\nkey = ['ip']\nlimit = '6/min'\n\
                                [[rule]]\nname = 'user'\nkey = ['attr:user']\nlimit = '2/min'\n";

/// The same policy on a store in the process, and on one that has to be waited for.
fn gates(toml: &str) -> [Gate; 2] {
    [Rig::of(toml).gate, Gate::with_store("test", policy(toml), Remote::up())]
}

pub(crate) fn echo() -> Router {
    Router::new().route("/{*path}", any(async |request: Request| Response::new(request.into_body())))
}

/// The user is the query, and a request without one is turned away.
async fn authenticate(mut request: Request, next: Next) -> Response {
    let Some(user) = request.uri().query().map(str::to_owned) else { return StatusCode::UNAUTHORIZED.into_response() };
    request.extensions_mut().insert(Attributes::new().with("user", user));
    next.run(request).await
}

pub(crate) fn request(uri: &str, body: Body) -> Request {
    let peer = ConnectInfo(SocketAddr::new(ip(CLIENT), 4000));
    Request::builder().uri(uri).header("content-type", "application/json").extension(peer).body(body).unwrap()
}

pub(crate) async fn send(app: &Router, uri: &str, body: Body) -> Response {
    app.clone().oneshot(request(uri, body)).await.unwrap()
}

/// The status of each, with what its headers say is left.
pub(crate) async fn visit(app: &Router, uris: &[&str]) -> String {
    let mut seen = Vec::new();
    for uri in uris {
        let response = send(app, uri, Body::empty()).await;
        let left = response
            .headers()
            .get_all("x-ratelimit-remaining")
            .iter()
            .map(|left| format!(":{}", left.to_str().unwrap()));
        seen.push(response.status().as_str().to_owned() + &left.collect::<String>());
    }
    seen.join(" ")
}

fn chunks(parts: Vec<Result<Frame<Bytes>, &'static str>>) -> Body {
    Body::new(StreamBody::new(futures_lite::stream::iter(parts)))
}

#[tokio::test]
async fn routes_and_clones_share_one_budget() {
    for gate in gates("[[rule]]\nname = 'r'\nkey = ['ip']\nlimit = '3/min'") {
        let app =
            Router::new().route("/a", get(async || "")).route("/b", get(async || "")).layer(gate.layer().unwrap());
        assert_eq!(visit(&app, &["/a", "/b", "/none", "/a", "/b"]).await, "200 200 404 429 429");
    }
}

#[tokio::test]
async fn routes_match_the_full_path_under_nest() {
    let gate = Rig::rule("routes = ['/api/v1/a']\nkey = ['ip']\nlimit = '1/min'").gate;
    let app = Router::new().nest("/api", Router::new().nest("/v1", echo().layer(gate.layer().unwrap())));
    assert_eq!(visit(&app, &["/api/v1/a", "/api/v1/b", "/api/v1/a"]).await, "200 200 429");
}

#[tokio::test]
async fn outside_authentication_users_fall_back_to_their_address() {
    let app = echo().layer(from_fn(authenticate)).layer(Rig::of(ADDRESS_AND_USER).gate.layer().unwrap());
    assert_eq!(visit(&app, &["/a?x", "/a?y", "/a?z"]).await, "200:1 200:0 429:0");
}

#[tokio::test]
async fn the_edge_counts_failed_authentication_and_keeps_what_it_charged() {
    for gate in gates(ADDRESS_AND_USER) {
        let app = echo().layer(gate.layer().unwrap()).layer(from_fn(authenticate)).layer(gate.edge_layer());
        let seen = visit(&app, &["/a", "/a?x", "/a?x", "/a?x", "/a", "/a?y", "/a?z"]).await;
        assert_eq!(seen, "401:5 200:1 200:0 429:0 401:1 200:0 429:0");
    }
}

#[tokio::test]
async fn an_inner_refusal_waits_for_an_edge_rule_that_the_request_exhausted() {
    let toml = "[[rule]]\nname = 'address'\nalgorithm = 'gcra'\nkey = ['ip']\nlimit = '1/h'\nburst = 3\n\
                [[rule]]\nname = 'user'\nalgorithm = 'gcra'\nroutes = ['/a']\nkey = ['attr:user']\nlimit = '1/min'\n";
    let refunded = toml.replace("burst = 3", "burst = 1\ncount_statuses = [401]");
    for (toml, last) in [(toml, "3600"), (&refunded, "60")] {
        let gate = Rig::of(toml).gate;
        let app = echo().layer(gate.layer().unwrap()).layer(from_fn(authenticate)).layer(gate.edge_layer());
        for wait in [None, Some("60"), Some(last)] {
            let response = send(&app, "/a?x", Body::empty()).await;
            assert_eq!(response.headers().get("retry-after").map(|wait| wait.to_str().unwrap()), wait);
        }
    }
}

#[tokio::test]
async fn an_inner_refusal_waits_until_an_edge_rule_has_room_for_its_whole_cost() {
    // Two requests, ten seconds apart, spend all 6. The first unit is back after 10 minutes under GCRA.
    for (algorithm, wait) in [("gcra", "1790"), ("fixed-window", "3590"), ("sliding-log", "3600")] {
        let rig = Rig::of(&format!(
            "[[rule]]\nname = 'address'\nalgorithm = '{algorithm}'\nkey = ['ip']\nlimit = '6/h'\ncost = 3\n\
             [[rule]]\nname = 'user'\nkey = ['attr:user']\nlimit = '1/min'\n"
        ));
        let app = echo().layer(rig.gate.layer().unwrap()).layer(from_fn(authenticate)).layer(rig.gate.edge_layer());
        assert_eq!(visit(&app, &["/a?x"]).await, "200");
        rig.at(Duration::from_secs(10));
        assert_eq!(send(&app, "/a?x", Body::empty()).await.headers()["retry-after"], wait);
        rig.at(Duration::from_secs(10 + wait.parse::<u64>().unwrap()));
        assert_eq!(visit(&app, &["/a?x"]).await, "200");
    }
}

#[tokio::test]
async fn one_layer_around_a_whole_service_charges_once_however_it_is_reused() {
    let (rule, ok) =
        ("key = ['ip']\nlimit = '2/min'", async |_: Request| Ok::<_, Infallible>(Response::new(Body::empty())));
    let alone = Rig::rule(rule).gate.layer().unwrap().layer(tower::service_fn(ok));
    let layer = Rig::rule(rule).gate.layer().unwrap();
    let twice = layer.layer(layer.layer(tower::service_fn(ok)));
    // axum applies a handler's layer only when a request comes.
    let layer = Rig::rule(rule).gate.layer().unwrap();
    let lazy = layer.layer(Router::new().route("/", get(async || "").route_layer(layer.clone())));
    for status in [200, 200, 429] {
        assert_eq!(alone.clone().oneshot(request("/", Body::empty())).await.unwrap().status(), status);
        assert_eq!(twice.clone().oneshot(request("/", Body::empty())).await.unwrap().status(), status);
        assert_eq!(lazy.clone().oneshot(request("/", Body::empty())).await.unwrap().status(), status);
    }
}

#[tokio::test]
async fn a_cost_from_authentication_counts_under_a_rule_that_the_edge_took() {
    let cost_five = async |mut request: Request| {
        request.extensions_mut().insert(Attributes::new().with_cost(5));
        request
    };
    let settle = async |request: Request| {
        let (receipt, cost) = (request.extensions().get::<GateReceipt>().unwrap().clone(), request.uri().query());
        if let Some(cost) = cost.map(|cost| cost.parse().unwrap()) {
            receipt.settle("r", cost).unwrap().await.unwrap();
        }
    };
    let toml = "[response]\nrate_limit_headers = 'x-ratelimit'\n[[rule]]\nname = 'r'\nkey = ['ip']\nlimit = '22/day'";
    for gate in gates(toml) {
        gate.expose_decisions();
        let app = Router::new().route("/", get(settle)).layer(gate.layer().unwrap()).layer(gate.layer().unwrap());
        let app = app.layer(map_request(cost_five)).layer(gate.edge_layer());
        let seen = visit(&app, &["/", "/?0", "/?3", "/?7", "/", "/"]).await;
        assert_eq!(seen, "200:17 200:12 200:12 200:9 200:2 429:1");
    }
}

#[tokio::test]
async fn a_peer_from_middleware_goes_before_the_servers() {
    let app =
        echo().layer(Rig::rule("key = ['ip']\nlimit = '9/s'\n[block]\nips = ['192.0.2.9']").gate.layer().unwrap());
    let app = app.layer(axum::Extension(catraca::Peer::from(ip("192.0.2.9"))));
    assert_eq!(visit(&app, &["/a"]).await, "403");
}

#[tokio::test]
async fn a_route_is_left_to_another_rule_only_if_every_reading_leads_there() {
    let toml = "[[rule]]\nname = 'files'\nroutes = ['/files/{*rest}']\noperations = ['copy']\nkey = ['ip']\nlimit = '99/min'\n\
                [[rule]]\nname = 'others'\nexcept_routes_of = ['files']\nkey = ['ip']\nlimit = '0/min'";
    let gate = Rig::of(toml).gate;
    assert!(gate.operation("copy").unwrap_err().to_string().contains("list its routes under [operations]"));
    gate.mark_unused(["copy"]).unwrap();
    let paths = ["/files/a", "/files/a/../b", "/files/../export", "/search/../files/a"];
    assert_eq!(visit(&echo().layer(gate.layer().unwrap()), &paths).await, "200 200 429 429");
}

#[tokio::test]
async fn the_edge_leaves_an_address_rule_that_needs_the_plan() {
    let gate = Rig::rule("key = ['ip']\nlimit = '0/min'\nplans = { pro = '9/min' }").gate;
    assert_eq!(visit(&echo().layer(gate.edge_layer()), &["/a"]).await, "200");
}

#[tokio::test]
async fn stacked_layers_charge_a_rule_once_and_another_gate_charges_its_own() {
    let toml = "[[rule]]\nname = 'r'\nroutes = ['/a']\noperations = ['op']\nkey = ['ip']\nlimit = '3/min'";
    for gate in gates(toml) {
        let other = Rig::of(toml).gate;
        let (tag, layer) = (gate.operation("op").unwrap(), gate.layer().unwrap());
        let app =
            echo().layer(other.edge_layer()).layer(tag).layer(layer.clone()).layer(layer).layer(gate.edge_layer());
        assert_eq!(visit(&app, &["/a", "/b", "/a", "/a"]).await, "200 200 200 429");
        assert_eq!(visit(&echo().layer(other.edge_layer()), &["/a", "/a"]).await, "200 429");
    }
}

#[test]
fn the_layer_waits_until_every_operation_is_accounted_for() {
    let gate = Rig::rule(
        "operations = ['a', 'b', 'c', 'd', 'e']\nkey = ['ip']\nlimit = '1/s'\n[operations]\na = ['/a']\nb = []",
    )
    .gate;
    assert!(gate.layer().unwrap_err().to_string().contains("nothing: c, d, e."));
    assert!(gate.operation("z").unwrap_err().to_string().contains(r#"no rule lists the operation "z""#));
    gate.operation("c").unwrap();
    gate.mark_unused(["d", "e"]).unwrap();
    gate.layer().unwrap();
}

#[test]
fn a_missing_peer_is_loud() {
    let app = echo().layer(Rig::rule("routes = ['/other']\nkey = ['ip']\nlimit = '9/s'").gate.layer().unwrap());
    let status = || {
        let request = Request::get("/a").body(Body::empty()).unwrap();
        futures_lite::future::block_on(app.clone().oneshot(request)).unwrap().status()
    };
    let log = log_of(|| assert_eq!([status(), status()], [500, 500]));
    assert_eq!(log.matches("into_make_service_with_connect_info").count(), 1, "{log}");
}

const BY_BODY: &str = "max_body_bytes = 12\n[[rule]]\nname = 'r'\nroutes = ['/a']\nkey = ['body:k']\nlimit = '1/min'\n";

#[tokio::test]
async fn a_body_that_was_read_reaches_the_handler_unchanged() {
    for gate in gates(BY_BODY) {
        let app = echo().layer(gate.layer().unwrap());
        let trailers = HeaderMap::from_iter([("x-sum".parse().unwrap(), 7.into())]);
        let frames = [Frame::data(r#"{"k":"#.into()), Frame::data(" 1}".into()), Frame::trailers(trailers.clone())];
        let echoed = send(&app, "/a", chunks(frames.map(Ok).into())).await.into_body().collect().await.unwrap();
        assert_eq!(echoed.trailers(), Some(&trailers));
        assert_eq!(echoed.to_bytes(), r#"{"k": 1}"#);
        assert_eq!(send(&app, "/a", r#"{"k": "1"}"#.into()).await.status(), 429);
        assert_eq!(send(&app, "/a", r#"{"k": 2}"#.into()).await.status(), 200);
    }
}

#[tokio::test]
async fn a_large_or_broken_body_is_turned_away_only_where_it_is_needed() {
    let data = || Ok(Frame::data(Bytes::from("12345678")));
    let app = echo().layer(Rig::of(BY_BODY).gate.layer().unwrap());
    assert_eq!(send(&app, "/a", "1234567890123".into()).await.status(), 413);
    assert_eq!(send(&app, "/a", chunks(vec![data(), data(), Err("never read")])).await.status(), 413);
    assert_eq!(send(&app, "/a", chunks(vec![data(), Err("reset")])).await.status(), 400);
    assert_eq!(send(&app, "/b", chunks(vec![Err("never read")])).await.status(), 200);

    let app = echo().layer(Rig::of(&format!("{BY_BODY}shadow = true")).gate.layer().unwrap());
    let echoed = send(&app, "/a", chunks(vec![data(), data(), data()])).await.into_body().collect().await.unwrap();
    assert_eq!(echoed.to_bytes(), "12345678".repeat(3));
    let broken = send(&app, "/a", chunks(vec![data(), Err("reset")])).await;
    assert_eq!(broken.status(), 200);
    assert_eq!(broken.into_body().collect().await.unwrap_err().to_string(), "reset");
}

#[tokio::test]
async fn the_inner_service_is_called_only_when_ready() {
    for gate in gates(ADDRESS_AND_USER) {
        let service = ServiceBuilder::new()
            .layer(gate.layer().unwrap())
            .concurrency_limit(1)
            .service_fn(async |_: Request| Ok::<_, Infallible>(Response::new(String::new())));
        for status in [200, 200, 429, 429] {
            assert_eq!(service.clone().oneshot(request("/", Body::empty())).await.unwrap().status(), status);
        }
    }
}
