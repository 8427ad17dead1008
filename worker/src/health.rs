//! A worker watching itself, so that a report can say when the generator was the limit.

use std::cell::Cell;
use std::time::Duration;

use common::{Health, Micros};
use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::time::{ClockId, clock_gettime};

use crate::shared::{Clock, Shared};

const BEAT: Micros = Micros::from_millis(100);
const BEATS_PER_REPORT: u32 = 5;
/// A core that misses its beat by this much was not running, so the times that it measured are wrong.
const STANDSTILL: Micros = Micros::SECOND;
/// The most descriptors for which the file table is grown in advance: 1 MiB of kernel memory.
const MAX_PREALLOCATED_FILES: u64 = 1 << 17;

/// A timer that shows how late one core runs.
pub struct Heartbeat {
    clock: Clock,
    last_beat: Cell<Micros>,
    last_standstill_end: Cell<Micros>,
}

pub fn thread_cpu() -> Micros {
    clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID)
        .map_or(Micros::ZERO, |time| Duration::from(time).into())
}

impl Heartbeat {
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

    /// `background_cpu` is what another thread has used for this core.
    pub async fn watch(&self, shared: &Shared, background_cpu: impl Fn() -> Micros) {
        let cpu = || thread_cpu() + background_cpu();
        let cores = shared.work_arrived.len() as u64;
        loop {
            let (started, cpu_before) = (self.clock.now(), cpu());
            let mut health = Health::default();
            for _ in 0..BEATS_PER_REPORT {
                let delay = self.beat().await;
                health.loop_delay_samples += 1;
                health.loop_delay_total += delay;
                health.loop_delay_peak = health.loop_delay_peak.max(delay);
            }
            let elapsed = self.clock.now() - started;
            health.cpu = cpu() - cpu_before;
            let busy = health.cpu.as_secs_f64() / elapsed.as_secs_f64();
            // Each core reports its share of the worker's time.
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
    let limit = setrlimit(Resource::RLIMIT_NOFILE, hard, hard).map_or(soft, |()| hard);
    make_room_for_files(limit.min(MAX_PREALLOCATED_FILES));
    limit
}

/// Linux doubles a process's table of files as it fills, and stops the thread that asked for over
/// 10 ms each time. Under load that would count as latency, so the table is grown beforehand.
fn make_room_for_files(count: u64) {
    let last = FcntlArg::F_DUPFD_CLOEXEC(count as i32 - 1);
    let _ = fcntl(std::io::stderr(), last).and_then(nix::unistd::close);
}

/// Since Linux 6.2 the count is the directory's size. Listing it takes a core from the streams.
fn open_files() -> u64 {
    const FILES: &str = "/proc/self/fd";
    match std::fs::metadata(FILES).map_or(0, |directory| directory.len()) {
        0 => std::fs::read_dir(FILES).map_or(0, |files| files.count() as u64),
        count => count,
    }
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
    Health {
        open_files_peak: open_files(),
        open_files_limit,
        local_ports_peak,
        local_ports_limit,
        ..Health::default()
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn the_table_of_files_is_grown_before_any_load_and_nothing_stays_open() {
        let wanted = raise_open_files_limit().min(MAX_PREALLOCATED_FILES);
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let size = status.lines().find_map(|line| line.strip_prefix("FDSize:")).unwrap();
        assert!(size.trim().parse::<u64>().unwrap() >= wanted, "{size}");
        assert!(std::fs::read_link(format!("/proc/self/fd/{}", wanted - 1)).is_err());

        let _open: Vec<_> = (0..100).map(|_| std::fs::File::open("/dev/null").unwrap()).collect();
        assert!((100..200).contains(&open_files()), "{}", open_files());
    }
}
