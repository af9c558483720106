//! Rate-limit policies as data, for the catraca rate limiter. Services use the `catraca` crate, whose `Gate` joins a
//! policy to a store.
//!
//! A policy does no I/O but loading. It turns a request into claims, and the store's verdicts into a response.
//!
//! ```
//! use catraca_policy::{Policy, Request};
//!
//! let policy = Policy::preset("smsbat")?;
//! let request = Request::new("POST", "/bat/messagelist").with_attr("account", "acme");
//! let claims = policy.explain(&request).rules.into_iter().flatten().flatten();
//! assert_eq!(claims.map(|claim| claim.quota.to_string()).collect::<Vec<_>>(), ["100/s", "150/s"]);
//! # Ok::<(), catraca_policy::PolicyError>(())
//! ```
#![forbid(unsafe_code)]

mod address;
mod body;
mod bounds;
mod client;
mod compile;
mod environment;
mod explain;
mod field;
mod figures;
mod findings;
mod key;
mod limits;
mod lint;
mod load;
mod matching;
mod method;
mod network;
mod overrides;
mod page;
mod path;
mod plan;
mod policy;
mod problem;
mod reader;
mod request;
mod response;
mod retry;
mod route;
mod rule;
mod ruling;
mod segment;
mod selection;
mod spec;
mod template;
mod trie;
mod value;
mod words;

pub use explain::Explanation;
pub use overrides::Subject;
pub use plan::Claim;
pub use policy::Policy;
pub use problem::{PolicyError, Position, Problem};
pub use request::{Payload, Peer, Request, RequestView};
pub use rule::Rule;
pub use spec::{
    Amount, BanSpec, BlockSpec, ClientIpSpec, ExemptSpec, FieldSpec, LimitSpec, PolicySpec, ResponseSpec, RetrySpec,
    RuleSpec,
};
// For the catraca crate and its command. These may change in any release.
#[doc(hidden)]
pub use {
    client::parse_address,
    field::FieldId,
    figures::{FigureSet, Figures},
    overrides::Overrides,
    plan::{Claims, Halt, Rejection, Scope},
    retry::{ResponseView, RetryProfile, RetryStep},
    ruling::{Gauge, Refusal, Ruling},
    selection::Selection,
    template::HeaderText,
};
