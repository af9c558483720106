use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};

use axum::body::{Body, Bytes, HttpBody};
use catraca_policy::Payload;
use http::HeaderMap;
use http_body::{Frame, SizeHint};

/// A body that was read for a rule, and that gives the handler the same bytes and trailers.
pub(super) struct Buffered {
    start: Bytes,
    trailers: Option<HeaderMap>,
    /// What was left of a body that is too large or broken. A shadow rule lets such a request through.
    rest: Option<Body>,
    is_broken: bool,
}

impl Buffered {
    pub(super) async fn read(mut body: Body, max_bytes: usize) -> Self {
        let (mut start, mut trailers, mut is_broken) = (Vec::new(), None, false);
        let rest = loop {
            if body.size_hint().lower().saturating_add(start.len() as u64) > max_bytes as u64 {
                break Some(body);
            }
            let Some(frame) = poll_fn(|context| Pin::new(&mut body).poll_frame(context)).await else { break None };
            match frame.map(Frame::into_data) {
                Ok(Ok(data)) => start.extend_from_slice(&data),
                Ok(Err(frame)) => trailers = frame.into_trailers().ok(),
                Err(error) => {
                    is_broken = true;
                    break Some(Body::from_stream(futures_lite::stream::once(Err::<Bytes, _>(error.into_inner()))));
                }
            }
        };
        Self { start: start.into(), trailers, rest, is_broken }
    }

    pub(super) fn payload(&self) -> Payload<'_> {
        match self.rest {
            None => Payload::Complete(&self.start),
            Some(_) if self.is_broken => Payload::Broken,
            Some(_) => Payload::TooLarge,
        }
    }

    pub(super) fn into_body(self) -> Body {
        Body::new(self)
    }
}

impl HttpBody for Buffered {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        if !self.start.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.start)))));
        }
        match &mut self.rest {
            Some(rest) => Pin::new(rest).poll_frame(context),
            None => Poll::Ready(self.trailers.take().map(|trailers| Ok(Frame::trailers(trailers)))),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.start.is_empty() && self.trailers.is_none() && self.rest.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        let rest = self.rest.as_ref().map_or(SizeHint::with_exact(0), Body::size_hint);
        let mut hint = SizeHint::new();
        hint.set_lower(rest.lower().saturating_add(self.start.len() as u64));
        if let Some(upper) = rest.upper() {
            hint.set_upper(upper.saturating_add(self.start.len() as u64));
        }
        hint
    }
}
