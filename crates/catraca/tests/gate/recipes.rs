//! The manual's recipes do what they say.

use axum::Router;
use axum::body::Body;
use axum::http::{Method, StatusCode};
use catraca::{Gate, Policy};
use tower::ServiceExt;
use tower_http::cors::CorsLayer;

use crate::layer::{self, echo, send};
use crate::support::{Remote, Rig, form, json, request};

fn recipe(heading: &str) -> Policy {
    let section = include_str!("../../../../docs/recipes.md").split_once(&format!("## {heading}")).unwrap().1;
    section.split("```").nth(1).unwrap().trim_start_matches("toml").parse().unwrap()
}

#[tokio::test]
async fn a_login_stops_guesses_at_one_account_and_then_bans_the_address() {
    let login = async |body: String| if body.contains("right") { StatusCode::OK } else { StatusCode::UNAUTHORIZED };
    let app = Router::new().fallback(login).layer(Rig::new(recipe("Protect a login")).gate.layer().unwrap());
    for (email, password, times, status, wait) in [
        ("ana@x", "right", 30, 200, None),
        ("ana@x", "wrong", 10, 401, None),
        (" Ana@X", "right", 1, 429, Some("900")),
        ("bia@x", "wrong", 10, 401, None),
        ("cai@x", "right", 1, 429, Some("900")),
    ] {
        for _ in 0..times {
            let mut request =
                layer::request("/login", format!(r#"{{"email":"{email}","password":"{password}"}}"#).into());
            *request.method_mut() = Method::POST;
            let response = app.clone().oneshot(request).await.unwrap();
            let told = response.headers().get("retry-after").map(|wait| wait.to_str().unwrap());
            assert_eq!((response.status().as_u16(), told), (status, wait), "{email} {password}");
        }
    }
}

#[test]
fn a_login_that_hides_its_account_is_refused() {
    let rig = Rig::new(recipe("Protect a login"));
    assert_eq!(rig.send(json("POST /login", r#"["ana@x", "guess"]"#)).rule(), Some("login-unreadable"));
    assert!(rig.allows(form("POST /login", "email=ana@x&password=guess")));
}

#[test]
fn an_upgrade_keeps_the_usage() {
    let (rig, customer) = (Rig::new(recipe("Sell plans")), request("GET /").with_attr("account", "shop"));
    assert_eq!(rig.exhaust(customer.clone()).0, 60);
    assert_eq!(rig.exhaust(customer.with_attr("plan", "pro")).0, 540);
}

#[tokio::test]
async fn a_preflight_spends_nothing_and_a_browser_can_read_the_refusal() {
    let layer = Rig::rule("key = ['ip']\nlimit = '1/min'").gate.layer().unwrap();
    let app = echo().layer(layer).layer(CorsLayer::permissive());
    let mut preflight = layer::request("/a", Body::empty());
    *preflight.method_mut() = Method::OPTIONS;
    preflight.headers_mut().insert("origin", "https://app.example.com".parse().unwrap());
    preflight.headers_mut().insert("access-control-request-method", "GET".parse().unwrap());
    assert_eq!(app.clone().oneshot(preflight).await.unwrap().status(), 200);
    assert_eq!(send(&app, "/a", Body::empty()).await.status(), 200);
    let refusal = send(&app, "/a", Body::empty()).await;
    assert!(refusal.status() == 429 && refusal.headers().contains_key("access-control-allow-origin"));
}

#[tokio::test]
async fn an_outage_stops_only_what_costs_money() {
    let gate = Gate::with_store("test", recipe("Survive a Redis outage"), Remote::down());
    for (line, status) in [("GET /", None), ("POST /sms", Some(503))] {
        assert_eq!(gate.decide(&request(line).with_attr("account", "shop")).await.status(), status);
    }
}
