use Verdict::{Fail, Inconclusive, NoSlo, Pass};

use super::*;

fn passing() -> Fixture {
    Fixture::new(users(1.0)).with_slo().with(requests())
}

fn slow(cell: Cell, count: u64) -> Requests {
    Requests { cell, count, ttft: ms(500), ..requests() }
}

#[test]
fn a_run_that_meets_its_slo_passes() {
    passing().assert_verdict(Pass, "met");
}

#[test]
fn a_run_that_misses_its_slo_fails() {
    passing()
        .with(slow(cell(LOAD), 2))
        .assert_verdict(Fail, "ttft.p95 is 500.0 ms against 200.0 ms");
}

#[test]
fn a_run_without_an_slo_says_so() {
    Fixture::new(users(1.0)).with(requests()).assert_verdict(NoSlo, "20 of 20");
}

#[test]
fn an_unfinished_run_never_passes() {
    let mut run = passing();
    run.log().ended = false;
    run.assert_verdict(Inconclusive, "not finished");
    assert_eq!(run.json()["stop_reason"], "running");
}

#[test]
fn an_early_stop_is_inconclusive_even_without_an_slo() {
    use StopReason::*;
    for reason in
        [SpendCap, Interrupted, Probe, Overrun, Price, Quota, KeyRejected, NoWorkers, Setup]
    {
        for run in [passing(), Fixture::new(users(1.0)).with(requests())] {
            assert_eq!(run.stopped(reason).report().verdict(), Inconclusive, "{reason}");
        }
    }
}

#[test]
fn the_cap_is_the_proper_end_of_a_load_with_no_length() {
    let mut run = passing().stopped(StopReason::SpendCap);
    run.plan().load.shape.stages[0].duration = None;
    run.assert_verdict(Pass, "met");
    run.plan().load.shape.requests = Some(100);
    run.assert_verdict(Inconclusive, "spend cap");
}

#[test]
fn stop_rules_fail_a_run_under_an_slo() {
    passing().stopped(StopReason::SloMissed).assert_verdict(Fail, "stayed missed");
    passing().stopped(StopReason::ErrorRate).assert_verdict(Fail, "error rate");
}

#[test]
fn an_error_rate_stop_without_an_slo_is_inconclusive() {
    let unjudged = Fixture::new(users(1.0)).with(requests());
    unjudged.stopped(StopReason::ErrorRate).assert_verdict(Inconclusive, "error rate");
}

#[test]
fn a_missed_baseline_fails_and_shows_its_own_checks() {
    let run = Fixture::new(users(1.0)).with_slo().with(slow(cell(BASELINE), 5));
    let run = run.stopped(StopReason::Baseline);
    run.assert_verdict(Fail, "ttft.p95 is 500.0 ms against 200.0 ms");
    assert_eq!(run.json()["slo"][0]["phase"], "baseline");
}

#[test]
fn a_failed_probe_shows_as_all_failed_with_its_cause() {
    let probe = Requests { cell: cell(PROBE), ..failures(1, ErrorKind::Auth, "Incorrect API key") };
    let run = Fixture::new(users(1.0)).with(probe).stopped(StopReason::Probe);
    run.assert_verdict(Inconclusive, "auth: Incorrect API key");
    let json = run.json();
    assert_eq!(json["overall"]["error_rate"], 1.0);
    assert_eq!(json["unmeasured_requests"], 0);
}

#[test]
fn nothing_succeeded_is_inconclusive_but_one_dead_endpoint_fails() {
    let refused = failures(20, ErrorKind::Connect, "connection refused");
    let run =
        Fixture::new(users(1.0)).with_lanes(&["dead", "alive"], &["eu"]).with_slo().with(refused);
    run.assert_verdict(Inconclusive, "No request succeeded: connect: connection refused");
    let alive = Requests { cell: in_lane(LOAD, 1, 0), ..requests() };
    run.with(alive).assert_verdict(Fail, "dead: error_rate is 100%");
}

#[test]
fn a_rare_type_is_not_hidden_by_a_common_one() {
    let mut run = Fixture::new(users(1.0));
    run.plan().requests.push(RequestType { name: "rare".into(), ..RequestType::default() });
    let run = run.with_slo().with(Requests { count: 100, ..requests() });
    run.assert_verdict(Inconclusive, "rare: ttft.p95 has no result");
    run.with(slow(Cell { request_type: RequestTypeId(1), ..cell(LOAD) }, 3))
        .assert_verdict(Fail, "rare: ttft.p95");
}

#[test]
fn a_regions_miss_fails_the_run_and_its_lack_of_samples_blocks_only_a_replicated_one() {
    let near = Requests { count: 100, gap: ms(200), ..requests() };
    let run = Fixture::new(users(1.0)).with_lanes(&["prod"], &["eu", "us"]).with_slo().with(near);
    let mut run = run.with(slow(in_lane(LOAD, 0, 1), 1));
    run.assert_verdict(Pass, "met");
    run.plan().load.replicate = true;
    run.assert_verdict(Inconclusive, "us: ttft.p95");
    run.plan().load.replicate = false;
    let run = run.with(slow(in_lane(LOAD, 0, 1), 3));
    run.assert_verdict(Fail, "us: ttft.p95");
    run.with(slow(in_lane(LOAD, 0, 1), 16)).assert_verdict(Fail, "in region us");
}

#[test]
fn unknown_requests_matter_only_where_they_could_change_the_verdict() {
    let mut run = passing().with(Requests { count: 180, ..requests() });
    run.add_member("b", Presence::Lost).pending = vec![(cell(LOAD), 2)];
    run.assert_verdict(Pass, "met");
    run.add_member("c", Presence::Lost).pending = vec![(cell(LOAD), 1)];
    run.assert_verdict(Inconclusive, "requests that we lost");
}

#[test]
fn an_slo_met_only_from_the_send_is_inconclusive() {
    let mut run = passing();
    run.tally(cell(LOAD)).latencies[Metric::TtftFromDue].record_many(ms(300), 20);
    run.assert_verdict(Inconclusive, "due time");
}

#[test]
fn replies_under_half_the_asked_length_spoil_a_pass() {
    let mut run = passing();
    run.tally(cell(LOAD)).add(Count::SyntheticOutputTokens, 500);
    run.tally(cell(LOAD)).add(Count::AskedOutputTokens, 1000);
    run.assert_verdict(Pass, "met");
    run.tally(cell(LOAD)).add(Count::AskedOutputTokens, 1000);
    run.assert_verdict(Inconclusive, "25% of the asked length");
    run.with(slow(cell(LOAD), 5)).assert_verdict(Fail, "ttft.p95");
}

#[test]
fn long_outages_spoil_a_closed_loop_pass() {
    let mut run = passing();
    run.log().outages = vec![span(3, 5), span(4, 5)];
    run.assert_verdict(Pass, "met");
    run.log().outages.push(span(10, 11));
    run.assert_verdict(Inconclusive, "15% of the time");
}

#[test]
fn a_floor_on_throughput_is_judged() {
    let mut run = Fixture::new(users(1.0)).with(requests());
    run.plan().totals_slo.min_output_tokens_per_s = Some(100.0);
    run.assert_verdict(Pass, "met");
}

#[test]
fn a_limit_on_cost_is_judged_once_there_is_a_price() {
    let mut run = Fixture::new(users(1.0)).with(requests());
    run.plan().requests[0].slo.totals.max_cost_per_request = Some(Money::from_usd(0.0009));
    run.assert_verdict(Inconclusive, "cost_per_request has no result");
    run.plan().endpoints[0].default_target.price = Some(Price::PerHour(Money::from_usd(3.6)));
    run.assert_verdict(Fail, "cost_per_request is $0.00100");
}

#[test]
fn failures_lead_the_findings() {
    let broken = failures(65, ErrorKind::ErrorInStream, "ignore_eos is not supported");
    let run =
        Fixture::new(users(1.0)).with_slo().with(Requests { count: 35, ..requests() }).with(broken);
    run.assert_verdict(Fail, "error_rate is 65%");
    let summary = run.report().summary;
    assert_says(
        &summary.findings[0].text,
        "(65%) failed, error_in_stream: ignore_eos is not supported",
    );
    assert_eq!(summary.overall.goodput, Some(0.35));
}

#[test]
fn skipped_arrivals_lead_the_findings() {
    let mut run = Fixture::new(arrivals(10.0)).with(Requests { count: 2, ..requests() });
    run.tally(cell(LOAD)).add(Count::SkippedAtLimit, 6);
    let summary = run.report().summary;
    assert_says(&summary.findings[0].text, "The offered rate was missed: 6 of 8");
    assert_eq!(summary.overall.goodput, Some(0.25));
}

#[test]
fn checks_are_an_objective_unless_they_are_of_skill_or_goodput_covers_them() {
    let mut run = Fixture::new(users(1.0)).with(requests());
    run.tally(cell(LOAD)).add(Count::CheckFailed, 2);
    run.plan().requests[0].checks.expected = true;
    run.assert_verdict(NoSlo, "20 of 20");
    run.plan().requests[0].checks.json = true;
    run.assert_verdict(Fail, "checks is 90% against 99%");
    run.plan().requests[0].slo.min_goodput = Some(Share::P50);
    run.assert_verdict(Pass, "met");
    run.plan().requests[0].slo.min_goodput = None;
    run.tally(cell(LOAD)).add(Count::WrongAnswer, 2);
    run.assert_verdict(Pass, "met");
}

#[test]
fn cut_prompts_and_resends_spoil_a_pass_only_where_they_could_change_it() {
    for (count, few, words) in [(Count::PromptCut, 10, "prompts"), (Count::Resent, 2, "resent")] {
        let mut run = passing().with(Requests { count: 180, ..requests() });
        run.tally(cell(LOAD)).add(count, few);
        run.assert_verdict(Pass, "met");
        run.tally(cell(LOAD)).add(count, 1);
        run.assert_verdict(Inconclusive, words);
    }
}

#[test]
fn timeouts_rank_as_infinitely_slow() {
    let mut run = passing().with(Requests { count: 75, ..requests() });
    run.plan().requests[0].slo.max_error_rate = Some(Share::P50);
    let run = run.with(failures(5, ErrorKind::Timeout, ""));
    run.assert_verdict(Pass, "met");
    run.with(failures(1, ErrorKind::Timeout, "")).assert_verdict(Fail, "ttft.p95 is timed out");
}
