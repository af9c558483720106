//! reqwest against a server on loopback. The pacer's clock is manual, and jumps whenever somebody waits for it.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::{Router, body::Bytes, http::HeaderMap, http::StatusCode, http::Uri};
use catraca::client::{Operation, PaceError, Pacer};
use catraca::{Attributes, Gate, ManualClock, Policy, ShardedStore, StoreConfig};
use http_body_util::Full;
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware, Error};

use crate::support::{preset, steady};

type Seen = Arc<Mutex<Vec<(Uri, HeaderMap, Bytes)>>>;

fn store(clock: &ManualClock) -> ShardedStore {
    ShardedStore::with_config(StoreConfig::new().clock(clock))
}

fn client(policy: Policy, clock: &ManualClock) -> ClientWithMiddleware {
    let pacer = Pacer::with_store("test", policy, store(clock));
    let clock = clock.clone();
    tokio::spawn(async move {
        loop {
            tokio::task::yield_now().await;
            clock.next_wake().into_iter().for_each(|wake| clock.set(wake));
        }
    });
    ClientBuilder::new(reqwest::Client::builder().no_proxy().build().unwrap()).with(pacer).build()
}

async fn serve(app: Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).into_future());
    url
}

/// Refuses this many requests with this body.
async fn refusing(refusals: usize, refusal: String) -> (String, Seen) {
    let seen = Seen::default();
    let log = seen.clone();
    let handle = async move |uri: Uri, headers: HeaderMap, body: Bytes| {
        let mut log = log.lock().unwrap();
        log.push((uri, headers, body));
        let status = if log.len() <= refusals { StatusCode::TOO_MANY_REQUESTS } else { StatusCode::OK };
        (status, [("retry-after", "7"), ("x-trace", "t1")], refusal.clone())
    };
    (serve(Router::new().fallback(handle)).await, seen)
}

fn why(error: Error) -> PaceError {
    let Error::Middleware(error) = error else { panic!("{error}") };
    error.downcast().unwrap()
}

#[tokio::test]
async fn it_resends_the_identical_request() {
    let (clock, (url, seen)) = (ManualClock::new(), refusing(2, String::new()).await);
    let request = client(steady("notti"), &clock).post(format!("{url}/v1/apps/a/in-app-messages/m/events?v=2"));
    let body = r#"{"device_id":"d","event_id":"e1"}"#;
    assert_eq!(request.bearer_auth("k").body(body).send().await.unwrap().status(), 200);
    assert_eq!(clock.now() - ManualClock::new().now(), 14_000_000);
    let seen = seen.lock().unwrap();
    assert_eq!(seen[..], [(); 3].map(|()| seen[0].clone()));
    assert_eq!((seen[2].0.query(), &seen[2].2[..]), (Some("v=2"), body.as_bytes()));
}

#[tokio::test]
async fn on_giving_up_the_caller_gets_the_whole_response() {
    for body in [String::new(), "Retry later\n".into(), "0123456789".repeat(200_000)] {
        let (url, seen) = refusing(9, body.clone()).await;
        let response = client(preset("chatwoot"), &ManualClock::new()).get(format!("{url}/x")).send().await.unwrap();
        assert_eq!((response.status().as_u16(), seen.lock().unwrap().len()), (429, 3));
        assert_eq!(response.url().as_str(), format!("{url}/x"));
        assert_eq!(
            (response.headers()["x-trace"].as_bytes(), response.content_length()),
            (&b"t1"[..], Some(body.len() as u64))
        );
        assert!(response.remote_addr().is_some());
        assert!(response.text().await.unwrap() == body);
    }
}

#[tokio::test]
async fn metas_error_is_read_from_the_body_and_delivered() {
    let body = r#"{"error":{"type":"meta_error","meta":{"code":131048}}}"#;
    let (url, seen) = refusing(9, body.into()).await;
    let response = client(preset("joinotify"), &ManualClock::new()).post(format!("{url}/messages")).send().await;
    assert_eq!((response.unwrap().text().await.unwrap().as_str(), seen.lock().unwrap().len()), (body, 1));
}

#[tokio::test]
async fn a_streamed_body_is_sent_once_and_its_refusal_still_pauses() {
    let (clock, (url, seen)) = (ManualClock::new(), refusing(1, String::new()).await);
    let (client, url) = (client(steady("notti"), &clock), format!("{url}/v1/apps/a/in-app-messages/m/events"));
    for status in [429, 200] {
        let stream = reqwest::Body::wrap(Full::new(Bytes::from("{}")));
        assert_eq!(client.post(&url).body(stream).send().await.unwrap().status(), status);
    }
    assert_eq!((clock.now() - ManualClock::new().now(), seen.lock().unwrap().len()), (7_000_000, 2));
}

#[tokio::test]
async fn a_request_that_is_not_sent_is_an_error_that_says_why() {
    let (url, seen) = refusing(9, String::new()).await;
    let (client, url) =
        (client(preset("notti"), &ManualClock::new()), format!("{url}/v1/apps/a/in-app-messages/eligible"));
    let send = |attributes: Attributes| client.post(&url).with_extension(attributes.with("device", "d")).send();
    assert_eq!(why(send(Attributes::new().with_cost(31)).await.unwrap_err()), PaceError::NeverFits);
    assert_eq!(send(Attributes::new()).await.unwrap().status(), 429);
    assert_eq!(why(send(Attributes::new()).await.unwrap_err()), PaceError::Stopped);
    let misspelt = client.get(&url).with_extension(Operation("logn")).send().await.unwrap_err();
    assert!(misspelt.to_string().contains("login"), "{misspelt}");
    assert_eq!(seen.lock().unwrap().len(), 4);
}

#[tokio::test]
async fn a_retry_past_the_longest_wait_ends_in_the_refusal() {
    let (url, seen) = refusing(9, "later".into()).await;
    let pacer = Pacer::new(preset("notti")).with_longest_wait(Duration::from_secs(1));
    let client = ClientBuilder::new(reqwest::Client::builder().no_proxy().build().unwrap()).with(pacer).build();
    let text = client.get(url).send().await.unwrap().text().await.unwrap();
    assert_eq!((text.as_str(), seen.lock().unwrap().len()), ("later", 1));
}

#[tokio::test]
async fn our_own_server_refuses_nothing_of_a_tagged_operation() {
    let (clock, policy) = (
        ManualClock::new(),
        preset("notti").edit(|spec| spec.retry.retries = Some(catraca::policy::Amount::Number(0))).unwrap(),
    );
    let layer = Gate::with_store("server", policy.clone(), store(&clock)).operation("login").unwrap();
    let url = serve(Router::new().fallback(async || "welcome").layer(layer)).await;
    let client = client(policy, &clock);
    for _ in 0..25 {
        assert_eq!(client.post(&url).with_extension(Operation("login")).send().await.unwrap().status(), 200);
    }
    assert_eq!((clock.now() - ManualClock::new().now()) / 1_000_000, 120);
}
