//! The time that a tower layer adds to a request: one GCRA rule by address, around a service that does nothing.

use std::convert::Infallible;
use std::fmt::Debug;
use std::hint::black_box;
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use axum::body::Body;
use axum::extract::ConnectInfo;
use axum::http::{Request, Response};
use catraca::Gate;
use tower::{Layer, Service, service_fn};
use tower_governor::{GovernorLayer, governor::GovernorConfigBuilder};

use super::keys::BenchKey;
use crate::{Cell, Peer, Row, Side, interleaved, side};

const BURST: u32 = 1_000_000_000;

pub(super) fn rows() -> Vec<Row> {
    let row = |id, work, headers: bool, target| {
        let cell =
            |clients: usize| Cell::figures(format!("{clients} addresses"), "ns", move || added(headers, clients));
        Row { id, work, peers: vec![Peer::new("tower_governor", target)], cells: vec![cell(1), cell(10_000)] }
    };
    vec![
        row("tower-plain", "Tower layer, time added", false, 1.0),
        row("tower-headers", "Tower layer with headers, time added", true, 2.0),
    ]
}

/// What our layer and the peer's each add to the bare service.
fn added(headers: bool, clients: usize) -> Vec<f64> {
    let bare = service_fn(|_: Request<Body>| std::future::ready(Ok::<_, Infallible>(Response::new(Body::empty()))));
    // The peer sends a limit and what remains, so we send those two.
    let sent = "[response.headers]\nx-ratelimit-limit = '${limit}'\nx-ratelimit-remaining = '${remaining}'";
    let rule = format!("[[rule]]\nname = 'r'\nalgorithm = 'gcra'\nkey = ['ip']\nlimit = '864000/day'\nburst = {BURST}");
    let policy = format!("{}\n{rule}", if headers { sent } else { "" });
    let ours = Gate::new(policy.parse().expect("a valid policy")).layer().expect("no operations").layer(bare);

    let mut config = GovernorConfigBuilder::default();
    config.per_millisecond(100).burst_size(BURST);
    let sent = if headers { 2 } else { 0 };
    let theirs = if headers {
        calling(GovernorLayer::new(config.use_headers().finish().expect("a quota")).layer(bare), clients, sent)
    } else {
        calling(GovernorLayer::new(config.finish().expect("a quota")).layer(bare), clients, sent)
    };
    let times = interleaved(&mut [calling(ours, clients, sent), theirs, calling(bare, clients, 0)]);
    vec![times[0] - times[2], times[1] - times[2]]
}

fn calling(
    mut service: impl Service<Request<Body>, Response = Response<Body>, Error: Debug> + 'static,
    clients: usize,
    headers: usize,
) -> Side {
    side(move |rng| {
        let mut request = Request::new(Body::empty());
        request.extensions_mut().insert(ConnectInfo(SocketAddr::new(IpAddr::nth(rng.usize(..clients)), 40_000)));
        let answer = pin!(service.call(black_box(request))).poll(&mut Context::from_waker(Waker::noop()));
        let Poll::Ready(Ok(response)) = black_box(answer) else { panic!("the service answers at once") };
        assert_eq!((response.status().as_u16(), response.headers().len()), (200, headers));
    })
}
