//! Five requests a minute for each address, under axum. Edit `limits.toml` while it runs.

use std::net::SocketAddr;

use axum::{Router, routing::get};
use catraca::{Gate, Policy};

const LIMITS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/limits.toml");

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let gate = Gate::new(Policy::from_file(LIMITS)?);
    gate.watch_file(LIMITS)?;
    let app = Router::new().route("/", get(async || "hello\n")).layer(gate.layer()?);

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    println!("curl -i http://{}/", listener.local_addr()?);
    Ok(axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?)
}
