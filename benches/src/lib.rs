//! catraca's workloads, each beside its peers. The `ratios` program and the criterion bench both run these.

pub mod rows;
mod timing;

use std::time::Duration;

pub use timing::{interleaved, mean_and_tail, on_threads, side};

/// One contender, set up and ready: it does this many operations and says how long they took.
pub type Side = Box<dyn FnMut(u64) -> Duration>;

/// One operation, which any thread may repeat.
pub type Operation = Box<dyn Fn(&mut fastrand::Rng) + Send + Sync>;

/// A kind of work, measured in one or more cells.
#[derive(Debug)]
pub struct Row {
    /// What the command line selects it by.
    pub id: &'static str,
    /// What it measures.
    pub work: &'static str,
    /// Who stands beside catraca in each cell.
    pub peers: Vec<Peer>,
    /// The cases. A row's ratio is their geometric mean.
    pub cells: Vec<Cell>,
}

/// Whom a row compares with.
#[derive(Clone, Copy, Debug)]
pub struct Peer {
    /// Its name in the table.
    pub name: &'static str,
    /// The least that the peer's cost over ours should be.
    pub target: f64,
    /// The same for the worst cell.
    pub floor: f64,
}

impl Peer {
    /// A peer with a target for the mean alone. A target of 0 is none.
    pub fn new(name: &'static str, target: f64) -> Self {
        Self { name, target, floor: 0.0 }
    }
}

/// One case. Its sides or figures are catraca's first, then each peer's.
pub struct Cell {
    /// Its name within the row.
    pub name: String,
    /// How to measure it.
    pub kind: Kind,
}

/// How a cell is measured. Either way, less is better.
pub enum Kind {
    /// Sets up sides, to be timed in nanoseconds per operation.
    Timed(Box<dyn Fn() -> Vec<Side>>),
    /// Sets up an operation that has no peer, for this many threads. Its figures are the mean and the 99.9th percentile.
    Alone(usize, Box<dyn Fn() -> Operation>),
    /// Measures figures in this unit by itself.
    Figures(&'static str, Box<dyn Fn() -> Vec<f64>>),
}

impl Cell {
    /// A cell that is timed.
    pub fn timed(name: impl Into<String>, set_up: impl Fn() -> Vec<Side> + 'static) -> Self {
        Self { name: name.into(), kind: Kind::Timed(Box::new(set_up)) }
    }

    /// A cell of a row without peers.
    pub fn alone(name: impl Into<String>, threads: usize, set_up: impl Fn() -> Operation + 'static) -> Self {
        Self { name: name.into(), kind: Kind::Alone(threads, Box::new(set_up)) }
    }

    /// A cell that measures something else.
    pub fn figures(name: impl Into<String>, unit: &'static str, measure: impl Fn() -> Vec<f64> + 'static) -> Self {
        Self { name: name.into(), kind: Kind::Figures(unit, Box::new(measure)) }
    }
}

impl std::fmt::Debug for Cell {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

impl std::fmt::Debug for Kind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if let Self::Figures(unit, _) = self { unit } else { "ns" })
    }
}
