//! The example API, with real clients on loopback.

use std::net::SocketAddr;

use catraca::Body;
use http_body_util::BodyExt;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};

use crate::support::Rig;

#[allow(dead_code, unreachable_pub)]
#[path = "../../examples/api.rs"]
mod api;

/// Posts `count` times on one new connection.
async fn post(server: SocketAddr, token: &str, count: usize) -> Vec<Response<()>> {
    let socket = TokioIo::new(TcpStream::connect(server).await.unwrap());
    let (mut client, connection) = hyper::client::conn::http1::handshake(socket).await.unwrap();
    tokio::spawn(connection);
    let mut responses = Vec::new();
    for _ in 0..count {
        let request =
            Request::post("/messages").header("host", "localhost").header("authorization", format!("Bearer {token}"));
        client.ready().await.unwrap();
        let (head, body) = client.send_request(request.body(Body::empty()).unwrap()).await.unwrap().into_parts();
        body.collect().await.unwrap();
        responses.push(Response::from_parts(head, ()));
    }
    responses
}

/// How many messages are sent when a client for each token tries `count` at the same time.
async fn sent_together(server: SocketAddr, tokens: &[&'static str], count: usize) -> usize {
    let clients: tokio::task::JoinSet<_> = tokens.iter().map(|token| post(server, token, count)).collect();
    clients.join_all().await.iter().flatten().filter(|response| response.status() == 201).count()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_example_api_stops_a_key_and_then_the_account_but_not_the_dashboard() {
    let app = api::app(&Rig::preset("joinotify").gate).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let server = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).into_future());
    let next = async |token| {
        let response = post(server, token, 1).await.remove(0);
        let header = |name| response.headers()[name].to_str().unwrap();
        format!("{} {} {}", response.status().as_str(), header("x-ratelimit-scope"), header("x-ratelimit-remaining"))
    };

    assert_eq!(next("key-1").await, "201 key 499");
    assert_eq!(sent_together(server, &["key-1"; 4], 150).await, 499);
    assert_eq!(next("key-1").await, "429 key 0");
    assert_eq!(sent_together(server, &["key-2", "key-3", "key-4"], 400).await, 1000);
    assert_eq!(next("key-4").await, "429 account 0");
    assert_eq!(next("dashboard").await, "201 session 499");
    assert_eq!(post(server, "key-5", 1).await[0].status(), 401);
}
