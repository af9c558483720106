use catraca_core::{Name, Quota};

use crate::fingerprint::Salt;
use crate::meter::Meter;

/// What a store works out once about a name and a quota, so that each decision under them is shorter.
///
/// It comes from [`LocalStore::lane`](crate::LocalStore::lane), and is good for that store, name and quota alone.
#[derive(Clone, Copy, Debug)]
pub struct Lane {
    pub(crate) salt: Salt,
    pub(crate) meter: Meter,
    pub(crate) quota: Quota,
    /// The store's number for the quota, or one that no quota has.
    pub(crate) number: usize,
}

impl Lane {
    /// The lane of a store that prepares nothing.
    #[inline]
    pub fn new(name: &Name, quota: &Quota) -> Self {
        Self { salt: Salt::of(name, quota), meter: Meter::default(), quota: *quota, number: usize::MAX }
    }

    /// The same, given the store's number for the quota.
    #[inline(always)]
    pub(crate) fn numbered(self, number: usize) -> Self {
        Self { meter: Meter::new(&self.quota, number), number, ..self }
    }
}
