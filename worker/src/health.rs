//! A worker watching itself, so that a report can say when the generator was the limit.

use std::cell::Cell;
use std::time::Duration;

use common::{Health, Micros};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::time::{ClockId, clock_gettime};

use crate::shared::{Clock, Shared};

const BEAT: Micros = Micros::from_millis(100);
const BEATS_PER_REPORT: u32 = 5;
/// A core that misses its beat by this much was not running, and neither were its stopwatches.
const STANDSTILL: Micros = Micros::SECOND;

/// One core's heartbeat.
pub struct Pulse {
    clock: Clock,
    last_beat: Cell<Micros>,
    last_standstill_end: Cell<Micros>,
}

fn thread_cpu() -> Micros {
    clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID)
        .map_or(Micros::ZERO, |time| Duration::from(time).into())
}

impl Pulse {
    pub fn new(clock: Clock) -> Self {
        Self {
            clock,
            last_beat: Cell::new(clock.now()),
            last_standstill_end: Cell::new(Micros::ZERO),
        }
    }

    pub fn stood_still_since(&self, time: Micros) -> bool {
        self.last_standstill_end.get() > time
            || self.clock.now() - self.last_beat.get() > STANDSTILL
    }

    pub async fn watch(&self, shared: &Shared) {
        let cores = shared.work_arrived.len() as u64;
        loop {
            let (started, cpu_before) = (self.clock.now(), thread_cpu());
            let mut health = Health::default();
            for _ in 0..BEATS_PER_REPORT {
                let delay = self.beat().await;
                health.loop_delay_samples += 1;
                health.loop_delay_total += delay;
                health.loop_delay_peak = health.loop_delay_peak.max(delay);
            }
            let elapsed = self.clock.now() - started;
            health.cpu = thread_cpu() - cpu_before;
            let busy = health.cpu.as_secs_f64() / elapsed.as_secs_f64();
            // Each core speaks for its part of the worker's time.
            health.watched = Micros(elapsed.0 / cores);
            health.saturated = if busy > 0.9 { health.watched } else { Micros::ZERO };
            health.peak_cores = busy * cores as f64;
            let mut machine = shared.machine();
            if !machine.is_idle() {
                machine.note_health(&health);
            }
        }
    }

    /// Gives how late it woke, beyond the timer's own millisecond.
    async fn beat(&self) -> Micros {
        let due = self.last_beat.get() + BEAT;
        tokio::time::sleep_until(self.clock.deadline(due)).await;
        let now = self.clock.now();
        if now - self.last_beat.replace(now) > STANDSTILL {
            self.last_standstill_end.set(now);
        }
        now - due - Micros::from_millis(1)
    }
}

/// Raises this process's limit on open files as far as it may go, and gives the result.
pub fn raise_open_files_limit() -> u64 {
    let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) else { return u64::MAX };
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard).map_or(soft, |()| hard)
}

/// Open files and local ports against their limits. Zero where the system does not say.
pub fn sockets_in_use(open_files_limit: u64) -> Health {
    let numbers = |path, line_start| -> Vec<u64> {
        let text = std::fs::read_to_string(path).unwrap_or_default();
        let line = text.lines().find(|line| line.starts_with(line_start)).unwrap_or_default();
        line.split_whitespace().filter_map(|word| word.parse().ok()).collect()
    };
    let local_ports_peak = match numbers("/proc/net/sockstat", "TCP:")[..] {
        [in_use, _orphaned, closing, ..] => in_use + closing,
        _ => 0,
    };
    let local_ports_limit = match numbers("/proc/sys/net/ipv4/ip_local_port_range", "")[..] {
        [first, last] => last.saturating_sub(first) + 1,
        _ => 0,
    };
    let open_files_peak =
        std::fs::read_dir("/proc/self/fd").map_or(0, |files| files.count() as u64);
    Health {
        open_files_peak,
        open_files_limit,
        local_ports_peak,
        local_ports_limit,
        ..Health::default()
    }
}
