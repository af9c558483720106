//! A waiter's call to a shared store cannot be taken back once it is sent, so a dropped one is finished and refunded.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use catraca_core::{KeyBuf, Mode};

use super::{Decision, Limiter};
use crate::{Shared, detach::detach};

type Call = Pin<Box<dyn Future<Output = (Limiter<Shared>, KeyBuf, Decision)> + Send>>;

pub(super) struct InFlight(Option<Call>);

impl InFlight {
    pub(super) fn new(limiter: Limiter<Shared>, key: KeyBuf, cost: u64) -> Self {
        Self(Some(Box::pin(async move {
            let decision = limiter.decide(&key, limiter.quota, cost, Mode::AllOrNothing).await;
            (limiter, key, decision)
        })))
    }
}

impl Future for InFlight {
    type Output = Decision;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Decision> {
        // Taken out, so that a call which panics is not polled again.
        let mut call = self.0.take().expect("a call is not polled after it completes");
        let progress = call.as_mut().poll(context);
        self.0 = progress.is_pending().then_some(call);
        Poll::Ready(ready!(progress).2)
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        let Some(call) = self.0.take() else { return };
        detach(async move {
            let (limiter, key, decision) = call.await;
            if let Some(receipt) = decision.into_receipt() {
                // A store that fails now has been logged, and nobody is left to tell.
                _ = limiter.refund(key, receipt).await;
            }
        });
    }
}
