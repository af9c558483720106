//! A language-model API, limited by requests and by tokens together.
//!
//! A request is charged its `max_tokens` up front, so that parallel ones cannot overspend. When the stream ends, or
//! the client hangs up, the charge is settled to the tokens that were really read and written.

use std::convert::Infallible;
use std::net::SocketAddr;

use axum::extract::Request;
use axum::http::StatusCode;
use axum::{Extension, Json, Router, body::Body, middleware::map_request, routing::post};
use catraca::{Attributes, Gate, GateReceipt, PolicyError};

pub(crate) const POLICY: &str = r#"
algorithm = "gcra"
response.rate_limit_headers = "ietf"

[[rule]]
name = "requests"
key = ["attr:account"]
limit = "20/min"

[[rule]]
name = "tokens"
routes = ["POST /complete"]
key = ["attr:account"]
limit = "100/min"
cost = "body:max_tokens"
count_statuses = ["2xx"]
"#;

#[derive(serde::Deserialize)]
struct Completion {
    prompt: String,
    max_tokens: usize,
}

/// Counts tokens, and settles however the stream ends.
struct Meter {
    receipt: GateReceipt,
    tokens: u64,
}

impl Meter {
    fn count(&mut self, token: &str) -> String {
        self.tokens += 1;
        format!("{token} ")
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        if let Err(error) = self.receipt.settle("tokens", self.tokens) {
            eprintln!("{error}");
        }
    }
}

/// The model answers with the prompt backwards, and a word is a token.
async fn complete(Extension(receipt): Extension<GateReceipt>, Json(completion): Json<Completion>) -> Body {
    let words: Vec<String> = completion.prompt.split_whitespace().map(str::to_owned).collect();
    let mut meter = Meter { receipt, tokens: words.len() as u64 };
    let output = words.into_iter().rev().take(completion.max_tokens);
    Body::from_stream(futures_lite::stream::iter(output.map(move |word| Ok::<_, Infallible>(meter.count(&word)))))
}

async fn authenticate(mut request: Request) -> Result<Request, StatusCode> {
    request.headers().get("authorization").filter(|&token| token == "Bearer demo").ok_or(StatusCode::UNAUTHORIZED)?;
    request.extensions_mut().insert(Attributes::new().with("account", "demo"));
    Ok(request)
}

pub(crate) fn app(gate: &Gate) -> Result<Router, PolicyError> {
    gate.expose_decisions();
    Ok(Router::new().route("/complete", post(complete)).layer(gate.layer()?).layer(map_request(authenticate)))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let app = app(&Gate::new(POLICY.parse()?))?;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    println!(
        r#"curl -i http://{}/complete -H 'authorization: Bearer demo' --json '{{"prompt": "a b c", "max_tokens": 90}}'"#,
        listener.local_addr()?
    );
    Ok(axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?)
}
