//! One behaviour suite, run against each framework over real connections.

mod actix;
mod client;
mod grpc;
mod language_model;
#[cfg(target_os = "linux")]
mod nginx;
mod servers;
mod suite;
