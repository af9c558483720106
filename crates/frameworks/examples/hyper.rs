//! Five requests a minute for each address, under plain hyper.

use std::convert::Infallible;

use catraca::{Body, Gate};
use hyper::{Request, Response, server::conn::http1};
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use tower::Layer;

async fn hello(_: Request<Body>) -> Result<Response<Body>, Infallible> {
    Ok(Response::new("hello\n".into()))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let layer = Gate::new(include_str!("limits.toml").parse()?).layer()?;

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    println!("curl -i http://{}/", listener.local_addr()?);
    loop {
        let (socket, peer) = listener.accept().await?;
        let service = TowerToHyperService::new(layer.with_peer(peer).layer(tower::service_fn(hello)));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
    }
}
