//! The gate's rules, one by one.

use common::Axis;
use serde_json::json;

use super::queue::{QUIET, Queue, compare, run_of};
use crate::Verdict::{self, NoGate, Pass, Regression, Undecided};
use crate::capacity::Capacity;
use crate::figure::Figure;
use crate::run::Run;
use crate::{Limit, check_names, config};

fn verdict(base: Queue, other: Queue, limits: &str) -> Verdict {
    compare(&base.run(1), other.run(2), limits).verdict
}

const SLOW: Queue = Queue { scale: 2.0, ..QUIET };
const MIX: Queue = Queue { types: 4, regions: 2, first_type: 0.25, ..QUIET };
/// Its first type is twice as slow, which does not reach the whole's p95.
const MIX_WITH_A_SLOWER_TYPE: Queue = Queue { first_type: 0.5, ..MIX };

#[test]
fn only_a_change_for_the_worse_past_the_limit_is_a_regression() {
    assert_eq!(verdict(QUIET, SLOW, "requests_per_s=10%"), Regression);
    assert_eq!(verdict(SLOW, QUIET, "requests_per_s=10%"), Pass);
    assert_eq!(verdict(SLOW, QUIET, "e2e.mean=10%"), Pass);
    assert_eq!(verdict(QUIET, SLOW, "e2e.mean=150%"), Pass);
    assert_eq!(verdict(QUIET, SLOW, ""), NoGate);
}

#[test]
fn runs_too_short_to_show_the_limit_are_undecided() {
    let short = Queue { requests: 40, ..QUIET };
    let comparison = compare(&short.run(1), short.run(1), "e2e.p95=10%");
    assert_eq!(comparison.verdict, Undecided);
    assert!(comparison.text().contains("UNDECIDED e2e.p95: +0.0% is within +10.0%, but it may be"));
    assert_eq!(compare(&short.run(1), short.run(1), "e2e.mean=50%").verdict, Pass);
}

#[test]
fn a_limit_of_zero_passes_a_run_that_is_no_worse() {
    assert_eq!(verdict(QUIET, QUIET, "error_rate=0%"), Pass);
    assert_eq!(verdict(QUIET, Queue { failures: 0.1, ..QUIET }, "error_rate=0%"), Regression);
}

#[test]
fn what_was_not_measured_is_never_a_pass() {
    let base = QUIET.run(1);
    assert_eq!(verdict(QUIET, QUIET, "ttft.p95=10%"), Undecided);
    assert_eq!(verdict(QUIET, QUIET, "capacity=10%"), Undecided);
    assert_eq!(compare(&base, run_of("", Vec::new()), "e2e.p95=10%").verdict, Undecided);
    let mut unfinished = QUIET.run(2);
    unfinished.info.unfinished = Some("has not finished".into());
    assert_eq!(compare(&base, unfinished, "e2e.p95=10%").verdict, Undecided);
}

#[test]
fn endpoints_are_matched_by_name_and_never_pooled() {
    let with = |endpoints: [(&str, Queue); 2]| {
        let loads = endpoints.into_iter().flat_map(|(name, queue)| {
            let mut loads = queue.run(1).loads;
            loads.iter_mut().for_each(|load| load.name.endpoint = name.into());
            loads
        });
        run_of("", loads.collect())
    };
    let base = with([("a", QUIET), ("b", SLOW)]);
    let verdict = |other, limits| compare(&base, with(other), limits).verdict;
    assert_eq!(verdict([("b", SLOW), ("a", QUIET)], "e2e.p50=10%"), Pass);
    assert_eq!(verdict([("a", SLOW), ("b", QUIET)], "e2e.p50=10%"), Regression);
    assert_eq!(verdict([("a", SLOW), ("b", QUIET)], "b.e2e.p50=10%"), Pass);
    assert_eq!(verdict([("a", QUIET), ("c", SLOW)], "e2e.p50=10%"), Undecided);
}

#[test]
fn a_types_regression_fails_the_gate_and_is_named() {
    let comparison = compare(&MIX.run(1), MIX_WITH_A_SLOWER_TYPE.run(2), "e2e.p95=10%");
    let text = comparison.text();
    assert!(
        text.contains("PASS e2e.p95: ") && text.contains("REGRESSION e2e.p95 of request t0 on sim"),
        "{text}"
    );
    let json: serde_json::Value = serde_json::from_str(&comparison.json()).unwrap();
    assert_eq!(json["others"][0]["loads"][0]["parts"][0]["request"], "t0");
}

#[test]
fn a_types_change_is_shown_without_a_gate() {
    let text = compare(&MIX.run(1), MIX_WITH_A_SLOWER_TYPE.run(2), "").text();
    assert!(text.contains("request t0") && !text.contains("request t1"), "{text}");
}

#[test]
fn a_named_limit_is_for_that_part_alone_and_replaces_the_general_one() {
    let verdict = |limits| verdict(MIX, MIX_WITH_A_SLOWER_TYPE, limits);
    assert_eq!(verdict("t0.e2e.p50=20%"), Regression);
    assert_eq!(verdict("by_request.t0.e2e_ms.p50=20%"), Regression);
    assert_eq!(verdict("t1.e2e.p50=20%"), Pass);
    assert_eq!(verdict("r1:e2e.p95=20%"), Pass);
    assert_eq!(verdict("e2e.p95=20%,t0.e2e.p95=200%"), Pass);
}

#[test]
fn a_small_part_must_earn_its_pass_only_if_it_is_named() {
    let many = Queue { types: 100, ..QUIET };
    assert_eq!(verdict(many, many, "e2e.p95=15%"), Pass);
    assert_eq!(verdict(many, many, "t7.e2e.p95=15%"), Undecided);
}

#[test]
fn a_named_part_that_a_run_lacks_is_never_a_pass() {
    assert_eq!(verdict(MIX, Queue { types: 3, ..MIX }, "t3.e2e.p95=50%"), Undecided);
    let error = check_names(&MIX.run(1), &["t9.e2e.p95=10%".parse().unwrap()]).unwrap_err();
    assert!(error.to_string().ends_with("named \"t9\"; it has r0, r1, sim, t0, t1, t2, t3"));
}

#[test]
fn replies_of_another_length_leave_the_gate_undecided() {
    let cut = Queue { tokens: 30, scale: 0.9, ..QUIET };
    assert_eq!(verdict(QUIET, cut, "e2e.p95=10%"), Undecided);
    assert_eq!(verdict(QUIET, cut, "e2e.p95=10%,reply_length=80%"), Pass);
}

#[test]
fn longer_replies_excuse_only_as_much_as_they_are_longer() {
    assert_eq!(verdict(QUIET, Queue { tokens: 200, ..SLOW }, "e2e.p95=10%"), Undecided);
    assert_eq!(verdict(QUIET, Queue { tokens: 120, ..SLOW }, "e2e.p95=10%"), Regression);
}

#[test]
fn a_broken_endpoint_does_not_pass_on_its_survivors() {
    let broken = Queue { failures: 0.5, ..QUIET };
    assert_eq!(verdict(QUIET, broken, "e2e.p95=20%"), Regression);
    assert_eq!(verdict(QUIET, broken, "error_rate=95%"), Pass);
}

fn search(level: f64, top: Option<f64>, tokens: u64) -> Run {
    let reply_length = Queue { tokens, ..QUIET }.run(1).loads[0].estimate(Figure::ReplyLength);
    let (endpoint, next_level, upper_bound) = ("sim".into(), top, top);
    let capacities = vec![Capacity {
        endpoint,
        variant: None,
        axis: Axis::Rate,
        level,
        next_level,
        upper_bound,
        reply_length,
    }];
    Run { capacities, ..run_of("", Vec::new()) }
}

#[test]
fn a_capacity_is_judged_by_the_two_ranges() {
    let base = search(100.0, Some(105.0), 100);
    let verdict = |level, top| compare(&base, search(level, top, 100), "capacity=10%").verdict;
    assert_eq!(verdict(98.0, Some(103.0)), Pass);
    assert_eq!(verdict(200.0, None), Pass);
    assert_eq!(verdict(91.0, Some(95.0)), Undecided);
    assert_eq!(verdict(80.0, None), Undecided);
    assert_eq!(verdict(80.0, Some(84.0)), Regression);
    assert_eq!(verdict(0.0, Some(1.0)), Regression);
}

#[test]
fn searches_that_agree_pass_a_limit_narrower_than_their_ranges() {
    let noisy = || {
        let mut run = search(100.0, Some(110.0), 100);
        run.capacities[0].upper_bound = Some(135.0);
        run
    };
    assert_eq!(compare(&noisy(), noisy(), "capacity=15%").verdict, Pass);
    assert_eq!(compare(&noisy(), noisy(), "capacity=10%").verdict, Undecided);
}

#[test]
fn a_capacity_does_not_pass_against_a_base_with_no_top_or_on_shorter_replies() {
    let verdict = |base, other| compare(&base, other, "capacity=10%").verdict;
    assert_eq!(verdict(search(100.0, None, 100), search(100.0, Some(105.0), 100)), Undecided);
    assert_eq!(verdict(search(100.0, Some(105.0), 100), search(100.0, Some(105.0), 30)), Undecided);
}

#[test]
fn a_limit_takes_the_spellings_of_the_summary_and_names_with_dots() {
    assert_eq!("ttft_ms.p999=5%".parse::<Limit>(), "ttft.p99.9 = 5 %".parse());
    assert_eq!("llama-3.1.ttft.p99.9=5%".parse::<Limit>().unwrap().name.unwrap(), "llama-3.1");
}

#[test]
fn limits_that_make_no_sense_are_refused() {
    for text in
        ["ttft.p95", "ttft.p95=0.1", "ttft=1%", "e2e.p50=-1%", "e2e.p50=inf%", "goodput=100%"]
    {
        assert!(text.parse::<Limit>().is_err(), "{text}");
    }
}

#[test]
fn differing_labels_come_first_and_stay_text() {
    let run = |dir, gpu: &str, seed: u64| Run {
        config: config::of(
            &json!({ "cache": seed, "labels": { "gpu": gpu, "quant": "fp8" } }),
            &Default::default(),
        ),
        ..run_of(dir, Vec::new())
    };
    let comparison = compare(&run("a", "H100", 1), run("<b>", "`<img>\n\x1b[2J", 2), "");
    let label = "labels.gpu: H100 → `<img> \u{fffd}[2J";
    assert!(comparison.text().contains(&format!("What differed\n  - {label}\n  - cache: 1 → 2\n")));
    assert!(comparison.markdown().contains("### \\<b\\> against a\n"));
    assert!(comparison.markdown().contains("H100 → \\`\\<img\\> \u{fffd}\\[2J\n"));
}

#[test]
fn a_latency_near_zero_has_no_interval() {
    let mut other = QUIET.run(1);
    let (_, estimate) = &mut other.loads[0].estimates[0];
    (estimate.value, estimate.error.as_mut().unwrap().size) = (0.001, 500.0);
    let comparison = compare(&QUIET.run(1), other, "");
    assert_eq!(comparison.others[0].loads[0].figures[0].change.unwrap().interval, None);
}
