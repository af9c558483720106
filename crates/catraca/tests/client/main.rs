//! The client: its logic on a manual clock, and its middleware over loopback.

mod middleware;
mod pacing;
mod profiles;
mod refusals;
mod replies;
#[path = "../simulation/mod.rs"]
mod simulation;
mod support;
