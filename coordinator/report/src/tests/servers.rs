use common::ServerTotal::*;

use super::studies::sweep;
use super::*;

/// Adds a page's samples at `seconds`, each with the totals that `at` gives for its time.
fn sample<const N: usize>(
    run: &mut Fixture,
    replica: u32,
    seconds: impl IntoIterator<Item = f64>,
    gpus: Option<u32>,
    at: impl Fn(f64) -> [(ServerTotal, f64); N],
) {
    let samples = &mut run.contents.server_samples;
    samples.extend((0..).zip(seconds).map(|(index, second)| ServerSample {
        at: Micros::from_secs_f64(second),
        replica,
        totals: at(second).into_iter().chain([(Samples, f64::from(index))]).collect(),
        gpus: gpus.map(|count| Gpus { count, has_mig: false }),
        ..ServerSample::default()
    }));
    samples.sort_by_key(|sample| sample.at);
}

fn every(gap: u32, from: f64, until: f64) -> impl Iterator<Item = f64> {
    (0..).map(move |index| from + f64::from(index * gap)).take_while(move |&second| second <= until)
}

/// 101 tokens a second for 20 s.
fn with_pages(engines: usize, nodes: usize) -> Fixture {
    let mut run = Fixture::new(users(1.0)).with(requests());
    let endpoint = &mut run.plan().endpoints[0];
    endpoint.metrics_urls = vec![String::new(); engines];
    endpoint.gpu_metrics_urls = vec![String::new(); nodes];
    run
}

#[test]
fn each_step_has_what_its_replicas_counted_in_its_own_time() {
    // The steps run from 0 to 20 s and from 30 to 50.5 s.
    let mut run = sweep(&[(1, 20, 100), (2, 40, 100)]);
    run.plan().endpoints[0].metrics_urls = vec![String::new(); 2];
    for (replica, share) in [(0, 0.25), (1, 0.75)] {
        sample(&mut run, replica, every(1, 0.0, 60.0), None, |second| {
            let [one, two] =
                [second.min(20.0), (second - 30.0).clamp(0.0, 20.0)].map(|it| it * share);
            [
                (OutputTokens, 101.0 * one + 202.0 * two),
                (Preemptions, 2.0 * two),
                (CacheQueries, 400.0 * one + 800.0 * two),
                (CacheHits, 100.0 * one + f64::from(replica) * 800.0 * two),
                (Drafts, 10.0 * two),
                (DraftTokens, 40.0 * two),
                (AcceptedTokens, 24.0 * two),
                (Ttfts, one + 2.0 * two),
                (TtftSeconds, 0.08 * one + 0.18 * two),
            ]
        });
    }
    let json = run.json();
    let [one, two] =
        [0, 1].map(|step| &json["study"]["steps"][step]["by_endpoint"]["prod"]["server"]);
    for (figure, first, second) in [
        ("prefix_cache_hit_share", 0.25, 0.75),
        ("preemptions", 0.0, 40.0),
        ("mean_ttft_ms", 80.0, 90.0),
        ("output_tokens_ratio", 1.0, 1.0),
        ("coverage", 1.0, 1.0),
    ] {
        assert_near(&one[figure], first);
        assert_near(&two[figure], second);
    }
    assert_near(&two["speculative_acceptance_rate"], 0.6);
    assert_near(&two["speculative_acceptance_length"], 3.4);
    let pooled = &json["overall"]["server"];
    for absent in [&one["speculative_acceptance_rate"], &one["mean_itl_ms"], &pooled["preemptions"]]
    {
        assert_eq!(absent, &Value::Null);
    }
    let report = run.report();
    assert!(report.summary.findings.iter().all(|it| !it.kind.starts_with("server_")));
    assert_says(&report.markdown(), "| 75% | 40 | 60% | 90.0 ms | 100 ms |");
}

#[test]
fn a_warm_up_is_left_out_and_its_tokens_are_not_other_traffic() {
    let mut shape = users(1.0);
    shape.stages.insert(0, Stage { warmup: true, ..Stage::level("warm", 1.0, Some(secs(20))) });
    let measured = Cell { stage: StageId(1), ..cell(LOAD) };
    let mut run = Fixture::new(shape).with(requests());
    run = run.with(Requests { cell: measured, first: secs(20), ..requests() });
    run.plan().endpoints[0].metrics_urls = vec![String::new()];
    sample(&mut run, 0, every(1, 0.5, 41.0), None, |second| {
        [(Preemptions, 7.0 * second.min(20.0)), (OutputTokens, 101.0 * second.min(40.0))]
    });
    assert_eq!(run.json()["overall"]["server"]["preemptions"], 0);
    assert_near(&run.json()["overall"]["server"]["output_tokens_ratio"], 19.5 / 20.0);
}

#[test]
fn a_resumed_coordinators_totals_start_again() {
    let mut run = with_pages(1, 0);
    sample(&mut run, 0, every(1, 0.0, 8.0), None, |second| [(Preemptions, second)]);
    sample(&mut run, 0, every(1, 11.0, 20.0), None, |second| [(Preemptions, second - 11.0)]);
    let json = run.json();
    assert_eq!(json["overall"]["server"]["preemptions"], 17);
    assert_near(&json["overall"]["server"]["coverage"], 0.85);
}

#[test]
fn other_traffic_a_missing_replica_failed_scrapes_and_a_load_balancer_are_named() {
    let case = |tokens_per_s: f64, until, resets_per_s: f64| {
        let mut run = with_pages(1, 0);
        sample(&mut run, 0, every(1, 0.0, until), None, |second| {
            [
                (OutputTokens, tokens_per_s * second),
                (Preemptions, second),
                (Resets, resets_per_s * second),
            ]
        });
        run
    };
    assert_says(&case(303.0, 20.0, 0.0).findings("server_shared"), "3.00 times");
    assert_says(&case(50.5, 20.0, 0.0).findings("server_partly_seen"), "50%");
    // An engine that counts replies as they end, and was last read just before the second did.
    let mut long = Fixture::new(users(1.0)).with(Requests {
        count: 2,
        gap: secs(10),
        e2e: secs(10),
        ..requests()
    });
    long.plan().endpoints[0].metrics_urls = vec![String::new()];
    sample(&mut long, 0, every(1, 0.0, 19.0), None, |second| {
        [(OutputTokens, 101.0 * (second / 10.0).floor())]
    });
    assert_eq!(long.findings("server_partly_seen"), "");
    let (unread, balanced) = (case(101.0, 6.0, 0.0), case(101.0, 20.0, 0.5));
    assert_says(&unread.findings("server_unread"), "could not be read");
    assert_says(&balanced.findings("server_restarted"), "went back 10 times");
    for run in [unread, balanced] {
        assert_eq!(run.json()["overall"]["server"]["preemptions"], Value::Null);
    }
}

/// Two nodes of two GPUs that draw 500 W each under load, and 100 W after it. Their gauges read low.
fn with_gpus(refresh: u32) -> Fixture {
    let mut run = with_pages(0, 2);
    for node in 0..2 {
        sample(&mut run, node, every(refresh, 0.0, 100.0), Some(2), |second| {
            let readings = second / f64::from(refresh);
            let joules = 400.0 * second.min(20.0) + 100.0 * second;
            [(Joules, joules), (Watts, 490.0 * readings), (Utilization, 0.8 * readings)]
        });
    }
    run
}

#[test]
fn power_is_of_whole_refreshes_under_load() {
    for (refresh, watts) in [(9, 1000.0), (1, 980.0)] {
        let gpu = &with_gpus(refresh).json()["overall"]["gpu"];
        assert_eq!(gpu["count"], 4);
        assert_near(&gpu["refresh_s"], refresh.into());
        assert_near(&gpu["power_w"], watts);
        assert_near(&gpu["joules_per_output_token"], watts / 101.0);
        assert_near(&gpu["utilization"], 0.8);
    }
    assert_says(&with_gpus(9).report().markdown(), "| 4 | 1,000 | 9.90 | 80% |");
}

#[test]
fn a_step_too_short_for_the_exporter_has_no_gpu_figures() {
    for refresh in [15, 30] {
        let run = with_gpus(refresh);
        assert_eq!(run.json()["overall"]["gpu"]["power_w"], Value::Null);
        assert_says(&run.findings("gpu_figures_absent"), &format!("only every {refresh} s"));
    }
}

#[test]
fn joules_a_token_need_the_gpus_to_be_the_endpoints_alone() {
    let mut smaller = with_gpus(9);
    smaller.plan().endpoints[0].gpus = Some(2);
    assert_says(&smaller.findings("gpu_figures_absent"), "have 4 GPUs, but `gpus` is 2");
    let mut shared = with_gpus(9);
    shared.plan().endpoints[0].metrics_urls = vec![String::new()];
    shared.contents.server_samples.iter_mut().for_each(|sample| sample.replica += 1);
    sample(&mut shared, 0, every(1, 0.0, 20.0), None, |second| [(OutputTokens, 300.0 * second)]);
    assert_says(&shared.findings("gpu_figures_absent"), "also served other requests");
    for run in [smaller, shared] {
        let gpu = &run.json()["overall"]["gpu"];
        assert_near(&gpu["power_w"], 1000.0);
        assert_eq!(gpu["joules_per_output_token"], Value::Null);
    }
}
