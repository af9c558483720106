//! Serves a queue over one connection.
//!
//! A lone request is sent at once. While calls are in flight, requests gather and share the next one.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};

use catraca_store::{ManualClock, Unavailable};
use redis::{RedisResult, ServerError, Value};
use tokio::task::unconstrained;
use tokio::time::Instant;

use super::queue::{Closed, Job, Queue};
use super::vigil::Vigil;
use super::{Failure, Target};
use crate::cluster::Layout;
use crate::connection::{Connection, Fault, Settings};
use crate::script::{self, Operation, Reply};

/// The most work in one flight, in charges, unless a single request has more. Redis serves nobody else meanwhile.
const MAX_WORK: usize = 128;
const MAX_FLIGHTS: usize = 4;
/// So many requests go in two flights, so that Redis works on one while this process works on the other.
const WORTH_SPLITTING: usize = 8;

pub(super) struct Session<'a> {
    settings: &'a Settings,
    target: &'a Target,
    connection: Connection,
    /// Oldest first.
    flights: VecDeque<Flight>,
    /// When the last reply came.
    heard_at: Instant,
    script_is_cached: bool,
    /// The server should get no more requests, though it may still answer those that it has.
    is_retired: bool,
    late: Unavailable,
    vigil: Vigil,
}

/// Requests that were written together: one script call, or on a cluster one each, since a call has one slot.
struct Flight {
    jobs: Vec<Job>,
    sent_at: Instant,
    replies: Pin<Box<dyn Future<Output = RedisResult<Vec<Value>>> + Send>>,
    landed: Option<RedisResult<Vec<Value>>>,
}

/// The driver and the flights signal each other within one task, which polls both anyway. Were they to wake it, a
/// runtime with several threads would rouse another thread to look for work. So a flight is polled with this, and so is
/// the driver just before it is handed one.
fn unheard() -> Context<'static> {
    Context::from_waker(Waker::noop())
}

impl Flight {
    /// The first call also hands the flight to the driver.
    fn has_landed(&mut self) -> bool {
        if self.landed.is_none()
            && let Poll::Ready(replies) = self.replies.as_mut().poll(&mut unheard())
        {
            self.landed = Some(replies);
        }
        self.landed.is_some()
    }
}

impl<'a> Session<'a> {
    pub(super) fn new(settings: &'a Settings, target: &'a Target, connection: Connection) -> Self {
        let late = Fault::new(&connection.host, format_args!("no reply within {:?}", settings.deadline)).error;
        let (flights, heard_at, vigil) = (VecDeque::new(), Instant::now(), Vigil::default());
        Self { settings, target, connection, flights, heard_at, script_is_cached: true, is_retired: false, late, vigil }
    }

    /// Serves until the connection is no use, and gives the fault if that should open the circuit breaker.
    pub(super) async fn serve(
        mut self,
        queue: &mut Queue,
        failover: impl Future<Output = ()>,
    ) -> Result<Option<Fault>, Closed> {
        let mut failover = pin!(failover);
        let breaker = poll_fn(|context| {
            self.is_retired = self.is_retired || failover.as_mut().poll(context).is_ready();
            self.poll(queue, context)
        })
        .await?;
        // These may have run, so they are never sent again.
        let lost = breaker.clone().unwrap_or_else(|| Fault::new(&self.connection.host, "the connection closed"));
        let sent = self.flights.iter_mut().flat_map(|flight| &mut flight.jobs);
        sent.for_each(|job| job.finish(Err(lost.error.clone().into())));
        Ok(breaker)
    }

    fn poll(&mut self, queue: &mut Queue, context: &mut Context<'_>) -> Poll<Result<Option<Fault>, Closed>> {
        let mut alarm_rang = false;
        while let Poll::Ready(rang) = queue.poll(context) {
            alarm_rang |= rang?;
        }
        while self.should_send(queue.waiting.len()) && self.connection.driver.poll(&mut unheard()).is_pending() {
            self.send(queue);
        }

        let is_closed = self.connection.driver.poll(context).is_ready();
        let landed = self.flights.front_mut().is_some_and(Flight::has_landed);
        let mut woke_several = false;
        if landed && let Some(Flight { jobs, landed: Some(replies), .. }) = self.flights.pop_front() {
            woke_several = jobs.len() > 1;
            self.land(jobs, replies, queue);
        }
        if alarm_rang {
            queue.expire(self.flights.iter_mut().flat_map(|flight| &mut flight.jobs), &self.late);
            match self.gives_up_at() {
                Some(time) if time <= Instant::now() => {
                    return Poll::Ready(Ok(Some(Fault::new(&self.connection.host, "it has stopped answering"))));
                }
                Some(time) => queue.wake_by(time),
                None => {}
            }
        }
        if self.flights.is_empty() && (is_closed || self.is_retired) {
            return Poll::Ready(Ok(None));
        }
        // One flight lands at a time. Its callers then run first, so that Redis can work on their next requests while
        // this process is busy with the following flight. Waking this task puts it behind them all: woken by the first
        // to ask again, it would run next on a runtime with several threads, and send a flight of one.
        let more_landed = self.flights.front_mut().is_some_and(Flight::has_landed);
        if alarm_rang || woke_several || more_landed || self.should_send(queue.waiting.len()) {
            context.waker().wake_by_ref();
        } else {
            self.vigil.keep(self.flights.iter().map(|flight| flight.jobs.len()).sum(), context);
        }
        Poll::Pending
    }

    fn gives_up_at(&self) -> Option<Instant> {
        self.flights.front().map(|oldest| oldest.sent_at.max(self.heard_at) + self.settings.longest_silence())
    }

    /// Behind another flight, only a batch about as large goes out: small ones would take the places of full ones.
    fn should_send(&self, waiting: usize) -> bool {
        let least = self.flights.back().map_or(1, |latest| latest.jobs.len() - 1).max(1);
        !self.is_retired && waiting >= least && self.flights.len() < MAX_FLIGHTS
    }

    fn send(&mut self, queue: &mut Queue) {
        let now = Instant::now();
        let (mut jobs, mut work) = (Vec::with_capacity(queue.waiting.len().min(MAX_WORK)), 0);
        let is_split = self.flights.is_empty() && queue.waiting.len() >= WORTH_SPLITTING;
        let most = if is_split { queue.waiting.len().div_ceil(2).min(MAX_WORK) } else { MAX_WORK };
        while work < most
            && let Some(mut job) = queue.waiting.pop_front()
        {
            if job.deadline <= now {
                job.finish(Err(self.late.clone().into()));
            } else if job.is_awaited() {
                work += match job.request.operation {
                    Operation::Book(booking) if booking.split => MAX_WORK,
                    _ => job.request.charges.len().max(1),
                };
                jobs.push(job);
            }
        }
        if jobs.is_empty() {
            return;
        }

        let manual_time = self.settings.clock.as_manual().map(ManualClock::now);
        let mut pipeline = redis::Pipeline::with_capacity(1);
        for call in jobs.chunks(self.jobs_per_call()) {
            if call[0].asking {
                pipeline.add_command(redis::cmd("ASKING"));
            }
            let cached = std::mem::replace(&mut self.script_is_cached, true);
            pipeline.add_command(script::command(call.iter().map(|job| &job.request), manual_time, cached));
        }
        let mut redis = self.connection.redis.clone();
        let replies =
            Box::pin(unconstrained(async move { redis.send_packed_commands(&pipeline, 0, pipeline.len()).await }));
        let mut flight = Flight { jobs, sent_at: now, replies, landed: None };
        flight.has_landed();
        self.flights.push_back(flight);
    }

    fn jobs_per_call(&self) -> usize {
        if matches!(self.target, Target::Member(..)) { 1 } else { MAX_WORK }
    }

    fn land(&mut self, mut jobs: Vec<Job>, replies: RedisResult<Vec<Value>>, queue: &mut Queue) {
        self.heard_at = Instant::now();
        self.vigil.end(std::time::Instant::now);
        let mut replies = match replies {
            Ok(replies) => replies.into_iter(),
            Err(error) => {
                self.is_retired = true;
                let error = Fault::new(&self.connection.host, error).error;
                return jobs.iter_mut().for_each(|job| job.finish(Err(error.clone().into())));
            }
        };
        for call in jobs.chunks_mut(self.jobs_per_call()) {
            match replies.nth(call[0].asking.into()) {
                Some(Value::ServerError(error)) if error.code() == "NOSCRIPT" => self.script_is_cached = false,
                Some(Value::ServerError(error)) => {
                    let failure = self.failure(&error);
                    call.iter_mut().for_each(|job| job.finish(Err(failure.clone())));
                }
                other => {
                    let mut reply = if let Some(Value::BulkString(bytes)) = &other { Reply::new(bytes) } else { None };
                    for job in call {
                        let answer = reply.as_mut().and_then(|reply| reply.answer(&job.request));
                        // Past a malformed answer, nobody knows where the next one starts.
                        reply = reply.filter(|_| answer.is_some());
                        let malformed =
                            || Fault::new(&self.connection.host, "a key holds a value that is not ours").error;
                        job.finish(answer.ok_or_else(|| malformed().into()));
                    }
                }
            }
        }
        // What is left did not run, for want of the script.
        jobs.into_iter().rev().filter(|job| job.is_awaited()).for_each(|job| queue.waiting.push_front(job));
    }

    fn failure(&mut self, error: &ServerError) -> Failure {
        let (code, details) = (error.code(), error.details().unwrap_or_default());
        if let ("MOVED" | "ASK", Target::Member(..)) = (code, self.target)
            && let Some((name, port)) = details.split_once(' ').and_then(|(_, address)| address.rsplit_once(':'))
            && let Ok(port) = port.parse()
        {
            return Failure::Redirected { to: self.connection.host.peer(name, port), once: code == "ASK" };
        }
        if let ("CROSSSLOT" | "MOVED", Target::Home(cluster)) = (code, self.target) {
            cluster.install(Layout::behind(&self.connection.host));
            return Failure::Clustered;
        }
        // Before Redis 7, a script's error hides the code of the command's.
        let says = |word| code == word || details.contains(word);
        self.is_retired |= ["READONLY", "MASTERDOWN", "NOAUTH"].into_iter().any(says);
        self.target.doubt_the_map();
        Fault::new(&self.connection.host, format_args!("{code} {details}")).error.into()
    }
}
