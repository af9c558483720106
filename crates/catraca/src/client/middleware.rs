//! A [`Pacer`] as middleware for reqwest. It translates types and holds no rules.

use bytes::Bytes;
use catraca_policy::{Payload, Peer, RequestView};
use catraca_store::async_trait;
use http::{Extensions, HeaderValue};
use reqwest::{Request, Response};
use reqwest_middleware::{Error, Middleware};

use super::read_ahead::read_ahead;
use super::{Next, Pacer, Reply};
use crate::Attributes;

/// Tags a reqwest request with an operation of the policy: `.with_extension(Operation("login"))`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operation(pub &'static str);

/// A request that is never sent fails with a [`PaceError`](super::PaceError) inside `Error::Middleware`. One that
/// was refused and is not sent again, for whatever reason, ends in that response, whole.
#[async_trait]
impl Middleware for Pacer {
    async fn handle(
        &self,
        mut request: Request,
        extensions: &mut Extensions,
        next: reqwest_middleware::Next<'_>,
    ) -> reqwest_middleware::Result<Response> {
        if let Some(Operation(name)) = extensions.get() {
            self.shared.policy.check_operation(name).map_err(Error::middleware)?;
        }
        let mut call = self.call(&View { request: &request, extensions });
        call.ready().await.map_err(Error::middleware)?;
        loop {
            // A streamed body has no copy.
            let copy = request.try_clone();
            let response = next.clone().run(request, extensions).await?;
            let (response, body) =
                if self.is_refusal(&reply(&response)) { read_ahead(response).await } else { (response, Bytes::new()) };
            let step = call.report(&reply(&response).with_body(&body)).await;
            match (step, copy) {
                (Next::Resend, Some(copy)) if call.ready().await.is_ok() => request = copy,
                _ => return Ok(response),
            }
        }
    }
}

fn reply(response: &Response) -> Reply<'_> {
    let head = Reply::new(response.status().as_u16());
    response.headers().iter().fold(head, |reply, (name, value)| reply.with_header(name.as_str(), value))
}

struct View<'a> {
    request: &'a Request,
    extensions: &'a Extensions,
}

impl RequestView for View<'_> {
    fn method(&self) -> &str {
        self.request.method().as_str()
    }

    fn path(&self) -> &str {
        self.request.url().path()
    }

    fn query(&self) -> &str {
        self.request.url().query().unwrap_or_default()
    }

    fn peer(&self) -> Option<Peer> {
        None
    }

    fn header<'a>(&'a self, name: &str) -> impl DoubleEndedIterator<Item = &'a [u8]> {
        self.request.headers().get_all(name).into_iter().map(HeaderValue::as_bytes)
    }

    fn attr(&self, name: &str) -> Option<&str> {
        self.extensions.get::<Attributes>()?.get(name)
    }

    fn payload(&self) -> Payload<'_> {
        self.request.body().map_or(Some(&[][..]), |body| body.as_bytes()).map_or(Payload::Unread, Payload::Complete)
    }

    fn operation(&self) -> Option<&str> {
        self.extensions.get().map(|Operation(name)| *name)
    }

    fn cost(&self) -> u64 {
        self.extensions.get().map_or(1, Attributes::cost)
    }
}
