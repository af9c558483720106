//! What only gRPC has.

use std::time::Duration;

use tonic::Code;
use tonic_types::StatusExt;

use crate::client::{grpc, grpc_request};
use crate::servers::{Framework, Server, gate};
use crate::suite::rule;

#[tokio::test]
async fn a_refusal_is_status_8_with_the_exact_delay_whatever_the_policy_says_for_http() {
    let toml = format!("response.status = 503\n{}cost = 'header:cost'", rule("r", "ip", "1/min"));
    let server = Server::start(Framework::Tonic, &toml).await;
    let mut client = grpc(server.address).await;
    client.check(grpc_request(&[("cost", "1")])).await.unwrap();
    server.clock.advance(Duration::from_micros(500_250));
    for (cost, delay, pushback) in [("1", Some(Duration::from_micros(59_499_750)), "59500"), ("2", None, "-1")] {
        let refusal = client.check(grpc_request(&[("cost", cost)])).await.unwrap_err();
        assert_eq!(refusal.code(), Code::ResourceExhausted);
        assert_eq!(refusal.get_details_retry_info().and_then(|info| info.retry_delay), delay);
        assert_eq!(refusal.metadata().get("grpc-retry-pushback-ms").unwrap(), pushback);
    }
}

#[tokio::test]
async fn a_stream_is_counted_by_the_status_in_its_trailers() {
    let server = Server::start(Framework::Tonic, &(rule("r", "ip", "2/min") + "count_statuses = [401]")).await;
    let mut client = grpc(server.address).await;
    for (status, ends_well) in [("200", true), ("401", false), ("404", false), ("200", true), ("401", false)] {
        let mut stream = client.watch(grpc_request(&[("status", status)])).await.unwrap().into_inner();
        let mut last = stream.message().await;
        while let Ok(Some(_)) = last {
            last = stream.message().await;
        }
        assert_eq!(last.is_ok(), ends_well);
    }
    assert_eq!(client.watch(grpc_request(&[])).await.unwrap_err().code(), Code::ResourceExhausted);
}

#[cfg(unix)]
#[tokio::test]
async fn a_proxy_on_a_unix_socket_names_the_client() {
    use tokio::net::UnixListener;
    use tonic::transport::{self, Endpoint};

    let directory = tempfile::TempDir::new().unwrap();
    let path = directory.path().join("socket");
    let incoming = futures_lite::stream::unfold(UnixListener::bind(&path).unwrap(), async |listener| {
        Some((listener.accept().await.map(|(socket, _)| socket), listener))
    });
    let (gate, _clock) = gate(&format!("client_ip.trusted_proxies = ['unix']\n{}", rule("r", "ip", "1/min")));
    let (_reporter, health) = tonic_health::server::health_reporter();
    let mut server = transport::Server::builder().layer(gate.layer().unwrap());
    tokio::spawn(server.add_service(health).serve_with_incoming(incoming));

    let endpoint = Endpoint::from_shared(format!("unix://{}", path.display())).unwrap();
    let mut client = tonic_health::pb::health_client::HealthClient::new(endpoint.connect().await.unwrap());
    for (address, passes) in [("192.0.2.1", true), ("192.0.2.2", true), ("192.0.2.1", false)] {
        assert_eq!(client.check(grpc_request(&[("x-forwarded-for", address)])).await.is_ok(), passes);
    }
}
