//! A [`GateLayer`] as actix-web middleware: `App::new().wrap(gate.layer()?)`.
//!
//! Make the [`Gate`](crate::Gate) outside the closure of `HttpServer::new`, so that the workers share it. The last
//! `wrap` is the outermost.

mod body;
mod service;
mod view;

use std::future::{Ready, ready};
use std::rc::Rc;

use actix_web::Error;
use actix_web::body::EitherBody;
use actix_web::dev::{Service, ServiceRequest, ServiceResponse, Transform};

pub use self::service::GateService;
use crate::GateLayer;

impl<S, B> Transform<S, ServiceRequest> for GateLayer
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>, Error = Error> + 'static,
{
    type Response = ServiceResponse<EitherBody<B>>;
    type Error = Error;
    type Transform = GateService<S>;
    type InitError = ();
    type Future = Ready<Result<GateService<S>, ()>>;

    fn new_transform(&self, inner: S) -> Self::Future {
        ready(Ok(GateService(Rc::new((self.clone(), inner)))))
    }
}
