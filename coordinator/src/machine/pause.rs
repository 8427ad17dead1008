//! The schedule pauses while there is no coordinator: after a restart, or a stall.

use common::{Micros, RunSpec, Span};

use super::cluster::Cluster;
use super::ledger::Ledger;
use super::phase::Phase;
use super::step::{ActiveStep, HORIZON};

/// Takes over from the journal's last coordinator. Its local workers, if they left their results,
/// sent until `workers_stopped`.
pub fn after_restart(
    now: Micros,
    workers_stopped: Option<Micros>,
    spec: &RunSpec,
    phase: &mut Phase,
    cluster: &Cluster,
    ledger: &mut Ledger,
) {
    let last_commit = ledger.log.now;
    let is_local = spec.listen.is_none();
    if is_local && cluster.members.iter().any(|member| member.is_present() && member.is_ready()) {
        ledger.note_outage(Span { from: ledger.unreported_since(last_commit), until: now });
    }
    let Phase::Paused { step, .. } = phase else { return };
    let users_stopped = if is_local { workers_stopped } else { cluster.leases_end() };
    if let Some(paused) =
        begin(now, last_commit, users_stopped.unwrap_or(last_commit), step, ledger)
    {
        ledger.log.time_cost += spec.plan.cost_of_time(&ledger.log.regions, paused - last_commit);
    }
}

/// A coordinator that was frozen, or stuck on its disk, is treated as having been gone.
pub fn after_stall(
    now: Micros,
    last_tick: Micros,
    phase: &mut Phase,
    cluster: &mut Cluster,
    ledger: &mut Ledger,
) {
    let stall = now - last_tick;
    if stall < HORIZON {
        return;
    }
    ledger.note(now, format!("the coordinator stood still for {stall}"));
    cluster.after_stall(now);
    if matches!(phase, Phase::Running(_))
        && let Some(mut step) = phase.take_step()
    {
        begin(now, last_tick, cluster.leases_end().unwrap_or(last_tick), &mut step, ledger);
        *phase = Phase::Paused { since: now, step };
    }
}

/// Stops the schedule where the workers ran out of work, and gives that time. `None` if it was
/// paused already. A closed loop's users went on until `users_stopped`.
fn begin(
    now: Micros,
    last_tick: Micros,
    users_stopped: Micros,
    step: &mut ActiveStep,
    ledger: &mut Ledger,
) -> Option<Micros> {
    let logged = &mut ledger.log.steps[step.id];
    let (clock, closed_loop) = (&mut logged.clock, logged.step.shape.is_closed_loop());
    let stopped_at = clock.stopped_at.take();
    let running_since = clock.pauses.last().map_or(clock.start, |pause| pause.until);
    if running_since == Micros::NEVER {
        return None;
    }
    let offered_until = match stopped_at {
        Some(stopped_at) => stopped_at,
        None if closed_loop => users_stopped.min(now),
        None => clock.run_time(step.next_due().unwrap_or(Micros::NEVER)).min(last_tick + HORIZON),
    };
    let from = offered_until.max(running_since);
    tracing::debug!(%from, "the schedule is paused");
    clock.pauses.push(Span { from, until: Micros::NEVER });
    clock.steady_until.take_if(|until| stopped_at.is_some_and(|stopped| *until > stopped));
    ledger.note_outage(Span { from: last_tick.min(from), until: now.max(from) });
    Some(from)
}

pub fn end(now: Micros, cluster: &Cluster, ledger: &mut Ledger) {
    let Some(logged) = ledger.log.steps.last_mut() else { return };
    let Some(pause) = logged.clock.pauses.last_mut() else { return };
    pause.until = (now + cluster.lead_time(&logged.step)).max(pause.from);
    tracing::debug!(from = %pause.until, "the schedule goes on");
    // The load takes a moment to build up again.
    let outage = Span { from: pause.from, until: pause.until + HORIZON };
    ledger.note_outage(outage);
}
