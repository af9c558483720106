//! What only actix-web has: extractors that decode a body before they parse it.

use std::io::Write;

use actix_web::test::{TestRequest, call_service, init_service};
use actix_web::{App, guard, web};
use flate2::{Compression, write::GzEncoder};

use crate::servers::gate;
use crate::suite::rule;

const JSON: &str = "application/json";
const FORM: &str = "application/x-www-form-urlencoded";

#[derive(serde::Deserialize)]
struct Login {
    email: String,
}

fn post(content_type: &str, body: impl Into<web::Bytes>) -> TestRequest {
    let request = TestRequest::post().peer_addr(([192, 0, 2, 1], 4000).into());
    request.insert_header(("content-type", content_type)).set_payload(body)
}

fn gzipped(content_type: &str, body: &str) -> TestRequest {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(body.as_bytes()).unwrap();
    post(content_type, encoder.finish().unwrap()).insert_header(("content-encoding", "gzip"))
}

/// The status of each request, under one rule by email.
async fn statuses<const N: usize>(settings: &str, requests: [TestRequest; N]) -> Vec<u16> {
    let (gate, _clock) = gate(&(rule("r", "body:email", "2/min") + "when = ['body:email']\n" + settings));
    let json = web::post().guard(guard::Header("content-type", JSON)).to(async |login: web::Json<Login>| login.0.email);
    let form = web::post().to(async |login: web::Form<Login>| login.0.email);
    let app =
        init_service(App::new().service(web::resource("/").route(json).route(form)).wrap(gate.layer().unwrap())).await;
    let mut seen = Vec::new();
    for request in requests {
        seen.push(call_service(&app, request.to_request()).await.status().as_u16());
    }
    seen
}

#[tokio::test]
async fn a_compressed_body_is_counted_under_its_own_key() {
    let requests = [
        gzipped(JSON, r#"{"email":"ana"}"#),
        post(FORM, "email=ana"),
        gzipped(FORM, "email=ana"),
        gzipped(JSON, r#"{"email":"bia"}"#),
        gzipped(JSON, &format!(r#"{{"email":"ana"{}}}"#, " ".repeat(1 << 20))),
        post(JSON, r#"{"email":"bia"}"#).insert_header(("content-encoding", "gzip")),
    ];
    assert_eq!(statuses("", requests).await, [200, 200, 429, 200, 413, 400]);
}

#[tokio::test]
async fn a_charset_hides_no_field_of_a_form() {
    let utf16 = Vec::from_iter("email=ana".encode_utf16().flat_map(u16::to_le_bytes));
    let requests = || {
        let latin = || post(&format!("{FORM}; charset=iso-8859-1"), "email=ana");
        [latin(), latin(), latin(), post(&format!("{FORM}; charset=utf-16le"), utf16.clone())]
    };
    assert_eq!(statuses("", requests()).await, [200, 200, 429, 400]);
    assert_eq!(statuses("shadow = true", requests()).await, [200; 4], "the handler reads them all");
}

#[tokio::test]
async fn a_missing_peer_is_an_error() {
    assert_eq!(statuses("", [TestRequest::post()]).await, [500]);
}
