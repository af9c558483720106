//! Booking future capacity under a policy's rule.

use std::sync::Arc;
use std::{error::Error, fmt, time::Duration};

use catraca_core::{BookError, Booking, Charge, Schedule};
use catraca_policy::{Claim, Claims, Halt, Policy, PolicyError, Rejection, RequestView, Scope};

use super::{Active, Gate};
use crate::limiter::{Run, SPLIT, whole};
use crate::shared::Origin;

/// Why a gate booked nothing.
#[derive(Debug)]
#[non_exhaustive]
pub enum ScheduleError {
    /// The work does not come to one limit of the policy. Trying again will not help.
    Policy(PolicyError),
    /// The limit has no room for it, or the store failed.
    Book(BookError),
}

impl fmt::Display for ScheduleError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Policy(error) => error.fmt(f),
            Self::Book(error) => error.fmt(f),
        }
    }
}

impl Error for ScheduleError {}

impl Gate {
    /// Books `units` in one step, spread over the earliest times that the limit allows, behind earlier bookings.
    ///
    /// The limit is that of the rule which lists the job's operation, for the job's key and plan. Rules for routes
    /// are left out. If no such rule applies, or it only shadows, all units may start now.
    ///
    /// ```
    /// # use catraca::{Gate, Policy, Request};
    /// # futures_lite::future::block_on(async {
    /// let gate = Gate::new(Policy::preset("notti")?);
    /// let job = Request::job("android-delivery").with_attr("app", "shop").with_attr("plan", "start");
    /// let runs = gate.schedule(&job, 1050).await?;
    /// assert_eq!(runs.iter().map(|run| run.count).collect::<Vec<_>>(), [250, 250, 250, 250, 50]);
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// If no rule lists the operation, several rules apply, or the job lacks a value that the rule needs; and as
    /// [`Limiter::schedule`](crate::Limiter::schedule) does. Then nothing is booked.
    pub async fn schedule(&self, job: &impl RequestView, units: u64) -> Result<Vec<Run>, ScheduleError> {
        self.book(job, units, SPLIT).await.map(|(schedule, origin)| Run::all(schedule, origin))
    }

    /// Like [`schedule`](Self::schedule), for `units` that must start together.
    pub async fn reserve(&self, job: &impl RequestView, units: u64) -> Result<Run, ScheduleError> {
        self.book(job, units, whole(Duration::MAX)).await.map(|(schedule, origin)| Run::only(schedule, origin))
    }

    async fn book(
        &self,
        job: &impl RequestView,
        units: u64,
        booking: Booking,
    ) -> Result<(Schedule, Origin), ScheduleError> {
        let active = Arc::clone(&self.active());
        let Some(claim) = self.claim_of(&active, job).map_err(ScheduleError::Policy)? else {
            return Ok((self.0.store.unpaced(units), Origin::Store));
        };
        let on_failure = active.policy.rules()[claim.rule].failure_mode();
        let charge = Charge { cost: units, ..active.charge(&claim) };
        self.0.store.book(&charge, booking, on_failure).await.map_err(ScheduleError::Book)
    }

    fn claim_of(&self, active: &Active, job: &impl RequestView) -> Result<Option<Claim>, PolicyError> {
        let (policy, mut claims) = (&active.policy, Claims::new());
        let unnamed = || "the work has no operation; describe it with Request::job".to_owned();
        let operation = job.operation().ok_or_else(unnamed)?;
        policy.check_operation(operation)?;
        let others: Vec<(usize, u64)> = (policy.rules().iter().enumerate())
            .filter_map(|(index, rule)| {
                (rule.is_shadow() || !rule.lists_operation(operation)).then_some((index, u64::MAX))
            })
            .collect();
        let overrides = self.0.overrides.read();
        let scope = Scope { address_only: false, charged: &others, overrides: Some(&overrides) };
        let planned = policy.plan(job, scope, &mut claims);
        let name = |claim: &Claim| format!("{:?}", policy.rules()[claim.rule].name());
        let cause = match (planned, &claims[..]) {
            (Err(halt), _) => explain(policy, halt),
            (Ok(()), [only]) if only.cost != 1 => {
                format!("rule {} gives it a cost of {}; remove the cost, and count in units", name(only), only.cost)
            }
            (Ok(()), [] | [_]) => return Ok(claims.pop()),
            (Ok(()), several) => {
                let names: Vec<String> = several.iter().map(name).collect();
                format!("a booking takes one limit, and {} apply; keep it in one of them", names.join(" and "))
            }
        };
        Err(format!("{operation:?} cannot be booked: {cause}").into())
    }
}

fn explain(policy: &Policy, halt: Halt) -> String {
    match halt {
        Halt::NeedsBody => "its rule needs the body; give it whole".into(),
        Halt::Rejected(Rejection::NoPeer) => "it lacks a value of its rule's key; give it with with_attr".into(),
        Halt::Rejected(rejection) => policy.body(&rejection.into()).unwrap_or_default(),
    }
}
