use common::plan::{Cache, Cancel, CancelAfter};
use common::{PROBE_TOKENS, RequestTypeId, Share};

use super::*;

fn mixed() -> Plan {
    plan(vec![request(60.0, 10, 1), request(30.0, 20, 2), request(10.0, 30, 3)])
}

fn due_times(process: Arrivals, stages: &[(f64, f64, u64)]) -> Vec<u64> {
    let mut plan = mixed();
    plan.load.shape = open_loop(process, stages);
    jobs(&plan, usize::MAX).iter().map(|job| job.due_us.unwrap()).collect()
}

fn type_counts<'a>(jobs: impl IntoIterator<Item = &'a Job>) -> [u32; 3] {
    let mut counts = [0; 3];
    jobs.into_iter().for_each(|job| counts[job.request_type_id().index()] += 1);
    counts
}

#[test]
fn a_constant_rate_is_exact() {
    let expected: Vec<_> = (0..1000).map(|index| index * 10_000).collect();
    assert_eq!(due_times(Arrivals::Constant, &[(100.0, 100.0, 10)]), expected);
    assert_eq!(due_times(Arrivals::Constant, &[(1.1, 1.1, 50)]).len(), 55);
}

#[test]
fn arrivals_follow_ramps_and_pauses() {
    let stages = [(0.0, 0.0, 1), (0.0, 2.0, 4), (0.0, 0.0, 5), (2.0, 0.0, 2)];
    let expected = [1_000_000, 3_000_000, 3_828_427, 4_464_102, 10_000_000, 10_585_786];
    assert_eq!(due_times(Arrivals::Constant, &stages), expected);
}

#[test]
fn random_arrivals_have_their_rate_and_their_spread() {
    for (process, variance) in [(Arrivals::Poisson, 1.0), (Arrivals::Gamma { shape: 0.25 }, 4.0)] {
        let times = due_times(process, &[(1000.0, 1000.0, 50)]);
        assert!(times.is_sorted() && times.len().abs_diff(50_000) < 1500, "{}", times.len());
        let squares = times.windows(2).map(|pair| ((pair[1] - pair[0]) as f64 / 1e3 - 1.0).powi(2));
        let measured = squares.sum::<f64>() / times.len() as f64;
        assert!((measured / variance - 1.0).abs() < 0.08, "{process:?}: {measured}");
    }
}

#[test]
fn a_schedule_resumes_anywhere() {
    let mut plan = mixed();
    plan.requests[0].turns = Some(Distribution::Uniform { min: 1, max: 3 });
    plan.load.shape = open_loop(Arrivals::Poisson, &[(0.0, 700.0, 10)]);
    let all = jobs(&plan, usize::MAX);
    for from in [1, 1023, 1024, 2500, all.len()] {
        let rest: Vec<_> =
            open(&plan).jobs(&load_step(&plan), from as u64).map(Result::unwrap).collect();
        assert!(rest == all[from..], "from {from}");
    }
}

#[test]
fn types_keep_their_weights_and_favour_no_worker() {
    for seed in 0..20 {
        assert_eq!(type_counts(&jobs(&Plan { seed, ..mixed() }, 100)), [60, 30, 10], "seed {seed}");
    }
    let all = jobs(&mixed(), 30_000);
    for workers in [2, 3, 5, 10] {
        for worker in 0..workers {
            let counts = type_counts(all.iter().skip(worker).step_by(workers));
            let shares = counts.map(|count| f64::from(count) * workers as f64 / 30_000.0);
            let near =
                shares.iter().zip([0.6, 0.3, 0.1]).all(|(got, asked)| (got - asked).abs() < 0.03);
            assert!(near, "worker {worker} of {workers} gets {shares:?}");
        }
    }
}

#[test]
fn steps_differ_unless_the_cache_is_to_repeat() {
    let mut plan = mixed();
    let next = Step { id: StepId(4), ..load_step(&plan) };
    assert_ne!(jobs(&plan, 50), jobs_of(&plan, &next, 50));
    plan.cache = Cache::Repeat;
    assert_eq!(jobs(&plan, 50), jobs_of(&plan, &next, 50));
}

fn eventful() -> Plan {
    let mut plan = mixed();
    plan.cache = Cache::SharedPrefix { tokens: 8, groups: 4 };
    plan.load.shape.pacing =
        Pacing::Users { think_time: Distribution::Fixed(9), start_gap: Micros::ZERO };
    for request in &mut plan.requests {
        request.turns = Some(Distribution::Fixed(2));
        request.think_time = Distribution::Fixed(5);
        request.cancel = Some(Cancel { share: Share::P50, after: CancelAfter::TextEvents(1) });
    }
    plan
}

#[test]
fn sessions_think_cancel_and_share_prefixes_as_asked() {
    let plan = eventful();
    let all = jobs_of(&plan, &Step { input_tokens: Some(77), ..load_step(&plan) }, 200);
    let mut groups = [0; 4];
    for job in &all {
        let [first, second] = &job.turns[..] else { panic!("{job:?}") };
        assert_eq!((job.due_us, job.think_us, first.think_us, second.think_us), (None, 9, 0, 5));
        assert_eq!((synthetic(first).tokens, synthetic(second).shared_blocks.len()), (77, 0));
        groups[synthetic(first).shared_blocks[0] as usize] += 1;
    }
    assert_eq!(groups, [50; 4]);
    assert_eq!(all.iter().filter(|job| job.turns[0].cancels).count(), 100);
}

#[test]
fn probes_and_baselines_are_single_plain_requests() {
    let plan = eventful();
    let purpose = Purpose::Probe {
        request_types: vec![RequestTypeId(2), RequestTypeId(0)],
        streamed: false,
        has_real_limit: false,
    };
    let probes = jobs_of(&plan, &Step { purpose, input_tokens: Some(64), ..load_step(&plan) }, 99);
    let input = Some(turn::Input::Synthetic(Synthetic { tokens: 64, ..Synthetic::default() }));
    let turns = vec![Turn { input, output_tokens: PROBE_TOKENS, ..Turn::default() }];
    let probe =
        |index, request_type| Job { index, request_type, turns: turns.clone(), ..Job::default() };
    assert_eq!(probes, [probe(0, 2), probe(1, 0)]);

    let baseline = jobs_of(&plan, &Step { purpose: Purpose::Baseline, ..load_step(&plan) }, 99);
    assert_eq!(type_counts(&baseline), [5; 3]);
    for job in baseline {
        assert_eq!(
            (job.turns.len(), job.turns[0].cancels, job.think_us, job.due_us),
            (1, false, 0, None)
        );
        assert_eq!(job.turns[0].output_tokens, job.request_type + 1);
    }
}

#[test]
fn a_probe_leaves_room_for_a_thinking_budget_or_a_least_length() {
    for (body, limit) in [
        (r#"{"temperature": 2}"#, 16),
        (r#"{"min_tokens": 100}"#, 116),
        (r#"{"thinking": {"type": "enabled", "budget_tokens": 1024}}"#, 1040),
        (r#"{"generationConfig": {"thinkingConfig": {"thinkingBudget": -1}}}"#, 16),
    ] {
        let mut plan = plan(vec![request(1.0, 500, 2000)]);
        plan.endpoints[0].body = serde_json::from_str(body).unwrap();
        for (input_tokens, length) in [(Some(24), 24), (None, 500)] {
            let purpose = Purpose::Probe {
                request_types: vec![RequestTypeId(0)],
                streamed: false,
                has_real_limit: false,
            };
            let probes = jobs_of(&plan, &Step { purpose, input_tokens, ..load_step(&plan) }, 9);
            let size = probes[0].turns[0].turn_size();
            assert_eq!(
                (size.input.synthetic_tokens, size.output_tokens),
                (length, limit),
                "{body}"
            );
        }
    }
}
