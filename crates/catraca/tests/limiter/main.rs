//! `Limiter`, as users call it.

mod checks;
mod failure_modes;
