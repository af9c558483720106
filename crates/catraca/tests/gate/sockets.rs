//! Real servers and clients on loopback.

use std::convert::Infallible;
use std::net::SocketAddr;

use catraca::Body;
use http_body_util::BodyExt;
use hyper::{Request, Response};
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use tokio::net::{TcpListener, TcpStream};
use tower::Layer;

use crate::support::Rig;

#[allow(dead_code, unreachable_pub)]
#[path = "../../examples/api.rs"]
mod api;

/// Posts `count` times on one new connection.
async fn post(server: SocketAddr, token: &str, body: &'static str, count: usize) -> Vec<Response<String>> {
    let socket = TokioIo::new(TcpStream::connect(server).await.unwrap());
    let (mut client, connection) = hyper::client::conn::http1::handshake(socket).await.unwrap();
    tokio::spawn(connection);
    let mut responses = Vec::new();
    for _ in 0..count {
        let request =
            Request::post("/messages").header("host", "localhost").header("authorization", format!("Bearer {token}"));
        client.ready().await.unwrap();
        let (head, body) = client.send_request(request.body(Body::from(body)).unwrap()).await.unwrap().into_parts();
        responses.push(Response::from_parts(
            head,
            String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap(),
        ));
    }
    responses
}

/// How many messages are sent when a client for each token tries `count` at the same time.
async fn sent_together(server: SocketAddr, tokens: &[&'static str], count: usize) -> usize {
    let clients: tokio::task::JoinSet<_> = tokens.iter().map(|token| post(server, token, "", count)).collect();
    clients.join_all().await.iter().flatten().filter(|response| response.status() == 201).count()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_example_api_stops_a_key_and_then_the_account_but_not_the_dashboard() {
    let app = api::app(&Rig::preset("joinotify").gate).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let server = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).into_future());
    let next = async |token| {
        let response = post(server, token, "", 1).await.remove(0);
        let header = |name| response.headers()[name].to_str().unwrap();
        format!("{} {} {}", response.status().as_str(), header("x-ratelimit-scope"), header("x-ratelimit-remaining"))
    };

    assert_eq!(next("key-1").await, "201 key 499");
    assert_eq!(sent_together(server, &["key-1"; 4], 150).await, 499);
    assert_eq!(next("key-1").await, "429 key 0");
    assert_eq!(sent_together(server, &["key-2", "key-3", "key-4"], 400).await, 1000);
    assert_eq!(next("key-4").await, "429 account 0");
    assert_eq!(next("dashboard").await, "201 session 499");
    assert_eq!(post(server, "key-5", "", 1).await[0].status(), 401);
}

#[tokio::test]
async fn plain_hyper_is_limited_across_connections() {
    let layer = Rig::rule("when = ['body:to']\nkey = ['ip']\nlimit = '3/min'").gate.layer().unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let server = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((socket, peer)) = listener.accept().await {
            let echo = tower::service_fn(async |request: Request<Body>| {
                Ok::<_, Infallible>(Response::new(request.into_body()))
            });
            let service = TowerToHyperService::new(layer.with_peer(peer).layer(echo));
            tokio::spawn(hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(socket), service));
        }
    });

    let body = r#"{"to": "ana"}"#;
    assert!(post(server, "", body, 2).await.iter().all(|response| response.body() == body));
    let later = post(server, "", body, 2).await;
    assert_eq!([later[0].status(), later[1].status()], [200, 429]);
    assert_eq!(later[1].headers()["retry-after"], "60");
}
