//! Numbered slots: a closed loop's users, or an open loop's room for requests in flight.
//! A slot moves only once its last holder cannot be using it, so the total is never exceeded.

use std::collections::{BTreeMap, BTreeSet};

use common::Micros;

use super::member::Member;
use super::rota::{rota, turn_of};

/// A member here is its position in the machine's list.
#[derive(Clone, Copy, PartialEq)]
enum Slot {
    Free,
    Held(usize),
    Recalled,
}

pub struct Slots {
    endpoint: u32,
    slots: Vec<Slot>,
    held: BTreeMap<usize, u32>,
    /// For each member, the slots on their way back from it, each with the lease that told it.
    recalled: BTreeMap<usize, Vec<(u32, u64)>>,
    unbalanced: bool,
    /// Members that have not been told their slots as they now stand.
    untold: BTreeSet<usize>,
}

fn may_be_sending(member: &Member, now: Micros) -> bool {
    member.is_present() || now < member.log.lease_end
}

impl Slots {
    pub fn new(endpoint: u32, count: u32) -> Self {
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
    pub fn held(&self) -> &BTreeMap<usize, u32> {
        &self.held
    }

    pub fn count(&self) -> usize {
        self.slots.len()
    }

    /// Whether some slots have no worker at all.
    pub fn has_orphans(&self) -> bool {
        let recalled: usize = self.recalled.values().map(Vec::len).sum();
        self.held.values().sum::<u32>() as usize + recalled < self.slots.len()
    }

    /// The member has come, gone or come back.
    pub fn reconsider(&mut self, member: usize) {
        self.unbalanced = true;
        self.untold.insert(member);
    }

    fn recall(&mut self, slot: u32, member: usize, lease: u64) {
        self.slots[slot as usize] = Slot::Recalled;
        self.recalled.entry(member).or_default().push((slot, lease));
    }

    fn free_recalled(&mut self, member: usize, is_back: impl Fn(u32, u64) -> bool) {
        let Some(mut recalled) = self.recalled.remove(&member) else { return };
        for (slot, _) in recalled.extract_if(.., |&mut (slot, lease)| is_back(slot, lease)) {
            (self.slots[slot as usize], self.unbalanced) = (Slot::Free, true);
        }
        if !recalled.is_empty() {
            self.recalled.insert(member, recalled);
        }
    }

    /// A frame shows which slots the member still uses although they are not its own.
    pub fn note_lingering(&mut self, member: usize, lease_mark: u64, lingering: &[u32]) {
        let lingering: BTreeSet<u32> = lingering.iter().copied().collect();
        self.free_recalled(member, |slot, lease| lease <= lease_mark && !lingering.contains(&slot));
        // After a restart, this is how we learn of slots that were given out before it.
        for slot in lingering {
            if self.slots.get(slot as usize) == Some(&Slot::Free) {
                self.recall(slot, member, lease_mark);
            }
        }
    }

    /// Slot *k* belongs to the region whose turn *k* is, and there to workers by their cores.
    /// With `regions` empty, no slot is given out.
    pub fn update(&mut self, now: Micros, regions: &[u32], members: &mut [Member]) {
        let gone = self.recalled.keys().filter(|&&member| !may_be_sending(&members[member], now));
        for member in gone.copied().collect::<Vec<_>>() {
            self.free_recalled(member, |_, _| true);
        }
        if self.unbalanced && !regions.is_empty() {
            self.unbalanced = false;
            for &region in regions.iter().collect::<BTreeSet<_>>() {
                let numbers = (0..self.slots.len() as u32)
                    .filter(|&slot| turn_of(regions, slot.into()) == Some(region));
                self.balance(now, region, numbers.collect(), members);
            }
        }
        self.tell(members);
    }

    fn balance(&mut self, now: Micros, region: u32, numbers: Vec<u32>, members: &[Member]) {
        let locals = members
            .iter()
            .enumerate()
            .filter(|(_, member)| member.has_share() && member.region == Some(region));
        let workers = rota(locals.map(|(place, member)| (place, member.log.cores)));
        let mut room = vec![0_u32; members.len()];
        workers.iter().cycle().take(numbers.len()).for_each(|&worker| room[worker] += 1);

        for &slot in &numbers {
            let Slot::Held(holder) = self.slots[slot as usize] else { continue };
            if room[holder] > 0 {
                room[holder] -= 1;
                continue;
            }
            self.slots[slot as usize] = Slot::Free;
            self.held.entry(holder).and_modify(|count| *count -= 1);
            self.untold.insert(holder);
            if may_be_sending(&members[holder], now) {
                self.recall(slot, holder, members[holder].log.lease_mark + 1);
            }
        }
        self.held.retain(|_, count| *count > 0);
        let mut takers = rota(room.into_iter().enumerate()).into_iter();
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

    fn tell(&mut self, members: &mut [Member]) {
        // One without a link is reconsidered when it has one again.
        let untold = std::mem::take(&mut self.untold)
            .into_iter()
            .filter(|&member| members[member].link.is_some());
        let mut lists: BTreeMap<usize, Vec<u32>> =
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
            members[member].deal(self.endpoint).slots = Some(proto::Slots { numbers });
        }
    }
}
