//! The spend cap, as escrow: what workers have been granted and not returned never exceeds it.

use common::plan::Plan;
use common::{Metric, Micros, Money, Span};
use proto::LEASE;

use super::cluster::{Member, Members};
use super::ledger::Ledger;
use super::step::HORIZON;

/// How long a request may wait for money that other workers still have to return.
const MAX_BLOCKED: Micros = Micros::from_millis(1500);

#[derive(Default)]
pub struct Escrow {
    blocked_since: Option<Micros>,
}

/// The cap cannot pay for the load any longer.
pub struct Shortfall {
    pub detail: String,
    /// The cap cannot pay the hourly price while requests in flight finish, so they are cancelled.
    pub cannot_drain: bool,
}

/// The most that workers can have spent. A lost worker's whole grant counts until it reports again.
fn committed(members: &Members) -> Money {
    members.iter().map(|member| member.log.account.committed()).sum()
}

/// What a worker holds and has not reserved.
fn balance(member: &Member) -> Money {
    member.log.account.unreported() - Money(member.budget.reserved)
}

/// The extra grant that brings a worker's unreserved money up to `balance`. It also covers any
/// overspend from bills that exceeded their reservations.
fn short_of(member: &Member, balance: Money) -> Money {
    let account = &member.log.account;
    account.returned + account.spent + Money(member.budget.reserved) + balance - account.granted
}

impl Escrow {
    /// Charges for the time since `last_tick`, and shares out the money for tokens.
    pub fn fund(
        &mut self,
        now: Micros,
        last_tick: Micros,
        plan: &Plan,
        ledger: &mut Ledger,
        members: &mut Members,
    ) -> Option<Shortfall> {
        let Ledger { log, cells, .. } = ledger;
        let cost = |time| plan.cost_of_time(&log.regions, time);
        log.time_cost +=
            cost(log.steps.last()?.clock.unpaused(Span { from: last_tick, until: now }));
        let cap = log.cap?;

        let mut for_draining = Money::ZERO;
        if cost(Micros::SECOND) > Money::ZERO {
            let replies =
                cells.values().filter_map(|totals| totals.tally.latencies[Metric::E2e].exact());
            let longest = replies.map(|exact| exact.max).max().unwrap_or_default();
            for_draining =
                cost(LEASE + longest.times(2).max(HORIZON).min(plan.load.timeouts.total));
        }
        let used = committed(members) + log.time_cost;
        let out_of_time = for_draining > Money::ZERO && used + for_draining > cap;
        let is_funded = self.grant(now, cap - log.time_cost - for_draining, members);
        let needs = match (out_of_time, is_funded) {
            (true, _) => "the time to drain",
            (false, false) => "the worst case of every request in flight",
            (false, true) => return None,
        };
        Some(Shortfall {
            detail: format!("what is left of the {cap} cap does not cover {needs}"),
            cannot_drain: out_of_time && used + cost(Micros::SECOND) > cap,
        })
    }

    /// Shares out what is left of `for_tokens`. Gives false once the load can no longer be funded.
    fn grant(&mut self, now: Micros, for_tokens: Money, members: &mut Members) -> bool {
        let mut ungranted = for_tokens - committed(members);
        let mut funded: Vec<_> = members
            .iter_mut()
            .filter(|member| member.is_present() && member.link.is_some())
            .collect();
        let total = |amount: &dyn Fn(&Member) -> Money| {
            funded.iter().map(|member| amount(member)).sum::<Money>()
        };
        let blocked = |member: &Member| Money(member.budget.blocked);
        let queued = |member: &Member| Money(member.budget.wanted) - blocked(member);
        let unreserved = ungranted + total(&balance);
        let (all_blocked, all_queued) = (total(&blocked), total(&queued));
        // Half is kept back, so grants shrink toward the end and little is stranded in any of them.
        let for_queued = (unreserved - all_blocked).scaled(1, 2).min(all_queued);

        let mut top_up = |member: &mut Member, level: Money| {
            // An overspend already counts against the cap, so granting it takes nothing from
            // `ungranted`.
            let account = &mut member.log.account;
            account.granted = account.granted.max(account.returned + account.spent);
            let grant = short_of(member, level).min(ungranted);
            ungranted -= grant;
            member.log.account.granted += grant;
            member.needs_lease |= grant > Money::ZERO;
        };
        // Requests that are already due come first.
        funded.iter_mut().for_each(|member| top_up(member, blocked(member)));
        let any_blocked =
            funded.iter().any(|member| short_of(member, blocked(member)) > Money::ZERO);
        for member in &mut funded {
            let share = if any_blocked {
                Money::ZERO
            } else {
                for_queued.scaled(queued(member).0, all_queued.0)
            };
            let level = blocked(member) + share;
            member.needs_lease |= any_blocked && level < member.max_balance.min(balance(member));
            // A balance changes only with a lease that is going anyway, unless it is running out.
            if member.needs_lease || balance(member).times(2) < level {
                member.max_balance = level;
                top_up(member, level);
            }
        }
        self.blocked_since = if any_blocked { self.blocked_since.or(Some(now)) } else { None };
        !self
            .blocked_since
            .is_some_and(|since| all_blocked > unreserved || now - since > MAX_BLOCKED)
    }
}
