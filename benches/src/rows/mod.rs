//! The workloads.

mod client;
#[cfg(feature = "frameworks")]
mod frameworks;
mod gate;
mod grid;
mod keys;
mod layer;
mod limiter;
pub mod memory;
mod redis;
mod waiting;

use crate::Row;

/// Every row, in the order of the table.
pub fn all() -> Vec<Row> {
    [
        grid::rows(),
        memory::rows(),
        layer::rows(),
        gate::rows(),
        redis::rows(),
        limiter::rows(),
        waiting::rows(),
        client::rows(),
        #[cfg(feature = "frameworks")]
        frameworks::rows(),
    ]
    .into_iter()
    .flatten()
    .collect()
}
