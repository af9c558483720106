use catraca_policy::Policy;

#[test]
fn the_page_gives_the_limits_and_the_real_refusal() {
    let policy: Policy =
        "extends = 'joinotify'\n[[rule]]\nname = 'media'\nplans = { pro = '200/min' }".parse().unwrap();
    let page = policy.limits_page();
    for line in [
        "| send | `POST /messages`, `POST /v1/{phone_number_id}/messages`, without `session` | 500/min | api key |",
        "| media-account | pro | 600/min |",
        "Never limited: `/plans`, `/health`.",
        "retry-after: 12\n",
        "Try again in 12s.",
    ] {
        assert!(page.contains(line), "{line}\n{page}");
    }
}

#[test]
fn the_page_keeps_text_as_text_and_private_things_private() {
    let policy: Policy = r#"
        algorithm = "gcra"
        title = "<script>"
        exempt.ips = ["192.0.2.77"]
        response.body = "```"
        [[rule]]
        name = "a|b"
        description = "one\n# [two](x)"
        routes = ["/a|`b"]
        key = ["attr:key"]
        limit = "1/s"
        accounts.acme = "9/s"
        keys.hunter2 = "9/s"
        [[rule]]
        name = "trial"
        key = ["ip"]
        limit = "1/s"
        shadow = true
    "#
    .parse()
    .unwrap();
    let page = policy.limits_page();
    assert!(page.starts_with(r"# \<script\>") && page.contains("````http"), "{page}");
    assert!(page.contains(r"| a\|b | `` /a\|`b `` | 1/s, burst 1 | key | one \# \[two\](x). |"), "{page}");
    for private in ["192.0.2.77", "acme", "hunter2", "trial"] {
        assert!(
            !page.contains(private) && (private == "trial" || !format!("{policy:?}").contains(private)),
            "{private}"
        );
    }
}
