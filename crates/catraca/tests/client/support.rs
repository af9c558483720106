use std::cell::RefCell;
use std::net::IpAddr;
use std::rc::Rc;

use catraca::client::{Next, PaceError, Pacer, Reply};
use catraca::{Gate, ManualClock, Policy, Request, ShardedStore, StoreConfig};

use crate::simulation::{Simulation, Task};

/// The status that the caller gets.
pub(crate) type Caller = Task<Result<u16, PaceError>>;

#[derive(Clone, Default)]
pub(crate) struct Response {
    status: u16,
    headers: Vec<(String, String)>,
    body: String,
}

pub(crate) fn status(status: u16) -> Response {
    Response { status, ..Response::default() }
}

pub(crate) fn refusal(retry_after: &str) -> Response {
    status(429).header("Retry-After", retry_after)
}

impl Response {
    pub(crate) fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    pub(crate) fn body(self, body: &str) -> Self {
        Self { body: body.into(), ..self }
    }

    pub(crate) fn reply(&self) -> Reply<'_> {
        let head = Reply::new(self.status).with_body(&self.body);
        self.headers.iter().fold(head, |reply, (name, value)| reply.with_header(name, value))
    }
}

type Handler = dyn FnMut(&Request<'_>) -> Response;

/// A server across a simulated network.
#[derive(Clone)]
pub(crate) struct Api {
    clock: ManualClock,
    answer: Rc<RefCell<Handler>>,
    /// The microseconds that the next request takes to arrive.
    delay: Rc<RefCell<dyn FnMut() -> u64>>,
    /// The millisecond of each arrival, and the status.
    log: Rc<RefCell<Vec<(u64, u16)>>>,
}

impl Api {
    pub(crate) fn new(world: &Simulation, answer: impl FnMut(&Request<'_>) -> Response + 'static) -> Self {
        let (answer, delay) = (Rc::new(RefCell::new(answer)), Rc::new(RefCell::new(|| 0)));
        Self { clock: world.clock.clone(), answer, delay, log: Rc::default() }
    }

    /// Gives these responses, and then 200.
    pub(crate) fn scripted(world: &Simulation, script: impl IntoIterator<Item = Response> + 'static) -> Self {
        let mut script = script.into_iter();
        Self::new(world, move |_| script.next().unwrap_or(status(200)))
    }

    /// A real gate, whose clock is 17.3 s ahead of the client's and runs 0.05% slower.
    pub(crate) fn enforcing(world: &Simulation, policy: &Policy) -> Self {
        let (ours, theirs, start) = (world.clock.clone(), ManualClock::new(), world.clock.now());
        let store = ShardedStore::with_config(StoreConfig::new().clock(&theirs));
        let gate = Gate::with_store("server", policy.clone(), store);
        Self::new(world, move |request| {
            theirs.set(ours.now() + 17_300_000 - (ours.now() - start) / 2000);
            let decision = gate.decide_now(&request.clone().with_peer(IpAddr::from([203, 0, 113, 7]))).unwrap();
            let head = status(decision.status().unwrap_or(200)).body(&decision.body().unwrap_or_default());
            decision.headers().into_iter().fold(head, |response, (name, value)| response.header(name, &value))
        })
    }

    /// Requests take up to this long to arrive, in spells that are slow, fast or mixed. The first is slow.
    pub(crate) fn with_jitter(self, milliseconds: u64, seed: u64) -> Self {
        let (mut random, most) = (fastrand::Rng::with_seed(seed), milliseconds * 1000);
        let (clock, mut spell, mut ends) = (self.clock.clone(), 0, self.clock.now());
        let delay = move || {
            if clock.now() > ends {
                (spell, ends) = (random.usize(0..3), clock.now() + random.u64(0..=most));
            }
            [most, 0, random.u64(0..=most)][spell]
        };
        Self { delay: Rc::new(RefCell::new(delay)), ..self }
    }

    /// A request from somebody else.
    pub(crate) fn answer(&self, request: &Request<'_>) -> u16 {
        self.answer.borrow_mut()(request).status
    }

    pub(crate) async fn send(&self, pacer: &Pacer, request: &Request<'_>) -> Result<u16, PaceError> {
        let mut call = pacer.call(request);
        loop {
            call.ready().await?;
            let delay = self.delay.borrow_mut()();
            self.clock.sleep_until(self.clock.now() + delay).await;
            let response = self.answer.borrow_mut()(request);
            self.log.borrow_mut().push(((self.clock.now() - ManualClock::new().now()) / 1000, response.status));
            if call.report(&response.reply()).await == Next::Deliver {
                return Ok(response.status);
            }
        }
    }

    pub(crate) fn spawn(&self, world: &mut Simulation, pacer: &Pacer, request: &Request<'static>) -> Caller {
        let (api, pacer, request) = (self.clone(), pacer.clone(), request.clone());
        world.spawn(async move { api.send(&pacer, &request).await })
    }

    /// Starts tasks that send without end.
    pub(crate) fn flood(&self, world: &mut Simulation, pacer: &Pacer, request: &Request<'static>, tasks: usize) {
        for _ in 0..tasks {
            let (api, pacer, request) = (self.clone(), pacer.clone(), request.clone());
            world.spawn(async move { while api.send(&pacer, &request).await.is_ok() {} });
        }
    }

    pub(crate) fn arrivals(&self) -> Vec<u64> {
        self.log.borrow().iter().map(|(at, _)| *at).collect()
    }

    pub(crate) fn gaps(&self) -> Vec<u64> {
        self.arrivals().windows(2).map(|pair| pair[1] - pair[0]).collect()
    }

    pub(crate) fn count(&self, wanted: u16) -> usize {
        self.log.borrow().iter().filter(|(_, status)| *status == wanted).count()
    }
}

pub(crate) fn preset(name: &str) -> Policy {
    Policy::preset(name).unwrap().with_env(|_| None).unwrap()
}

/// The preset with no random part in its waits.
pub(crate) fn steady(name: &str) -> Policy {
    preset(name).edit(|spec| spec.retry.jitter = Some("0s".into())).unwrap()
}

/// One rule for everybody, named `r`, with no random part in its waits. Tables may follow its settings.
pub(crate) fn rule(algorithm: &str, limit: &str, more: &str) -> Policy {
    let rule = format!("name = 'r'\nkey = []\nalgorithm = '{algorithm}'\nlimit = '{limit}'\n{more}");
    format!("retry.jitter = '0s'\n[[rule]]\n{rule}").parse().unwrap()
}

pub(crate) fn pacer(world: &Simulation, policy: &Policy) -> Pacer {
    Pacer::with_store("test", policy.clone(), world.store())
}

pub(crate) fn get() -> Request<'static> {
    Request::new("GET", "/")
}

pub(crate) fn sms() -> Request<'static> {
    Request::new("POST", "/bat/messagelist").with_attr("account", "acme")
}

pub(crate) fn message(key: &'static str) -> Request<'static> {
    Request::new("POST", "/messages").with_attr("account", "acme").with_attr("api_key", key)
}

pub(crate) fn eligible(device: &'static str) -> Request<'static> {
    Request::new("POST", "/v1/apps/a/in-app-messages/eligible").with_attr("device", device)
}

pub(crate) fn event() -> Request<'static> {
    Request::new("POST", "/v1/apps/a/in-app-messages/m/events").with_body(r#"{"device_id":"d"}"#)
}
