//! Policies at work: through `Gate`, through the tower layer, and over sockets.

mod counters;
mod faults;
mod layer;
#[cfg(feature = "metrics")]
mod metrics;
#[cfg(feature = "redis")]
mod outages;
mod presets;
mod recipes;
mod reload;
mod reports;
mod rules;
mod settling;
mod short_cuts;
mod sockets;
#[cfg(feature = "redis")]
mod stored_keys;
mod stores;
mod support;
mod values;
