use serde_json::json;

use super::*;

/// Each step is its users, its requests in 20 s, its TTFT in ms, and whether a search passed it.
fn study(study: Study, steps: &[(u64, u64, u64, Option<bool>)]) -> Fixture {
    let mut run = Fixture::new(users(1.0)).with_slo();
    run.contents.state.spec.study = Some(study);
    run.log().steps.pop();
    for (index, &(level, count, ttft, passed)) in (0..).zip(steps) {
        let (level, first) = (level as f64, secs(30 * index));
        let step = run.add_step(Purpose::Load { level: Some(level) }, users(level), first);
        run.log().steps[step].trial =
            passed.map(|passed| Trial { passed, reason: "the queue grows".into() });
        let gap = Micros(secs(20).0 / count);
        run = run.with(Requests {
            cell: cell(step),
            first,
            count,
            gap,
            ttft: ms(ttft),
            ..requests()
        });
    }
    run
}

pub fn sweep(steps: &[(u64, u64, u64)]) -> Fixture {
    let steps: Vec<_> =
        steps.iter().map(|&(level, count, ttft)| (level, count, ttft, None)).collect();
    study(
        Study::Sweep { axis: Axis::Concurrency, levels: Vec::new(), skip: Default::default() },
        &steps,
    )
}

/// As journal format 1 has it, with its own finding for each step.
fn search(steps: &[(u64, u64, u64, Option<bool>)]) -> Fixture {
    study(Study::Search { axis: Axis::Concurrency, precision: 0.05, max_steps: 10 }, steps)
}

#[test]
fn a_sweep_marks_its_knee_and_says_up_to_which_step_the_slo_is_met() {
    let run = sweep(&[(1, 20, 100), (2, 40, 100), (4, 80, 150), (8, 82, 400), (16, 79, 900)]);
    run.assert_verdict(Verdict::Pass, "met up to 4 users. At 8 users: ttft.p95");
    let json = run.json();
    assert_eq!(json["study"]["knee"]["prod"], 4.0);
    assert_eq!(json["by_stage"]["concurrency=8"]["concurrency"]["offered"], 8);
    assert_near(&json["by_stage"]["concurrency=2"]["steady_output_tokens_per_s"], 202.0);
    assert_near(&json["by_stage"]["concurrency=1"]["duration_s"], 20.0);
    assert!(!run.report().terminal(false).contains("Latency"), "steps are pooled");
}

#[test]
fn throughput_that_still_grows_has_no_knee_however_fine_the_ladder() {
    let run = sweep(&[(40, 800, 100), (42, 840, 100), (44, 880, 100)]);
    assert_eq!(run.json()["study"]["knee"]["prod"], Value::Null);
    run.assert_verdict(Verdict::Pass, "Nothing higher was tried");
}

#[test]
fn a_step_whose_users_never_all_ran_is_no_pass() {
    sweep(&[(40, 20, 100)]).assert_verdict(Verdict::Inconclusive, "at most 20 of the 40 users");
}

#[test]
fn a_sweep_with_no_good_step_fails() {
    sweep(&[(1, 20, 300), (2, 40, 400)]).assert_verdict(Verdict::Fail, "At 1 user: ttft.p95");
}

#[test]
fn a_search_with_no_good_step_fails() {
    let run = search(&[(2, 40, 100, Some(false)), (1, 20, 100, Some(false))]);
    run.assert_verdict(Verdict::Fail, "the queue grows");
    assert_eq!(run.json()["capacity"], Value::Null);
}

#[test]
fn a_search_gives_its_bracket_and_the_figures_of_its_capacity() {
    let run = search(&[
        (4, 80, 100, Some(true)),
        (8, 90, 400, Some(false)),
        (6, 120, 150, Some(true)),
        (7, 100, 150, Some(false)),
    ]);
    run.assert_verdict(
        Verdict::Pass,
        "The capacity is 6 users; the true limit is between 6 and 7.",
    );
    let json = run.json();
    assert_eq!(
        json["capacity"],
        json!({ "concurrency": 6, "range": [6, 7], "bracket": [6, 7], "confirmed": false })
    );
    assert_eq!(json["overall"]["requests"]["scheduled"], 120);
    assert_eq!(json["by_worker"]["a"]["requests"]["scheduled"], 120);
    run.stopped(StopReason::SpendCap).assert_verdict(
        Verdict::Inconclusive,
        "So far the capacity is at least 6 users, and under 7.",
    );
}

#[test]
fn short_replies_leave_a_search_inconclusive() {
    let mut run = search(&[(1, 20, 100, Some(false))]);
    run.tally(cell(LOAD)).add(Count::AskedOutputTokens, 1000);
    run.tally(cell(LOAD)).add(Count::SyntheticOutputTokens, 100);
    run.assert_verdict(Verdict::Inconclusive, "No step surely met");
}

#[test]
fn a_step_that_was_invalid_twice_does_not_bound_the_capacity() {
    let invalid = (2, 40, 100, Some(false));
    let mut run = search(&[(1, 20, 100, Some(true)), invalid, invalid]);
    run.log().outages = vec![span(30, 80)];
    run.assert_verdict(Verdict::Inconclusive, "The capacity is at least 1 user.");
    assert_eq!(run.json()["capacity"]["bracket"], json!([1, null]));
    assert_eq!(run.json()["study"]["steps"][1]["superseded"], true);
}

#[test]
fn a_study_names_the_step_with_too_few_samples() {
    let run = sweep(&[(1, 10, 100), (2, 400, 100)]);
    let reason = run.json()["study"]["steps"][0]["reason"].to_string();
    assert_says(&reason, "too few samples (10 of the 20 that it needs)");
}

#[test]
fn a_study_reports_a_stall_in_any_step() {
    let mut run = sweep(&[(1, 10, 100), (2, 400, 100)]);
    run.tally(cell(LOAD)).latencies[Metric::Itl].record(secs(7));
    assert_says(&run.findings("stall"), "7.00 s");
}

#[test]
fn a_long_reason_is_shown_whole() {
    let mut run = search(&[(4, 80, 100, Some(false)), (2, 40, 100, Some(false))]);
    run.log().steps[LOAD].trial.as_mut().unwrap().reason = "because ".repeat(30);
    assert_eq!(run.report().terminal(false).matches("because").count(), 30);
}

#[test]
fn each_endpoint_of_a_sweep_has_its_own_results_and_capacity() {
    let mut run = sweep(&[(1, 20, 100), (2, 40, 400)]).with_lanes(&["a", "b"], &["eu"]);
    for (step, first, count) in [(LOAD, 0, 20), (StepId(3), 30, 40)] {
        run = run.with(Requests {
            cell: in_lane(step, 1, 0),
            first: secs(first),
            count,
            gap: Micros(secs(20).0 / count),
            ..requests()
        });
    }
    run.assert_verdict(Verdict::Pass, "b: The SLO is met up to 2 users.");
    let json = run.json();
    let (step, endpoints) = (&json["study"]["steps"][1]["by_endpoint"], &json["by_endpoint"]);
    assert_eq!([&step["a"]["slo"], &step["b"]["slo"]], ["missed", "met"]);
    assert_eq!(
        [&endpoints["a"]["capacity"]["range"], &endpoints["b"]["capacity"]["range"]],
        [&json!([1, 2]), &json!([2, null])]
    );
    let text = run.report().terminal(false);
    let table_of_b = text.split("b: Steps of").nth(1).unwrap().split("\n\n").next().unwrap();
    assert!(!table_of_b.contains("missed"), "{text}");
}
