//! Calls a limited API without being refused, given that API's policy.
//!
//! A [`Pacer`] is middleware for reqwest. It does no network I/O of its own, so any other client can drive it:
//!
//! ```
//! use catraca::client::{Next, Pacer, Reply};
//! use catraca::{Policy, Request};
//!
//! # futures_lite::future::block_on(async {
//! let pacer = Pacer::new(Policy::preset("smsbat")?);
//! let mut call = pacer.call(&Request::new("POST", "/bat/messagelist").with_attr("account", "acme"));
//! loop {
//!     call.ready().await?;
//!     let status = 200; // Send the request here.
//!     if call.report(&Reply::new(status)).await == Next::Deliver {
//!         break;
//!     }
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
//! ```

mod call;
mod feedback;
mod margin;
mod middleware;
mod outgoing;
mod outlook;
mod pacer;
mod read_ahead;
mod reply;

pub use self::call::{Call, PaceError};
pub use self::feedback::Next;
pub use self::middleware::Operation;
pub use self::pacer::Pacer;
pub use self::reply::{Allowance, Reply};
