//! A node's task: connect, serve until the connection fails, and start over.

use std::future::{pending, poll_fn};
use std::{sync::Arc, time::Duration};

use catraca_store::Unavailable;
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval, sleep};

use super::dial::Found;
use super::queue::{Closed, Queue};
use super::session::Session;
use super::{Failure, Target};
use crate::connection::{Fault, Settings};

/// The time between attempts to connect. They overlap, so that neither a slow nor a silent server delays recovery.
const REDIAL: Duration = Duration::from_millis(400);

pub(super) async fn run(settings: Arc<Settings>, target: Target, queue: Queue) {
    let mut worker = Worker { settings, target, queue, breaker: None, has_connected: false, logged: None };
    while worker.connect_and_serve().await.is_ok() {}
}

struct Worker {
    settings: Arc<Settings>,
    target: Target,
    queue: Queue,
    /// While this holds a fault the circuit breaker is open, and requests fail at once.
    breaker: Option<Fault>,
    has_connected: bool,
    /// The last fault logged since the last connection.
    logged: Option<Fault>,
}

impl Worker {
    async fn connect_and_serve(&mut self) -> Result<(), Closed> {
        let found = self.connect().await?;
        (self.breaker, self.logged, self.has_connected) = (None, None, true);
        match found {
            Found::Primary(connection, sentinel) => {
                let mut watch = JoinSet::new();
                if let Some(sentinel) = sentinel {
                    watch.spawn(sentinel.until_failover(self.settings.clone(), connection.host.clone()));
                }
                let failover = async {
                    if watch.join_next().await.is_none() {
                        pending().await
                    }
                };
                self.breaker =
                    Session::new(&self.settings, &self.target, connection).serve(&mut self.queue, failover).await?;
                self.target.doubt_the_map();
                Ok(())
            }
            Found::Cluster(map, layout) => {
                map.install(layout);
                let turn_away = async {
                    loop {
                        self.queue.fail(&Failure::Clustered, |_| true);
                        poll_fn(|context| self.queue.poll(context)).await?;
                    }
                };
                tokio::select! {
                    closed = turn_away => closed,
                    () = map.keep_current() => Err(Closed),
                }
            }
        }
    }

    /// Requests wait for the first attempt. Once that fails or stays silent, only the attempts in the background wait.
    async fn connect(&mut self) -> Result<Found, Closed> {
        let host = self.target.hosts(&self.settings)[0].clone();
        let late = Unavailable::new(format_args!("Redis at {host}: no connection within {:?}", self.settings.deadline));
        let mut silence = std::pin::pin!(sleep(self.settings.longest_silence()));
        let mut redial = interval(REDIAL);
        redial.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut attempts, mut turn, mut has_failed) = (JoinSet::new(), 0, false);
        loop {
            if let Some(fault) = &self.breaker {
                // A probe of readiness has no charges, and waits until an attempt has really failed.
                self.queue.fail(&fault.error.clone().into(), |job| has_failed || !job.request.charges.is_empty());
            }
            tokio::select! {
                biased;
                Some(Ok(result)) = attempts.join_next() => match result {
                    Ok(found) => return Ok(found),
                    Err(fault) => {
                        self.log(&fault);
                        (self.breaker, has_failed) = (Some(fault), true);
                    }
                },
                _ = redial.tick() => {
                    if turn > 0 {
                        self.target.doubt_the_map();
                    }
                    attempts.spawn(self.target.clone().dial(self.settings.clone(), turn));
                    turn += 1;
                }
                () = &mut silence, if self.breaker.is_none() => self.breaker = Some(Fault::new(&host, "it does not answer")),
                rang = poll_fn(|context| self.queue.poll(context)) => if rang? {
                    self.queue.expire(std::iter::empty(), &late);
                },
            }
        }
    }

    /// A wrong password or address must show before any request comes. Whoever decides logs an ordinary outage.
    fn log(&mut self, fault: &Fault) {
        if fault.in_setup && self.logged.as_ref().is_none_or(|logged| !logged.in_setup) {
            tracing::error!(error = %fault.error, "Redis cannot be used as it is set up");
        } else if !self.has_connected && self.logged.is_none() && matches!(self.target, Target::Home(_)) {
            tracing::warn!(error = %fault.error, "Redis cannot be reached yet; check its URL");
        } else {
            return;
        }
        self.logged = Some(fault.clone());
    }
}
