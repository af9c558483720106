//! The time that a tower layer adds to a request: one GCRA rule by address, around a service that does nothing.

use std::convert::Infallible;
use std::fmt::Debug;
use std::future::{Ready, ready};
use std::hint::black_box;
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use axum::body::Body;
use axum::extract::ConnectInfo;
use axum::http::{Request, Response};
use axum::{Router, routing::Route, routing::get};
use catraca::Gate;
use tower::{Layer, Service};
use tower_governor::{GovernorLayer, governor::GovernorConfigBuilder};

use super::keys::BenchKey;
use crate::{Cell, Peer, Row, Side, interleaved, side};

const BURST: u32 = 1_000_000_000;

/// Where the layer goes.
#[derive(Clone, Copy)]
enum Place {
    AroundService,
    /// On each route, as `Router::layer` puts it.
    InRouter,
}

pub(super) fn rows() -> Vec<Row> {
    let row = |id, work, place, headers: bool, target| {
        let cell = |clients: usize| {
            Cell::figures(format!("{clients} addresses"), "ns", move || added(place, headers, clients))
        };
        Row { id, work, peers: vec![Peer::new("tower_governor", target)], cells: vec![cell(1), cell(10_000)] }
    };
    vec![
        row("tower-plain", "Tower layer, time added", Place::AroundService, false, 1.0),
        row("tower-headers", "Tower layer with headers, time added", Place::AroundService, true, 2.0),
        row("router-plain", "Under `Router::layer`, time added", Place::InRouter, false, 0.0),
        row("router-headers", "Under `Router::layer` with headers, time added", Place::InRouter, true, 0.0),
    ]
}

/// What our layer and the peer's each add to the bare service.
fn added(place: Place, headers: bool, clients: usize) -> Vec<f64> {
    // The peer sends a limit and what remains, so we send those two.
    let sent = "[response.headers]\nx-ratelimit-limit = '${limit}'\nx-ratelimit-remaining = '${remaining}'";
    let rule = format!("[[rule]]\nname = 'r'\nalgorithm = 'gcra'\nkey = ['ip']\nlimit = '864000/day'\nburst = {BURST}");
    let policy = format!("{}\n{rule}", if headers { sent } else { "" });
    let ours = Gate::new(policy.parse().expect("a valid policy")).layer().expect("no operations");

    let mut config = GovernorConfigBuilder::default();
    config.per_millisecond(100).burst_size(BURST);
    let sent = if headers { 2 } else { 0 };
    let theirs = if headers {
        behind(GovernorLayer::new(config.use_headers().finish().expect("a quota")), place, clients, sent)
    } else {
        behind(GovernorLayer::new(config.finish().expect("a quota")), place, clients, sent)
    };
    let bare = match place {
        Place::AroundService => calling(Bare, clients, 0),
        Place::InRouter => calling(router().with_state(()), clients, 1),
    };
    let times = interleaved(&mut [behind(ours, place, clients, sent), theirs, bare]);
    vec![times[0] - times[2], times[1] - times[2]]
}

#[derive(Clone, Copy)]
struct Bare;

impl Service<Request<Body>> for Bare {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = Ready<Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Request<Body>) -> Self::Future {
        ready(Ok(Response::new(Body::empty())))
    }
}

/// Its responses have one header, their length.
fn router() -> Router {
    Router::new().route("/", get(async || ()))
}

fn behind<L>(layer: L, place: Place, clients: usize, headers: usize) -> Side
where
    L: Layer<Bare, Service: Service<Request<Body>, Response = Response<Body>, Error: Debug> + 'static>,
    L: Layer<
            Route,
            Service: Service<Request<Body>, Response = Response<Body>, Error = Infallible, Future: Send>
                         + Clone
                         + Send
                         + Sync
                         + 'static,
        >,
    L: Clone + Send + Sync + 'static,
{
    match place {
        Place::AroundService => calling(layer.layer(Bare), clients, headers),
        // `with_state` builds the routes once, as `axum::serve` does.
        Place::InRouter => calling(router().layer(layer).with_state(()), clients, headers + 1),
    }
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
