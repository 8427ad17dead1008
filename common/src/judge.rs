//! Whether results meet an SLO. Where the answer depends on what we do not know, it says so.

use std::fmt;

use serde::Serialize;

use crate::plan::{LatencyLimit, Slo, TotalsSlo};
use crate::{
    Count, ErrorKind, Histogram, Metric, Micros, Money, RunLog, Share, Span, StepLog, Tally, ratio,
};

/// In rising order of how bad it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    Met,
    Undecided(Doubt),
    Missed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum Doubt {
    #[strum(to_string = "it has no samples")]
    NoSamples,
    #[strum(to_string = "the requests that we lost could change it")]
    LostRequests,
    #[strum(to_string = "it is met from the send but missed from the due time")]
    SendLag,
    #[strum(to_string = "the replies that had no such text could change it")]
    NoText,
    #[strum(to_string = "the arrivals that were skipped at max_in_flight could change it")]
    Skipped,
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Quantity {
    /// [`Micros::NEVER`] stands for a timeout.
    Time(Micros),
    Fraction(f64),
    TokensPerSecond(f64),
    Cost(Money),
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Time(Micros::NEVER) => f.write_str("timed out"),
            Self::Time(time) => time.fmt(f),
            Self::Fraction(fraction) => write!(f, "{}%", (fraction * 1e5).round() / 1e3),
            Self::TokensPerSecond(rate) => write!(f, "{rate:.1} tokens/s"),
            Self::Cost(cost) => cost.fmt(f),
        }
    }
}

/// What an SLO can limit. It displays as a profile spells it, such as `ttft.p95`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Objective {
    Latency(Metric, Share),
    ErrorRate,
    Goodput,
    PerUserTokensPerS,
    OutputTokensPerS,
    CostPerRequest,
    CostPerMillionOutputTokens,
}

impl Objective {
    pub fn is_cost(self) -> bool {
        matches!(self, Self::CostPerRequest | Self::CostPerMillionOutputTokens)
    }
}

impl fmt::Display for Objective {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Latency(metric, share) => return write!(f, "{metric}.p{}", share.as_percent()),
            Self::ErrorRate => "error_rate",
            Self::Goodput => "goodput",
            Self::PerUserTokensPerS => "per_user_tokens_per_s",
            Self::OutputTokensPerS => "output_tokens_per_s",
            Self::CostPerRequest => "cost_per_request",
            Self::CostPerMillionOutputTokens => "cost_per_million_output_tokens",
        })
    }
}

/// One objective against its result.
#[derive(Clone, Debug, PartialEq)]
pub struct Check {
    pub objective: Objective,
    pub limit: Quantity,
    pub actual: Option<Quantity>,
    pub standing: Standing,
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.actual {
            Some(actual) => write!(f, "{} is {actual} against {}", self.objective, self.limit),
            None => write!(f, "{} has no result against {}", self.objective, self.limit),
        }
    }
}

/// The worst standing; no checks at all are met.
pub fn worst<'a>(checks: impl IntoIterator<Item = &'a Check>) -> Standing {
    checks.into_iter().map(|check| check.standing).max().unwrap_or(Standing::Met)
}

/// Requests whose outcome we lost through a fault of our own.
fn lost(tally: &Tally) -> u64 {
    let kinds = [Count::Unknown, Count::SkippedInOutage, Count::Aborted];
    kinds.into_iter().map(|kind| tally.counts[kind]).fold(0, u64::saturating_add)
}

/// Requests whose latency we lost.
pub fn unobserved(tally: &Tally) -> u64 {
    lost(tally) + tally.counts[Count::Untimed]
}

/// The share of the asked length that replies came to, if it is too small for a pass to be true.
pub fn short_replies(tally: &Tally) -> Option<f64> {
    ratio(tally.counts[Count::SyntheticOutputTokens], tally.counts[Count::AskedOutputTokens])
        .filter(|&share| share < 0.5)
}

/// The share of these steps' measured time that outages took, if it is too much to judge them.
pub fn long_outage<'a>(log: &RunLog, steps: impl IntoIterator<Item = &'a StepLog>) -> Option<f64> {
    const MAX_SHARE: f64 = 0.1;
    let mut outages = log.outages.clone();
    outages.sort_by_key(|outage| outage.from);
    let (mut out, mut whole) = (0, 0);
    for StepLog { step, clock, ended, .. } in steps {
        let stages = step.shape.stages.iter().zip(step.shape.stage_spans());
        for (_, offsets) in stages.filter(|(stage, _)| !stage.warmup) {
            let until = clock.run_time(offsets.until).min(ended.unwrap_or(log.now));
            let mut rest = Span { from: clock.run_time(offsets.from), until };
            whole += clock.unpaused(rest).0;
            for outage in &outages {
                out += clock.unpaused(outage.overlap(rest)).0;
                rest.from = rest.from.max(outage.until).min(until);
            }
        }
    }
    ratio(out, whole).filter(|&share| share > MAX_SHARE)
}

/// Whether a search ran this step again, as a fault of ours had made it invalid.
pub fn was_repeated(log: &RunLog, logged: &StepLog) -> bool {
    let next = log.steps.get(logged.step.id.index() + 1);
    logged.trial.is_some() && next.is_some_and(|next| next.step.purpose == logged.step.purpose)
}

/// Each argument says whether the objective holds under one assumption.
fn standing(if_lost_were_good: bool, if_lost_were_bad: bool, from_due: bool) -> Standing {
    match (if_lost_were_good, if_lost_were_bad, from_due) {
        (false, ..) => Standing::Missed,
        (true, false, _) => Standing::Undecided(Doubt::LostRequests),
        (true, true, false) => Standing::Undecided(Doubt::SendLag),
        (true, true, true) => Standing::Met,
    }
}

fn check(
    objective: Objective,
    limit: Quantity,
    actual: Option<Quantity>,
    standing: Standing,
) -> Check {
    let standing = if actual.is_some() { standing } else { Standing::Undecided(Doubt::NoSamples) };
    Check { objective, limit, actual, standing }
}

/// The percentile once `fast` instant samples and `slow` endless ones join the histogram.
fn percentile_with(histogram: &Histogram, share: Share, fast: u64, slow: u64) -> Micros {
    match share.rank_among(histogram.count() + fast + slow).saturating_sub(fast) {
        0 => Micros::ZERO,
        rank => histogram.at_rank(rank).unwrap_or(Micros::NEVER),
    }
}

fn check_latency(objective: &LatencyLimit, streamed: bool, tally: &Tally) -> Check {
    let &LatencyLimit { metric: stated, percentile, limit } = objective;
    let waits_for_whole_reply = !streamed && matches!(stated, Metric::Ttft | Metric::FirstAnswer);
    let metric = if waits_for_whole_reply { Metric::E2e } else { stated };
    let histogram = &tally.latencies[metric];
    // A request stands for as many gaps as the others had.
    let timed = tally.counts[Count::Succeeded].saturating_sub(tally.counts[Count::Untimed]);
    let weight =
        if metric == Metric::Itl { histogram.count().div_ceil(timed.max(1)).max(1) } else { 1 };
    let timeouts = tally.errors_of(ErrorKind::Timeout).saturating_mul(weight);
    let unobserved = unobserved(tally).saturating_mul(weight);
    let holds = |histogram, fast, slow| percentile_with(histogram, percentile, fast, slow) <= limit;
    let from_due = metric.counted_from_due().map(|metric| &tally.latencies[metric]);
    let mut standing = standing(
        holds(histogram, unobserved, timeouts),
        holds(histogram, 0, timeouts + unobserved),
        from_due.is_none_or(|late| late.count() == 0 || holds(late, 0, timeouts + unobserved)),
    );
    // A percentile of the requests that had it easy says little about the rest.
    let is_to_first_text = matches!(metric, Metric::Ttft | Metric::FirstAnswer);
    let textless = if is_to_first_text { timed.saturating_sub(histogram.count()) } else { 0 };
    let skipped = tally.counts[Count::SkippedAtLimit].saturating_mul(weight);
    for (left_out, doubt) in [(textless, Doubt::NoText), (textless + skipped, Doubt::Skipped)] {
        if standing == Standing::Met && !holds(histogram, 0, timeouts + unobserved + left_out) {
            standing = Standing::Undecided(doubt);
        }
    }
    let actual = (histogram.count() + timeouts > 0)
        .then(|| percentile_with(histogram, percentile, 0, timeouts));
    check(
        Objective::Latency(stated, percentile),
        Quantity::Time(limit),
        actual.map(Quantity::Time),
        standing,
    )
}

/// How `part` ÷ `whole` compares with `share`, without rounding.
fn compare(part: u64, whole: u64, share: Share) -> std::cmp::Ordering {
    (u128::from(part) * u128::from(Share::WHOLE.0)).cmp(&(u128::from(whole) * u128::from(share.0)))
}

fn check_error_rate(limit: Share, tally: &Tally) -> Check {
    let failed = tally.counts[Count::Failed];
    let whole = tally.counts[Count::Succeeded] + failed + lost(tally);
    let holds = |failed| compare(failed, whole, limit).is_le();
    let standing = standing(holds(failed), holds(failed + lost(tally)), true);
    check(
        Objective::ErrorRate,
        Quantity::Fraction(limit.as_fraction()),
        tally.error_rate().map(Quantity::Fraction),
        standing,
    )
}

fn check_goodput(floor: Share, tally: &Tally) -> Check {
    let whole = tally.meant_to_finish();
    let holds = |good| compare(good, whole, floor).is_ge();
    let good = tally.counts[Count::Good];
    let standing = standing(
        holds(good + unobserved(tally)),
        holds(good),
        holds(tally.counts[Count::GoodFromDue]),
    );
    check(
        Objective::Goodput,
        Quantity::Fraction(floor.as_fraction()),
        tally.goodput().map(Quantity::Fraction),
        standing,
    )
}

/// A floor on a rate, which lost requests would raise or lower by their share.
fn check_speed(
    objective: Objective,
    floor: f64,
    actual: Option<f64>,
    if_lost: impl Fn(f64) -> (f64, f64),
) -> Check {
    let (best, worst) = if_lost(actual.unwrap_or(0.0));
    let standing = standing(best >= floor, worst >= floor, true);
    check(
        objective,
        Quantity::TokensPerSecond(floor),
        actual.map(Quantity::TokensPerSecond),
        standing,
    )
}

/// Judges one type of request on one endpoint. Gaps between tokens do not apply to an unstreamed one.
pub fn judge_requests(slo: &Slo, streamed: bool, tally: &Tally) -> Vec<Check> {
    let applies =
        |limit: &&LatencyLimit| streamed || !matches!(limit.metric, Metric::Itl | Metric::Tpot);
    let latencies =
        slo.latencies.iter().filter(applies).map(|limit| check_latency(limit, streamed, tally));
    let seen = ratio(tally.counts[Count::Succeeded], tally.counts[Count::Succeeded] + lost(tally))
        .unwrap_or(1.0);
    let per_user = slo.min_per_user_tokens_per_s.filter(|_| streamed).map(|floor| {
        check_speed(Objective::PerUserTokensPerS, floor, tally.per_user_tokens_per_s(), |rate| {
            (rate / seen, rate * seen)
        })
    });
    latencies
        .chain(slo.max_error_rate.map(|limit| check_error_rate(limit, tally)))
        .chain(slo.min_goodput.map(|floor| check_goodput(floor, tally)))
        .chain(per_user)
        .collect()
}

/// Judges throughput and cost, which need more than a tally to work out.
pub fn judge_totals(
    slo: &TotalsSlo,
    tally: &Tally,
    tokens_per_s: Option<f64>,
    cost: Option<Money>,
) -> Vec<Check> {
    let succeeded = tally.counts[Count::Succeeded];
    let seen = ratio(succeeded, succeeded + lost(tally)).unwrap_or(1.0);
    let check_cost = |objective, limit, per: u64, of: u64| {
        let actual = cost.filter(|_| of > 0).map(|cost| cost.scaled(per, of));
        let holds = actual.is_some_and(|actual| actual <= limit);
        check(
            objective,
            Quantity::Cost(limit),
            actual.map(Quantity::Cost),
            standing(holds, holds, true),
        )
    };
    let output_tokens = tally.counts[Count::OutputTokens];
    [
        slo.min_output_tokens_per_s.map(|floor| {
            check_speed(Objective::OutputTokensPerS, floor, tokens_per_s, |rate| {
                (rate / seen, rate)
            })
        }),
        slo.max_cost_per_request
            .map(|limit| check_cost(Objective::CostPerRequest, limit, 1, succeeded)),
        slo.max_cost_per_million_output_tokens.map(|limit| {
            check_cost(Objective::CostPerMillionOutputTokens, limit, 1_000_000, output_tokens)
        }),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// Judges a baseline: the median of one user's requests against each limit that a median is under.
pub fn judge_baseline(slo: &Slo, streamed: bool, tally: &Tally) -> Vec<Check> {
    let stated = slo.latencies.iter().filter(|limit| limit.percentile >= Share::P50);
    let latencies = stated.map(|&limit| LatencyLimit { percentile: Share::P50, ..limit }).collect();
    let min_per_user_tokens_per_s = slo.min_per_user_tokens_per_s;
    judge_requests(&Slo { latencies, min_per_user_tokens_per_s, ..Slo::default() }, streamed, tally)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn successes(count: u64, metrics: &[(Metric, u64)]) -> Tally {
        let mut tally = Tally::default();
        [Count::Succeeded, Count::Good, Count::GoodFromDue]
            .into_iter()
            .for_each(|kind| tally.add(kind, count));
        for &(metric, millis) in metrics {
            tally.latencies[metric].record_many(Micros::from_millis(millis), count);
        }
        tally
    }

    fn ttft_p95(millis: u64) -> Slo {
        let limit = LatencyLimit {
            metric: Metric::Ttft,
            percentile: Share::P95,
            limit: Micros::from_millis(millis),
        };
        Slo { latencies: vec![limit], ..Slo::default() }
    }

    fn judged(slo: &Slo, tally: &Tally) -> Standing {
        worst(&judge_requests(slo, true, tally))
    }

    #[test]
    fn timeouts_rank_as_infinitely_slow() {
        let mut tally = successes(95, &[(Metric::Ttft, 100)]);
        (0..5).for_each(|_| tally.add_failure(ErrorKind::Timeout, ""));
        assert_eq!(judged(&ttft_p95(200), &tally), Standing::Met);
        tally.add_failure(ErrorKind::Timeout, "");
        assert_eq!(judged(&ttft_p95(200), &tally), Standing::Missed);
    }

    #[test]
    fn lost_requests_leave_it_open_only_where_they_could_change_it() {
        let with_unknown = |unknown, limit| {
            let mut tally = successes(95, &[(Metric::Ttft, 100)]);
            tally.add(Count::Unknown, unknown);
            judged(&ttft_p95(limit), &tally)
        };
        assert_eq!(with_unknown(5, 200), Standing::Met);
        assert_eq!(with_unknown(6, 200), Standing::Undecided(Doubt::LostRequests));
        assert_eq!(with_unknown(6, 50), Standing::Missed);
    }

    #[test]
    fn requests_that_left_no_sample_cannot_make_a_pass() {
        let with_ten = |kinds: &[Count]| {
            let mut tally = successes(90, &[(Metric::Ttft, 100)]);
            kinds.iter().for_each(|&kind| tally.add(kind, 10));
            judged(&ttft_p95(200), &tally)
        };
        assert_eq!(with_ten(&[Count::Succeeded]), Standing::Undecided(Doubt::NoText));
        assert_eq!(with_ten(&[Count::SkippedAtLimit]), Standing::Undecided(Doubt::Skipped));
        assert_eq!(
            with_ten(&[Count::Cancelled, Count::Aborted]),
            Standing::Undecided(Doubt::LostRequests)
        );
        assert_eq!(with_ten(&[Count::Cancelled]), Standing::Met);
    }

    #[test]
    fn an_slo_met_only_from_the_send_is_undecided() {
        let tally = successes(100, &[(Metric::Ttft, 100), (Metric::TtftFromDue, 300)]);
        assert_eq!(judged(&ttft_p95(200), &tally), Standing::Undecided(Doubt::SendLag));
    }

    #[test]
    fn an_slo_without_samples_is_undecided_and_e2e_stands_in_when_not_streamed() {
        let tally = successes(100, &[(Metric::E2e, 300)]);
        assert_eq!(judged(&ttft_p95(200), &tally), Standing::Undecided(Doubt::NoSamples));
        assert_eq!(worst(&judge_requests(&ttft_p95(200), false, &tally)), Standing::Missed);
    }

    #[test]
    fn error_rate_and_goodput_are_exact_at_their_limits() {
        let slo = Slo {
            max_error_rate: Some(Share(10_000)),
            min_goodput: Some(Share::P99),
            ..Slo::default()
        };
        let mut tally = successes(99, &[]);
        tally.add_failure(ErrorKind::ServerError, "");
        assert_eq!(judged(&slo, &tally), Standing::Met);
        tally.add(Count::SkippedAtLimit, 1);
        let standings: Vec<_> =
            judge_requests(&slo, true, &tally).iter().map(|check| check.standing).collect();
        assert_eq!(standings, [Standing::Met, Standing::Missed]);
    }
}
