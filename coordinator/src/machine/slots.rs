//! Numbered slots: a closed loop's users, or an open loop's room for requests in flight.
//! A slot moves only once its last holder cannot be using it, so the total is never exceeded.

use std::collections::{BTreeMap, BTreeSet};

use common::Micros;

use super::member::Member;
use super::rota::{rota, turn_of};

/// A member here is its position in the machine's list.
pub struct Slots {
    endpoint: u32,
    holders: Vec<Option<usize>>,
    /// Slots on their way back: the holder, and the lease that told it.
    recalled: BTreeMap<u32, (usize, u64)>,
    held: BTreeMap<usize, u32>,
    unbalanced: bool,
    /// Members that have not been told their slots as they now stand.
    untold: BTreeSet<usize>,
}

impl Slots {
    pub fn new(endpoint: u32, count: u32) -> Self {
        let holders = vec![None; count as usize];
        Self {
            endpoint,
            holders,
            recalled: BTreeMap::new(),
            held: BTreeMap::new(),
            unbalanced: true,
            untold: BTreeSet::new(),
        }
    }

    /// Each member with slots, and how many.
    pub fn held(&self) -> &BTreeMap<usize, u32> {
        &self.held
    }

    pub fn count(&self) -> usize {
        self.holders.len()
    }

    /// Whether some slots have no worker at all.
    pub fn has_orphans(&self) -> bool {
        self.held.values().sum::<u32>() as usize + self.recalled.len() < self.holders.len()
    }

    /// The member has come, gone or come back.
    pub fn reconsider(&mut self, member: usize) {
        self.unbalanced = true;
        self.untold.insert(member);
    }

    /// A frame shows which slots the member still uses although they are not its own.
    pub fn note_lingering(&mut self, member: usize, lease_mark: u64, lingering: &[u32]) {
        let lingering: BTreeSet<u32> = lingering.iter().copied().collect();
        let before = self.recalled.len();
        self.recalled.retain(|slot, &mut (holder, lease)| {
            holder != member || lease > lease_mark || lingering.contains(slot)
        });
        self.unbalanced |= self.recalled.len() < before;
        // After a restart, this is how we learn of slots that were given out before it.
        for slot in lingering {
            if self.holders.get(slot as usize) == Some(&None) {
                self.recalled.entry(slot).or_insert((member, lease_mark));
            }
        }
    }

    /// Slot *k* belongs to the region whose turn *k* is, and there to workers by their cores.
    /// With `regions` empty, no slot is given out.
    pub fn update(&mut self, now: Micros, regions: &[u32], members: &mut [Member]) {
        let before = self.recalled.len();
        self.recalled.retain(|_, &mut (holder, _)| {
            members[holder].is_present() || now < members[holder].log.lease_end
        });
        if (self.unbalanced || self.recalled.len() < before) && !regions.is_empty() {
            self.unbalanced = false;
            self.balance(now, regions, members);
        }
        self.tell(members);
    }

    fn balance(&mut self, now: Micros, regions: &[u32], members: &[Member]) {
        for region in regions.iter().copied().collect::<BTreeSet<_>>() {
            let locals = members
                .iter()
                .enumerate()
                .filter(|(_, member)| member.has_share() && member.region == Some(region));
            let workers = rota(locals.map(|(place, member)| (place, member.log.cores)));
            let slots: Vec<u32> = (0..self.holders.len() as u32)
                .filter(|&slot| turn_of(regions, slot.into()) == Some(region))
                .collect();
            let mut room = vec![0_u32; members.len()];
            workers.iter().cycle().take(slots.len()).for_each(|&worker| room[worker] += 1);

            for &slot in &slots {
                let Some(holder) = self.holders[slot as usize] else { continue };
                if room[holder] > 0 {
                    room[holder] -= 1;
                    continue;
                }
                self.holders[slot as usize] = None;
                self.untold.insert(holder);
                if members[holder].is_present() || now < members[holder].log.lease_end {
                    self.recalled.insert(slot, (holder, members[holder].log.lease_mark + 1));
                }
            }
            let takers = rota(room.into_iter().enumerate());
            let free = slots.into_iter().filter(|slot| {
                self.holders[*slot as usize].is_none() && !self.recalled.contains_key(slot)
            });
            for (slot, taker) in free.collect::<Vec<_>>().into_iter().zip(takers) {
                self.holders[slot as usize] = Some(taker);
                self.untold.insert(taker);
            }
        }
        self.held.clear();
        self.holders
            .iter()
            .flatten()
            .for_each(|&holder| *self.held.entry(holder).or_default() += 1);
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
        for (slot, holder) in (0..).zip(&self.holders) {
            if let Some(list) = holder.and_then(|holder| lists.get_mut(&holder)) {
                list.push(slot);
            }
        }
        for (member, numbers) in lists {
            members[member].deal(self.endpoint).slots = Some(proto::Slots { numbers });
        }
    }
}
