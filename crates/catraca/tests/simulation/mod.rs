//! Runs tasks on one thread and a manual clock, which jumps to the next sleeper whenever all of them wait.

use std::cell::RefCell;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use catraca::store::{Amendment, Booking, Charge, Mode, Schedule, Store, Verdict, async_trait};
use catraca::{BookError, Clock, ManualClock, MemoryStore, ShardedStore, StoreConfig, Unavailable};
use catraca_test_redis::Server;

type Work = Pin<Box<dyn Future<Output = ()>>>;

pub(crate) struct Simulation {
    pub(crate) clock: ManualClock,
    pub(crate) polls: u64,
    start: u64,
    tasks: Vec<Option<(Work, Waker)>>,
    woken: (mpsc::Sender<usize>, mpsc::Receiver<usize>),
    /// Time stands still while a store is being asked.
    in_flight: Arc<AtomicUsize>,
    backend: Backend,
}

enum Backend {
    Sharded(ShardedStore),
    Memory(MemoryStore),
    /// In this process, but it answers only after a yield.
    Remote(ShardedStore),
    Redis(Server),
}

pub(crate) struct Task<T>(usize, Rc<RefCell<Option<(u64, T)>>>);

impl<T> Task<T> {
    /// The millisecond that it finished in, and its result.
    pub(crate) fn end(&self) -> (u64, T) {
        self.1.take().expect("the task has finished")
    }
}

struct Alarm(usize, mpsc::Sender<usize>);

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        _ = self.1.send(self.0);
    }
}

impl Simulation {
    pub(crate) fn new() -> Self {
        Self::on("sharded")
    }

    pub(crate) fn on(backend: &str) -> Self {
        let clock = ManualClock::new();
        let config = StoreConfig::new().clock(&clock);
        let backend = match backend {
            "sharded" => Backend::Sharded(ShardedStore::with_config(config)),
            "memory" => Backend::Memory(MemoryStore::with_config(config)),
            "remote" => Backend::Remote(ShardedStore::with_config(config)),
            _ => Backend::Redis(Server::start()),
        };
        let (start, woken, in_flight) = (clock.now(), mpsc::channel(), Arc::default());
        Self { clock, polls: 0, start, tasks: Vec::new(), woken, in_flight, backend }
    }

    /// One replica's way to the counters.
    pub(crate) fn store(&self) -> Replica {
        let store: Box<dyn Store> = match &self.backend {
            Backend::Sharded(store) | Backend::Remote(store) => Box::new(store.clone()),
            Backend::Memory(store) => Box::new(store.clone()),
            Backend::Redis(server) => {
                let builder = catraca_redis::RedisStore::builder(server.url()).deadline(Duration::from_secs(30));
                Box::new(builder.clock(&self.clock).build().unwrap())
            }
        };
        Replica { store, is_remote: matches!(self.backend, Backend::Remote(_)), in_flight: self.in_flight.clone() }
    }

    pub(crate) fn spawn<T: 'static>(&mut self, work: impl Future<Output = T> + 'static) -> Task<T> {
        let task = Task(self.tasks.len(), Rc::default());
        let (end, clock, start) = (task.1.clone(), self.clock.clone(), self.start);
        let work = async move {
            let result = work.await;
            end.replace(Some(((clock.now() - start) / 1000, result)));
        };
        let waker = Waker::from(Arc::new(Alarm(task.0, self.woken.0.clone())));
        waker.wake_by_ref();
        self.tasks.push(Some((Box::pin(work), waker)));
        task
    }

    pub(crate) fn cancel<T>(&mut self, task: &Task<T>) {
        self.tasks[task.0] = None;
    }

    /// Runs until this many milliseconds from the start.
    pub(crate) fn run_to(&mut self, millisecond: u64) {
        let end = self.start + millisecond * 1000;
        self.settle();
        while self.clock.now() < end {
            self.clock.set(self.clock.next_wake().map_or(end, |wake| wake.min(end)));
            self.settle();
        }
    }

    /// Runs until nobody waits for the clock.
    pub(crate) fn run(&mut self) {
        self.settle();
        while let Some(wake) = self.clock.next_wake() {
            self.clock.set(wake);
            self.settle();
        }
    }

    fn settle(&mut self) {
        loop {
            let patience = Duration::from_millis(self.in_flight.load(SeqCst).min(1) as u64);
            match self.woken.1.try_recv().or_else(|_| self.woken.1.recv_timeout(patience)) {
                Ok(index) => self.poll(index),
                Err(_) if patience.is_zero() => return,
                Err(_) => {}
            }
        }
    }

    fn poll(&mut self, index: usize) {
        let Some((work, waker)) = &mut self.tasks[index] else { return };
        self.polls += 1;
        if work.as_mut().poll(&mut Context::from_waker(waker)).is_ready() {
            self.tasks[index] = None;
        }
    }
}

pub(crate) struct Replica {
    store: Box<dyn Store>,
    is_remote: bool,
    in_flight: Arc<AtomicUsize>,
}

impl Replica {
    async fn ask<T>(&self, call: impl Future<Output = T>) -> T {
        self.in_flight.fetch_add(1, SeqCst);
        let answer = call.await;
        if self.is_remote {
            futures_lite::future::yield_now().await;
        }
        self.in_flight.fetch_sub(1, SeqCst);
        answer
    }
}

#[async_trait]
impl Store for Replica {
    async fn decide(&self, charges: &[Charge<'_>], mode: Mode, verdicts: &mut [Verdict]) -> Result<(), Unavailable> {
        self.ask(self.store.decide(charges, mode, verdicts)).await
    }

    async fn amend(&self, charge: &Charge<'_>, amendment: Amendment) -> Result<(), Unavailable> {
        self.ask(self.store.amend(charge, amendment)).await
    }

    async fn book(&self, charge: &Charge<'_>, booking: Booking) -> Result<Result<Schedule, BookError>, Unavailable> {
        self.ask(self.store.book(charge, booking)).await
    }

    fn clock(&self) -> &Clock {
        self.store.clock()
    }

    fn as_local(&self) -> Option<&dyn catraca::store::LocalStore> {
        self.store.as_local().filter(|_| !self.is_remote)
    }
}

/// A store that never answers.
pub(crate) struct Down(pub(crate) Clock);

#[async_trait]
impl Store for Down {
    async fn decide(&self, _: &[Charge<'_>], _: Mode, _: &mut [Verdict]) -> Result<(), Unavailable> {
        Err(Unavailable::new("it is down"))
    }

    async fn amend(&self, _: &Charge<'_>, _: Amendment) -> Result<(), Unavailable> {
        Err(Unavailable::new("it is down"))
    }

    async fn book(&self, _: &Charge<'_>, _: Booking) -> Result<Result<Schedule, BookError>, Unavailable> {
        Err(Unavailable::new("it is down"))
    }

    fn clock(&self) -> &Clock {
        &self.0
    }
}

/// Makes a test of each of these functions on each store.
macro_rules! on_every_store {
    ($($scenario:ident),+ $(,)?) => {$(
        mod $scenario {
            use crate::simulation::Simulation;

            #[test]
            fn in_process() {
                ["sharded", "memory", "remote"].into_iter().map(Simulation::on).for_each(super::$scenario);
            }

            #[test]
            #[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
            fn redis() {
                super::$scenario(Simulation::on("redis"));
            }
        }
    )+};
}
pub(crate) use on_every_store;
