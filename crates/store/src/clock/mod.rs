mod counter;
mod manual;
mod system;

use std::time::Duration;

pub use manual::ManualClock;
use {counter::Counter, system::SystemClock};

/// The time that a store decides on, in microseconds since the Unix epoch. Cheap to make and to clone.
///
/// The default is the system's time. For tests, convert a [`ManualClock`].
#[derive(Clone, Debug)]
pub struct Clock {
    /// Asked first, with no look at the source. A manual clock's never answers.
    counter: &'static Counter,
    source: Source,
}

#[derive(Clone, Debug)]
enum Source {
    System(&'static SystemClock),
    Manual(ManualClock),
}

impl Clock {
    fn of_system(system: &'static SystemClock) -> Self {
        Self { counter: &system.counter, source: Source::System(system) }
    }

    /// The time now.
    #[inline(always)]
    pub fn now(&self) -> u64 {
        if let Some(now) = self.counter.now() { now } else { self.ask_the_source() }
    }

    #[cold]
    #[inline(never)]
    fn ask_the_source(&self) -> u64 {
        match &self.source {
            Source::System(clock) => clock.ask_the_system(),
            Source::Manual(clock) => clock.now(),
        }
    }

    /// The manual clock behind this one, if there is one.
    pub fn as_manual(&self) -> Option<&ManualClock> {
        match &self.source {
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
        Self::of_system(SystemClock::get())
    }
}

impl From<ManualClock> for Clock {
    fn from(clock: ManualClock) -> Self {
        static NONE: Counter = Counter::none();
        Self { counter: &NONE, source: Source::Manual(clock) }
    }
}

impl From<&ManualClock> for Clock {
    fn from(clock: &ManualClock) -> Self {
        clock.clone().into()
    }
}
