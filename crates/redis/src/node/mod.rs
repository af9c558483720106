//! One server as callers see it: a bounded queue, and a task that answers everything in it by its deadline.

mod dial;
mod queue;
mod session;
mod vigil;
mod worker;

use std::sync::Arc;

use catraca_store::Unavailable;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

pub(crate) use self::dial::Target;
use self::queue::{Job, Queue};
use crate::address::Host;
use crate::connection::Settings;
use crate::script::{Answer, Request};

/// Why a request has no answer.
#[derive(Clone, Debug)]
pub(crate) enum Failure {
    Unavailable(Unavailable),
    /// It did not run: the server turned out to be a cluster.
    Clustered,
    /// It did not run: its slot is at this node, for good or else for this once.
    Redirected {
        to: Host,
        once: bool,
    },
}

impl From<Unavailable> for Failure {
    fn from(error: Unavailable) -> Self {
        Self::Unavailable(error)
    }
}

impl From<Failure> for Unavailable {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Unavailable(error) => error,
            Failure::Clustered => Self::new("Redis turned out to be a cluster"),
            Failure::Redirected { to, .. } => Self::new(format_args!("Redis keeps redirecting, last to {to}")),
        }
    }
}

/// The task ends when the last clone is dropped.
#[derive(Clone)]
pub(crate) struct Node(mpsc::Sender<Job>);

impl Node {
    pub(crate) fn spawn(runtime: &Handle, settings: Arc<Settings>, target: Target) -> Self {
        let (sender, receiver) = mpsc::channel(Queue::CAPACITY);
        runtime.spawn(async move { worker::run(settings, target, Queue::new(receiver)).await });
        Self(sender)
    }

    /// Whether its runtime has shut down.
    pub(crate) fn is_gone(&self) -> bool {
        self.0.is_closed()
    }

    /// Runs a request. It is `asking` if another node sent it here for this once.
    pub(crate) fn call(
        &self,
        request: Request,
        deadline: Instant,
        asking: bool,
    ) -> impl Future<Output = Result<Answer, Failure>> + use<> {
        let (reply, answer) = oneshot::channel();
        let sent = self.0.try_send(Job { request, deadline, asking, reply: Some(reply) });
        let is_full = matches!(sent, Err(mpsc::error::TrySendError::Full(_)));
        async move {
            answer.await.unwrap_or_else(|_| {
                let gone = "the task that talks to Redis has stopped; its runtime shut down, or lacks I/O or timers";
                Err(Unavailable::new(if is_full { Queue::FULL } else { gone }).into())
            })
        }
    }
}
