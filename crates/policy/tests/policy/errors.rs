use crate::{RULE, errors};

#[test]
fn each_error_says_where_and_how_to_mend_it() {
    for (more, place, words) in [
        ("limit = '10/0s'", "5:9", r#"rule "r": the period is zero; write one such as "10/min""#),
        ("limit = 10", "5:9", "write text in quotes"),
        ("limit = '10/s", "5:14", "expected `'`"),
        ("limt = '1/s'", "5:1", r#"unknown setting "limt"; did you mean "limit"?"#),
        ("", "2:1", "it has no limit; add one"),
        ("limit = '2x r'", "5:9", "go round in a circle"),
        ("limit = '2x other'", "5:9", r#"there is no rule "other""#),
        ("limit = '1/s'\nburst = 2", "6:9", "fixed-window has no burst; remove the burst, or use gcra"),
        ("limit = '1/s'\nalgorithm = 'sliding-logs'", "6:13", r#"did you mean "sliding-log"?"#),
        ("limit = '1/s'\nroutes = ['/é', 'login']", "6:17", "is not a route; write one such as"),
        ("limit = '1/s'\nroutes = ['/users/:id']", "6:11", "write {name} for one whole segment"),
        ("limit = '1/s'\nroutes = ['/a/*']", "6:11", "{*name} for the rest"),
        ("limit = '1/s'\nroutes = ['/{*a}/b']", "6:11", "put it last"),
        ("limit = '1/s'\nroutes = ['/a?b=1']", "6:11", "has a query"),
        ("limit = '1/s'\nroutes = ['PSOT /a']", "6:11", r#"did you mean "POST"?"#),
        ("limit = '1/s'\nroutes = ['/{id}']\nwhen = ['path:ID']", "7:9", r#"none of its routes captures "ID""#),
        ("limit = '1/s'\nwhen = ['cookie:a']", "6:9", "is not a source"),
        ("limit = '1/s'\nwhen = ['emial']\n[fields.email]\nfrom = ['body:email']", "6:9", r#"did you mean "email"?"#),
        ("limit = '1/s'\nroutes = ['/a/%2E%2e']", "6:11", "no dot segments"),
        ("limit = '1/s'\nkeys = { '::1' = '2/s', '::2' = '3/s' }", "6:33", "names the same client"),
        ("limit = '1/s'\nban = { durtion = '1h' }", "6:9", r#"did you mean "duration"?"#),
        ("limit = '1/s'\n[fields.a]\nform = ['ip']", "7:1", r#"did you mean "from"?"#),
        ("limit = '1/s'\n[response]\nheaders = { \"a\\u001b\\n\" = 'b' }", "7:27", "is not a header name"),
        ("limit = '1/s'\noperations = [' ']", "6:15", "needs a name"),
        ("limit = '1/s'\ncost = -1", "6:8", "not negative"),
        ("limit = '1/s'\nplans = { pro = 'lots' }", "6:17", "is not COUNT/PERIOD"),
        ("limit = '1/s'\ncount_statuses = [401, '6xx']", "6:24", "is not a status"),
        ("limit = '1/s'\nban = { duration = '1h', max = '1min' }", "6:7", "its maximum is no shorter"),
        ("limit = '1/s'\n[[rule]]\nname = 'r'\nkey = []\nlimit = '1/s'", "7:8", "an earlier rule has this name"),
        ("limit = '1/s'\n[operations]\nlogin = ['/a']", "7:9", "no rule lists this operation"),
        ("limit = '1/s'\n[exempt]\nips = ['10.0.0/8']", "7:8", "is not an address or a network"),
        ("limit = '1/s'\n[response]\nbody = '${remainder}'", "7:8", r#"did you mean "remaining"?"#),
        ("limit = '1/s'\n[response]\nbody = '{\"a\": ${rule}}'", "7:8", "this is not JSON"),
        ("limit = '1/s'\n[response]\nheaders = { a = \"b\\r\\nc: d\" }", "7:17", "cannot be sent in a header"),
        ("limit = '1/s'\n[response]\nstatus = 200", "7:10", "from 400 to 599"),
    ] {
        let errors = errors(&format!("{RULE}{more}"));
        let is_right = |error: &String| error.starts_with(&format!("policy:{place}: ")) && error.contains(words);
        assert!(matches!(&errors[..], [only] if is_right(only)), "{more}: {errors:?}");
    }
}

#[test]
fn one_run_reports_every_error() {
    let toml = "chargin = 'in-order'\nalgorithm = 'gcra'\n[[rule]]\nname = 'a'\nkey = 'ip'\nlimit = '1/fortnight'\n[[rule]]\nname = 'b'\nkey = []";
    let lines: Vec<_> = errors(toml).iter().map(|error| error.split(':').nth(1).unwrap().to_owned()).collect();
    assert_eq!(lines, ["1", "5", "6", "7"]);
}

#[test]
fn there_is_no_default_algorithm_and_no_empty_policy() {
    assert!(errors("[[rule]]\nname = 'r'\nkey = []\nlimit = '1/s'")[0].contains("it has no algorithm"));
    assert_eq!(errors(""), ["policy: the policy has no rules; start one with [[rule]]"]);
    assert!(errors("[rule]\nname = 'r'")[0].contains("[[rule]]"));
}

#[test]
fn an_error_in_an_extension_points_into_the_users_file() {
    let error = &errors("extends = 'chatwoot'\n[[rule]]\nname = 'upload'\nlimit = '1/0s'")[0];
    assert!(error.starts_with(r#"policy:4:9: rule "upload": the period is zero"#), "{error}");
    assert_eq!(
        errors("extends = 'chatwot'"),
        [r#"policy:1:11: there is no preset "chatwot"; did you mean "chatwoot"?"#]
    );
}

#[test]
fn a_message_is_one_line_whatever_the_file_holds() {
    let errors = errors(&format!("{RULE}limit = '1/s'\nwhen = ['attr:a']\n[operations]\n\"a\\n\\u001b[2J\" = []"));
    assert!(errors.len() == 1 && !errors[0].contains(char::is_control), "{errors:?}");
}
