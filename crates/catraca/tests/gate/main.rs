//! Policies at work: through `Gate`, through the tower layer, and over sockets.

mod faults;
mod layer;
mod presets;
mod rules;
mod support;
mod values;
