//! Tests against real servers, which they start. `cargo test` leaves those out, since they need `redis-server`.

mod cluster;
mod deployments;
mod differential;
mod format;
mod long_logs;
mod outages;
mod refusals;
mod sentinel;
mod sharing;
mod support;
