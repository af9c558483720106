//! The manual says what the code does.

use catraca_policy::Policy;

const DOCS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs");

fn page(name: &str) -> String {
    std::fs::read_to_string(format!("{DOCS}/{name}")).unwrap().replace('\r', "")
}

#[test]
fn each_policy_in_the_manual_loads() {
    let mut loaded = 0;
    for entry in std::fs::read_dir(DOCS).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        let page = if name.ends_with(".md") { page(&name) } else { continue };
        let blocks = page.split("```toml\n").skip(1).filter_map(|rest| rest.split("```").next());
        for block in blocks.filter(|block| block.contains("[[rule]]") || block.contains("extends = ")) {
            block.parse::<Policy>().unwrap_or_else(|error| panic!("{name}: {error}\n{block}"));
            loaded += 1;
        }
    }
    assert!(loaded >= 9);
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
