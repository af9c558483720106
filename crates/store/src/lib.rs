//! Where the catraca rate limiter keeps its counters: the [`Store`] trait, the [`Clock`], and two stores that live
//! in the process. Services use the `catraca` crate, which re-exports these.

mod answer;
mod budget;
mod clock;
mod config;
#[cfg(feature = "conformance")]
pub mod conformance;
mod fingerprint;
mod lane;
mod locks;
mod memory;
mod meter;
mod packed;
mod raw;
mod sharded;
mod step;
mod store;
mod sweep;
mod sync;
mod victims;

pub use answer::Answer;
pub use async_trait::async_trait;
pub use clock::{Clock, ManualClock};
pub use config::StoreConfig;
pub use lane::Lane;
pub use memory::{KeyUsage, MemoryStore};
pub use sharded::ShardedStore;
pub use store::{LocalStore, Stats, Store, Unavailable};
