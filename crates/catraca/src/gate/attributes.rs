use std::fmt;

use smallvec::SmallVec;

/// What the application knows about a request and vouches for: the values that a policy calls `attr:NAME`.
///
/// Authentication puts it in the request's extensions, and the layer reads it there.
///
/// ```
/// let attributes = catraca::Attributes::new().with("account", 42).with("plan", "pro");
/// assert_eq!(attributes.get("account"), Some("42"));
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Attributes {
    values: SmallVec<[(&'static str, String); 4]>,
    cost: Option<u64>,
}

impl Attributes {
    /// No attributes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets one attribute.
    pub fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.values.push((name, value.to_string()));
        self
    }

    /// Sets the request's cost, for rules that name none of their own.
    pub fn with_cost(self, cost: u64) -> Self {
        Self { cost: Some(cost), ..self }
    }

    /// One attribute.
    #[inline]
    pub fn get(&self, name: &str) -> Option<&str> {
        self.values.iter().rfind(|(given, _)| *given == name).map(|(_, value)| value.as_str())
    }

    /// The request's cost, which is 1 unless it was set.
    #[inline]
    pub fn cost(&self) -> u64 {
        self.cost.unwrap_or(1)
    }
}

// A value may be a secret.
impl fmt::Debug for Attributes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.values.iter().map(|(name, _)| name)).finish()
    }
}
