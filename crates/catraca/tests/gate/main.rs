//! Policies at work: through `Gate`, through the tower layer, and over sockets.

mod counters;
mod faults;
mod layer;
mod presets;
mod reload;
mod rules;
mod sockets;
mod stores;
mod support;
mod values;
