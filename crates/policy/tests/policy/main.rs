//! Reading, checking and publishing policies. What they decide is tested through `Gate`, in the catraca crate.

mod bounds;
mod errors;
mod loading;
mod manual;
mod page;
mod robustness;
mod warnings;

use catraca_policy::Policy;

fn errors(toml: &str) -> Vec<String> {
    toml.parse::<Policy>().unwrap_err().problems().iter().map(ToString::to_string).collect()
}

/// `more` starts on line 5.
const RULE: &str = "algorithm = 'fixed-window'\n[[rule]]\nname = 'r'\nkey = ['ip']\n";
