use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use axum::BoxError;
use axum::body::{Body, Bytes, HttpBody};
use http::{HeaderMap, Response, StatusCode};
use pin_project_lite::pin_project;

#[cfg(feature = "tonic")]
use super::grpc;
use super::headers::add_headers;
use crate::gate::{GateDecision, GateReceipt, Headers, Settling};

type Deferred<E> = Pin<Box<dyn Future<Output = Result<Response<Body>, E>> + Send>>;

pin_project! {
    /// The response of a [`GateService`](super::GateService).
    pub struct ResponseFuture<F, E> {
        #[pin]
        state: State<F, E>,
        // Those of a refusal are always its decision.
        headers: Headers,
    }
}

pin_project! {
    #[project = Projection]
    enum State<F, E> {
        Allowed { #[pin] inner: F, awaits_status: Option<GateReceipt> },
        Refused { respond: fn(&GateDecision) -> Response<Body> },
        // The response waits for its refund, so that the client's next request finds it made.
        Refunding { settling: Settling, response: Box<Response<Body>> },
        // The decision waits for the body or the store.
        Deferred { all: Deferred<E> },
    }
}

impl<F, E> ResponseFuture<F, E> {
    #[inline]
    pub(super) fn allowed(inner: F, headers: Headers, awaits_status: Option<GateReceipt>) -> Self {
        Self { state: State::Allowed { inner, awaits_status }, headers }
    }

    pub(super) fn refused(decision: GateDecision, _request: &HeaderMap) -> Self {
        #[cfg(feature = "tonic")]
        if grpc::is_grpc(_request) {
            return Self { state: State::Refused { respond: grpc::refusal }, headers: Headers::Of(decision) };
        }
        Self { state: State::Refused { respond: refusal }, headers: Headers::Of(decision) }
    }

    pub(super) fn deferred(all: impl Future<Output = Result<Response<Body>, E>> + Send + 'static) -> Self {
        Self { state: State::Deferred { all: Box::pin(all) }, headers: Headers::None }
    }
}

impl<F, E, Out> Future for ResponseFuture<F, E>
where
    F: Future<Output = Result<Response<Out>, E>>,
    Out: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Output = Result<Response<Body>, E>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.as_mut().project();
        let Projection::Allowed { inner, awaits_status: None } = this.state.as_mut().project() else {
            return self.poll_unusual(context);
        };
        if let Headers::None = this.headers {
            return inner.poll(context).map_ok(|response| response.map(Body::new));
        }
        // Changed where it lies, because each move of a response stalls on the stores before it.
        let mut answer = inner.poll(context);
        if let Poll::Ready(Ok(response)) = &mut answer {
            add_headers(this.headers, response.headers_mut());
        }
        answer.map_ok(|response| response.map(Body::new))
    }
}

impl<F, E, Out> ResponseFuture<F, E>
where
    F: Future<Output = Result<Response<Out>, E>>,
    Out: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    /// Out of line, because each move of a response through its loop would slow the usual case.
    #[inline(never)]
    fn poll_unusual(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<Response<Body>, E>> {
        let mut this = self.project();
        let mut response = loop {
            match this.state.as_mut().project() {
                Projection::Allowed { inner, awaits_status } => {
                    let mut response = ready!(inner.poll(context))?.map(Body::new);
                    let Some(receipt) = awaits_status.take() else { break response };
                    let Some(settling) = settle(receipt, &mut response) else { break response };
                    this.state.set(State::Refunding { settling, response: Box::new(response) });
                }
                Projection::Refused { respond } => {
                    break if let Headers::Of(decision) = this.headers {
                        respond(decision)
                    } else {
                        Response::default()
                    };
                }
                Projection::Refunding { settling, response } => {
                    // A store that fails is logged as an outage, and the request stays charged.
                    _ = ready!(Pin::new(settling).poll(context));
                    break std::mem::take(&mut **response);
                }
                Projection::Deferred { all } => return all.as_mut().poll(context),
            }
        };
        add_headers(this.headers, response.headers_mut());
        Poll::Ready(Ok(response))
    }
}

impl<F, E> fmt::Debug for ResponseFuture<F, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").field("headers", &self.headers).finish_non_exhaustive()
    }
}

/// `None` if the outcome is still to come, in the body.
fn settle(receipt: GateReceipt, response: &mut Response<Body>) -> Option<Settling> {
    #[cfg(feature = "tonic")]
    if let Some(status) = grpc::http_status(response.headers()) {
        return Some(receipt.settle_by_status(status));
    } else if grpc::is_grpc(response.headers()) {
        *response.body_mut() = grpc::SettledByTrailers::wrap(std::mem::take(response.body_mut()), receipt);
        return None;
    }
    Some(receipt.settle_by_status(response.status().as_u16()))
}

fn refusal(decision: &GateDecision) -> Response<Body> {
    let mut response = Response::new(Body::from(decision.body().unwrap_or_default()));
    let status = decision.status().and_then(|status| StatusCode::from_u16(status).ok());
    *response.status_mut() = status.unwrap_or(StatusCode::TOO_MANY_REQUESTS);
    response
}
