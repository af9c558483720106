use actix_web::dev;
use actix_web::error::PayloadError;
use actix_web::web::{Bytes, BytesMut};
use catraca_policy::Payload;
use futures_lite::{StreamExt, stream};

/// A body that was read for a rule, and that gives the handler the same bytes.
pub(super) struct Buffered {
    start: Bytes,
    /// What was left unread of a body that is too large. A shadow rule lets such a request through.
    rest: Option<dev::Payload>,
}

impl Buffered {
    pub(super) async fn read(mut body: dev::Payload, max_bytes: usize) -> Result<Self, PayloadError> {
        let mut start = BytesMut::new();
        while let Some(data) = body.try_next().await? {
            start.extend_from_slice(&data);
            if start.len() > max_bytes {
                return Ok(Self { start: start.freeze(), rest: Some(body) });
            }
        }
        Ok(Self { start: start.freeze(), rest: None })
    }

    pub(super) fn payload(&self) -> Payload<'_> {
        if self.rest.is_some() { Payload::TooLarge } else { Payload::Complete(&self.start) }
    }

    pub(super) fn into_body(self) -> dev::Payload {
        let start = stream::iter((!self.start.is_empty()).then_some(Ok(self.start)));
        dev::Payload::Stream { payload: Box::pin(start.chain(self.rest.unwrap_or(dev::Payload::None))) }
    }
}
