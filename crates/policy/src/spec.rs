//! The policy file as plain data. These comments are also the descriptions in the JSON Schema.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Declares one table of the file: every setting is optional, unknown ones are errors, and unset ones are not saved.
macro_rules! table {
    ($(#[$meta:meta])* $name:ident { $($(#[$field_meta:meta])* $field:ident: $type:ty,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
        #[serde(default, deny_unknown_fields, expecting = "a table")]
        pub struct $name {
            $($(#[$field_meta])* #[serde(skip_serializing_if = "is_unset")] pub $field: $type,)*
        }
    };
}

fn is_unset<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

table! {
    /// A rate-limit policy, as it is written.
    PolicySpec {
        /// A preset to start from. Tables and rules of the same name are merged; other values replace the preset's.
        #[cfg_attr(feature = "schema", schemars(extend("enum" = crate::Policy::PRESETS)))]
        extends: Option<String>,
        /// The heading of the limits page.
        title: Option<String>,
        /// The opening paragraph of the limits page.
        description: Option<String>,
        /// A path under which every route is mounted, such as "/api".
        prefix: Option<String>,
        /// The algorithm of rules that name none.
        #[cfg_attr(feature = "schema", schemars(extend("enum" = crate::words::ALGORITHMS.map(|(word, _)| word))))]
        algorithm: Option<String>,
        /// What a refusal leaves charged. The default is "all-or-nothing".
        #[cfg_attr(feature = "schema", schemars(extend("enum" = crate::words::CHARGING.map(|(word, _)| word))))]
        charging: Option<String>,
        /// What answers when the store fails. The default is "local".
        #[cfg_attr(feature = "schema", schemars(extend("enum" = crate::words::FAILURE_MODES.map(|(word, _)| word))))]
        failure_mode: Option<String>,
        /// Whether /login.json is /login.
        format_suffix: bool,
        /// Count and report, but refuse nothing.
        shadow: bool,
        /// Set to false to let everything through.
        enabled: Option<bool>,
        /// An environment variable that overrides `enabled`.
        enabled_env: Option<String>,
        /// The largest body that is read for a field. The default is 2 MiB.
        max_body_bytes: Option<u64>,
        /// The value that chooses among a rule's `plans`. The default is "attr:plan".
        plan_from: Option<String>,
        /// The value that chooses among a rule's `accounts`. The default is "attr:account".
        account_from: Option<String>,
        /// How the client's address is found.
        client_ip: ClientIpSpec,
        /// Requests that no rule applies to.
        exempt: ExemptSpec,
        /// Clients that are always refused.
        block: BlockSpec,
        /// The routes of each operation. An empty list marks an operation that no route uses.
        operations: BTreeMap<String, Vec<String>>,
        /// Named values of a request.
        fields: BTreeMap<String, FieldSpec>,
        /// What the client is told.
        response: ResponseSpec,
        /// What a client does when it is refused.
        retry: RetrySpec,
        /// The rules, in the order in which they are charged.
        #[serde(rename = "rule")]
        rules: Vec<RuleSpec>,
    }
}

table! {
    /// How the client's address is found.
    ClientIpSpec {
        /// Addresses and networks whose forwarding header is believed, and "unix" for a Unix socket.
        trusted_proxies: Vec<String>,
        /// The header that those proxies write. The default is "x-forwarded-for".
        header: Option<String>,
        /// How many leading bits of an IPv6 address make one client. The default is 64.
        ipv6_prefix: Option<u8>,
    }
}

table! {
    /// Requests that no rule applies to.
    ExemptSpec {
        /// Routes, matched exactly as sent.
        routes: Vec<String>,
        /// Addresses and networks.
        ips: Vec<String>,
        /// An environment variable with more of them, separated by commas.
        ips_env: Option<String>,
    }
}

table! {
    /// Clients that are always refused, with status 403.
    BlockSpec {
        /// Addresses and networks.
        ips: Vec<String>,
        /// An environment variable with more of them, separated by commas.
        ips_env: Option<String>,
    }
}

table! {
    /// A named value of a request.
    FieldSpec {
        /// Where to look, such as "query:email". The first that has a value gives it.
        from: Vec<String>,
        /// The field has no value when one of these sources has one.
        unless: Vec<String>,
        /// How spellings of one value are made equal.
        #[cfg_attr(feature = "schema", schemars(extend("enum" = crate::words::NORMALIZERS.map(|(word, _)| word))))]
        normalize: Option<String>,
        /// True: stored and shown only as SHA-256. False: shown as it is, even from a header, query or body.
        secret: Option<bool>,
    }
}

table! {
    /// What the client is told. Templates take `${name}`.
    ResponseSpec {
        /// The status of a refusal. The default is 429.
        status: Option<u16>,
        /// Whether a refusal carries Retry-After. The default is true.
        retry_after: Option<bool>,
        /// A ready-made set of headers for every limited response. The default is "none".
        #[cfg_attr(feature = "schema", schemars(extend("enum" = crate::words::HEADER_SETS.map(|(word, _)| word))))]
        rate_limit_headers: Option<String>,
        /// The media type of `body`. The default is "application/json" if it starts with a brace, else "text/plain".
        content_type: Option<String>,
        /// The template of a refusal's body. The default is an RFC 9457 problem.
        body: Option<String>,
        /// The template of the body when no wait would help. The default is `body`.
        body_for_good: Option<String>,
        /// Templates of further headers for every limited response.
        headers: BTreeMap<String, String>,
    }
}

table! {
    /// One budget, and the requests that spend it.
    RuleSpec {
        /// Names the rule in refusals and reports, and its counters in the store.
        name: String,
        /// What the rule is for, on the limits page.
        description: Option<String>,
        /// Where the number comes from.
        #[cfg_attr(feature = "schema", schemars(extend("enum" = crate::words::ORIGINS.map(|(word, _)| word))))]
        origin: Option<String>,
        /// Routes such as "POST /users/{id}". With no routes and no operations, the rule takes every request.
        routes: Vec<String>,
        /// Names that the application gives to its routes or jobs.
        operations: Vec<String>,
        /// Routes to leave out, matched exactly as sent.
        except: Vec<String>,
        /// Rules whose routes and operations to leave out, for a rule that takes everything else.
        except_routes_of: Vec<String>,
        /// The rule applies only if all of these have a value.
        when: Vec<String>,
        /// The rule applies only if none of these has a value.
        unless: Vec<String>,
        /// The values that tell clients apart, such as ["ip"]. An empty list is one budget for everybody.
        key: Option<Vec<String>>,
        /// Overrides the policy's algorithm.
        #[cfg_attr(feature = "schema", schemars(extend("enum" = crate::words::ALGORITHMS.map(|(word, _)| word))))]
        algorithm: Option<String>,
        /// "100/min", or a multiple of another rule: "3x send", "1x send burst".
        limit: Option<String>,
        /// An environment variable that overrides the count.
        limit_env: Option<String>,
        /// For GCRA: a number, a multiple of this rule's count ("1.5x") or of another rule's ("2x send").
        burst: Option<Amount>,
        /// A number, or the value that holds it. The default is the request's own cost.
        cost: Option<Amount>,
        /// Whether the headers of an allowed response may describe this rule. The default is true.
        advertise: Option<bool>,
        /// Count and report, but refuse nothing.
        shadow: bool,
        /// Set to false to switch the rule off.
        enabled: Option<bool>,
        /// An environment variable that overrides `enabled`.
        enabled_env: Option<String>,
        /// Overrides the policy's failure mode.
        #[cfg_attr(feature = "schema", schemars(extend("enum" = crate::words::FAILURE_MODES.map(|(word, _)| word))))]
        failure_mode: Option<String>,
        /// Count only responses with these statuses, such as [401, "5xx"]. Others are refunded.
        count_statuses: Vec<Amount>,
        /// Bans a key that exceeds the limit.
        ban: Option<BanSpec>,
        /// What a client does when this rule refuses it, where that differs from the policy's `retry`.
        retry: RetrySpec,
        /// Words for the response's templates.
        labels: BTreeMap<String, String>,
        /// Limits by plan.
        plans: BTreeMap<String, LimitSpec>,
        /// Limits for single accounts.
        accounts: BTreeMap<String, LimitSpec>,
        /// Limits for single values of a one-part key. A secret may be written "sha256:" and its digest.
        keys: BTreeMap<String, LimitSpec>,
    }
}

table! {
    /// How long a key is banned once it exceeds its limit.
    BanSpec {
        /// The length of the first ban, such as "10min".
        duration: String,
        /// How many times longer each repeat is. The default is 2.
        factor: Option<u32>,
        /// The longest ban. The default is `duration`, so that bans do not grow.
        max: Option<String>,
        /// How long after its end a ban still makes the next one longer. The default is a day, or `max` if longer.
        forget_after: Option<String>,
    }
}

table! {
    /// What a client does when it is refused.
    RetrySpec {
        /// How many times a refused request is sent again, or "forever". The default is 3.
        retries: Option<Amount>,
        /// The first wait when the response names none that can be read. The default is "1s".
        backoff: Option<String>,
        /// How many times longer each further such wait is, up to `max_wait`. The default is 2.
        factor: Option<u32>,
        /// The most that is added to a wait at random, and never more than half of it. The default is "1s".
        jitter: Option<String>,
        /// A shorter Retry-After counts as this. The default is "1s".
        min_wait: Option<String>,
        /// The longest wait. The default is "5min".
        max_wait: Option<String>,
        /// What a longer Retry-After leads to. The default is "give-up".
        #[cfg_attr(feature = "schema", schemars(extend("enum" = crate::retry::OVER_MAX.map(|(word, _)| word))))]
        over_max: Option<String>,
        /// "stop" makes no more calls on the refused budget until the application resumes. The default is "return".
        #[cfg_attr(feature = "schema", schemars(extend("enum" = crate::retry::ON_GIVE_UP.map(|(word, _)| word))))]
        on_give_up: Option<String>,
        /// Where a response gives the `scope` label of the rule that it speaks of: "header:NAME" or "body:NAME".
        scope_from: Vec<String>,
        /// Refusals from some other limit, which are not retried, such as { "body:error.type" = "meta_error" }.
        except: BTreeMap<String, String>,
    }
}

/// A whole number, or text that says how to find one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(untagged, expecting = "write a whole number that is not negative, or text in quotes")]
pub enum Amount {
    /// The number itself.
    Number(u64),
    /// Text, whose meaning depends on the setting.
    Text(String),
}

/// The limit of one plan, account or key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(untagged, deny_unknown_fields, expecting = r#"write "500/s" or { limit = "500/s", burst = 600 }"#)]
pub enum LimitSpec {
    /// A rate such as "500/s". The burst follows the rule's.
    Rate(String),
    /// A rate with a burst of its own.
    WithBurst {
        /// A rate such as "500/s".
        limit: String,
        /// The most that passes at once.
        #[serde(default, skip_serializing_if = "is_unset")]
        burst: Option<u64>,
    },
}

impl From<&str> for LimitSpec {
    fn from(rate: &str) -> Self {
        Self::Rate(rate.to_owned())
    }
}

impl From<String> for LimitSpec {
    fn from(rate: String) -> Self {
        Self::Rate(rate)
    }
}

impl RuleSpec {
    /// A rule for every request. Narrow it by setting `routes` or `operations`.
    pub fn new(name: &str, key: &[&str], limit: &str) -> Self {
        Self {
            name: name.to_owned(),
            key: Some(key.iter().map(|&part| part.to_owned()).collect()),
            limit: Some(limit.to_owned()),
            ..Self::default()
        }
    }
}
