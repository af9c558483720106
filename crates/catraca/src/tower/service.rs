use std::task::{Context, Poll};

use axum::BoxError;
use axum::body::{Body, Bytes, HttpBody};
use catraca_policy::Payload;
use http::{Request, Response};
use tower_service::Service;

use super::body::Buffered;
use super::view::View;
use super::{GateLayer, ResponseFuture};
use crate::gate::{Admission, Ledger, Passage};

/// A tower service behind a [`GateLayer`]. It gets, and its caller gets back, axum's [`Body`], which wraps any other.
#[derive(Debug)]
pub struct GateService<S> {
    pub(super) inner: S,
    pub(super) layer: GateLayer,
}

impl<S: Clone> Clone for GateService<S> {
    #[inline]
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), layer: self.layer.share() }
    }
}

impl<S, In, Out> Service<Request<In>> for GateService<S>
where
    S: Service<Request<Body>, Response = Response<Out>, Future: Send> + Clone + Send + 'static,
    In: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    Out: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = S::Error;
    type Future = ResponseFuture<S::Future, S::Error>;

    #[inline]
    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    #[inline]
    fn call(&mut self, mut request: Request<In>) -> Self::Future {
        let view = View::new(&self.layer, &request, Payload::Unread);
        let Some(Admission { note, figures }) = self.layer.checkpoint.admit(&view, || view.ledger().is_some()) else {
            return self.call_in_full(request.map(Body::new));
        };
        if let Some(note) = note {
            request.extensions_mut().insert(Ledger::from(note));
        }
        ResponseFuture::allowed(self.inner.call(request.map(Body::new)), figures.into(), None)
    }
}

impl<S, Out> GateService<S>
where
    S: Service<Request<Body>, Response = Response<Out>, Future: Send> + Clone + Send + 'static,
    Out: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    #[inline(never)]
    fn call_in_full(&mut self, request: Request<Body>) -> ResponseFuture<S::Future, S::Error> {
        let view = View::new(&self.layer, &request, Payload::Unread);
        match self.layer.checkpoint.pass_now(&view, view.ledger()) {
            Some(passage) => proceed(&mut self.inner, request, passage),
            None => self.defer(request),
        }
    }

    #[inline(never)]
    fn defer(&mut self, mut request: Request<Body>) -> ResponseFuture<S::Future, S::Error> {
        // The service that is ready goes with the request, and its clone stays.
        let clone = self.clone();
        let Self { mut inner, layer } = std::mem::replace(self, clone);
        ResponseFuture::deferred(async move {
            let passage = pass(&layer, &mut request).await;
            proceed(&mut inner, request, passage).await
        })
    }
}

async fn pass(layer: &GateLayer, request: &mut Request<Body>) -> Passage {
    let checkpoint = &layer.checkpoint;
    let view = View::new(layer, request, Payload::Unread);
    if let Some(passage) = checkpoint.pass(&view, view.ledger()).await {
        return passage;
    }
    let body = Buffered::read(std::mem::take(request.body_mut()), checkpoint.max_body_bytes()).await;
    let view = View::new(layer, request, body.payload());
    let passage = checkpoint.pass(&view, view.ledger()).await.expect("the body has been read");
    *request.body_mut() = body.into_body();
    passage
}

#[inline(always)]
fn proceed<S: Service<Request<Body>>>(
    inner: &mut S,
    mut request: Request<Body>,
    passage: Passage,
) -> ResponseFuture<S::Future, S::Error> {
    match passage {
        Passage::Allowed { ledger, headers, awaits_status } => {
            if let Some(ledger) = ledger {
                if let Some((decision, receipt)) = ledger.exposed() {
                    request.extensions_mut().insert(decision);
                    request.extensions_mut().insert(receipt);
                }
                request.extensions_mut().insert(ledger);
            }
            ResponseFuture::allowed(inner.call(request), headers, awaits_status)
        }
        Passage::Refused(decision) => ResponseFuture::refused(decision, request.headers()),
    }
}
