//! The workloads.

mod grid;
mod keys;
pub mod memory;

use crate::Row;

/// Every row, in the order of the table.
pub fn all() -> Vec<Row> {
    [grid::rows(), memory::rows()].into_iter().flatten().collect()
}
