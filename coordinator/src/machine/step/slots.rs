//! Numbered slots: a closed loop's users, or an open loop's room for requests in flight.
//! A slot moves only once its last holder cannot be using it, so the total is never exceeded.

use std::collections::{BTreeMap, BTreeSet};

use common::{EndpointId, MemberId, Micros, RegionId};

use super::round_robin::RoundRobin;
use crate::machine::cluster::{Member, Members};

#[derive(Clone, Copy, PartialEq)]
enum Slot {
    Free,
    Held(MemberId),
    Recalled,
}

pub struct Slots {
    endpoint: EndpointId,
    slots: Vec<Slot>,
    held: BTreeMap<MemberId, u32>,
    /// For each worker, the slots being taken back: (slot, sequence of the lease that recalled it).
    recalled: BTreeMap<MemberId, Vec<(u32, u64)>>,
    unbalanced: bool,
    /// Members that have not been told their slots as they now stand.
    untold: BTreeSet<MemberId>,
}

fn may_be_sending(member: &Member, now: Micros) -> bool {
    member.is_present() || now < member.log.lease_end
}

impl Slots {
    pub fn new(endpoint: EndpointId, count: u32) -> Self {
        Self {
            endpoint,
            slots: vec![Slot::Free; count as usize],
            held: BTreeMap::new(),
            recalled: BTreeMap::new(),
            unbalanced: true,
            untold: BTreeSet::new(),
        }
    }

    /// Each member with slots, and how many.
    pub fn held(&self) -> &BTreeMap<MemberId, u32> {
        &self.held
    }

    pub fn count(&self) -> usize {
        self.slots.len()
    }

    /// Whether some slots have no worker at all.
    pub fn has_unassigned(&self) -> bool {
        let recalled: usize = self.recalled.values().map(Vec::len).sum();
        self.held.values().sum::<u32>() as usize + recalled < self.slots.len()
    }

    /// The member has come, gone or come back.
    pub fn reconsider(&mut self, member: MemberId) {
        self.unbalanced = true;
        self.untold.insert(member);
    }

    fn recall(&mut self, slot: u32, member: MemberId, lease: u64) {
        self.slots[slot as usize] = Slot::Recalled;
        self.recalled.entry(member).or_default().push((slot, lease));
    }

    fn free_recalled(&mut self, member: MemberId, is_back: impl Fn(u32, u64) -> bool) {
        let Some(mut recalled) = self.recalled.remove(&member) else { return };
        for (slot, _) in recalled.extract_if(.., |&mut (slot, lease)| is_back(slot, lease)) {
            (self.slots[slot as usize], self.unbalanced) = (Slot::Free, true);
        }
        if !recalled.is_empty() {
            self.recalled.insert(member, recalled);
        }
    }

    /// A frame shows which slots the member still uses although they are not its own.
    pub fn note_draining(&mut self, member: MemberId, acked_lease: u64, draining: &[u32]) {
        let draining: BTreeSet<u32> = draining.iter().copied().collect();
        self.free_recalled(member, |slot, lease| lease <= acked_lease && !draining.contains(&slot));
        // After a restart, this is how we learn of slots that were given out before it.
        for slot in draining {
            if self.slots.get(slot as usize) == Some(&Slot::Free) {
                self.recall(slot, member, acked_lease);
            }
        }
    }

    /// Assigns slots to regions by weighted round robin, and within a region to workers by cores.
    /// Without `regions`, no slot is given out.
    pub fn update(
        &mut self,
        now: Micros,
        regions: Option<&RoundRobin<RegionId>>,
        members: &mut Members,
    ) {
        let gone = self.recalled.keys().filter(|&&member| !may_be_sending(&members[member], now));
        for member in gone.copied().collect::<Vec<_>>() {
            self.free_recalled(member, |_, _| true);
        }
        if self.unbalanced
            && let Some(regions) = regions
        {
            self.unbalanced = false;
            for &region in regions.round().iter().collect::<BTreeSet<_>>() {
                let numbers = (0..self.slots.len() as u32)
                    .filter(|&slot| regions.at(slot.into()) == Some(region));
                self.balance(now, region, numbers.collect(), members);
            }
        }
        self.tell(members);
    }

    fn balance(&mut self, now: Micros, region: RegionId, numbers: Vec<u32>, members: &Members) {
        let locals =
            members.iter().filter(|member| member.has_share() && member.region == Some(region));
        let workers = RoundRobin::new(locals.map(|member| (member.id(), member.log.cores)));
        let mut room = vec![0_u32; members.len()];
        workers
            .round()
            .iter()
            .cycle()
            .take(numbers.len())
            .for_each(|&worker| room[worker.index()] += 1);

        for &slot in &numbers {
            let Slot::Held(holder) = self.slots[slot as usize] else { continue };
            if room[holder.index()] > 0 {
                room[holder.index()] -= 1;
                continue;
            }
            self.slots[slot as usize] = Slot::Free;
            self.held.entry(holder).and_modify(|count| *count -= 1);
            self.untold.insert(holder);
            if may_be_sending(&members[holder], now) {
                self.recall(slot, holder, members[holder].log.last_lease + 1);
            }
        }
        self.held.retain(|_, count| *count > 0);
        let takers = RoundRobin::new(MemberId::zip(room));
        let mut takers = takers.round().iter().copied();
        for slot in numbers {
            if self.slots[slot as usize] == Slot::Free
                && let Some(taker) = takers.next()
            {
                self.slots[slot as usize] = Slot::Held(taker);
                *self.held.entry(taker).or_default() += 1;
                self.untold.insert(taker);
            }
        }
    }

    fn tell(&mut self, members: &mut Members) {
        // One without a link is reconsidered when it has one again.
        let untold = std::mem::take(&mut self.untold)
            .into_iter()
            .filter(|&member| members[member].link.is_some());
        let mut lists: BTreeMap<MemberId, Vec<u32>> =
            untold.map(|member| (member, Vec::new())).collect();
        if lists.is_empty() {
            return;
        }
        for (number, slot) in (0..).zip(&self.slots) {
            if let Slot::Held(holder) = slot
                && let Some(list) = lists.get_mut(holder)
            {
                list.push(number);
            }
        }
        for (member, numbers) in lists {
            members[member].assignment(self.endpoint).slots = Some(proto::Slots { numbers });
        }
    }
}
