use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use catraca_store::Unavailable;

use crate::detach::detach;

type Work = Pin<Box<dyn Future<Output = Result<(), Unavailable>> + Send>>;

/// A settlement on its way to the store. Await it to learn the result, or drop it: it finishes either way.
pub struct Settling {
    unfinished: Option<Work>,
    result: Result<(), Unavailable>,
}

impl Settling {
    /// A store in this process has finished by the time this returns.
    pub(super) fn start(work: impl Future<Output = Result<(), Unavailable>> + Send + 'static) -> Self {
        let mut settling = Self { unfinished: Some(Box::pin(work)), result: Ok(()) };
        _ = Pin::new(&mut settling).poll(&mut Context::from_waker(Waker::noop()));
        settling
    }
}

impl Future for Settling {
    type Output = Result<(), Unavailable>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        if let Some(work) = &mut self.unfinished {
            self.result = ready!(work.as_mut().poll(context));
            self.unfinished = None;
        }
        Poll::Ready(self.result.clone())
    }
}

impl Drop for Settling {
    fn drop(&mut self) {
        if let Some(work) = self.unfinished.take() {
            // A store that fails is logged as an outage.
            detach(async { _ = work.await });
        }
    }
}

impl fmt::Debug for Settling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settling").field("is_finished", &self.unfinished.is_none()).finish_non_exhaustive()
    }
}
