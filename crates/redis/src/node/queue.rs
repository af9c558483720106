use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll};

use catraca_store::Unavailable;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, Sleep};

use super::Failure;
use crate::script::{Answer, Request};

pub(super) struct Job {
    pub(super) request: Request,
    pub(super) deadline: Instant,
    pub(super) asking: bool,
    /// `None` once it is answered.
    pub(super) reply: Option<oneshot::Sender<Result<Answer, Failure>>>,
}

impl Job {
    pub(super) fn finish(&mut self, result: Result<Answer, Failure>) {
        if let Some(reply) = self.reply.take() {
            _ = reply.send(result);
        }
    }

    /// Whether its caller still waits.
    pub(super) fn is_awaited(&self) -> bool {
        self.reply.as_ref().is_some_and(|reply| !reply.is_closed())
    }
}

/// The jobs that are not sent yet, and one alarm for every deadline, so that no caller needs a timer of its own.
pub(super) struct Queue {
    pub(super) waiting: VecDeque<Job>,
    receiver: mpsc::Receiver<Job>,
    arrivals: Vec<Job>,
    alarm: Pin<Box<Sleep>>,
    alarm_at: Option<Instant>,
}

/// Every handle to the node is gone.
pub(super) struct Closed;

impl Queue {
    pub(super) const CAPACITY: usize = 65_536;
    pub(super) const FULL: &str = "too many requests are waiting for Redis";

    pub(super) fn new(receiver: mpsc::Receiver<Job>) -> Self {
        let alarm = Box::pin(tokio::time::sleep_until(Instant::now()));
        Self { waiting: VecDeque::new(), receiver, arrivals: Vec::new(), alarm, alarm_at: None }
    }

    /// Waits for new jobs or for the alarm. After the alarm, which gives `true`, call [`expire`](Self::expire).
    pub(super) fn poll(&mut self, context: &mut Context<'_>) -> Poll<Result<bool, Closed>> {
        if self.alarm_at.is_some() && self.alarm.as_mut().poll(context).is_ready() {
            self.alarm_at = None;
            return Poll::Ready(Ok(true));
        }
        if std::task::ready!(self.receiver.poll_recv_many(context, &mut self.arrivals, Self::CAPACITY)) == 0 {
            return Poll::Ready(Err(Closed));
        }
        if let Some(earliest) = self.arrivals.iter().map(|job| job.deadline).min() {
            self.wake_by(earliest);
        }
        for mut job in self.arrivals.drain(..) {
            if self.waiting.len() < Self::CAPACITY {
                self.waiting.push_back(job);
            } else {
                job.finish(Err(Unavailable::new(Self::FULL).into()));
            }
        }
        Poll::Ready(Ok(false))
    }

    pub(super) fn wake_by(&mut self, time: Instant) {
        if self.alarm_at.is_none_or(|set| time < set) {
            self.alarm_at = Some(time);
            self.alarm.as_mut().reset(time);
        }
    }

    /// Fails the jobs, waiting or `sent`, that are past their deadline, and sets the alarm for the next.
    pub(super) fn expire<'a>(&mut self, sent: impl Iterator<Item = &'a mut Job>, late: &Unavailable) {
        let (now, mut next) = (Instant::now(), None::<Instant>);
        let mut check = |job: &mut Job| {
            if job.deadline <= now {
                job.finish(Err(late.clone().into()));
            } else if job.is_awaited() {
                next = Some(next.map_or(job.deadline, |next| next.min(job.deadline)));
            }
            job.is_awaited()
        };
        self.waiting.retain_mut(&mut check);
        sent.for_each(|job| _ = check(job));
        if let Some(next) = next {
            self.wake_by(next);
        }
    }

    /// Fails the waiting jobs that `which` picks.
    pub(super) fn fail(&mut self, failure: &Failure, which: impl Fn(&Job) -> bool) {
        self.waiting.retain_mut(|job| {
            if which(job) {
                job.finish(Err(failure.clone()));
            }
            job.is_awaited()
        });
    }
}
