//! The algorithms of the catraca rate limiter, as pure integer functions of (quota, state, now, cost), and the
//! words that its other crates share. Services use the `catraca` crate; this one is for writing a store.
//!
//! Times and spans are `u64` ticks of one microsecond. Times count from the Unix epoch.
//!
//! ```
//! use catraca_core::{Charge, Key, Mode, Name, Quota, State};
//!
//! let (name, quota) = (Name::limiter("login"), Quota::gcra("1/s")?);
//! let mut state = State::new(quota.algorithm());
//! "alice".with_key(|key| {
//!     let charge = Charge::new(&name, key, quota, 1);
//!     assert!(state.decide(&charge, Mode::AllOrNothing, 0).outcome.is_allowed());
//!     assert_eq!(state.decide(&charge, Mode::AllOrNothing, 250_000).wait, 750_000);
//! });
//! # Ok::<(), catraca_core::QuotaError>(())
//! ```
#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod ban;
mod booking;
mod charge;
mod decide;
mod gcra;
mod key;
mod log;
mod name;
mod period;
mod quota;
mod state;
mod time;
mod usage;
mod verdict;
mod window;

pub use ban::Ban;
pub use booking::{BookError, Booking, Run, Schedule};
pub use charge::{Amendment, Charge, Charging, FailureMode, Mode};
pub use decide::{Refusals, decide};
pub use gcra::Gcra;
pub use key::{Key, KeyBuf, KeyRef};
pub use log::Log;
pub use name::Name;
pub use period::{format_period, parse_period};
pub use quota::{Algorithm, Quota, QuotaError};
pub use state::State;
pub use time::{HORIZON, MAX_DEBT, MAX_SPAN, MAX_TIME, NEVER, SECOND, ticks};
pub use usage::{AnyUsage, Usage};
pub use verdict::{Outcome, Stamp, Verdict};
pub use window::Window;
