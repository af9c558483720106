//! The same application in each framework: the edge layer, authentication, the inner layer and one handler.
//!
//! Authentication reads the user from a header, and turns `mallory` away. The handler answers with the status that a
//! header names, settles rule `r` if another asks it to, and echoes what it was given.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::Pin;

use axum::http::{HeaderMap, Request, Response, StatusCode};
use axum::middleware::map_request;
// A glob, to show that no name of ours hides a crate such as `tower`.
use catraca::*;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use tokio::net::TcpListener;
use tonic::{Code, Status, service::InterceptorLayer};
use tonic_health::pb::health_server::{Health, HealthServer};
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};
use tower::ServiceBuilder;

/// The path of the gRPC method, which the others serve too.
pub(crate) const PATH: &str = "/grpc.health.v1.Health/Check";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Framework {
    Axum,
    Hyper,
    Tonic,
    Actix,
}

pub(crate) struct Server {
    pub(crate) framework: Framework,
    pub(crate) address: SocketAddr,
    pub(crate) gate: Gate,
    pub(crate) clock: ManualClock,
    actix: Option<actix_web::dev::ServerHandle>,
}

pub(crate) fn gate(toml: &str) -> (Gate, ManualClock) {
    let clock = ManualClock::at(0);
    let store = ShardedStore::with_config(StoreConfig::new().clock(&clock));
    (Gate::with_store("test", toml.parse().unwrap(), store), clock)
}

impl Server {
    /// The inner layer tags the operation `tagged`, if the policy has it.
    pub(crate) async fn start(framework: Framework, toml: &str) -> Self {
        let (gate, clock) = gate(toml);
        let (edge, inner) = (gate.edge_layer(), gate.operation("tagged").or_else(|_| gate.layer()).unwrap());
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut server = Self { framework, address: listener.local_addr().unwrap(), gate, clock, actix: None };
        match framework {
            Framework::Axum => serve_axum(listener, edge, inner),
            Framework::Hyper => serve_hyper(listener, edge, inner),
            Framework::Tonic => serve_tonic(listener, edge, inner),
            Framework::Actix => server.actix = Some(serve_actix(listener, edge, inner)),
        }
        server
    }
}

// The others end with the test's runtime.
impl Drop for Server {
    fn drop(&mut self) {
        drop(self.actix.take().map(|server| server.stop(false)));
    }
}

fn attributes(user: Option<&str>) -> Option<Attributes> {
    (user != Some("mallory")).then(|| Attributes::new().with("user", user.unwrap_or_default()))
}

/// The status to answer with, and what the decision says is left.
fn handle<'a>(
    header: impl Fn(&str) -> Option<&'a str>,
    decision: Option<&GateDecision>,
    receipt: Option<&GateReceipt>,
) -> (u16, String) {
    if let Some(cost) = header("settle") {
        receipt.unwrap().settle("r", cost.parse().unwrap()).unwrap();
    }
    let seen = format!("{:?}", decision.and_then(GateDecision::remaining));
    (header("status").map_or(200, |status| status.parse().unwrap()), seen)
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

async fn authenticate(mut request: Request<Body>) -> Result<Request<Body>, StatusCode> {
    let attributes = attributes(header(request.headers(), "user")).ok_or(StatusCode::UNAUTHORIZED)?;
    request.extensions_mut().insert(attributes);
    Ok(request)
}

async fn respond(request: Request<Body>) -> Result<Response<Body>, Infallible> {
    let (head, body) = request.into_parts();
    let (status, seen) = handle(|name| header(&head.headers, name), head.extensions.get(), head.extensions.get());
    Ok(Response::builder().status(status).header("seen", seen).body(body).unwrap())
}

fn serve_axum(listener: TcpListener, edge: GateLayer, inner: GateLayer) {
    let nested = axum::Router::new().route("/Check", axum::routing::any(respond)).layer(inner);
    let app = axum::Router::new().nest("/grpc.health.v1.Health", nested).layer(map_request(authenticate)).layer(edge);
    tokio::spawn(axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).into_future());
}

fn serve_hyper(listener: TcpListener, edge: GateLayer, inner: GateLayer) {
    tokio::spawn(async move {
        while let Ok((socket, peer)) = listener.accept().await {
            let service = ServiceBuilder::new()
                .layer(edge.with_peer(peer))
                .layer(map_request(authenticate))
                .layer(inner.with_peer(peer))
                .service_fn(respond);
            let builder = hyper::server::conn::http1::Builder::new();
            tokio::spawn(builder.serve_connection(TokioIo::new(socket), TowerToHyperService::new(service)));
        }
    });
}

struct Grpc;

#[tonic::async_trait]
impl Health for Grpc {
    type WatchStream = Pin<Box<dyn futures_lite::Stream<Item = Result<HealthCheckResponse, Status>> + Send>>;

    async fn check(
        &self,
        request: tonic::Request<HealthCheckRequest>,
    ) -> Result<tonic::Response<HealthCheckResponse>, Status> {
        let (metadata, extensions) = (request.metadata(), request.extensions());
        let (status, seen) = handle(|name| metadata.get(name)?.to_str().ok(), extensions.get(), extensions.get());
        let mut response = tonic::Response::new(HealthCheckResponse::default());
        response.metadata_mut().insert("seen", seen.parse().unwrap());
        match status {
            200 => Ok(response),
            status => Err(Status::new(if status == 401 { Code::Unauthenticated } else { Code::NotFound }, "")),
        }
    }

    /// One message, and then the outcome, which so comes in the trailers.
    async fn watch(
        &self,
        request: tonic::Request<HealthCheckRequest>,
    ) -> Result<tonic::Response<Self::WatchStream>, Status> {
        let messages = [Ok(HealthCheckResponse::default()), self.check(request).await.map(tonic::Response::into_inner)];
        Ok(tonic::Response::new(Box::pin(futures_lite::stream::iter(messages))))
    }
}

fn serve_tonic(listener: TcpListener, edge: GateLayer, inner: GateLayer) {
    let authenticate = InterceptorLayer::new(|mut request: tonic::Request<()>| {
        let attributes = attributes(request.metadata().get("user").and_then(|user| user.to_str().ok()));
        request.extensions_mut().insert(attributes.ok_or_else(|| Status::unauthenticated(""))?);
        Ok(request)
    });
    let mut server = tonic::transport::Server::builder().layer(edge).layer(authenticate).layer(inner);
    let incoming = tonic::transport::server::TcpIncoming::from(listener).with_nodelay(Some(true));
    tokio::spawn(server.add_service(HealthServer::new(Grpc)).serve_with_incoming(incoming));
}

fn serve_actix(listener: TcpListener, edge: GateLayer, inner: GateLayer) -> actix_web::dev::ServerHandle {
    use actix_web::dev::ServiceRequest;
    use actix_web::middleware::{Next, from_fn};
    use actix_web::{App, HttpMessage, HttpRequest, HttpResponse, HttpServer, error::InternalError, web};

    let authenticate = async |request: ServiceRequest, next: Next<_>| {
        let attributes = attributes(request.headers().get("user").and_then(|user| user.to_str().ok()));
        // This kind of error gives its response only once.
        let refusal = || InternalError::from_response("", HttpResponse::Unauthorized().finish());
        request.extensions_mut().insert(attributes.ok_or_else(refusal)?);
        next.call(request).await
    };
    let respond = async |request: HttpRequest, body: web::Bytes| {
        let extensions = request.extensions();
        let (status, seen) =
            handle(|name| request.headers().get(name)?.to_str().ok(), extensions.get(), extensions.get());
        HttpResponse::build(status.try_into().unwrap()).insert_header(("seen", seen)).body(body)
    };
    let app = move || {
        let scope =
            web::scope("/grpc.health.v1.Health").service(web::resource("/Check").to(respond).wrap(inner.clone()));
        App::new().service(scope).wrap(from_fn(authenticate)).wrap(edge.clone())
    };
    let server = HttpServer::new(app).workers(2).disable_signals().listen(listener.into_std().unwrap()).unwrap().run();
    let handle = server.handle();
    tokio::spawn(server);
    handle
}
