use std::future::ready;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::LazyLock;
use std::task::{Context, Poll};

use actix_web::body::EitherBody;
use actix_web::dev::{Service, ServiceRequest, ServiceResponse};
use actix_web::error::InternalError;
use actix_web::http::StatusCode;
use actix_web::http::header::{HeaderMap, HeaderName, HeaderValue};
use actix_web::{Error, HttpMessage, HttpResponse};
use catraca_policy::{Figures, HeaderText, Payload};

use super::body::Buffered;
use super::view::{self, View};
use crate::gate::{Admission, Attributes, GateDecision, GateLayer, GateReceipt, Headers, Ledger, Passage};

type Responding<B> = Pin<Box<dyn Future<Output = Result<ServiceResponse<EitherBody<B>>, Error>>>>;

/// An actix-web service behind a [`GateLayer`]: `App::new().wrap(gate.layer()?)`.
///
/// Make the [`Gate`](crate::Gate) outside the closure of `HttpServer::new`, so that the workers share it. The last
/// `wrap` is the outermost.
#[derive(Debug)]
pub struct GateMiddleware<S>(pub(super) Rc<(GateLayer, S)>);

impl<S, B> Service<ServiceRequest> for GateMiddleware<S>
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>, Error = Error> + 'static,
    B: 'static,
{
    type Response = ServiceResponse<EitherBody<B>>;
    type Error = Error;
    type Future = Responding<B>;

    fn poll_ready(&self, context: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.0.1.poll_ready(context)
    }

    fn call(&self, mut request: ServiceRequest) -> Self::Future {
        let (layer, inner) = &*self.0;
        if let Some(passage) = pass_now(layer, &request) {
            return proceed(inner, request, passage);
        }
        let shared = Rc::clone(&self.0);
        Box::pin(async move {
            let (layer, inner) = &*shared;
            let passage = pass(layer, &mut request).await;
            proceed(inner, request, passage).await
        })
    }
}

fn pass_now(layer: &GateLayer, request: &ServiceRequest) -> Option<Passage> {
    let (head, extensions) = (request.head(), request.extensions());
    let view = View::new(layer, head, view::peer(layer, head, &extensions), extensions.get(), Payload::Unread);
    match layer.checkpoint.admit(&view, || extensions.contains::<Ledger>()) {
        Some(Admission { note, figures }) => {
            Some(Passage::Allowed { ledger: note.map(Ledger::from), headers: figures.into(), awaits_status: None })
        }
        None => layer.checkpoint.pass_now(&view, extensions.get()),
    }
}

async fn pass(layer: &GateLayer, request: &mut ServiceRequest) -> Passage {
    // Copied, because the extensions must not stay borrowed across a wait.
    let (peer, attributes, ledger) = {
        let extensions = request.extensions();
        let peer = view::peer(layer, request.head(), &extensions);
        (peer, extensions.get::<Attributes>().cloned(), extensions.get::<Ledger>().cloned())
    };
    let (checkpoint, ledger) = (&layer.checkpoint, ledger.as_ref());
    let (http, payload) = request.parts_mut();
    let view = |payload| View::new(layer, http.head(), peer, attributes.as_ref(), payload);
    if let Some(passage) = checkpoint.pass(&view(Payload::Unread), ledger).await {
        return passage;
    }
    let body = Buffered::read(http, payload.take(), checkpoint.max_body_bytes()).await;
    let mut view = view(body.payload());
    view.is_decompressed = body.is_decompressed();
    let passage = checkpoint.pass(&view, ledger).await.expect("the body has been read");
    *payload = body.into_body();
    passage
}

fn proceed<S, B>(inner: &S, request: ServiceRequest, passage: Passage) -> Responding<B>
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>, Error = Error> + 'static,
    B: 'static,
{
    let (ledger, headers, awaits_status) = match passage {
        Passage::Allowed { ledger, headers, awaits_status } => (ledger, headers, awaits_status),
        Passage::Refused(decision) => {
            return Box::pin(ready(Ok(request.into_response(refusal(decision)).map_into_right_body())));
        }
    };
    if let Some(ledger) = ledger {
        let mut extensions = request.extensions_mut();
        if let Some((decision, receipt)) = ledger.exposed() {
            extensions.insert(decision);
            extensions.insert(receipt);
        }
        extensions.insert(ledger);
    }
    let response = inner.call(request);
    Box::pin(async move {
        let mut result = response.await;
        if let Some(receipt) = awaits_status {
            // Boxed, to keep the usual future small.
            result = Box::pin(settle(receipt, result)).await;
        }
        match (&mut result, headers) {
            (_, Headers::None) => {}
            (Ok(response), headers) => add_headers(&headers, response.headers_mut()),
            (Err(error), headers) => error.add_response_mapper(move |mut response| {
                add_headers(&headers, response.headers_mut());
                response
            }),
        }
        result.map(ServiceResponse::map_into_left_body)
    })
}

async fn settle<B>(
    receipt: GateReceipt,
    result: Result<ServiceResponse<B>, Error>,
) -> Result<ServiceResponse<B>, Error> {
    let (status, result) = match result {
        Ok(response) => (response.status(), Ok(response)),
        // Middleware refuses with an error. Only its response has the true status, and some give it only once.
        Err(error) => {
            let response = error.error_response();
            (response.status(), Err(InternalError::from_response(error, response).into()))
        }
    };
    // A store that fails is logged as an outage, and the request stays charged.
    _ = receipt.settle_by_status(status.as_u16()).await;
    result
}

fn refusal(decision: GateDecision) -> HttpResponse {
    let status = decision.status().and_then(|status| StatusCode::from_u16(status).ok());
    let mut response =
        HttpResponse::with_body(status.unwrap_or(StatusCode::TOO_MANY_REQUESTS), decision.body().unwrap_or_default());
    add_headers(&Headers::Of(decision), response.headers_mut());
    response.map_into_boxed_body()
}

fn add_headers(added: &Headers, headers: &mut HeaderMap) {
    let mut add = |name: &HeaderName, text| {
        if !headers.contains_key(name) {
            let value = match text {
                HeaderText::Number(number) => HeaderValue::from(number),
                HeaderText::Text(text) => HeaderValue::from_str(&text).expect("a policy escapes its headers"),
            };
            headers.insert(name.clone(), value);
        }
    };
    match added {
        Headers::None => {}
        Headers::Figures(figures) => {
            static NAMES: LazyLock<[HeaderName; 3]> = LazyLock::new(|| Figures::NAMES.map(HeaderName::from_static));
            let sent = NAMES.iter().zip(figures.values()).filter_map(|(name, value)| Some((name, value?)));
            sent.for_each(|(name, value)| add(name, HeaderText::Number(value)));
        }
        Headers::Of(GateDecision { active, answer }) => {
            active.policy.headers(&answer.ruling, |name, text| add(&active.actix_header_names[name], text));
        }
    }
}
