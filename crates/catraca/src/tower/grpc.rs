//! gRPC through the same layer: tonic's peer, refusals as gRPC statuses, and outcomes that come in trailers.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use axum::body::{Body, Bytes, HttpBody};
use catraca_policy::{Peer, Refusal};
use http::header::CONTENT_TYPE;
use http::{Extensions, HeaderMap, Response};
use http_body::{Frame, SizeHint};
use tonic::transport::server::TcpConnectInfo;
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use crate::gate::{GateDecision, GateReceipt, Settling};

pub(super) fn peer(extensions: &Extensions) -> Option<Peer> {
    #[cfg(unix)]
    if extensions.get::<tonic::transport::server::UdsConnectInfo>().is_some() {
        return Some(Peer::Unix);
    }
    extensions.get::<TcpConnectInfo>()?.remote_addr().map(Peer::from)
}

pub(super) fn is_grpc(headers: &HeaderMap) -> bool {
    let rest = headers.get(CONTENT_TYPE).and_then(|value| value.as_bytes().strip_prefix(b"application/grpc"));
    matches!(rest, Some([] | [b'+' | b';', ..]))
}

/// gRPC clients read a bare 429 as `UNAVAILABLE`, and retry it at once.
pub(super) fn refusal(decision: &GateDecision) -> Response<Body> {
    let ruling = &decision.answer.ruling;
    let code = match (ruling.refusal, decision.status()) {
        (Some(Refusal::Limited { outcome: catraca_core::Outcome::Unavailable, .. }), _) => Code::Unavailable,
        (Some(Refusal::Limited { .. }), _) | (_, Some(413)) => Code::ResourceExhausted,
        (_, Some(400)) => Code::InvalidArgument,
        (_, Some(403)) => Code::PermissionDenied,
        _ => Code::Internal,
    };
    let (message, wait) = (decision.active.policy.detail(ruling).unwrap_or_default(), decision.retry_after());
    let status = match wait {
        Some(_) => Status::with_error_details(code, message, ErrorDetails::with_retry_info(wait)),
        None => Status::new(code, message),
    };
    let mut response = status.into_http();
    // Clients read it as a 32-bit number, and a negative one tells them not to retry.
    let pushback = wait.map_or(-1, |wait| i32::try_from(wait.as_micros().div_ceil(1000)).unwrap_or(i32::MAX));
    response.headers_mut().insert("grpc-retry-pushback-ms", pushback.into());
    response
}

/// The HTTP status that `google.rpc.Code` gives for the call's outcome, if these headers or trailers hold one.
pub(super) fn http_status(headers: &HeaderMap) -> Option<u16> {
    Some(match Code::from_bytes(headers.get(Status::GRPC_STATUS)?.as_bytes()) {
        Code::Ok => 200,
        Code::InvalidArgument | Code::FailedPrecondition | Code::OutOfRange => 400,
        Code::Unauthenticated => 401,
        Code::PermissionDenied => 403,
        Code::NotFound => 404,
        Code::AlreadyExists | Code::Aborted => 409,
        Code::ResourceExhausted => 429,
        Code::Cancelled => 499,
        Code::Unknown | Code::Internal | Code::DataLoss => 500,
        Code::Unimplemented => 501,
        Code::Unavailable => 503,
        Code::DeadlineExceeded => 504,
    })
}

/// A response body that settles by the status in its trailers. A call that ends without them stays charged.
pub(super) struct SettledByTrailers {
    body: Body,
    receipt: GateReceipt,
    held: Option<(Frame<Bytes>, Settling)>,
}

impl SettledByTrailers {
    pub(super) fn wrap(body: Body, receipt: GateReceipt) -> Body {
        Body::new(Self { body, receipt, held: None })
    }
}

impl HttpBody for SettledByTrailers {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        loop {
            if let Some((_, settling)) = &mut self.held {
                _ = ready!(Pin::new(settling).poll(context));
                return Poll::Ready(self.held.take().map(|(trailers, _)| Ok(trailers)));
            }
            let Some(frame) = ready!(Pin::new(&mut self.body).poll_frame(context)?) else { return Poll::Ready(None) };
            let Some(status) = frame.trailers_ref().and_then(http_status) else { return Poll::Ready(Some(Ok(frame))) };
            self.held = Some((frame, self.receipt.settle_by_status(status)));
        }
    }

    fn is_end_stream(&self) -> bool {
        self.held.is_none() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
