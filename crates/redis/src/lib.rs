//! The Redis store of the catraca rate limiter. Services use the `catraca` crate with its `redis` feature, which
//! re-exports this one.
//!
//! A call becomes a request, which waits in the queue of the node that holds its keys. The node's task sends whatever
//! is waiting as one call of a Lua script, and answers each request or fails it at its deadline.

mod address;
mod builder;
mod cluster;
mod connection;
mod keys;
mod link;
mod node;
mod refusal_cache;
mod script;
mod sentinel;
mod spread;
mod store;
mod tls;

pub use builder::{RedisConfigError, RedisStoreBuilder};
pub use store::RedisStore;
