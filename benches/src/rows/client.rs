//! The client: how much of a limit it uses against a real server, and what it adds to a call.

use std::future::ready;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::http::{Extensions, Response, StatusCode};
use axum::{Extension, Router, middleware::map_response};
use catraca::client::{Next, Pacer, Reply};
use catraca::{Attributes, Gate, Policy, Request};
use futures_lite::future::block_on;
use reqwest_middleware::{ClientBuilder, Middleware};

use crate::{Cell, Operation, Peer, Row};

const TASKS: usize = 32;
/// Calls before this are not counted, so that the burst does not flatter the rate.
const WARM_UP: Duration = Duration::from_secs(3);
const MEASURED: Duration = Duration::from_secs(10);

pub(super) fn rows() -> Vec<Row> {
    let paced = Cell::figures(format!("smsbat, {TASKS} tasks on loopback, no 429"), "us per call", || {
        let quota = smsbat().rules()[0].quota();
        let runtime = tokio::runtime::Runtime::new().expect("a runtime");
        let accepted = runtime.block_on(flood());
        vec![MEASURED.as_micros() as f64 / accepted as f64, quota.period_ticks() as f64 / quota.count() as f64]
    });
    let costs = vec![
        Cell::alone("Pacer, two rules", 1, || pacer_alone(&[])),
        Cell::alone("Pacer, two rules, X-RateLimit headers", 1, || {
            pacer_alone(&[("x-ratelimit-limit", "500"), ("x-ratelimit-remaining", "487"), ("x-ratelimit-reset", "9")])
        }),
        Cell::alone("reqwest with no network, without the Pacer", 1, || through_reqwest(None)),
        Cell::alone("reqwest with no network, with the Pacer", 1, || through_reqwest(Some(roomy()))),
    ];
    vec![
        Row {
            id: "client-rate",
            work: "Time between a paced client's calls",
            peers: vec![Peer::new("the sustained rate", 0.95)],
            cells: vec![paced],
        },
        Row { id: "client-cost", work: "Client", peers: Vec::new(), cells: costs },
    ]
}

fn smsbat() -> Policy {
    Policy::preset("smsbat").expect("a preset")
}

fn account() -> Attributes {
    Attributes::new().with("account", "acme")
}

fn builder() -> ClientBuilder {
    ClientBuilder::new(reqwest::Client::builder().no_proxy().build().expect("a client"))
}

/// How many calls the server accepted in the measured span. It is the server that counts, so no retry hides a 429.
async fn flood() -> usize {
    let answers = Arc::new(Mutex::new(Vec::new()));
    let (log, start) = (answers.clone(), Instant::now());
    let note = move |response: axum::response::Response| {
        log.lock().expect("no panic").push((start.elapsed(), response.status()));
        ready(response)
    };
    let layer = Gate::new(smsbat()).layer().expect("no operations");
    let app =
        Router::new().fallback(async || "sent").layer(layer).layer(Extension(account())).layer(map_response(note));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.expect("a free port");
    let url = format!("http://{}/bat/messagelist", listener.local_addr().expect("a bound port"));
    tokio::spawn(axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).into_future());

    let client = builder().with(Pacer::new(smsbat()).with_attributes(account())).build();
    let tasks = [(); TASKS].map(|()| {
        let (client, url) = (client.clone(), url.clone());
        tokio::spawn(async move {
            while start.elapsed() < WARM_UP + MEASURED {
                client.post(&url).body("{}").send().await.expect("a response").bytes().await.expect("a body");
            }
        })
    });
    for task in tasks {
        task.await.expect("every call is answered");
    }
    let answers = answers.lock().expect("no panic");
    assert_eq!(answers.iter().filter(|(_, status)| *status != StatusCode::OK).count(), 0, "refusals");
    answers.iter().filter(|(at, _)| (WARM_UP..WARM_UP + MEASURED).contains(at)).count()
}

/// smsbat's GCRA and log, under a contract too large to hold any call back.
fn roomy() -> Pacer {
    let policy = smsbat().edit(|spec| spec.rules[0].limit = Some("1000000000/s".into()));
    Pacer::new(policy.expect("a valid limit")).with_attributes(account()).with_longest_wait(Duration::ZERO)
}

fn pacer_alone(headers: &'static [(&str, &str)]) -> Operation {
    let pacer = roomy();
    Box::new(move |_| {
        block_on(async {
            let mut call = pacer.call(&Request::new("POST", "/bat/messagelist"));
            call.ready().await.expect("room");
            let reply = headers.iter().fold(Reply::new(200), |reply, (name, value)| reply.with_header(name, value));
            assert_eq!(call.report(&reply).await, Next::Deliver);
        });
    })
}

/// Answers in place of the network.
struct Answers;

#[catraca::store::async_trait]
impl Middleware for Answers {
    async fn handle(
        &self,
        _: reqwest::Request,
        _: &mut Extensions,
        _: reqwest_middleware::Next<'_>,
    ) -> reqwest_middleware::Result<reqwest::Response> {
        Ok(Response::new("sent").into())
    }
}

fn through_reqwest(pacer: Option<Pacer>) -> Operation {
    let client = pacer.into_iter().fold(builder(), ClientBuilder::with).with(Answers).build();
    Box::new(move |_| {
        let response = block_on(client.post("http://127.0.0.1/bat/messagelist").body("{}").send());
        assert_eq!(response.expect("a response").status(), StatusCode::OK);
    })
}
