use std::collections::BTreeSet;

use catraca_policy::{Policy, PolicyError};

use super::{Active, Gate};

/// What the application has said about the policy's operations.
#[derive(Default)]
pub(super) struct Operations {
    /// Those that it has marked as unused.
    pub(super) unused: BTreeSet<String>,
    /// Those that it has tagged a route with.
    pub(super) tagged: BTreeSet<String>,
    /// Whether it has taken the layer that promises to leave none of them unlimited.
    pub(super) must_be_bound: bool,
}

impl Operations {
    pub(super) fn check(&self, policy: &Policy) -> Result<(), PolicyError> {
        let is_loose = |name: &&str| !self.tagged.contains(*name) && !self.unused.contains(*name);
        let loose: BTreeSet<&str> = policy.unbound_operations().filter(is_loose).collect();
        if loose.is_empty() {
            return Ok(());
        }
        Err(format!(
            "no route has these operations, so their rules would limit nothing: {}. Bind each under [operations], \
             tag its route with gate.operation(NAME) first, or pass it to gate.mark_unused",
            Vec::from_iter(loose).join(", ")
        )
        .into())
    }
}

impl Gate {
    /// Puts another policy in force, for every clone and layer. No request waits for it, and each is decided under
    /// one policy or the other.
    ///
    /// Usage carries over for rules that keep their name, algorithm and period. So do limits from
    /// [`set_limit`](Self::set_limit), and the operations that routes are tagged with.
    ///
    /// ```
    /// # use catraca::{Gate, Policy};
    /// let gate = Gate::new(Policy::preset("smsbat")?);
    /// gate.reload(gate.policy().edit(|spec| spec.shadow = true)?)?;
    /// # Ok::<(), catraca::PolicyError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the gate's layer is in use and the policy has operations that no route has, if it needs routes for one that
    /// is only tagged, or if a limit that was set at run time does not suit its rule any more. Nothing changes then.
    pub fn reload(&self, policy: Policy) -> Result<(), PolicyError> {
        let result = self.replace_policy(policy);
        self.report_reload(&result);
        result
    }

    pub(super) fn replace_policy(&self, policy: Policy) -> Result<(), PolicyError> {
        // Held to the end, so that no layer is made and no limit is set against the policy that is leaving.
        let operations = self.0.operations.lock();
        if operations.must_be_bound {
            operations.check(&policy)?;
        }
        operations.tagged.iter().try_for_each(|name| policy.check_tag(name))?;
        self.0.overrides.read().check(&policy)?;
        let old = self.active();
        self.0.current.set(Active::new(&self.0.name, old.gate_id, self.0.sharded.as_ref(), policy));
        Ok(())
    }

    pub(super) fn report_reload(&self, result: &Result<(), PolicyError>) {
        #[cfg(feature = "metrics")]
        if let Some(meters) = self.0.observers.meters.get() {
            meters.count_reload(result.is_ok());
        }
        let gate = &*self.0.name;
        match result {
            Ok(()) => tracing::info!(gate, rules = self.active().policy.rules().len(), "a new policy is in force"),
            Err(error) => {
                tracing::error!(gate, error = error.to_string(), "a new policy was turned down, and the old one stays");
            }
        }
    }
}
