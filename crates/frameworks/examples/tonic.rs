//! Five calls a minute for each address, under tonic, and a client that makes six.

use catraca::Gate;
use tonic::transport::{Endpoint, Server, server::TcpIncoming};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use tonic_types::StatusExt;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let gate = Gate::new(include_str!("limits.toml").parse()?);
    let (_reporter, service) = tonic_health::server::health_reporter();
    let incoming = TcpIncoming::bind("127.0.0.1:0".parse()?)?;
    let endpoint = Endpoint::from_shared(format!("http://{}", incoming.local_addr()?))?;
    tokio::spawn(Server::builder().layer(gate.layer()?).add_service(service).serve_with_incoming(incoming));

    let mut client = HealthClient::new(endpoint.connect().await?);
    for _ in 0..6 {
        match client.check(HealthCheckRequest::default()).await {
            Ok(_) => println!("OK"),
            Err(status) => println!("{:?}: {:?}", status.code(), status.get_details_retry_info()),
        }
    }
    Ok(())
}
