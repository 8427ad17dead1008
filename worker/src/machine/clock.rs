//! Run time, as estimated from leases. It places requests on the timeline; it never times them.

use std::collections::VecDeque;

use common::Micros;
use proto::Lease;

/// About this many seconds: long enough to hold a quick exchange, short enough to follow drift.
const SAMPLES: usize = 16;
const SLACK_US: u64 = 1000;

#[derive(Clone, Copy, Debug)]
struct Sample {
    round_trip_us: u64,
    run_ahead_us: i64,
}

#[derive(Debug, Default)]
pub struct RunClock {
    samples: VecDeque<Sample>,
    run_ahead_us: i64,
}

impl RunClock {
    pub fn observe(&mut self, now: Micros, lease: &Lease, idle: bool) {
        let held = Micros(lease.sent_us) - Micros(lease.received_us);
        let round_trip_us = (now - Micros(lease.echo_us) - held).0;
        let sample = Sample {
            round_trip_us,
            run_ahead_us: (lease.sent_us + round_trip_us / 2) as i64 - now.0 as i64,
        };
        // Each sample is right to within half its round trip, so one that disagrees is from before a jump.
        self.samples.retain(|old| {
            old.run_ahead_us.abs_diff(sample.run_ahead_us)
                <= (old.round_trip_us + round_trip_us) / 2 + SLACK_US
        });
        if self.samples.len() == SAMPLES {
            self.samples.pop_front();
        }
        self.samples.push_back(sample);
        let quickest = self.samples.iter().min_by_key(|sample| sample.round_trip_us);
        let best = quickest.unwrap_or(&sample);
        // A correction under load jolts the schedule, so it waits until it is surely needed.
        if idle || self.run_ahead_us.abs_diff(best.run_ahead_us) > best.round_trip_us / 2 + SLACK_US
        {
            self.run_ahead_us = best.run_ahead_us;
        }
    }

    pub fn to_run(&self, local: Micros) -> Micros {
        Micros(local.0.saturating_add_signed(self.run_ahead_us))
    }

    pub fn to_local(&self, run: Micros) -> Micros {
        Micros(run.0.saturating_add_signed(-self.run_ahead_us))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A worker whose clock is `behind` run time, with these delays out and back.
    fn exchange(clock: &mut RunClock, at: u64, behind: u64, out: u64, back: u64) {
        let received_us = at + behind + out;
        let lease =
            Lease { echo_us: at, received_us, sent_us: received_us + 7000, ..Lease::default() };
        clock.observe(Micros(at + out + 7000 + back), &lease, at == 0);
    }

    #[test]
    fn under_load_it_holds_still_until_run_time_jumps() {
        let mut clock = RunClock::default();
        exchange(&mut clock, 0, 3_600_000_000, 400, 400);
        exchange(&mut clock, 1_000_000, 3_600_000_000, 90_000, 400);
        assert_eq!(clock.to_run(Micros(5)), Micros(3_600_000_005));
        exchange(&mut clock, 1_500_000, 3_600_000_000, 700, 20);
        assert_eq!(clock.to_run(Micros(5)), Micros(3_600_000_005));
        exchange(&mut clock, 2_000_000, 50_000, 900, 900);
        assert_eq!(clock.to_local(Micros(50_005)), Micros(5));
    }
}
