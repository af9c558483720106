//! The workloads.

mod client;
mod gate;
mod grid;
mod keys;
mod layer;
mod limiter;
pub mod memory;
mod redis;

use crate::Row;

/// Every row, in the order of the table.
pub fn all() -> Vec<Row> {
    [grid::rows(), memory::rows(), layer::rows(), gate::rows(), redis::rows(), limiter::rows(), client::rows()]
        .into_iter()
        .flatten()
        .collect()
}
