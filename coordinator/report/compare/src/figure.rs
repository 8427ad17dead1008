//! The figures that can be compared.

use std::fmt;

use common::{Count, Metric, Share};
use report::Group;

use crate::slices::Slice;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Figure {
    Percentile(Metric, Share),
    Mean(Metric),
    OutputTokensPerS,
    RequestsPerS,
    PerUserTokensPerS,
    ErrorRate,
    Goodput,
    CostPerRequest,
    CostPerMillionOutputTokens,
    /// The mean output tokens of a success. No change to it is better or worse, but runs in which it
    /// differs did different work.
    ReplyLength,
    /// The load that a search found to hold. It belongs to a whole run, and not to a step.
    Capacity,
}

use Figure::*;

impl Figure {
    /// Shown in every comparison.
    pub const USUAL: [Self; 19] = [
        Mean(Metric::Ttft),
        Percentile(Metric::Ttft, Share::P50),
        Percentile(Metric::Ttft, Share::P95),
        Percentile(Metric::Ttft, Share::P99),
        Percentile(Metric::Itl, Share::P50),
        Percentile(Metric::Itl, Share::P95),
        Mean(Metric::Tpot),
        Mean(Metric::E2e),
        Percentile(Metric::E2e, Share::P50),
        Percentile(Metric::E2e, Share::P95),
        Percentile(Metric::E2e, Share::P99),
        OutputTokensPerS,
        RequestsPerS,
        PerUserTokensPerS,
        ErrorRate,
        Goodput,
        CostPerRequest,
        CostPerMillionOutputTokens,
        ReplyLength,
    ];

    /// Those that are no latency.
    fn others() -> impl Iterator<Item = Self> {
        Self::USUAL
            .into_iter()
            .filter(|it| !matches!(it, Percentile(..) | Mean(_)))
            .chain([Capacity])
    }

    pub fn named(name: &str) -> Option<Self> {
        let of_metric = |metric| {
            Share::REPORTED
                .into_iter()
                .map(move |share| Percentile(metric, share))
                .chain([Mean(metric)])
        };
        // As summary.json spells them, too.
        let wanted = name.replace("_ms.", ".").replace("p999", "p99.9").replace("steady_", "");
        let mut all = Metric::JUDGED.into_iter().flat_map(of_metric).chain(Self::others());
        all.find(|figure| figure.to_string() == wanted)
    }

    /// The names that [`Self::named`] takes, for an error message.
    pub fn known_names() -> String {
        format!(
            "one of {} with .mean, .p50, .p90, .p95, .p99 or .p99.9; or one of {}",
            Metric::JUDGED.map(|metric| metric.to_string()).join(", "),
            Self::others().map(|figure| figure.to_string()).collect::<Vec<_>>().join(", ")
        )
    }

    /// A share changes by percentage points, and anything else by a factor.
    pub fn is_share(self) -> bool {
        matches!(self, ErrorRate | Goodput)
    }

    /// 1 if a rise is a regression, and -1 if a fall is.
    pub fn worse_sign(self) -> f64 {
        match self {
            OutputTokensPerS | RequestsPerS | PerUserTokensPerS | Goodput | Capacity => -1.0,
            _ => 1.0,
        }
    }

    pub fn is_throughput(self) -> bool {
        matches!(self, OutputTokensPerS | RequestsPerS)
    }

    /// Whether it changes with the length of replies, on an endpoint whose speed does not.
    pub fn depends_on_reply_length(self) -> bool {
        match self {
            Percentile(metric, _) | Mean(metric) => {
                matches!(metric, Metric::E2e | Metric::FirstAnswer)
            }
            PerUserTokensPerS | ErrorRate | ReplyLength => false,
            _ => true,
        }
    }

    /// For a percentile, the mean of the same latency, which needs far fewer samples.
    pub fn mean(self) -> Option<Self> {
        if let Percentile(metric, _) = self { Some(Mean(metric)) } else { None }
    }

    pub fn unit(self) -> &'static str {
        match self {
            Percentile(..) | Mean(_) => "ms",
            OutputTokensPerS | PerUserTokensPerS => "tokens/s",
            RequestsPerS => "requests/s",
            ErrorRate | Goodput => "fraction",
            CostPerRequest | CostPerMillionOutputTokens => "usd",
            ReplyLength => "tokens",
            Capacity => "load",
        }
    }

    /// Its value in the run's own report.
    pub fn reported(self, group: &Group) -> Option<f64> {
        match self {
            Percentile(metric, share) => {
                group.tally.latencies[metric].percentile(share).map(|time| time.as_millis_f64())
            }
            Mean(metric) => group.latency(metric).mean,
            OutputTokensPerS => group.throughput(),
            RequestsPerS => group.request_rate(),
            PerUserTokensPerS => group.per_user_tokens_per_s,
            ErrorRate => group.error_rate,
            Goodput => group.goodput,
            CostPerRequest => group.cost_per_request_usd,
            CostPerMillionOutputTokens => group.cost_per_million_tokens_usd.output,
            ReplyLength => common::ratio(group.tokens.output, group.requests.succeeded),
            Capacity => None,
        }
    }

    /// A value that varies over a run as this figure does, and its weight in samples or seconds.
    pub fn in_slice(self, slice: &Slice) -> Option<(f64, f64)> {
        let (tally, counts) = (&slice.tally, slice.tally.counts);
        let per =
            |amount: Count, units: u64| Some((common::ratio(counts[amount], units)?, units as f64));
        let rate =
            |amount: f64| (slice.seconds > 0.0).then(|| (amount / slice.seconds, slice.seconds));
        match self {
            Percentile(metric, share) => {
                let histogram = &tally.latencies[metric];
                Some((histogram.percentile(share)?.as_millis_f64(), histogram.count() as f64))
            }
            Mean(metric) => {
                let histogram = &tally.latencies[metric];
                Some((histogram.mean_ms()?, histogram.count() as f64))
            }
            PerUserTokensPerS => Mean(Metric::Tpot).in_slice(slice),
            OutputTokensPerS => rate(slice.tokens_served),
            RequestsPerS => rate(slice.requests_served),
            ErrorRate => per(Count::Failed, counts[Count::Succeeded] + counts[Count::Failed]),
            Goodput => per(Count::Good, tally.scheduled()),
            CostPerRequest => per(Count::CostPicodollars, counts[Count::Succeeded]),
            CostPerMillionOutputTokens => per(Count::CostPicodollars, counts[Count::OutputTokens]),
            ReplyLength => per(Count::OutputTokens, counts[Count::Succeeded]),
            Capacity => None,
        }
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Percentile(metric, share) => return write!(f, "{metric}.p{}", share.as_percent()),
            Mean(metric) => return write!(f, "{metric}.mean"),
            OutputTokensPerS => "output_tokens_per_s",
            RequestsPerS => "requests_per_s",
            PerUserTokensPerS => "per_user_tokens_per_s",
            ErrorRate => "error_rate",
            Goodput => "goodput",
            CostPerRequest => "cost_per_request",
            CostPerMillionOutputTokens => "cost_per_million_output_tokens",
            ReplyLength => "reply_length",
            Capacity => "capacity",
        })
    }
}

impl serde::Serialize for Figure {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
