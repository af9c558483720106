//! Waiting, pausing and booking, on a manual clock.

mod gate;
mod schedule;
#[path = "../simulation/mod.rs"]
mod simulation;
mod wait;
