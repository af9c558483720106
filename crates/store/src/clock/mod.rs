mod manual;
mod system;

use std::time::Duration;

pub use manual::ManualClock;
use system::SystemClock;

/// The time that a store decides on, in microseconds since the Unix epoch. Cheap to make and to clone.
///
/// The default is the system's time. For tests, convert a [`ManualClock`].
#[derive(Clone, Debug)]
pub struct Clock(Source);

#[derive(Clone, Debug)]
enum Source {
    System(&'static SystemClock),
    Manual(ManualClock),
}

impl Clock {
    /// The time now.
    #[inline(always)]
    pub fn now(&self) -> u64 {
        match &self.0 {
            Source::System(clock) => clock.now(),
            Source::Manual(clock) => clock.now(),
        }
    }

    /// The manual clock behind this one, if there is one.
    pub fn as_manual(&self) -> Option<&ManualClock> {
        match &self.0 {
            Source::System(_) => None,
            Source::Manual(clock) => Some(clock),
        }
    }

    /// How long it is until `time`, or zero if that has passed.
    pub fn until(&self, time: u64) -> Duration {
        Duration::from_micros(time.saturating_sub(self.now()))
    }
}

impl Default for Clock {
    fn default() -> Self {
        Self(Source::System(SystemClock::get()))
    }
}

impl From<ManualClock> for Clock {
    fn from(clock: ManualClock) -> Self {
        Self(Source::Manual(clock))
    }
}

impl From<&ManualClock> for Clock {
    fn from(clock: &ManualClock) -> Self {
        clock.clone().into()
    }
}
