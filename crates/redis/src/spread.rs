//! Decides a request on a cluster, where one script call reaches only one slot.

use catraca_core::{Amendment, Charge, Mode, Refusals, Stamp, Verdict};
use catraca_store::Unavailable;
use tokio::time::Instant;

use crate::cluster::Cluster;
use crate::keys::Keys;
use crate::script::{Operation, Request};

/// One request on its way through a cluster.
pub(crate) struct Spread<'a> {
    pub(crate) cluster: &'a Cluster,
    pub(crate) keys: &'a Keys,
    pub(crate) deadline: Instant,
}

/// What a decision found, beside its verdicts.
pub(crate) struct Decided {
    /// The time that the first script call ran at.
    pub(crate) now: u64,
    /// Ticks until the next pause or ban on any of its counters ends.
    pub(crate) next_opening: u64,
    /// Whether every node answered, and the verdicts show all that it wrote.
    pub(crate) is_whole: bool,
}

impl Spread<'_> {
    /// Charges key by key in the request's order, and refunds what a later refusal should have spared. Other requests
    /// can be refused meanwhile for a charge that is then refunded, but none is admitted past a limit.
    pub(crate) async fn decide(
        &self,
        charges: &[Charge<'_>],
        mode: Mode,
        verdicts: &mut [Verdict],
    ) -> Result<Decided, Unavailable> {
        let groups = self.group_by_key(charges);
        let mut decided = Decided { now: u64::MAX, next_opening: u64::MAX, is_whole: true };
        let mut heeded = Vec::with_capacity(groups.len());
        verdicts.fill(Verdict::default());
        for group in &groups {
            let seen = if mode == Mode::InOrder { group[0] } else { charges.len() };
            let earlier = Refusals::default().and(&charges[..seen], &verdicts[..seen]);
            let answers = match self.ask(charges, group, mode, earlier, &mut decided).await {
                // A refusal stands whatever fails after it. The failure mode could admit the request.
                Err(_) if earlier.enforced => {
                    decided.is_whole = false;
                    vec![Verdict::default(); group.len()]
                }
                answers => answers?,
            };
            group.iter().zip(answers).for_each(|(index, answer)| verdicts[*index] = answer);
            heeded.push(group.iter().fold(earlier, |so_far, &at| so_far.and(&charges[at..=at], &verdicts[at..=at])));
        }

        let all = Refusals::default().and(charges, verdicts);
        for (group, heeded) in groups.iter().zip(heeded) {
            if group.iter().all(|index| heeded.stop(&charges[*index]) == all.stop(&charges[*index])) {
                continue;
            }
            let revised = self.revise(charges, group, mode, all, verdicts, &mut decided).await;
            decided.is_whole &= revised.is_ok();
        }
        Ok(decided)
    }

    /// Brings one key's verdicts in line with refusals that came after them.
    async fn revise(
        &self,
        charges: &[Charge<'_>],
        group: &[usize],
        mode: Mode,
        all: Refusals,
        verdicts: &mut [Verdict],
        decided: &mut Decided,
    ) -> Result<(), Unavailable> {
        for &index in group.iter().rev() {
            let seen = if mode == Mode::InOrder { index } else { charges.len() };
            if verdicts[index].charged
                && Refusals::default().and(&charges[..seen], &verdicts[..seen]).stop(&charges[index])
            {
                let refund = Operation::Amend(Amendment::Refund(verdicts[index].stamp));
                (verdicts[index].charged, verdicts[index].stamp, decided.is_whole) = (false, Stamp::default(), false);
                self.cluster.call(Request::new(self.keys, refund, &charges[index..=index]), self.deadline).await?;
            }
        }
        let answers = self.ask(charges, group, Mode::Peek, all, decided).await?;
        for (index, Verdict { remaining, wait, reset, .. }) in group.iter().zip(answers) {
            verdicts[*index] = Verdict { remaining, wait, reset, ..verdicts[*index] };
        }
        Ok(())
    }

    async fn ask(
        &self,
        charges: &[Charge<'_>],
        group: &[usize],
        mode: Mode,
        earlier: Refusals,
        decided: &mut Decided,
    ) -> Result<Vec<Verdict>, Unavailable> {
        let charges: Vec<_> = group.iter().map(|index| charges[*index]).collect();
        let answer = self
            .cluster
            .call(Request::new(self.keys, Operation::Decide(mode, earlier), &charges), self.deadline)
            .await?;
        let mut verdicts = vec![Verdict::default(); group.len()];
        answer.verdicts(&charges, earlier, &mut verdicts);
        decided.now = decided.now.min(answer.now);
        decided.next_opening = decided.next_opening.min(answer.next_opening());
        Ok(verdicts)
    }

    /// The indexes of the charges to each key, in order of each key's first charge.
    fn group_by_key(&self, charges: &[Charge<'_>]) -> Vec<Vec<usize>> {
        let (mut groups, mut places) = (Vec::<Vec<usize>>::new(), ahash::AHashMap::new());
        for (index, charge) in charges.iter().enumerate() {
            let counter = (charge.name, charge.quota.algorithm(), charge.quota.period_ticks(), charge.key);
            let place = *places.entry(counter).or_insert(groups.len());
            groups.resize_with(places.len(), Vec::new);
            groups[place].push(index);
        }
        groups
    }
}
