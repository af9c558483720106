//! Clients that send as fast as they are answered, and write down what they see.

use std::error::Error;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use http_body_util::BodyExt;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::replica::Replica;

/// For each replica and rule.
const CLIENTS: usize = 4;
/// A request that takes this long has hung.
const PATIENCE: Duration = Duration::from_secs(2);

/// The rule that a request falls under.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Rule {
    #[default]
    Local,
    Deny,
    Allow,
    NewKeys,
}

impl Rule {
    pub(crate) const ALL: [Self; 4] = [Self::Local, Self::Deny, Self::Allow, Self::NewKeys];

    fn request(self) -> hyper::http::Result<Request<String>> {
        let request = match self {
            Self::Local => Request::post("/messages"),
            Self::Deny => Request::get("/templates"),
            Self::Allow => Request::post("/v1/1/media"),
            Self::NewKeys => Request::post(format!("/v1/{}/messages", fastrand::u128(..))),
        };
        request.header("host", "localhost").header("authorization", "Bearer key-1").body(String::new())
    }
}

/// A request that was let through under a limit. It was decided at some time between `sent` and `answered`.
#[derive(Clone, Copy)]
pub(crate) struct Admission {
    pub(crate) sent: Instant,
    pub(crate) answered: Instant,
    pub(crate) limit: usize,
    pub(crate) is_degraded: bool,
}

/// What one client saw.
#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) replica: usize,
    pub(crate) rule: Rule,
    /// The two kinds that no limit bounds are only counted: a new key's, and those of the `allow` failure mode.
    pub(crate) admissions: Vec<Admission>,
    /// When Redis admitted a request, each time that the failure mode had admitted the one before.
    pub(crate) resumptions: Vec<Instant>,
    was_degraded: bool,
    pub(crate) by_redis: u64,
    pub(crate) by_failure_mode: u64,
    pub(crate) refused: u64,
    pub(crate) denied: u64,
    pub(crate) slowest: Duration,
    /// What stopped the client early.
    pub(crate) failure: Option<String>,
}

pub(crate) struct Load {
    runtime: Runtime,
    clients: JoinSet<Tally>,
    is_over: Arc<AtomicBool>,
}

impl Load {
    pub(crate) fn start(replicas: &[Replica]) -> std::io::Result<Self> {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let (mut clients, is_over) = (JoinSet::new(), Arc::<AtomicBool>::default());
        for (replica, &Replica { address, .. }) in replicas.iter().enumerate() {
            for rule in Rule::ALL.repeat(CLIENTS) {
                let (mut tally, is_over) = (Tally { replica, rule, ..Tally::default() }, is_over.clone());
                let client = async move {
                    tally.failure = tally.run(address, &is_over).await.err().map(|error| error.to_string());
                    tally
                };
                clients.spawn_on(client, runtime.handle());
            }
        }
        Ok(Self { runtime, clients, is_over })
    }

    pub(crate) fn stop(self) -> Vec<Tally> {
        self.is_over.store(true, Relaxed);
        self.runtime.block_on(self.clients.join_all())
    }
}

type Failure = Box<dyn Error + Send + Sync>;

impl Tally {
    async fn run(&mut self, address: SocketAddr, is_over: &AtomicBool) -> Result<(), Failure> {
        let (mut client, connection) = handshake(TokioIo::new(TcpStream::connect(address).await?)).await?;
        tokio::spawn(connection);
        while !is_over.load(Relaxed) {
            timeout(PATIENCE, self.send(&mut client)).await.map_err(|_| "a request hung")??;
        }
        Ok(())
    }

    async fn send(&mut self, client: &mut SendRequest<String>) -> Result<(), Failure> {
        client.ready().await?;
        let sent = Instant::now();
        let (head, body) = client.send_request(self.rule.request()?).await?.into_parts();
        let answered = Instant::now();
        body.collect().await?;
        self.slowest = self.slowest.max(answered - sent);
        match (head.status, self.rule) {
            (StatusCode::OK | StatusCode::CREATED, rule) => {
                let is_degraded = head.headers.contains_key("x-degraded");
                *(if is_degraded { &mut self.by_failure_mode } else { &mut self.by_redis }) += 1;
                if std::mem::replace(&mut self.was_degraded, is_degraded) && !is_degraded {
                    self.resumptions.push(answered);
                }
                if !matches!((rule, is_degraded), (Rule::NewKeys, _) | (Rule::Allow, true)) {
                    let limit = head.headers.get("x-limit").ok_or("a response has no limit")?.to_str()?.parse()?;
                    self.admissions.push(Admission { sent, answered, limit, is_degraded });
                }
            }
            (StatusCode::TOO_MANY_REQUESTS, Rule::Local | Rule::Deny | Rule::Allow) => self.refused += 1,
            (StatusCode::SERVICE_UNAVAILABLE, Rule::Deny) => self.denied += 1,
            (status, rule) => return Err(format!("{status} under the rule {rule:?}").into()),
        }
        Ok(())
    }
}
