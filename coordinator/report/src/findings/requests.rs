//! Findings about what became of the requests, and how they were counted and paid for.

use common::assessment::Doubt;
use common::plan::{Cache, Pacing};
use common::{Count, EndpointId, Micros, Money, StopReason};

use super::finding::{Findings, Severity};
use crate::figures::Group;
use crate::run::{Phase, Run, Scope};
use crate::slo::SloCheck;
use crate::summary::Summary;
use crate::text::{self, about, counted, part_of, percent, usd};
use crate::verdict::describe_errors;

/// A problem that affects this share of requests is a warning, not a note.
const WARNING_SHARE: f64 = 0.01;

fn severity(part: u64, whole: u64) -> Severity {
    if part as f64 >= whole as f64 * WARNING_SHARE { Severity::Warning } else { Severity::Note }
}

fn endpoints<'a>(run: &'a Run, summary: &'a Summary) -> impl Iterator<Item = (String, &'a Group)> {
    let label = |id| run.label(Scope { endpoint: Some(id), ..Scope::default() });
    EndpointId::zip(summary.by_endpoint.values()).map(move |(id, group)| (label(id), group))
}

/// With no think time, all users should be in flight at once at some point, and each agent should
/// have a session. Says so if far fewer did.
fn users_never_reached(run: &Run, group: &Group) -> Option<String> {
    let plan = Some(run.plan()).filter(|plan| plan.other_variants.is_empty())?;
    let Pacing::Users { think_time, .. } = plan.load.shape.pacing else { return None };
    let mut think_times =
        plan.requests.iter().map(|request| request.think_time).chain([think_time]);
    let (most, did) = if plan.has_agents() {
        let are_all_counted = plan.load.shape.warm_up().is_none() && plan.requests.len() == 1;
        (group.sessions.as_ref().filter(|_| are_all_counted)?.started, "began a session")
    } else {
        let peak = group.concurrency.peak.filter(|_| think_times.all(|it| it.largest() == 0))?;
        (peak.into(), "were in flight at once")
    };
    let offered = group.concurrency.offered.as_ref()?.as_f64()?;
    ((most as f64) < 0.75 * offered).then(|| {
        format!("at most {most} of the {offered} users {did}, so the load was lighter than planned")
    })
}

impl Findings {
    pub(super) fn outcomes(&mut self, run: &Run, summary: &Summary) {
        let over_steps = if summary.pools_steps() { " over all steps" } else { "" };
        for (label, group) in endpoints(run, summary) {
            let (tally, requests) = (&group.tally, &group.requests);
            // The verdict's reason already quotes a failed probe.
            if let Some(errors) =
                describe_errors(tally).filter(|_| run.shown_phase() != Phase::Probe)
            {
                let ended = requests.succeeded + requests.failed;
                let failed = part_of(requests.failed, ended, "request");
                let text = format!("{failed} failed{over_steps}, {errors}.");
                self.add(severity(requests.failed, ended), "failures", about(&label, &text));
            }
            if let Some(text) = users_never_reached(run, group)
                .filter(|_| run.stop_reason() == Some(StopReason::Completed))
            {
                self.warn(
                    "users",
                    about(
                        &label,
                        &format!("In this run {text}. A longer run gives them all time to start."),
                    ),
                );
            }
            if let Some(share) = tally.backoff_share().filter(|&share| share >= WARNING_SHARE) {
                let text = format!(
                    "Users spent {} of their time waiting after failures{over_steps}, and so sent less. \
                     That share is held to the error-rate and goodput objectives too.",
                    percent(share)
                );
                self.warn("backoff", about(&label, &text));
            }
            let at_limit = tally.counts[Count::SkippedAtLimit];
            if at_limit > 0 {
                let of_cold_start = match run.plan().cold_start && run.log().cap.is_some() {
                    true => {
                        " Under a cap, a cold start sends one request at a time until a reply shows what it costs."
                    }
                    false => "",
                };
                let text = format!(
                    "The offered rate was missed: {} met the limit on requests in flight and \
                     were skipped{over_steps}. They count against goodput.{of_cold_start}",
                    part_of(at_limit, requests.scheduled, "arrival")
                );
                self.add(severity(at_limit, requests.scheduled), "skipped", about(&label, &text));
            }
        }
        let baseline = run.tally(Phase::Baseline, Scope::default());
        if let Some(errors) = describe_errors(&baseline) {
            let failed = part_of(baseline.counts[Count::Failed], baseline.sent(), "request");
            self.warn("baseline_failures", format!("In the baseline, {failed} failed, {errors}."));
        }
    }

    pub(super) fn losses(&mut self, run: &Run, summary: &Summary) {
        if summary.partial {
            let lost = match &summary.lost_workers[..] {
                [] => String::new(),
                [name] => format!("worker {name} was lost, and "),
                names => format!("workers {} were lost, and ", text::some_of(names)),
            };
            let unknown = counted(run.total(Count::Unknown), "request");
            self.warn(
                "partial",
                format!("Partial results: {lost}the outcome of {unknown} is unknown."),
            );
        }
        let counts = &summary.overall.tally.counts;
        let length = Micros(run.outages().iter().map(|span| span.length().0).sum());
        let skipped = counts[Count::SkippedInOutage];
        if length > Micros::ZERO {
            let text = format!(
                "For {length} the full load was not offered or not all seen, as the cluster was down or behind. \
                 Steady rates leave that time out."
            );
            self.warn("outage", text);
        }
        if skipped > 0 {
            let skipped_of = part_of(skipped, summary.overall.requests.scheduled, "arrival");
            let text = format!(
                "{skipped_of} could not be sent in time, as the cluster was down or behind."
            );
            self.add(severity(skipped, summary.overall.requests.scheduled), "skipped", text);
        }
        if counts[Count::Untimed] > 0 {
            let untimed = counted(counts[Count::Untimed], "request");
            self.warn(
                "untimed",
                format!(
                    "No latency is known of {untimed} whose worker stood still for over a second."
                ),
            );
        }
    }

    pub(super) fn replies(&mut self, run: &Run, summary: &Summary) {
        for (label, group) in endpoints(run, summary) {
            let counts = &group.tally.counts;
            let came = group.tally.share_of_asked_length();
            let short = format!(
                "had under half the asked length; in all, replies came to {} of it. \
                 `exact_output = true` asks servers that can to generate it all",
                text::or_absent(came, percent)
            );
            let problems = [
                ("short_replies", Count::Short, short.as_str()),
                (
                    "checks_failed",
                    Count::CheckFailed,
                    "failed a check, which counts against goodput",
                ),
                ("prompts_cut", Count::PromptCut, "had their prompt cut by the server"),
                ("filtered", Count::Filtered, "were cut off by a content filter"),
                (
                    "buffered",
                    Count::Buffered,
                    "were buffered on their way and came in lumps, so their ITL and TPOT are not the model's",
                ),
                ("no_text", Count::NoText, "had tokens but no text, and so no TTFT"),
                ("near_rate_limit", Count::NearRateLimit, "had under a tenth of a rate limit left"),
            ];
            for (kind, count, what) in problems.into_iter().filter(|each| counts[each.1] > 0) {
                let whole = if count == Count::NearRateLimit {
                    group.tally.sent()
                } else {
                    group.requests.succeeded
                };
                let text = format!("{} {what}.", part_of(counts[count], whole, "response"));
                self.add(severity(counts[count], whole), kind, about(&label, &text));
            }
            if let count @ 1.. = counts[Count::UnconfirmedEnd] {
                let reasons = group.tally.unknown_finish_reasons.iter();
                let how = match reasons.map(|it| format!("\"{it}\"")).collect::<Vec<_>>() {
                    none if none.is_empty() => "no finish reason".into(),
                    reasons => format!("no known finish reason ({})", reasons.join(", ")),
                };
                let some = part_of(count, group.requests.succeeded, "response");
                let text = format!(
                    "{some} ended with {how}. They count as successes, but may be failures."
                );
                self.warn("unconfirmed_end", about(&label, &text));
            }
            if counts[Count::HeldBack] > 0 {
                let text = format!(
                    "{} waited on a shared HTTP/2 connection, for the server's limit on streams or \
                     its flow-control window, and latencies include that wait. Later requests were \
                     spread over more connections.",
                    part_of(counts[Count::HeldBack], group.tally.sent(), "request")
                );
                self.warn("streams_held_back", about(&label, &text));
            }
            if counts[Count::RefusedStream] > 0 {
                let (refused, sent) = (counts[Count::RefusedStream], group.tally.sent());
                let text = format!(
                    "{} had an HTTP/2 stream refused unprocessed, and went out again at no cost. \
                     Latencies count from the first try.",
                    part_of(refused, sent, "request")
                );
                self.add(severity(refused, sent), "streams_refused", about(&label, &text));
            }
            if let Some(tokens) = group.tokens_per_event.filter(|n| !(0.95..1.05).contains(n)) {
                let text = format!(
                    "Each event carries {} tokens, so ITL is the gap between events. TPOT is the \
                     time per token.",
                    text::number(tokens)
                );
                self.note("tokens_per_event", about(&label, &text));
            }
            let hits = group.cache_hit_share.filter(|&share| share > 0.0).map(|share| {
                format!("The server read {} of the prompt tokens from its cache.", percent(share))
            });
            if run.plan().variants().any(|plan| plan.cache == Cache::Repeat) {
                let hits = hits.as_deref().unwrap_or("The server reports no cache hits.");
                let text = format!("Prompts repeat exactly, so a cache can flatter TTFT. {hits}");
                self.warn("cache", about(&label, &text));
            } else if let Some(hits) = hits.filter(|_| !group.cache.falls_short()) {
                self.note("cache", about(&label, &hits));
            }
        }
    }

    pub(super) fn spend(&mut self, run: &Run, summary: &Summary) {
        let spend = &summary.spend;
        if summary.overrun_tokens > 0 {
            let beyond = Money(run.total(Count::OverrunPicodollars));
            let cost = (beyond > Money::ZERO).then(|| format!(", {beyond} more than was reserved"));
            let tokens = counted(summary.overrun_tokens, "token");
            let text = format!("The server generated {tokens} past the output limit");
            self.warn("overrun", format!("{text}{}.", cost.unwrap_or_default()));
        }
        let is_over = |(spent, cap): &(f64, f64)| spent > cap;
        if let Some((spent, cap)) = spend.spend_usd.zip(spend.max_spend_usd).filter(is_over) {
            let [spent, cap] = [spent, cap].map(usd);
            let cause = "as the server billed far more than it had before";
            self.warn("over_cap", format!("The run spent {spent} under a cap of {cap}, {cause}."));
        }
        let of_requests = Money(run.total(Count::UnconfirmedPicodollars)).as_usd();
        let of_workers = spend.spend_unconfirmed_usd.map(|all| all - of_requests);
        if let Some((more, most)) =
            of_workers.filter(|&more| more > 0.0).zip(spend.spend_at_most_usd)
        {
            let [more, most] = [more, most].map(usd);
            let text = format!("Lost workers may have spent {more} more: at most {most} in all.");
            self.warn("spend_unconfirmed", text);
        }
        if spend.spend_partly_priced {
            self.warn(
                "partly_priced",
                "Some requests have no price, and the spend leaves them out.".into(),
            );
        }
        let without_usage = run.total(Count::WithoutUsage);
        if without_usage > 0 && spend.spend_usd.is_some() {
            let requests = counted(without_usage, "request");
            let estimated = spend.spend_estimated_usd.unwrap_or_default();
            // A run of journal format 1 has no estimates: it counted these at their worst case.
            let text = if estimated + of_requests > 0.0 {
                let [estimated, more] = [estimated, of_requests].map(usd);
                format!(
                    "{requests} had no usage. The spend holds {estimated} for them, by the tokens \
                     that came; at worst they cost {more} more."
                )
            } else {
                format!("The spend holds the worst case for {requests} that had no usage.")
            };
            self.note("charged_in_full", text);
        }
    }

    pub(super) fn method(&mut self, run: &Run, summary: &Summary) {
        let regions = &run.log().regions;
        for unused in run
            .plan()
            .named_regions()
            .into_iter()
            .filter(|&name| !regions.is_empty() && !regions.contains(name))
        {
            let text = format!(
                "The profile has settings for region {unused}, but the workers were in {}.",
                text::some_of(regions)
            );
            self.warn("region", text);
        }
        let overall = &summary.overall;
        let guessed = [
            (
                Count::CountedByEvents,
                Severity::Warning,
                "by their events, which may carry several each, or taken as the limit where they reached it",
            ),
            (Count::CountedByTokenizer, Severity::Note, "with the tokenizer"),
        ];
        for (count, severity, how) in guessed {
            if overall.tally.counts[count] > 0 {
                let some =
                    part_of(overall.tally.counts[count], overall.requests.succeeded, "response");
                let text = format!("{some} had no usage, so their tokens were counted {how}.");
                self.add(severity, "counting_method", text);
            }
        }
        let scarce = summary.slo.iter().filter(|judged| judged.doubt == Some(Doubt::TooFewSamples));
        if let Some(SloCheck { label, check, .. }) = scarce.min_by_key(|judged| judged.samples) {
            let (objective, needed) = (check.objective, check.samples_needed);
            let text =
                format!("Too few samples: {objective} has {}, and needs {needed}.", check.samples);
            self.warn("too_few_samples", about(label, &text));
        }
        if overall.resent > 0 {
            let resent = counted(overall.resent, "request");
            self.note(
                "resent",
                format!("{resent} met a closed kept-alive connection and went out again."),
            );
        }
        if summary.records.sampled {
            let kept = counted(summary.records.kept, "record");
            let text = format!(
                "requests.jsonl is a sample of {kept}, each with its weight. Counts and \
                 percentiles cover every request."
            );
            self.note("sampled_records", text);
        }
    }
}
