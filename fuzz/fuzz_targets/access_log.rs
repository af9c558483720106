//! What nginx or Apache logs of a request reads back as that request, whatever the client put in it. So does a line
//! of JSON.
#![no_main]

#[allow(dead_code)]
#[path = "../../crates/cli/src/replay"]
mod replay {
    pub mod access_log;
    pub mod json;
    pub mod record;

    use std::net::IpAddr;

    use catraca_policy::{Peer, RequestView};
    use percent_encoding::percent_decode_str;
    use serde_json::Value;

    /// The text as a line of either format.
    pub fn check_line(text: &str) {
        let mut log = access_log::AccessLog::default();
        let mut time = || log.read(text).map(|record| record.map(|record| (record.at_us, record.request().cost())));
        assert_eq!(time(), time(), "the remembered time is the same");

        let (Ok(record), Ok(value)) = (json::read(text, drop), serde_json::from_str::<Value>(text)) else { return };
        if value.is_object() {
            assert_eq!(value["at_us"], record.at_us);
            assert_eq!(value["path"].as_str().unwrap_or("/"), record.target);
            assert_eq!(value["body"].as_str().unwrap_or(""), record.body);
            assert_eq!(value["cost"].as_u64().unwrap_or(1), record.request().cost());
        }
    }

    /// The text's lines as the parts that a client chooses: path, user, referer and agent.
    pub fn check_logged(text: &str, quote: &str, backslash: &str) {
        let escape = |byte: u8| match byte {
            b'"' => quote.to_owned(),
            b'\\' => backslash.to_owned(),
            b' '..=b'~' => char::from(byte).to_string(),
            _ => format!("\\x{byte:02X}"),
        };
        let mut parts = text.lines();
        let sent = format!("/{}", parts.next().unwrap_or("").replace([' ', '%'], "_"));
        let [path, user, referer, agent] = [Some(&*sent), parts.next(), parts.next(), parts.next()]
            .map(|part| part.unwrap_or("-").bytes().map(escape).collect::<String>());
        let line = format!(
            r#"192.0.2.1 - {user} [14/Nov/2023:21:00:10 -0300] "PUT {path} HTTP/1.1" 401 5 "{referer}" "{agent}" "::1""#
        );

        let record = access_log::AccessLog::default().read(&line).unwrap().unwrap();
        assert_eq!((record.at_us, record.peer), (1_700_006_410_000_000, Peer::from(IpAddr::from([192, 0, 2, 1]))));
        assert_eq!((&*record.method, record.status), ("PUT", Some(401)));
        assert_eq!(percent_decode_str(&record.target).decode_utf8().unwrap(), sent);
        let request = record.request();
        assert_eq!(request.attr("user"), Some(user.trim()).filter(|user| !matches!(*user, "" | "-")));
        assert!(request.header("x-forwarded-for").eq([b"::1"]));
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    replay::check_line(text);
    replay::check_logged(text, r"\x22", r"\x5C");
    replay::check_logged(text, r#"\""#, r"\\");
});
