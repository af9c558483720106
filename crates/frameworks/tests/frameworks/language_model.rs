//! The example that limits by requests and by tokens.

use std::net::SocketAddr;

use tokio::net::{TcpListener, TcpStream};

use crate::client::{Reply, post};

#[allow(dead_code)]
#[path = "../../examples/language_model.rs"]
mod example;

#[tokio::test]
async fn tokens_are_reserved_and_then_settled_to_what_was_used() {
    let (gate, _clock) = crate::servers::gate(example::POLICY);
    let app = example::app(&gate).unwrap().into_make_service_with_connect_info::<SocketAddr>();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let server = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, app).into_future());
    let used = async |rule| gate.counter(rule, &["demo"]).unwrap().usage().await.unwrap().used;
    let complete = async |prompt: &str, max_tokens: u32| {
        let body = format!(r#"{{"prompt": {prompt}, "max_tokens": {max_tokens}}}"#);
        let socket = TcpStream::connect(server).await.unwrap();
        let reply =
            Reply::read(post(socket, "/complete", &[("authorization", "Bearer demo")], body.into()).await).await;
        (reply.status, used("requests").await, used("tokens").await, reply.wait)
    };

    assert_eq!(complete(r#""a b c""#, 90).await, (200, 1, 6, None));
    assert_eq!(complete("null", 90).await, (422, 2, 6, None));
    assert_eq!(complete(r#""a""#, 95).await, (429, 2, 6, Some(1)));
    // A long prompt is debt: 157 tokens of 100, so the next token is 58 tokens' time away.
    assert_eq!(complete(&format!(r#""{}""#, "a ".repeat(150)), 1).await, (200, 3, 100, None));
    assert_eq!(complete(r#""a""#, 1).await, (429, 3, 100, Some(35)));
    assert_eq!(complete(r#""a""#, 0).await.0, 429, "asking for no output is no way round the debt");
}
