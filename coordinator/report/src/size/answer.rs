//! The answer for each endpoint and each variant of a grid, in the shape of `size --json`.

use common::study::Trial;
use common::{Axis, Count, EndpointId, Metric, StopReason, Tally};
use serde::Serialize;

use super::evidence;
use super::question::{Question, SizeError, is_priced_by_token};
use super::replicas::{BreakEven, HOURS_A_MONTH, replicas_for};
use super::token_bills::TokenBills;
use crate::figures::{Capacity, Group, per};
use crate::line::Line;
use crate::report::Report;
use crate::run::Run;
use crate::study::{Study, StudyKind};

#[derive(Serialize)]
pub struct Sizing {
    /// `rate` or `concurrency`: what every load here counts.
    pub unit: Axis,
    pub target: f64,
    pub headroom: f64,
    pub target_with_headroom: f64,
    pub hours_per_month: f64,
    pub answers: Vec<Answer>,
    pub assumptions: Vec<String>,
    /// What a rate counts.
    #[serde(skip)]
    pub arrivals: &'static str,
}

#[derive(Serialize)]
pub struct Answer {
    pub endpoint: String,
    /// `None` outside a grid.
    pub variant: Option<String>,
    #[serde(flatten)]
    pub deployment: Option<Deployment>,
    /// Why there is no answer.
    pub refused: Option<String>,
}

/// A figure at the load that held, and at the two ends of the capacity's range. The range has no low
/// end if no load missed.
pub type Range<T> = (Option<T>, T);

#[derive(Serialize)]
pub struct Deployment {
    /// Of one replica, from all regions together.
    pub capacity: Capacity,
    pub replicas: u64,
    pub replicas_range: Range<u64>,
    pub gpus: Option<u64>,
    pub gpus_range: Option<Range<u64>>,
    pub usd_per_month: Option<f64>,
    pub usd_per_month_range: Option<Range<f64>>,
    pub by_token: Vec<ByToken>,
    pub notes: Vec<String>,
}

/// The same requests, paid for by the token.
#[derive(Serialize)]
pub struct ByToken {
    /// `None` for the price that the command gave.
    pub endpoint: Option<String>,
    pub usd_per_request: f64,
    /// At the target, without headroom.
    pub usd_per_month: f64,
    /// `replicas` or `tokens`, at the target. `None` if replicas have no price.
    pub cheaper: Option<&'static str>,
    pub break_even: Option<BreakEven>,
    /// The mean load, as a share of the target, above which the target's replicas cost less.
    pub break_even_share_of_target: Option<f64>,
}

struct Sizer<'a> {
    report: &'a Report,
    run: &'a Run,
    study: &'a Study,
    question: &'a Question,
    bills: &'a TokenBills<'a>,
}

impl Sizing {
    pub(crate) fn new(
        report: &Report,
        question: &Question,
        bills: &TokenBills,
    ) -> Result<Self, SizeError> {
        let (run, study) = (&report.run, question.study(report)?);
        let (endpoints, sizer) =
            (question.endpoints(run)?, Sizer { report, run, study, question, bills });
        let cells = endpoints.iter().flat_map(|&id| study.lines.iter().map(move |line| (id, line)));
        let answers: Vec<_> = cells.map(|(endpoint, line)| sizer.answer(endpoint, line)).collect();
        Ok(Self {
            unit: question.axis,
            target: question.target,
            headroom: question.headroom,
            target_with_headroom: question.target * (1.0 + question.headroom),
            hours_per_month: HOURS_A_MONTH,
            assumptions: sizer.assumptions(&answers),
            answers,
            arrivals: run.plan().arrivals_name(),
        })
    }

    pub fn is_whole(&self) -> bool {
        self.answers.iter().all(|answer| answer.refused.is_none())
    }

    pub fn json(&self) -> String {
        serde_json::to_string_pretty(self).expect("every key is a string")
    }
}

impl Sizer<'_> {
    fn answer(&self, endpoint: EndpointId, line: &Line) -> Answer {
        let found = evidence::capacity(self.report, self.study, line, endpoint);
        Answer {
            endpoint: self.run.endpoint_name(endpoint).into(),
            variant: Some(line.name.clone()).filter(|name| !name.is_empty()),
            refused: found.as_ref().err().cloned(),
            deployment: found.ok().map(|(capacity, held)| self.deployment(line, capacity, held)),
        }
    }

    fn group(&self, trial: &Trial) -> Option<&Group> {
        Some(&self.study.step(trial.step)?.by_endpoint.0[trial.assessment.endpoint.index()].1)
    }

    fn deployment(&self, line: &Line, capacity: Capacity, held: &Trial) -> Deployment {
        let Question { target, headroom, .. } = *self.question;
        let endpoint = held.assessment.endpoint;
        // Each region sends the whole of a replicated load.
        let copies = if self.run.plan().load.replicate { self.run.regions().count() } else { 1 };
        let capacity = times(capacity, copies as f64);
        let count = |each| replicas_for(target * (1.0 + headroom), each);
        let (replicas, range) =
            (count(capacity.level), (capacity.range.1.map(count), count(capacity.range.0)));
        let gpus =
            self.question.gpus.or(self.group(held).and_then(|group| group.gpus)).map(u64::from);
        let rentals = self.run.rentals().into_iter().filter(|it| it.lanes[0].endpoint == endpoint);
        let per_hour =
            self.question.per_hour.or(rentals.map(|it| it.per_hour).reduce(|a, b| a + b));
        let monthly = per_hour.map(|price| price.as_usd() * HOURS_A_MONTH);

        let mut notes = self.notes(capacity, held);
        let requests_per_s = self.requests_per_s(capacity, held);
        let prices = self.token_prices(line, held, &mut notes).into_iter();
        let by_token = prices.filter_map(|(name, usd_per_request)| {
            // For each unit of load.
            let month_of_tokens = usd_per_request * requests_per_s? * 3600.0 * HOURS_A_MONTH;
            let (of_tokens, own) =
                (month_of_tokens * target, monthly.map(|it| it * replicas as f64));
            let worth = monthly.and_then(|monthly| per(monthly, month_of_tokens));
            Some(ByToken {
                endpoint: name,
                usd_per_request,
                usd_per_month: of_tokens,
                cheaper: own.map(|own| if own < of_tokens { "replicas" } else { "tokens" }),
                break_even: worth
                    .and_then(|it| BreakEven::new(it, capacity.level / (1.0 + headroom))),
                break_even_share_of_target: own.and_then(|own| per(own, of_tokens)),
            })
        });
        Deployment {
            capacity,
            replicas,
            replicas_range: range,
            gpus: gpus.map(|each| each.saturating_mul(replicas)),
            gpus_range: gpus.map(|each| scale(range, |count| each.saturating_mul(count))),
            usd_per_month: monthly.map(|each| each * replicas as f64),
            usd_per_month_range: monthly.map(|each| scale(range, |count| each * count as f64)),
            by_token: by_token.collect(),
            notes,
        }
    }

    /// What one user, or one arrival a second, sends.
    fn requests_per_s(&self, capacity: Capacity, held: &Trial) -> Option<f64> {
        if capacity.axis == Axis::Concurrency {
            return per(self.group(held)?.request_rate()?, capacity.level);
        }
        let plan = self.run.plan().of(&self.run.step(held.step)?.step);
        Some(held.requests_per_session(plan))
    }

    /// Dollars a request. Another endpoint has its own tokenizer, cache and reply lengths, so its
    /// price is what it billed in this line.
    fn token_prices(
        &self,
        line: &Line,
        held: &Trial,
        notes: &mut Vec<String>,
    ) -> Vec<(Option<String>, f64)> {
        let own = held.assessment.endpoint;
        let mut prices =
            Vec::from_iter(self.bills.usd_per_request(held.step, own).map(|usd| (None, usd)));
        let others =
            self.run.endpoints().filter(|&(id, _)| id != own && is_priced_by_token(self.run, id));
        for (id, name) in others {
            let tally: Tally = line.of(id).trials.iter().map(|trial| &trial.assessment.tally).sum();
            let Some(usd) = per(tally.token_cost().as_usd(), tally.counts[Count::Succeeded] as f64)
            else {
                notes.push(format!("No request to {name} succeeded, so its cost is unknown."));
                continue;
            };
            prices.push((Some(name.into()), usd));
            match line.capacity(id) {
                None => notes
                    .push(format!("{name} did not meet the SLO at any load, whatever it costs.")),
                Some(it) if it.level < self.question.target => notes.push(format!(
                    "{name} was seen to meet the SLO only up to {}.",
                    self.study.describe(it.level)
                )),
                Some(_) => {}
            }
        }
        prices
    }

    fn notes(&self, capacity: Capacity, held: &Trial) -> Vec<String> {
        use common::assessment::Objective::{Latency, PerUserTokensPerS};
        let endpoint = &self.run.plan().endpoints[held.assessment.endpoint];
        let regions = self.run.regions().map(|(_, name)| &endpoint.target(name).url);
        let (urls, pages) =
            (std::collections::BTreeSet::from_iter(regions).len(), endpoint.metrics_urls.len());
        let limits = |wanted: &dyn Fn(Metric) -> bool| {
            let mut objectives = held.assessment.checks.iter().map(|check| check.objective);
            objectives.any(|it| matches!(it, Latency(metric, _) if wanted(metric)))
        };
        let limits_speed =
            held.assessment.checks.iter().any(|it| it.objective == PerUserTokensPerS);
        let is_shared = self
            .group(held)
            .and_then(|it| it.side.server.as_ref())
            .is_some_and(|it| it.has_other_traffic());
        let notes = [
            capacity.range.1.is_none().then(|| {
                "No heavier load clearly missed the SLO, so fewer replicas may do.".to_owned()
            }),
            (self.study.kind == StudyKind::Search && !capacity.confirmed)
                .then(|| "No long step confirmed the capacity.".into()),
            (!limits(&|metric| !metric.is_speed())).then(|| {
                let what = if limits_speed || limits(&Metric::is_speed) { "TTFT or E2E" } else { "latency" };
                format!("The SLO has no limit on {what}, so at this capacity requests may wait long in a queue.")
            }),
            (urls > 1).then(|| format!("One replica here is all {urls} of the regions' deployments together.")),
            (pages > 1).then(|| format!("One replica here is all {pages} servers of `metrics_urls` together.")),
            is_shared.then(|| "The server had other traffic, so alone it may hold more.".into()),
        ];
        notes.into_iter().flatten().collect()
    }

    fn assumptions(&self, answers: &[Answer]) -> Vec<String> {
        let deployments = || answers.iter().filter_map(|answer| answer.deployment.as_ref());
        let by_token = || deployments().flat_map(|it| &it.by_token);
        let is_cut_short = self.run.stop_reason() != Some(StopReason::Completed);
        let all = [
            (
                true,
                "A replica is one copy of the deployment that was tested. This assumes that replicas \
                 scale evenly: that the load is spread equally, its requests are like those tested, \
                 and the prefix cache hits as often.",
            ),
            (
                true,
                "Headroom is how far the load can rise above the target while the SLO still holds. \
                 It includes no spare for a replica that fails.",
            ),
            (
                deployments().any(|it| it.usd_per_month.is_some() || !it.by_token.is_empty()),
                "A month is 730 hours, and every replica runs for all of them.",
            ),
            (
                by_token().next().is_some(),
                "Tokens are paid for at the target load, day and night, with no headroom.",
            ),
            (
                by_token().any(|it| it.endpoint.is_none()),
                "The given price is applied to the input, cached and output tokens that the tested \
                 server counted.",
            ),
            (
                by_token().next().is_some() && self.question.axis == Axis::Concurrency,
                "Each user sends as many requests a second as at the replica's capacity.",
            ),
            (is_cut_short, "The study did not run to its end, so these are its results so far."),
        ];
        all.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text.into()).collect()
    }
}

fn scale<T>((fewest, most): Range<u64>, of: impl Fn(u64) -> T) -> Range<T> {
    (fewest.map(&of), of(most))
}

fn times(capacity: Capacity, factor: f64) -> Capacity {
    let Capacity { level, range: (low, high), next_level, .. } = capacity;
    Capacity {
        level: level * factor,
        range: (low * factor, high.map(|high| high * factor)),
        next_level: next_level.map(|next| next * factor),
        ..capacity
    }
}
