//! Tests against real servers, which they start. `cargo test` leaves those out, since they need `redis-server`.

mod differential;
mod support;
