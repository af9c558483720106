//! Looks at the body of a refusal, and leaves all of it for the caller.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_lite::{FutureExt, future::poll_fn};
use http_body::{Body as _, Frame, SizeHint};
use reqwest::{Body, Response, ResponseBuilderExt};

/// Reading stops past this many bytes.
const MAX_BYTES: usize = 64 << 10;
/// And after this long, because other calls are not paused until it ends.
const PATIENCE: Duration = Duration::from_secs(2);

/// A body whose start has been read.
struct Replay {
    start: Bytes,
    /// The trailers or the error that ended the reading.
    last: Option<reqwest::Result<Frame<Bytes>>>,
    rest: Option<Body>,
}

/// The same response, and the start of its body.
pub(super) async fn read_ahead(response: Response) -> (Response, Bytes) {
    let url = response.url().clone();
    let (mut head, body) = http::Response::<Body>::from(response).into_parts();
    let (mut start, mut last, mut rest) = (Vec::new(), None, Some(body));
    let read = async {
        while let Some(body) = rest.as_mut().filter(|_| start.len() <= MAX_BYTES) {
            match poll_fn(|context| Pin::new(&mut *body).poll_frame(context)).await {
                Some(Ok(frame)) if frame.is_data() => start.extend(frame.into_data().unwrap_or_default()),
                end => (last, rest) = (end, None),
            }
        }
    };
    read.or(futures_timer::Delay::new(PATIENCE)).await;

    // reqwest takes a response's URL back only from an extension that its builder trait sets.
    head.extensions.extend(http::Response::builder().url(url).extensions_mut().map(std::mem::take).unwrap_or_default());
    let start = Bytes::from(start);
    let body = Body::wrap(Replay { start: start.clone(), last, rest });
    (http::Response::from_parts(head, body).into(), start)
}

impl http_body::Body for Replay {
    type Data = Bytes;
    type Error = reqwest::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<reqwest::Result<Frame<Bytes>>>> {
        if !self.start.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.start)))));
        }
        match &mut self.rest {
            Some(rest) => Pin::new(rest).poll_frame(context),
            None => Poll::Ready(self.last.take()),
        }
    }

    fn size_hint(&self) -> SizeHint {
        let rest = self.rest.as_ref().map_or(Some(0), |rest| rest.size_hint().exact());
        rest.map_or_else(SizeHint::new, |rest| SizeHint::with_exact(rest.saturating_add(self.start.len() as u64)))
    }
}
