//! A body is counted under the value that a handler's own parser finds in it, and no other body skips a rule.
#![no_main]

use std::net::IpAddr;
use std::sync::LazyLock;

use catraca_policy::{Claims, Halt, Policy, Rejection, Request, Scope};
use serde_json::Value;

static POLICY: LazyLock<Policy> = LazyLock::new(|| {
    "algorithm = 'gcra'
     rule = [
         { name = 'with', when = ['body:a.b'], key = ['body:a.b'], limit = '1/s' },
         { name = 'without', unless = ['body:a.b'], key = ['ip'], limit = '1/s' },
     ]"
    .parse()
    .unwrap()
});

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let parsed = serde_json::from_slice::<Value>(body).ok();
    let in_json = parsed.as_ref().and_then(|parsed| parsed["a"]["b"].as_str());
    let in_form = form_urlencoded::parse(body).filter(|(name, _)| name == "a[b]").last().map(|(_, value)| value);
    for (label, value) in [
        ("application/json", in_json),
        ("application/x-www-form-urlencoded", in_form.as_deref()),
        ("text/plain", in_json),
    ] {
        let request = Request::new("POST", "/").with_peer(IpAddr::from([192, 0, 2, 1])).with_body(body);
        let mut claims = Claims::new();
        if let Err(halt) = POLICY.plan(&request.with_header("content-type", label), Scope::default(), &mut claims) {
            assert!(matches!(halt, Halt::Rejected(Rejection::Conflict(_))));
            continue;
        }
        assert!(!claims.is_empty());
        if let Some(value) =
            value.filter(|value| !value.trim().is_empty() && !value.starts_with("ip:") && !value.starts_with("sha256:"))
        {
            assert_eq!((claims[0].rule, &claims[0].key), (0, &POLICY.key(0, &[value]).unwrap()));
        }
        let is_broken = serde_json::from_slice::<serde::de::IgnoredAny>(body).is_err();
        if !body.trim_ascii().is_empty() && (label == "text/plain" || (label == "application/json" && is_broken)) {
            assert_eq!(claims.len(), 2);
        }
    }
});
