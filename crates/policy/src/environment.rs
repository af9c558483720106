//! Settings that an operator gives through environment variables.

use std::collections::BTreeMap;

use ipnet::IpNet;

use crate::network;
use crate::problem::quoted;
use crate::spec::PolicySpec;

/// The variables that a policy names, as they were when it was loaded. A blank one is not set.
#[derive(Clone, Debug)]
pub(crate) struct Environment(BTreeMap<String, Option<String>>);

impl Environment {
    pub(crate) fn of_process(name: &str) -> Option<String> {
        std::env::var_os(name).map(|value| value.to_string_lossy().into_owned())
    }

    pub(crate) fn capture(spec: &PolicySpec, lookup: impl Fn(&str) -> Option<String>) -> Self {
        let of_rules = spec.rules.iter().flat_map(|rule| [&rule.limit_env, &rule.enabled_env]);
        let names = [&spec.enabled_env, &spec.exempt.ips_env, &spec.block.ips_env].into_iter().chain(of_rules);
        let value = |name: &str| lookup(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty());
        Self(names.flatten().map(|name| (name.trim().to_owned(), value(name.trim()))).collect())
    }

    /// The value that was captured, or the process's for a variable that the policy did not name then.
    pub(crate) fn get(&self, name: &str) -> Option<String> {
        self.0.get(name).cloned().unwrap_or_else(|| Self::of_process(name))
    }

    fn read<T>(&self, name: &Option<String>, read: impl Fn(&str) -> Result<T, String>) -> Result<Option<T>, String> {
        let variable = name.as_ref().and_then(|name| Some((name.trim(), self.0.get(name.trim())?.as_ref()?)));
        variable
            .map(|(name, value)| read(value).map_err(|cause| format!("environment variable {name}: {cause}")))
            .transpose()
    }

    pub(crate) fn switch(&self, name: &Option<String>) -> Result<Option<bool>, String> {
        self.read(name, |value| match value.to_ascii_lowercase().as_str() {
            "true" | "1" | "on" | "yes" => Ok(true),
            "false" | "0" | "off" | "no" => Ok(false),
            _ => Err(format!("{} is not a switch; set it to true or false", quoted(value))),
        })
    }

    pub(crate) fn count(&self, name: &Option<String>) -> Result<Option<u64>, String> {
        self.read(name, |value| {
            let count = value.parse().ok().filter(|&count| count <= catraca_core::Quota::MAX_COUNT);
            count.ok_or_else(|| format!("{} is not a count; set it to a whole number such as 100", quoted(value)))
        })
    }

    pub(crate) fn networks(&self, name: &Option<String>) -> Result<Option<Vec<IpNet>>, String> {
        self.read(name, |value| value.split(',').filter(|item| !item.trim().is_empty()).map(network::parse).collect())
    }
}
