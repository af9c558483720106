use actix_web::error::PayloadError;
use actix_web::http::header::CONTENT_ENCODING;
use actix_web::web::{Bytes, BytesMut};
use actix_web::{FromRequest, HttpMessage, HttpRequest, dev, mime};
use catraca_policy::Payload;
use futures_lite::{StreamExt, stream};

/// A body that was read for a rule, and that gives the handler the same bytes.
pub(super) struct Buffered {
    start: Bytes,
    /// What was left of a body that is too large or broken. A shadow rule lets such a request through.
    rest: dev::Payload,
    /// What the handler's extractor will find in it, or why a rule cannot be told that.
    content: Result<Bytes, Payload<'static>>,
}

impl Buffered {
    pub(super) async fn read(request: &HttpRequest, mut body: dev::Payload, max_bytes: usize) -> Self {
        let mut start = BytesMut::new();
        let (fault, rest) = loop {
            match body.next().await {
                Some(Ok(data)) => start.extend_from_slice(&data),
                Some(Err(error)) => break (Payload::Broken, payload(stream::once(Err(error)))),
                None => {
                    let start = start.freeze();
                    return Self { content: decode(request, start.clone()).await, start, rest: dev::Payload::None };
                }
            }
            if start.len() > max_bytes {
                break (Payload::TooLarge, body);
            }
        };
        Self { start: start.freeze(), rest, content: Err(fault) }
    }

    pub(super) fn payload(&self) -> Payload<'_> {
        self.content.as_ref().map_or_else(|fault| *fault, |content| Payload::Complete(content))
    }

    pub(super) fn is_decompressed(&self) -> bool {
        self.content.as_ref().is_ok_and(|content| *content != self.start)
    }

    pub(super) fn into_body(self) -> dev::Payload {
        payload(stream::iter((!self.start.is_empty()).then_some(Ok(self.start))).chain(self.rest))
    }
}

/// actix-web's extractors decode what they are sent, so a client could hide a field from a rule and not from them.
async fn decode(request: &HttpRequest, body: Bytes) -> Result<Bytes, Payload<'static>> {
    let is_form = request.content_type().eq_ignore_ascii_case(mime::APPLICATION_WWW_FORM_URLENCODED.as_ref());
    // Such as UTF-16, which no browser uses for a form.
    if is_form && request.encoding().is_ok_and(|charset| !charset.is_ascii_compatible()) {
        return Err(Payload::Broken);
    }
    if body.is_empty() || !request.headers().contains_key(CONTENT_ENCODING) {
        return Ok(body);
    }
    // It knows the very codings that the application has built actix-web with.
    Bytes::from_request(request, &mut body.into()).await.map_err(|error| match error.as_error() {
        Some(PayloadError::Overflow) => Payload::TooLarge,
        _ => Payload::Broken,
    })
}

fn payload(chunks: impl stream::Stream<Item = Result<Bytes, PayloadError>> + 'static) -> dev::Payload {
    dev::Payload::Stream { payload: Box::pin(chunks) }
}
