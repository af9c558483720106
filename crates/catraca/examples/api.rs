//! A messaging API behind the joinotify preset: `cargo run --example api -- --help`.

use std::error::Error;
use std::net::SocketAddr;
use std::path::PathBuf;

use axum::extract::Request;
use axum::http::{HeaderValue, StatusCode, header::AUTHORIZATION};
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Router, routing::get, routing::post};
use catraca::{Attributes, Gate, GateDecision, Policy, PolicyError};
use clap::Parser;
use tokio::net::TcpListener;

/// A messaging API with rate limits
#[derive(Parser)]
struct Options {
    /// Where to listen
    #[arg(default_value = "127.0.0.1:3000")]
    address: String,
    /// Share the limits with other replicas, as in redis://127.0.0.1
    #[arg(long, value_name = "URL")]
    redis: Option<String>,
    /// Use this policy in place of the preset, and reload it when it changes
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
}

/// The API. Its authentication runs first, and tells the gate who is calling.
pub fn app(gate: &Gate) -> Result<Router, PolicyError> {
    gate.expose_decisions();
    Ok(Router::new()
        .route("/messages", post(async || (StatusCode::CREATED, "sent\n")))
        .route("/v1/{phone_number_id}/messages", post(async || (StatusCode::CREATED, "sent\n")))
        .route("/v1/{phone_number_id}/media", post(async || (StatusCode::CREATED, "stored\n")))
        .route("/templates", get(async || "[]\n"))
        .layer(from_fn(mark_degraded))
        .layer(gate.layer()?)
        .layer(from_fn(authenticate))
        .route("/plans", get(async || "[]\n"))
        .route("/health", get(async || "ok\n")))
}

/// Stands in for a look-up in your own database.
async fn authenticate(mut request: Request, next: Next) -> Response {
    let token = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    let account = Attributes::new().with("account", "acme");
    let attributes = match token {
        Some(key @ ("key-1" | "key-2" | "key-3" | "key-4")) => account.with("api_key", key),
        Some("dashboard") => account.with("session", "user-7"),
        _ => return (StatusCode::UNAUTHORIZED, "send Authorization: Bearer key-1\n").into_response(),
    };
    request.extensions_mut().insert(attributes);
    next.run(request).await
}

/// Tells the client when the failure mode let its request through, because Redis did not answer.
async fn mark_degraded(Extension(decision): Extension<GateDecision>, request: Request, next: Next) -> Response {
    let mut response = next.run(request).await;
    if decision.is_degraded() {
        response.headers_mut().insert("x-degraded", HeaderValue::from_static("true"));
    }
    response
}

fn gate(options: &Options) -> Result<Gate, Box<dyn Error>> {
    let policy = options.policy.as_ref().map_or_else(|| Policy::preset("joinotify"), Policy::from_file)?;
    let gate = match &options.redis {
        None => Gate::new(policy),
        #[cfg(feature = "redis")]
        Some(url) => Gate::with_store("api", policy, catraca::RedisStore::new(url)?),
        #[cfg(not(feature = "redis"))]
        Some(_) => return Err("--redis needs a build with `--features redis`".into()),
    };
    if let Some(path) = &options.policy {
        gate.watch_file(path)?;
    }
    Ok(gate)
}

/// Serves until it is stopped.
#[tokio::main]
pub async fn main() -> Result<(), Box<dyn Error>> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let options = Options::parse();
    let gate = gate(&options)?;
    let listener = TcpListener::bind(&options.address).await?;
    let address = listener.local_addr()?;

    println!("Listening on http://{address}. The tokens are key-1 to key-4, and dashboard.");
    println!("Watch the 60 requests of a minute count down, and then a 429:\n");
    println!(
        "  curl -si -H 'Authorization: Bearer key-1' 'http://{address}/templates?n=[1-61]' | grep -E 'HTTP|remaining|retry|error'"
    );

    axum::serve(listener, app(&gate)?.into_make_service_with_connect_info::<SocketAddr>()).await?;
    Ok(())
}
