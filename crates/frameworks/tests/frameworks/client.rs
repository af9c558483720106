//! A real client for each protocol. Every call makes a new connection.

use std::net::SocketAddr;

use axum::http::{HeaderMap, Request, Response};
use catraca::Body;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tonic::Code;
use tonic::transport::{Channel, Endpoint};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use tonic_types::StatusExt;

use crate::servers::{Framework, PATH, Server};

pub(crate) type Headers<'a> = &'a [(&'static str, &'a str)];

/// An answer in the words of HTTP.
pub(crate) struct Reply {
    pub(crate) status: u16,
    /// In seconds, rounded up.
    pub(crate) wait: Option<u64>,
    pub(crate) headers: HeaderMap,
    pub(crate) body: String,
}

impl Reply {
    pub(crate) async fn read(response: Response<Incoming>) -> Self {
        let (head, body) = response.into_parts();
        let wait = head.headers.get("retry-after").map(|wait| wait.to_str().unwrap().parse().unwrap());
        let body = String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap();
        Self { status: head.status.as_u16(), wait, headers: head.headers, body }
    }
}

pub(crate) async fn post(socket: TcpStream, path: &str, headers: Headers<'_>, body: Body) -> Response<Incoming> {
    let (mut client, connection) = hyper::client::conn::http1::handshake(TokioIo::new(socket)).await.unwrap();
    tokio::spawn(connection);
    let request = Request::post(path).header("host", "localhost").header("content-type", "application/json");
    let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    client.send_request(request.body(body).unwrap()).await.unwrap()
}

pub(crate) async fn grpc(server: SocketAddr) -> HealthClient<Channel> {
    HealthClient::new(Endpoint::from_shared(format!("http://{server}")).unwrap().connect().await.unwrap())
}

pub(crate) fn grpc_request(headers: Headers<'_>) -> tonic::Request<HealthCheckRequest> {
    let mut request = tonic::Request::new(HealthCheckRequest::default());
    headers.iter().for_each(|(name, value)| _ = request.metadata_mut().append(*name, value.parse().unwrap()));
    request
}

impl Server {
    pub(crate) async fn post(&self, headers: Headers<'_>, body: impl Into<Body>) -> Reply {
        Reply::read(post(TcpStream::connect(self.address).await.unwrap(), PATH, headers, body.into()).await).await
    }

    pub(crate) async fn call(&self, headers: Headers<'_>) -> Reply {
        if self.framework != Framework::Tonic {
            return self.post(headers, "").await;
        }
        let refusal = match grpc(self.address).await.check(grpc_request(headers)).await {
            Ok(response) => {
                return Reply {
                    status: 200,
                    wait: None,
                    headers: response.into_parts().0.into_headers(),
                    body: String::new(),
                };
            }
            Err(refusal) => refusal,
        };
        let status = match refusal.code() {
            Code::InvalidArgument => 400,
            Code::Unauthenticated => 401,
            Code::PermissionDenied => 403,
            Code::NotFound => 404,
            Code::ResourceExhausted => 429,
            _ => panic!("{refusal:?}"),
        };
        let wait = refusal.get_details_retry_info().and_then(|info| info.retry_delay);
        let wait = wait.map(|wait| wait.as_secs_f64().ceil() as u64);
        Reply { status, wait, headers: refusal.metadata().clone().into_headers(), body: refusal.message().to_owned() }
    }

    /// Calls once with each value of a header. Gives each status, with `:` what is left and `+` the wait.
    pub(crate) async fn visit(&self, name: &'static str, values: &[&str]) -> String {
        let mut seen = Vec::new();
        for value in values {
            let Reply { status, wait, headers, .. } = self.call(&[(name, value)]).await;
            let left =
                headers.get_all("x-ratelimit-remaining").iter().map(|left| format!(":{}", left.to_str().unwrap()));
            let wait = wait.map(|wait| format!("+{wait}"));
            seen.push(status.to_string() + &left.chain(wait).collect::<String>());
        }
        seen.join(" ")
    }
}
