//! A messaging API behind the joinotify preset: `cargo run --example api [ADDRESS]`.

use std::error::Error;
use std::net::SocketAddr;

use axum::extract::Request;
use axum::http::{StatusCode, header::AUTHORIZATION};
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use axum::{Router, routing::get, routing::post};
use catraca::{Attributes, Gate, Policy, PolicyError};
use tokio::net::TcpListener;

/// The API. Its authentication runs first, and tells the gate who is calling.
pub fn app(gate: &Gate) -> Result<Router, PolicyError> {
    Ok(Router::new()
        .route("/messages", post(async || (StatusCode::CREATED, "sent\n")))
        .route("/v1/{phone_number_id}/messages", post(async || (StatusCode::CREATED, "sent\n")))
        .route("/v1/{phone_number_id}/media", post(async || (StatusCode::CREATED, "stored\n")))
        .route("/templates", get(async || "[]\n"))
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

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    tracing_subscriber::fmt().init();
    let gate = Gate::new(Policy::preset("joinotify")?);
    let listener = TcpListener::bind(std::env::args().nth(1).as_deref().unwrap_or("127.0.0.1:3000")).await?;
    let address = listener.local_addr()?;

    println!("Listening on http://{address}. The tokens are key-1 to key-4, and dashboard.");
    println!("Watch the 60 requests of a minute count down, and then a 429:\n");
    println!(
        "  curl -si -H 'Authorization: Bearer key-1' 'http://{address}/templates?n=[1-61]' | grep -E 'HTTP|remaining|retry|error'"
    );

    axum::serve(listener, app(&gate)?.into_make_service_with_connect_info::<SocketAddr>()).await?;
    Ok(())
}
