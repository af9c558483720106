//! The manual says what the code does.

use catraca_policy::Policy;

const DOCS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs");

fn page(name: &str) -> String {
    std::fs::read_to_string(format!("{DOCS}/{name}")).unwrap().replace('\r', "")
}

#[test]
fn each_policy_in_the_manual_loads() {
    for name in ["policy.md", "presets.md", "cli.md"] {
        let page = page(name);
        let blocks: Vec<_> = page.split("```toml\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
        assert!(!blocks.is_empty(), "{name}");
        for block in blocks {
            let policy: Policy = block.parse().unwrap_or_else(|error| panic!("{name}: {error}\n{block}"));
            assert_eq!(policy.warnings().len(), if block.contains(r#"extends = "notti""#) { 2 } else { 0 }, "{block}");
        }
    }
}

#[test]
fn the_page_on_presets_names_every_rule() {
    let page = page("presets.md");
    for name in Policy::PRESETS {
        for rule in Policy::preset(name).unwrap().rules() {
            assert!(page.contains(&format!("`{}`", rule.name())), "{name}: {}", rule.name());
        }
    }
}
