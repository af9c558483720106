//! Where the catraca rate limiter keeps its counters: the [`Store`] trait, the [`Clock`], and two stores that live
//! in the process. Services use the `catraca` crate, which re-exports these.

mod clock;
mod store;

pub use async_trait::async_trait;
pub use clock::{Clock, ManualClock};
pub use store::{LocalStore, Stats, Store, Unavailable};
