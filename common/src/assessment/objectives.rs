//! What counts for and against each objective of one type of request.

use super::check::{Check, Doubt, Objective, Quantity, Standing};
use super::evidence::{Averaged, Counted, Unknown};
use super::sessions;
use crate::plan::{LatencyLimit, RequestType, Slo};
use crate::stats::{BATCHES, error_of_ratio};
use crate::{Batch, Count, ErrorKind, Histogram, Metric, Micros, Series, Share, Sum, Tally, ratio};

/// The share of replies that may fail their `checks`, unless `goodput` says otherwise.
const FAILED_CHECKS_ALLOWED: Share = Share(10_000);
/// Replies under this share of the asked length make a lighter load than was planned.
const MIN_REPLY_LENGTH: f64 = 0.5;
/// A latency's tail loses its memory sooner than its mean does: in about this share of the time.
const TAIL_CORRELATION: f64 = 0.6;

/// The results of some requests.
pub struct Sample<'a> {
    pub tally: &'a Tally,
    batches: Vec<Batch>,
    /// Misses among the first requests of users who started together.
    pub lockstep: u64,
}

impl<'a> Sample<'a> {
    /// With an empty `series`, requests are taken to be independent.
    pub fn new(tally: &'a Tally, series: &Series) -> Self {
        Self { tally, batches: series.batches(BATCHES, |_| true), lockstep: 0 }
    }

    /// The checks of one type of request. Gaps between tokens do not apply to an unstreamed one.
    pub fn checks(&self, request: &RequestType, slo: &Slo) -> Vec<Check> {
        let applies = |limit: &&LatencyLimit| request.stream || !limit.metric.is_speed();
        let mut checks: Vec<_> = (slo.latencies.iter().filter(applies))
            .map(|limit| match limit.metric {
                Metric::Session => sessions::check(self.tally, limit, self.unknowns()),
                _ => self.latency(limit, request.stream),
            })
            .chain(slo.max_error_rate.map(|limit| self.error_rate(limit, slo.states_error_rate)))
            .chain(slo.min_goodput.map(|floor| self.goodput(floor)))
            .chain(request.implies_checks(slo).then(|| self.passed_checks()))
            .chain(
                slo.min_per_user_tokens_per_s.filter(|_| request.stream).map(|it| self.speed(it)),
            )
            .collect();
        checks.iter_mut().for_each(|check| self.doubt_short_replies(check));
        checks
    }

    pub fn doubt_short_replies(&self, check: &mut Check) {
        let length = self.tally.share_of_asked_length();
        if let Some(length) = length.filter(|&length| length < MIN_REPLY_LENGTH) {
            check.cast_doubt(
                Doubt::ShortReplies,
                &format!("{:.0}% of the asked length", length * 100.0),
            );
        }
    }

    fn count(&self, count: Count) -> u64 {
        self.tally.counts[count]
    }

    fn histogram(&self, metric: Metric) -> &Histogram {
        &self.tally.latencies[metric]
    }

    /// Requests whose outcome we lost through a fault of our own.
    fn lost(&self) -> u64 {
        self.count(Count::Unknown) + self.count(Count::SkippedInOutage) + self.count(Count::Aborted)
    }

    /// Successes that may have been failures.
    fn unconfirmed(&self) -> Unknown {
        sampled(self.count(Count::UnconfirmedEnd), Doubt::UnconfirmedEnd)
    }

    /// Requests that were lighter than asked, so that their results prove nothing.
    fn lighter(&self) -> [Unknown; 3] {
        [
            (Count::PromptCut, Doubt::PromptsCut),
            (Count::Filtered, Doubt::Filtered),
            (Count::NoText, Doubt::NoText),
        ]
        .map(|(count, doubt)| sampled(self.count(count), doubt))
    }

    /// Every request that leaves a latency or a rate in doubt.
    pub fn unknowns(&self) -> Vec<Unknown> {
        let lost = unsampled(self.lost() + self.count(Count::Untimed), Doubt::LostRequests);
        let skipped = unsampled(self.count(Count::SkippedAtLimit), Doubt::Skipped);
        [lost, skipped, self.unconfirmed()].into_iter().chain(self.lighter()).collect()
    }

    /// The standard error of Σ `amount` ÷ Σ `of`, from its spread over time.
    pub fn error_of(&self, amount: Sum, of: Sum) -> Option<f64> {
        error_of_ratio(self.batches.iter().map(|it| (it.sums[amount] as f64, it.sums[of] as f64)))
    }

    /// How many times the variance of a mean exceeds that of independent samples, of which each
    /// has `variance`.
    fn design_effect(&self, amount: Sum, of: Sum, variance: f64) -> f64 {
        let samples: f64 = self.batches.iter().map(|batch| batch.sums[of] as f64).sum();
        let error = self.error_of(amount, of).filter(|_| variance > 0.0);
        let most = (samples / BATCHES as f64).max(1.0);
        error.map_or(1.0, |error| (error * error * samples / variance).clamp(1.0, most))
    }

    fn design_effect_of_share(&self, bad: Sum, of: Sum) -> f64 {
        let total = |sum| self.batches.iter().map(|batch| batch.sums[sum]).sum();
        let share = ratio(total(bad), total(of)).unwrap_or(0.0);
        self.design_effect(bad, of, share * (1.0 - share))
    }

    /// Misses may be too few to show that they come in runs, but the latency itself shows it.
    fn design_effect_of_latency(&self, metric: Metric) -> f64 {
        let (metric, sum) = match metric {
            Metric::Ttft | Metric::FirstAnswer => (Metric::Ttft, Sum::FirstTextMicros),
            Metric::Itl | Metric::Tpot => (Metric::Tpot, Sum::TpotMicros),
            _ => (Metric::E2e, Sum::E2eMicros),
        };
        let of_mean = self.design_effect(sum, Sum::Timed, self.histogram(metric).variance());
        (of_mean * TAIL_CORRELATION).max(self.design_effect_of_share(Sum::Slow, Sum::Timed))
    }

    /// The successes' latencies, with what is known of the requests that timed out or hung up. A
    /// user who hung up sooner than the limit says nothing about it.
    fn latencies_against(&self, metric: Metric, limit: Micros, weight: u64) -> (Histogram, u64) {
        let mut known = self.histogram(metric).clone();
        let outwaited = |metric| self.histogram(metric).count_above(limit - Micros(1));
        let hung_up = match metric {
            Metric::Ttft => {
                known.merge(self.histogram(Metric::CancelledTtft));
                outwaited(Metric::CancelledWait)
            }
            Metric::FirstAnswer => {
                outwaited(Metric::CancelledWait) + outwaited(Metric::CancelledTtft)
            }
            Metric::E2e => outwaited(Metric::CancelledE2e),
            _ => 0,
        };
        (known, hung_up + self.tally.errors_of(ErrorKind::Timeout).saturating_mul(weight))
    }

    fn latency(&self, objective: &LatencyLimit, streamed: bool) -> Check {
        let &LatencyLimit { metric: stated, percentile, limit } = objective;
        let metric = if streamed { stated } else { Metric::E2e };
        let timed = self.count(Count::Succeeded).saturating_sub(self.count(Count::Untimed));
        let own = self.histogram(metric);
        // A request stands for as many gaps as the others had.
        let weight =
            if metric == Metric::Itl { own.count().div_ceil(timed.max(1)).max(1) } else { 1 };
        let (known, endless) = self.latencies_against(metric, limit, weight);

        let mut unknowns = self.unknowns();
        let unseen = self.histogram(Metric::TpotAtMost);
        unknowns.push(match metric {
            Metric::Itl => sampled(unseen.count(), Doubt::Buffered),
            Metric::Tpot => Unknown {
                is_sampled: own.count() > 0,
                ..sampled(unseen.count_above(limit), Doubt::Buffered)
            },
            _ => unsampled(timed.saturating_sub(own.count()), Doubt::NoText),
        });
        if !metric.is_speed() && metric != Metric::E2e {
            unknowns.retain(|it| !(it.is_sampled && it.doubt == Doubt::NoText));
        }
        unknowns.iter_mut().for_each(|it| it.count = it.count.saturating_mul(weight));
        let bad = known.count_above(limit);
        let late = metric.counted_from_due().map_or(0, |it| self.histogram(it).count_above(limit));
        unknowns.push(sampled(late.saturating_sub(own.count_above(limit)), Doubt::SendLag));

        let reach = known.reach().filter(|_| endless == 0);
        let counted = Counted {
            allowed: Share(Share::WHOLE.0 - percentile.0),
            bad: bad + endless,
            samples: known.count() + endless,
            samples_needed: percentile.samples_needed(),
            unknowns,
            lockstep: self.lockstep.saturating_mul(weight),
            design_effect: self.design_effect_of_latency(metric) * weight as f64,
            is_far: reach.is_some_and(|[least, most]| most < limit || limit < least),
        };
        let mut check = Check::new(Objective::Latency(stated, percentile), Quantity::Time(limit));
        if counted.samples > 0 {
            let at_rank = |rank| known.at_rank(rank).unwrap_or(Micros::NEVER);
            check.actual = Some(Quantity::Time(at_rank(percentile.rank_among(counted.samples))));
            let [low, high] = counted.proportion(percentile.as_fraction()).interval();
            let ranks = [low, high].map(|share| (share * counted.samples as f64).ceil() as u64);
            check.interval = ranks.map(|rank| {
                Some(at_rank(rank.max(1))).filter(|&it| it != Micros::NEVER).map(Quantity::Time)
            });
            // Nothing bounds a percentile that may lie above every sample, unless they lie close.
            let none_above = counted.proportion(0.0).interval()[1] >= counted.allowed.as_fraction();
            if none_above {
                let is_ample = counted.samples >= super::AMPLE * counted.samples_needed;
                check.interval[1] =
                    reach.filter(|_| is_ample).map(|[_, most]| Quantity::Time(most));
            }
        }
        let mut check = counted.decide(check);
        let hung_up =
            endless.saturating_sub(self.tally.errors_of(ErrorKind::Timeout).saturating_mul(weight));
        if hung_up > 0 {
            check.detail.get_or_insert(format!("{hung_up} users waited that long and hung up"));
        }
        if let Some(tokens) = self.tally.tokens_per_lump().filter(|_| metric == Metric::Itl) {
            check.detail.get_or_insert(format!("gaps between events of {tokens:.1} tokens"));
        }
        check
    }

    /// A check on the share of `counted` that is bad, or for a floor, that is good.
    fn share(&self, objective: Objective, counted: &Counted, is_floor: bool) -> Check {
        let shown = |bad: f64| Quantity::Fraction(if is_floor { 1.0 - bad } else { bad });
        let mut check = Check::new(objective, shown(counted.allowed.as_fraction()));
        if let Some(share) = ratio(counted.bad, counted.samples) {
            let good = ratio(counted.samples - counted.bad, counted.samples).unwrap_or(0.0);
            check.actual = Some(Quantity::Fraction(if is_floor { good } else { share }));
            check.interval = counted.proportion(share).interval().map(|end| Some(shown(end)));
            if is_floor {
                check.interval.reverse();
            }
        }
        if is_floor {
            check.limit =
                Quantity::Fraction(Share(Share::WHOLE.0 - counted.allowed.0).as_fraction());
        }
        counted.decide(check)
    }

    /// Users who wait after failures send less, which must not hide an outage.
    fn hold_backoff_to(&self, allowed: Share, check: &mut Check) {
        let Some(waited) = self.tally.backoff_share() else { return };
        if waited > allowed.as_fraction() && check.standing != Standing::Missed {
            let is_floor = check.objective == Objective::Goodput;
            check.actual = Some(Quantity::Fraction(if is_floor { 1.0 - waited } else { waited }));
            check.detail = Some("by the share of users' time spent waiting after failures".into());
            (check.standing, check.certainty, check.interval) =
                (Standing::Missed, f64::INFINITY, [None; 2]);
        }
    }

    /// A limit that the profile only implies asks for no number of samples, and of no other load.
    fn error_rate(&self, allowed: Share, is_stated: bool) -> Check {
        let bad = self.count(Count::Failed);
        let mut unknowns = vec![
            unsampled(self.lost(), Doubt::LostRequests),
            unsampled(self.count(Count::Resent), Doubt::Resent),
            self.unconfirmed(),
        ];
        if is_stated {
            unknowns.push(unsampled(self.count(Count::SkippedAtLimit), Doubt::Skipped));
            unknowns.extend(self.lighter());
        }
        let counted = Counted {
            allowed,
            bad,
            samples: bad + self.count(Count::Succeeded),
            samples_needed: if is_stated {
                Share(Share::WHOLE.0 - allowed.0).samples_needed()
            } else {
                1
            },
            unknowns,
            lockstep: 0,
            design_effect: self.design_effect_of_share(Sum::Failed, Sum::Ended),
            is_far: bad == 0,
        };
        let mut check = self.share(Objective::ErrorRate, &counted, false);
        self.hold_backoff_to(allowed, &mut check);
        let kind = self.tally.commonest_error().map(|(kind, _)| kind);
        if let Some(kind) = kind.filter(|_| check.standing == Standing::Missed) {
            let cause = if kind == ErrorKind::RateLimited {
                "a rate limit".into()
            } else {
                kind.to_string()
            };
            check.detail =
                Some(check.detail.map_or(cause.clone(), |how| format!("{cause}, {how}")));
        }
        check
    }

    fn goodput(&self, floor: Share) -> Check {
        let (good, unobserved) =
            (self.count(Count::Good), self.lost() + self.count(Count::Untimed));
        let samples = self.tally.meant_to_finish().saturating_sub(unobserved);
        let mut unknowns = vec![
            unsampled(unobserved, Doubt::LostRequests),
            sampled(good.saturating_sub(self.count(Count::GoodFromDue)), Doubt::SendLag),
            self.unconfirmed(),
        ];
        unknowns.extend(self.lighter());
        let counted = Counted {
            allowed: Share(Share::WHOLE.0 - floor.0),
            bad: samples.saturating_sub(good),
            samples,
            samples_needed: 1,
            unknowns,
            lockstep: self.lockstep,
            design_effect: (self.design_effect_of_share(Sum::Slow, Sum::Timed))
                .max(self.design_effect_of_share(Sum::Failed, Sum::Ended)),
            is_far: good >= samples,
        };
        let mut check = self.share(Objective::Goodput, &counted, true);
        // The report's goodput counts what we lost as not good.
        check.actual = self.tally.goodput().map(Quantity::Fraction);
        self.hold_backoff_to(counted.allowed, &mut check);
        check
    }

    fn passed_checks(&self) -> Check {
        let samples = self.count(Count::Succeeded);
        let bad = self
            .count(Count::CheckFailed)
            .saturating_sub(self.count(Count::WrongAnswer))
            .min(samples);
        let counted = Counted {
            allowed: FAILED_CHECKS_ALLOWED,
            bad,
            samples,
            samples_needed: 1,
            unknowns: vec![unsampled(self.lost(), Doubt::LostRequests)],
            lockstep: 0,
            design_effect: 1.0,
            is_far: bad == 0,
        };
        self.share(Objective::Checks, &counted, true)
    }

    fn speed(&self, floor: f64) -> Check {
        let mut check = Check::new(Objective::PerUserTokensPerS, Quantity::TokensPerSecond(floor));
        let (tpot, unseen) = (self.histogram(Metric::Tpot), self.histogram(Metric::TpotAtMost));
        if let Some(value) = self.tally.per_user_tokens_per_s() {
            let variance =
                tpot.variance() * self.design_effect(Sum::TpotMicros, Sum::Timed, tpot.variance());
            let error = (variance / tpot.count() as f64).sqrt() * value / 1e6;
            let averaged = Averaged {
                value,
                limit: floor,
                is_floor: true,
                relative_error: Some(error).filter(|_| tpot.count() > 1),
                samples: tpot.count(),
                unknowns: self.unknowns(),
            };
            check = averaged.decide(check, Quantity::TokensPerSecond);
        }
        let seconds =
            |histogram: &Histogram| histogram.exact().map_or(0.0, |it| it.sum.as_secs_f64());
        let at_least = tpot.count() as f64 / (seconds(tpot) + seconds(unseen));
        if unseen.count() > 0 && (at_least < floor || check.actual.is_none()) {
            check.cast_doubt(Doubt::Buffered, &format!("{} replies", unseen.count()));
        }
        check
    }
}

fn sampled(count: u64, doubt: Doubt) -> Unknown {
    Unknown { count, doubt, is_sampled: true }
}

fn unsampled(count: u64, doubt: Doubt) -> Unknown {
    Unknown { count, doubt, is_sampled: false }
}
