//! Findings about the way to the endpoint: its quota, retries, and unchecked TLS.

use common::{QuotaUnit, RateLimit, grouped};

use super::finding::{Findings, Severity};
use crate::figures::Quota;
use crate::run::Run;
use crate::summary::Summary;
use crate::text::{about, counted, number, percent, some_of};

/// More attempts than this for each request are a storm.
const STORM: f64 = 1.2;
/// A limit's allowance is often whole when a run begins, which lifts a shorter run's rate.
const MIN_SECONDS_FOR_A_QUOTA: f64 = 300.0;

impl Findings {
    pub(super) fn gateway(&mut self, run: &Run, summary: &Summary) {
        for endpoint in &run.plan().endpoints {
            if run.log().regions.iter().any(|region| endpoint.connection(region).insecure) {
                let name = &endpoint.name;
                self.warn(
                    "tls_unchecked",
                    format!(
                        "The certificate of endpoint {name} was not checked, as `insecure` is set."
                    ),
                );
            }
        }
        let is_one_of_several = summary.by_endpoint.0.len() > 1;
        for (name, group) in &summary.by_endpoint.0 {
            let Some(attempts) = group.attempts.filter(|it| it.first_attempt_errors > 0) else {
                continue;
            };
            let times = attempts.amplification.unwrap_or_default();
            let text = format!(
                "With retries, the endpoint got {} for {}, {times:.2} times the load. First attempts failed {} of \
                 the time, and users saw {} fail. Latencies count from the first attempt.",
                counted(attempts.sent, "attempt"),
                counted(group.tally.sent(), "request"),
                percent(attempts.first_attempt_error_rate.unwrap_or_default()),
                percent(group.error_rate.unwrap_or_default()),
            );
            let severity = if times > STORM { Severity::Warning } else { Severity::Note };
            self.add(severity, "retries", about(if is_one_of_several { name } else { "" }, &text));
        }
        for quota in &summary.quota {
            let Quota { endpoint, model, regions, requests, .. } = quota;
            let label = match summary.quota.len() > 1 || is_one_of_several {
                true => format!("{endpoint}, {model}, {}, {}", some_of(regions), some_of(requests)),
                false => String::new(),
            };
            let severity = if quota.rate_limited > 0 { Severity::Warning } else { Severity::Note };
            self.add(severity, "quota", about(&label, &describe(quota)));
        }
    }
}

fn describe(quota: &Quota) -> String {
    let limits: Vec<_> = quota.limits.iter().map(describe_limit).collect();
    let stated = match &limits[..] {
        [] => "The headers state no rate limit.".into(),
        _ if quota.limits.iter().all(|limit| limit.window_s.is_some()) => {
            format!("The headers state a limit of {}.", limits.join(" and "))
        }
        _ => format!(
            "The headers state a limit of {}, which is usually for a minute.",
            limits.join(" and ")
        ),
    };
    let (requests, tokens) = (
        number(quota.requests_per_min),
        number(quota.input_tokens_per_min + quota.output_tokens_per_min),
    );
    let limited = counted(quota.rate_limited, "attempt");
    let bound = match quota.bound {
        _ if quota.rate_limited == 0 => "Nothing was rate limited.".into(),
        Some(unit) => format!("The limit on {unit} was the bound, and refused {limited}."),
        None => format!("A rate limit refused {limited}, and the replies do not say which."),
    };
    let is_short = quota.rate_limited > 0 && quota.measured_s < MIN_SECONDS_FOR_A_QUOTA;
    let caveat = if is_short {
        " A run under five minutes may be served faster than the limit allows for long."
    } else {
        ""
    };
    format!(
        "{stated} The endpoint served {requests} requests and {tokens} tokens a minute. {bound}{caveat}"
    )
}

fn describe_limit(limit: &RateLimit) -> String {
    let unit = match limit.unit {
        QuotaUnit::InputTokens => "input tokens".into(),
        QuotaUnit::OutputTokens => "output tokens".into(),
        unit => unit.to_string(),
    };
    let window = match limit.window_s {
        None => String::new(),
        Some(1) => " a second".into(),
        Some(60) => " a minute".into(),
        Some(3600) => " an hour".into(),
        Some(86_400) => " a day".into(),
        Some(seconds) => format!(" in {} s", grouped(seconds.into())),
    };
    format!("{} {unit}{window}", grouped(limit.limit))
}
