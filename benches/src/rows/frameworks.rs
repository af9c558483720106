//! The time that the layer adds to a request in each framework: one GCRA rule by address, around a route that does
//! nothing. It takes the feature `frameworks`, because they are slow to build.

use std::convert::Infallible;
use std::hint::black_box;
use std::net::{IpAddr, SocketAddr};

use actix_web::{App, HttpResponse, dev, test, web};
use axum::extract::ConnectInfo;
use axum::http::{HeaderValue, Request, Response};
use axum::{Router, body::Body, routing::any};
use catraca::{Gate, GateLayer};
use futures_lite::future::block_on;
use tonic::{service::Routes, transport::server::TcpConnectInfo};
use tower::{Layer, Service, ServiceExt};

use super::keys::BenchKey;
use crate::{Cell, Row, Side, interleaved, side};

const CLIENTS: usize = 10_000;

/// Serves requests through this layer, or through none.
type Serve = fn(Option<GateLayer>) -> Side;

pub(super) fn rows() -> Vec<Row> {
    let frameworks: [(&str, Serve); 3] = [("axum", axum), ("tonic", tonic), ("actix-web", actix)];
    let cells = frameworks.into_iter().flat_map(|(name, serve)| {
        [("", ""), (", with three headers", "response.rate_limit_headers = 'x-ratelimit'")].map(|(label, setting)| {
            Cell::figures(format!("{name}{label}"), "ns", move || {
                let times = interleaved(&mut [serve(Some(layer(setting))), serve(None)]);
                vec![times[0] - times[1]]
            })
        })
    });
    vec![Row { id: "frameworks", work: "Time added to a request", peers: Vec::new(), cells: cells.collect() }]
}

fn layer(setting: &str) -> GateLayer {
    let rule = "[[rule]]\nname = 'r'\nalgorithm = 'gcra'\nkey = ['ip']\nlimit = '10/s'\nburst = 1000000";
    Gate::new(format!("{setting}\n{rule}").parse().expect("a valid policy")).layer().expect("no operations")
}

fn peer(rng: &mut fastrand::Rng) -> SocketAddr {
    SocketAddr::new(IpAddr::nth(rng.usize(..CLIENTS)), 40_000)
}

fn router() -> Router {
    Router::new().route("/", any(async || ()))
}

fn axum(layer: Option<GateLayer>) -> Side {
    let request = |peer| Request::builder().extension(ConnectInfo(peer)).body(Body::empty());
    // `with_state` builds the routes once, as `axum::serve` does.
    calling(layer.into_iter().fold(router(), Router::layer).with_state(()), request)
}

fn tonic(layer: Option<GateLayer>) -> Side {
    let request = |peer| {
        Request::builder()
            .header(axum::http::header::CONTENT_TYPE, HeaderValue::from_static("application/grpc"))
            .extension(TcpConnectInfo { local_addr: None, remote_addr: Some(peer) })
            .body(tonic::body::Body::empty())
    };
    let routes = Routes::from(router()).prepare();
    match layer {
        Some(layer) => calling(layer.layer(routes), request),
        None => calling(routes, request),
    }
}

fn calling<In, Out>(
    mut service: impl Service<Request<In>, Response = Response<Out>, Error = Infallible> + 'static,
    request: impl Fn(SocketAddr) -> axum::http::Result<Request<In>> + 'static,
) -> Side {
    side(move |rng| {
        let request = black_box(request(peer(rng)).expect("a valid request"));
        let Ok(response) = block_on((&mut service).oneshot(request));
        assert_eq!(response.status(), 200);
    })
}

fn actix(layer: Option<GateLayer>) -> Side {
    let app = App::new().route("/", web::to(HttpResponse::Ok));
    match layer {
        Some(layer) => calling_actix(app.wrap(layer)),
        None => calling_actix(app),
    }
}

fn calling_actix<T, B>(app: App<T>) -> Side
where
    T: dev::ServiceFactory<
            dev::ServiceRequest,
            Config = (),
            Response = dev::ServiceResponse<B>,
            Error = actix_web::Error,
            InitError = (),
        > + 'static,
    B: actix_web::body::MessageBody + 'static,
{
    let service = block_on(test::init_service(app));
    side(move |rng| {
        let request = black_box(test::TestRequest::default().peer_addr(peer(rng)).to_request());
        assert_eq!(block_on(test::call_service(&service, request)).status(), 200);
    })
}
