//! The spend cap, as escrow: what workers have been granted and not returned never exceeds it.

use common::{Micros, Money};

use super::member::Member;

/// How long a worker may wait for money that others still have to hand back.
const MAX_STARVATION: Micros = Micros::from_millis(1500);

#[derive(Default)]
pub struct Budget {
    starving_since: Option<Micros>,
}

/// The most that workers can have spent. A lost one's whole slice counts until it says otherwise.
pub fn committed(members: &[Member]) -> Money {
    members.iter().map(|member| member.log.account.committed()).sum()
}

fn available(member: &Member) -> Money {
    member.log.account.unreported() - Money(member.purse.reserved)
}

impl Budget {
    /// Shares out what is left of `for_tokens`. Gives false once the load can no longer be funded.
    pub fn fund(&mut self, now: Micros, for_tokens: Money, members: &mut [Member]) -> bool {
        let mut unassigned = for_tokens - committed(members);
        let mut funded: Vec<_> = members
            .iter_mut()
            .filter(|member| member.is_present() && member.link.is_some())
            .collect();
        let total = |amount: &dyn Fn(&Member) -> Money| {
            funded.iter().map(|member| amount(member)).sum::<Money>()
        };
        let starved = |member: &Member| Money(member.purse.starved);
        let ahead = |member: &Member| Money(member.purse.wanted) - starved(member);
        let liquid = unassigned + total(&available);
        let (all_starved, all_ahead) = (total(&starved), total(&ahead));
        // Half stays here, so slices shrink toward the end and little is stranded in any of them.
        let for_ahead = (liquid - all_starved).scaled(1, 2).min(all_ahead);

        let mut top_up = |member: &mut Member, level: Money| {
            let grant = (level - available(member)).min(unassigned);
            unassigned -= grant;
            member.log.account.granted += grant;
            member.owed_lease |= grant > Money::ZERO;
        };
        // Waiting requests come first.
        funded.iter_mut().for_each(|member| top_up(member, starved(member)));
        let someone_starves = funded.iter().any(|member| available(member) < starved(member));
        for member in &mut funded {
            let share = if someone_starves {
                Money::ZERO
            } else {
                for_ahead.scaled(ahead(member).0, all_ahead.0)
            };
            let keep = starved(member) + share;
            member.owed_lease |= someone_starves && keep < member.keep.min(available(member));
            // A slice changes only with a lease that is going anyway, unless it is running out.
            if member.owed_lease || available(member).times(2) < keep {
                member.keep = keep;
                top_up(member, keep);
            }
        }
        self.starving_since =
            if someone_starves { self.starving_since.or(Some(now)) } else { None };
        !self
            .starving_since
            .is_some_and(|since| all_starved > liquid || now - since > MAX_STARVATION)
    }
}
