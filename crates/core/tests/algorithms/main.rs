//! The three algorithms: as timelines, and as properties against a naive model that keeps every hit.

mod keys;
mod marks;
mod model;
mod properties;
mod quotas;
mod timelines;

use std::sync::LazyLock;

use catraca_core::{Algorithm, Charge, Name, Quota};

const ALGORITHMS: [Algorithm; 3] = [Algorithm::FixedWindow, Algorithm::Gcra, Algorithm::SlidingLog];

fn charge(quota: Quota, cost: u64) -> Charge<'static> {
    static NAME: LazyLock<Name> = LazyLock::new(|| Name::limiter("test"));
    Charge::new(&NAME, "key".into(), quota, cost)
}
