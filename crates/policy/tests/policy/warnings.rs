use catraca_policy::Policy;

/// Rules `a` and `b`, under fixed windows.
fn warnings(a: &str, b: &str) -> Vec<String> {
    let toml = format!("algorithm = 'fixed-window'\n[[rule]]\nname = 'a'\n{a}\n[[rule]]\nname = 'b'\n{b}");
    toml.parse::<Policy>().unwrap().warnings().iter().map(|warning| warning.message.clone()).collect()
}

const GLOBAL: &str = "key = ['ip']\nlimit = '100/min'";

#[test]
fn likely_mistakes_are_named() {
    for (a, b, words) in [
        (GLOBAL, "key = ['ip']\nlimit = '1/s'\nwhen = ['query:a']\nunless = ['query:a']", r#""b": it can never match"#),
        (GLOBAL, "key = ['ip']\nlimit = '1/s'\nexcept_routes_of = ['a']", r#""b": it can never match"#),
        (
            GLOBAL,
            "key = ['ip']\nlimit = '1/s'\nroutes = ['/p/x']\n[exempt]\nroutes = ['/p/{*rest}']",
            "can never match",
        ),
        (GLOBAL, "key = ['ip']\nlimit = '200/min'\nroutes = ['POST /x/{id}']", r#""b": it can never bind: "a""#),
        (GLOBAL, "key = ['ip']\nlimit = '6000/h'", r#""b": it can never bind"#),
        (GLOBAL, GLOBAL, r#""b": it can never bind"#),
        (GLOBAL, "key = ['ip']\nlimit = '9/s'\n[client_ip]\ntrusted_proxies = ['::/0']", "a client can choose its own"),
        ("key = ['attr:key']\nlimit = '100/min'", "key = ['attr:org']\nlimit = '0.5x a'", "ceiling of 50/min is below"),
        ("key = ['attr:key']\nlimit = '100/min'", "key = ['attr:account']\nlimit = '99/min'", "is below the 100/min"),
        (
            "key = ['ip']\nlimit = '9/s'\nroutes = ['/x']",
            "key = ['header:k']\nlimit = '1/s'",
            "the caller chooses header:k",
        ),
    ] {
        let warnings = warnings(a, b);
        assert!(matches!(&warnings[..], [only] if only.contains(words)), "{b}: {warnings:?}");
    }
}

#[test]
fn sound_policies_get_none() {
    for (a, b) in [
        (GLOBAL, "key = ['ip']\nlimit = '5999/h'"),
        (GLOBAL, "key = ['ip']\nlimit = '99/s'"),
        (GLOBAL, "key = ['ip']\nlimit = '150/min'\nalgorithm = 'sliding-log'"),
        (GLOBAL, "key = ['header:k']\nlimit = '1000/min'\nroutes = ['/x']"),
        ("key = ['attr:key']\nlimit = '100/min'", "key = ['attr:account']\nlimit = '3x a'"),
    ] {
        assert_eq!(warnings(a, b), [""; 0], "{b}");
    }
    // Notti lets a device name itself, with no address limit behind it.
    assert_eq!(Policy::PRESETS.map(|name| Policy::preset(name).unwrap().warnings().len()), [0, 0, 2, 0]);
}
