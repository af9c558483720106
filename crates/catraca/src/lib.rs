//! An exact, fast rate limiter: in one process or on Redis, from code or from one policy file.
//!
//! ```
//! use catraca::{Limiter, Quota};
//!
//! let limiter = Limiter::new(Quota::sliding_log("100/min")?);
//! let decision = limiter.check("alice");
//! assert!(decision.is_allowed());
//! assert_eq!(decision.remaining(), 99);
//! # Ok::<(), catraca::QuotaError>(())
//! ```
//!
//! | To | Start at | Feature |
//! |---|---|---|
//! | Limit keys from code | [`Limiter`] and [`Quota`] | |
//! | Hold a service to a policy file | `Gate` and `Policy` | `tower` (default), `tonic` or `actix` |
//! | Share limits between replicas | `RedisStore` | `redis` |
//! | Call a limited API | the `client` module | `client` |
//! | Test without sleeping | [`ManualClock`] | |
//! | Write a store | the [`store`] module | `conformance` |

#[cfg(feature = "actix")]
mod actix;
#[cfg(feature = "client")]
pub mod client;
mod detach;
#[cfg(feature = "policy")]
mod gate;
mod limiter;
mod queue;
mod shared;
mod sleep;
#[cfg(feature = "tower")]
mod tower;

pub use catraca_core::{Algorithm, BookError, FailureMode, Key, KeyBuf, KeyRef, Quota, QuotaError};
#[cfg(feature = "policy")]
pub use catraca_policy::{Peer, Policy, PolicyError, Request, Subject};
#[cfg(feature = "redis")]
pub use catraca_redis::{RedisConfigError, RedisStore, RedisStoreBuilder};
pub use catraca_store::{Clock, ManualClock, MemoryStore, ShardedStore, StoreConfig, Unavailable};
#[cfg(any(feature = "tower", feature = "actix"))]
pub use gate::GateLayer;
#[cfg(feature = "policy")]
pub use gate::{
    Attributes, Counter, Gate, GateDecision, GateReceipt, Reason, Refusal, ScheduleError, Settling, Usage, Watch,
};
pub use limiter::{Decision, Decisions, Limiter, Receipt, Run, WaitError};
pub use shared::Shared;

// The adapters' modules stay private: under `use catraca::*` they would hide the crates of the same names.
#[cfg(feature = "actix")]
pub use self::actix::GateMiddleware;
#[cfg(feature = "tower")]
pub use self::tower::{Body, GateService, ResponseFuture};

/// What it takes to build a policy in code, to look inside one, or to describe a request of your own type.
#[cfg(feature = "policy")]
pub mod policy {
    pub use catraca_policy::{
        Amount, BanSpec, BlockSpec, Claim, ClientIpSpec, ExemptSpec, Explanation, FieldSpec, LimitSpec, Payload,
        PolicySpec, Position, Problem, RequestView, ResponseSpec, RetrySpec, Rule, RuleSpec,
    };
}

/// What it takes to write a store of your own, or to look inside one of ours.
pub mod store {
    pub use catraca_core::{
        Amendment, Ban, Booking, Charge, Mode, Name, Outcome, Run, Schedule, Stamp, State, Verdict, decide,
    };
    #[cfg(feature = "conformance")]
    pub use catraca_store::conformance;
    pub use catraca_store::{Answer, KeyUsage, Lane, LocalStore, Stats, Store, async_trait};
}

/// Compiles and runs the examples of the manual.
#[cfg(all(doctest, feature = "client", feature = "redis", feature = "tower"))]
mod manual {
    macro_rules! pages {
        ($($name:ident: $path:literal,)+) => {$(
            #[doc = include_str!(concat!("../../../", $path))]
            mod $name {}
        )+};
    }

    pages! {
        readme: "README.md",
        client: "docs/client.md",
        gate: "docs/gate.md",
        limiter: "docs/limiter.md",
        migrating: "docs/migrating.md",
        policy: "docs/policy.md",
        presets: "docs/presets.md",
        recipes: "docs/recipes.md",
        redis: "docs/redis.md",
        waiting: "docs/waiting.md",
    }
}
