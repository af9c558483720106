use std::io::Write;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use catraca::store::{Amendment, Booking, Charge, Mode, Schedule, Store, Verdict, async_trait};
use catraca::{
    BookError, Clock, Gate, GateDecision, ManualClock, Policy, Request, ShardedStore, StoreConfig, Unavailable,
};

/// Midnight, where every window starts.
pub(crate) const START: u64 = 1_700_006_400_000_000;
pub(crate) const CLIENT: &str = "203.0.113.7";

/// A gate on a manual clock.
pub(crate) struct Rig {
    pub(crate) gate: Gate,
    pub(crate) clock: ManualClock,
}

impl Rig {
    pub(crate) fn new(policy: Policy) -> Self {
        let clock = ManualClock::at(START);
        let store = ShardedStore::with_config(StoreConfig::new().clock(clock.clone()));
        Self { gate: Gate::with_store("test", policy, store), clock }
    }

    pub(crate) fn of(toml: &str) -> Self {
        Self::new(policy(toml))
    }

    /// One rule named `r`.
    pub(crate) fn rule(settings: &str) -> Self {
        Self::of(&format!("[[rule]]\nname = 'r'\n{settings}"))
    }

    pub(crate) fn preset(name: &str) -> Self {
        Self::new(Policy::preset(name).unwrap().with_env(|_| None).unwrap())
    }

    pub(crate) fn at(&self, elapsed: Duration) -> &Self {
        self.clock.set(START + elapsed.as_micros() as u64);
        self
    }

    pub(crate) fn send(&self, request: Request<'_>) -> GateDecision {
        self.gate.decide_now(&request).unwrap()
    }

    pub(crate) fn left(&self, request: Request<'_>) -> Option<u64> {
        self.send(request).remaining()
    }

    pub(crate) fn allows(&self, request: Request<'_>) -> bool {
        self.send(request).is_allowed()
    }

    /// How many such requests pass, and the refusal that follows.
    pub(crate) fn exhaust(&self, request: Request<'_>) -> (usize, GateDecision) {
        let mut decisions = (0..5000).map(|_| self.send(request.clone())).enumerate();
        decisions.find(|(_, decision)| !decision.is_allowed()).expect("a limit applies")
    }
}

/// Fixed windows, unless a rule says otherwise.
pub(crate) fn policy(toml: &str) -> Policy {
    format!("algorithm = 'fixed-window'\n{toml}").parse().unwrap()
}

pub(crate) fn ip(address: &str) -> IpAddr {
    address.parse().unwrap()
}

/// A request such as `POST /login`, from [`CLIENT`].
pub(crate) fn request(line: &str) -> Request<'_> {
    let (method, target) = line.split_once(' ').unwrap();
    Request::new(method, target).with_peer(ip(CLIENT))
}

pub(crate) fn from(address: &str) -> Request<'static> {
    request("GET /").with_peer(ip(address))
}

pub(crate) fn json<'a>(line: &'a str, body: &'a str) -> Request<'a> {
    request(line).with_header("content-type", "application/json").with_body(body)
}

pub(crate) fn form<'a>(line: &'a str, body: &'a str) -> Request<'a> {
    request(line).with_header("content-type", "application/x-www-form-urlencoded").with_body(body)
}

pub(crate) fn header(decision: &GateDecision, name: &str) -> Option<String> {
    decision.headers().into_iter().find(|(sent, _)| *sent == name).map(|(_, value)| value)
}

/// What is logged on this thread while `work` runs.
pub(crate) fn log_of(work: impl FnOnce()) -> String {
    #[derive(Clone, Default)]
    struct Sink(Arc<Mutex<Vec<u8>>>);

    impl Write for Sink {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0.lock().unwrap().write(bytes)
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }

    // With only one subscriber about, tracing lets whichever thread first reaches a log line switch it off for all.
    let _second = tracing::Dispatch::new(tracing_subscriber::registry());
    let sink = Sink::default();
    let writer = sink.clone();
    tracing::subscriber::with_default(tracing_subscriber::fmt().with_writer(move || writer.clone()).finish(), work);
    String::from_utf8(sink.0.lock().unwrap().clone()).unwrap()
}

/// A store that answers only asynchronously, or with `None` inside is down.
pub(crate) struct Remote(Option<ShardedStore>, Clock);

impl Remote {
    pub(crate) fn up() -> Self {
        let clock = Clock::from(ManualClock::at(START));
        Self(Some(ShardedStore::with_config(StoreConfig::new().clock(clock.clone()))), clock)
    }

    pub(crate) fn down() -> Self {
        Self(None, ManualClock::at(START).into())
    }

    async fn reach(&self) -> Result<&ShardedStore, Unavailable> {
        tokio::task::yield_now().await;
        self.0.as_ref().ok_or_else(|| Unavailable::new("it is down"))
    }
}

#[async_trait]
impl Store for Remote {
    async fn decide(&self, charges: &[Charge<'_>], mode: Mode, verdicts: &mut [Verdict]) -> Result<(), Unavailable> {
        self.reach().await?.decide(charges, mode, verdicts).await
    }

    async fn amend(&self, charge: &Charge<'_>, amendment: Amendment) -> Result<(), Unavailable> {
        // Still pending when the poll that starts a settlement has been followed by another.
        tokio::task::yield_now().await;
        self.reach().await?.amend(charge, amendment).await
    }

    async fn book(&self, charge: &Charge<'_>, booking: Booking) -> Result<Result<Schedule, BookError>, Unavailable> {
        self.reach().await?.book(charge, booking).await
    }

    fn clock(&self) -> &Clock {
        &self.1
    }
}
