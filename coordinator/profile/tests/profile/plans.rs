use common::plan::*;
use common::{Metric, Micros, Money, Share, Span};
use serde_json::json;

use crate::{ENDPOINT, examples, plan, with, with_load};

const fn secs(secs: u64) -> Micros {
    Micros::from_secs(secs)
}

#[test]
fn a_minimal_profile_gets_every_default() {
    let default_target =
        Target { url: "http://127.0.0.1:8000/v1".into(), model: "sim".into(), ..Target::default() };
    let shape = Shape {
        pacing: Pacing::Arrivals { process: Arrivals::Poisson, max_in_flight: None },
        stages: vec![Stage::level("load", 5.0, Some(secs(10)))],
        requests: None,
    };
    let expected = Plan {
        seed: 42,
        endpoints: vec![Endpoint { name: "default".into(), default_target, ..Endpoint::default() }],
        load: Load { shape, ..Load::default() },
        requests: vec![RequestType::default()],
        reference_baseline: true,
        ..Plan::default()
    };
    assert_eq!(plan(&with(""), &[]), expected);
}

#[test]
fn stages_ramp_from_the_level_before_and_follow_a_warm_up() {
    let levels = |lines| {
        let stages = plan(&with_load(lines), &[]).load.shape.stages;
        stages
            .iter()
            .map(|stage| format!("{} {}-{}", stage.name, stage.from, stage.to))
            .collect::<Vec<_>>()
    };
    assert_eq!(
        levels(
            "warmup = '1s'\nrequests = 9\nstage = [{ concurrency = 10, ramp = true, duration = '1s' },
             { name = 'hold', duration = '1s' }, { from = 30, concurrency = 0, duration = '1s' },
             { concurrency = 2 }]"
        ),
        ["warmup 10-10", "stage-1 0-10", "hold 10-10", "stage-3 30-0", "stage-4 2-2"]
    );
    assert_eq!(
        levels(
            "rate = '120/min'\nwarmup = '1s'\nstage = { rate = 8, ramp = true, duration = '1s' }"
        ),
        ["warmup 2-2", "stage-1 2-8"]
    );
}

#[test]
fn users_start_paced_unless_told_otherwise() {
    for (start, micros) in [("", 500), ("start = '100/s'", 10_000), ("start = 'at-once'", 0)] {
        let load = plan(&with_load(&format!("concurrency = 2\nrequests = 1\n{start}")), &[]).load;
        let expected =
            Pacing::Users { think_time: Distribution::Fixed(0), start_gap: Micros(micros) };
        assert_eq!(load.shape.pacing, expected);
    }
}

#[test]
fn a_trace_has_an_absolute_path_and_needs_no_end() {
    let lines = "trace = 'data/trace.csv'\nspeed = 10\nwindow.from = '1m'\nmax_in_flight = 7
        columns = { time = 't', time_unit = 'ms', request = 'r' }\nregions = 'replicate'
        timeout = '1.5s'\nconnect_timeout = '2s'\nfirst_token_timeout = '1s'\nidle_timeout = 'never'";
    let load = plan(&with_load(lines), &[]).load;
    let trace = Trace {
        path: examples().join("data/trace.csv"),
        speed: 10.0,
        window: Span { from: secs(60), until: Micros::NEVER },
        columns: TraceColumns {
            time: Some("t".into()),
            time_unit: Some(Micros(1_000)),
            request: Some("r".into()),
            ..TraceColumns::default()
        },
    };
    assert_eq!(load.shape.pacing, Pacing::Trace { trace, max_in_flight: Some(7) });
    assert_eq!(load.shape.stages, [Stage::level("load", 0.0, None)]);
    let timeouts = Timeouts {
        total: Micros(1_500_000),
        connect: secs(2),
        first_token: Some(secs(1)),
        idle: None,
    };
    assert_eq!((load.timeouts, load.replicate), (timeouts, true));
}

#[test]
fn a_types_objective_replaces_the_general_one_key_by_key() {
    let text = with(
        "price.per_hour = 1
        [slo]\nttft = { p95 = '1s', p999 = '2s' }\ne2e = { p99.99 = '9s' }\ngoodput = '99.5%'
        output_tokens_per_s = 100\ncost_per_request = 0.01
        [[request]]\n[[request]]\nslo = { ttft.p50 = '5s', error_rate = 0, output_tokens_per_s = 7 }",
    );
    let plan = plan(&text, &[]);
    let limit = |metric, share, limit| LatencyLimit {
        metric,
        percentile: Share(share),
        limit: secs(limit),
    };
    let e2e = limit(Metric::E2e, 999_900, 9);
    let general = Slo {
        latencies: vec![limit(Metric::Ttft, 950_000, 1), limit(Metric::Ttft, 999_000, 2), e2e],
        max_error_rate: Some(Share(10_000)),
        min_goodput: Some(Share(995_000)),
        ..Slo::default()
    };
    let own = Slo {
        latencies: vec![limit(Metric::Ttft, 500_000, 5), e2e],
        max_error_rate: Some(Share(0)),
        states_error_rate: true,
        totals: TotalsSlo { min_output_tokens_per_s: Some(7.0), ..TotalsSlo::default() },
        ..general.clone()
    };
    assert_eq!([&plan.requests[0].slo, &plan.requests[1].slo], [&general, &own]);
    assert_eq!(plan.totals_slo.min_output_tokens_per_s, Some(100.0));
    assert_eq!(plan.totals_slo.max_cost_per_request, Some(Money(10_000_000_000)));
}

#[test]
fn any_objective_brings_an_error_rate_for_every_type() {
    let text = with("[[request]]\n[[request]]\nslo.e2e.p50 = '1s'");
    assert_eq!(plan(&text, &[]).requests[0].slo.max_error_rate, Some(Share(10_000)));
}

#[test]
fn an_objective_brings_a_baseline_unless_told_otherwise() {
    let text = with("[[request]]\n[[request]]\nslo.e2e.p50 = '1s'");
    let baselines = [&[][..], &["cold_start=true"], &["slo.baseline=false"]]
        .map(|set| plan(&text, set).baseline);
    assert_eq!(baselines, [true, false, false]);
}

#[test]
fn a_baseline_can_be_asked_for_without_an_objective() {
    let asked = plan(&with("[slo]\nbaseline = true"), &[]);
    assert!(asked.baseline && !asked.has_slo());
}

#[test]
fn request_keys_reach_the_plan() {
    let lines = "[request]\nname = 'a'\nweight = 0.5\ndataset = { path = 'data/questions.jsonl', expected_column = 'answer' }
        output_tokens = { mean = 100, stddev = 50 }\nexact_output = true\nsystem = 's'\nturns = 3
        think_time = { min = 0, max = '1s' }\nimages = { width = 2, height = 3 }\nmodel = 'lora'
        cancel = { share = '10%', after = '1s' }\nchecks = { contains = 'x', regex = 'y+', json = true }
        headers = { X-Tenant = 7 }\nbody = { z = 1, a = [true] }";
    let request = plan(&with(lines), &[]).requests.remove(0);
    assert_eq!(json!(request.body).to_string(), r#"{"z":1,"a":[true]}"#);
    let path = examples().join("data/questions.jsonl");
    let expected = RequestType {
        name: "a".into(),
        weight: 0.5,
        input: Input::Dataset(Dataset {
            path,
            prompt_column: None,
            expected_column: Some("answer".into()),
            ..Dataset::default()
        }),
        output_tokens: Distribution::Normal { mean: 100.0, stddev: 50.0, min: 1, max: 250 },
        exact_output: true,
        system: Some("s".into()),
        turns: Some(Distribution::Fixed(3)),
        think_time: Distribution::Uniform { min: 0, max: 1_000_000 },
        images: Some(Images { count: 1, width: 2, height: 3 }),
        cancel: Some(Cancel { share: Share(100_000), after: CancelAfter::Time(secs(1)) }),
        checks: Checks {
            contains: vec!["x".into()],
            regex: Some("y+".into()),
            json: true,
            expected: true,
        },
        model: Some("lora".into()),
        headers: [("X-Tenant".into(), "7".into())].into(),
        body: request.body.clone(),
        ..RequestType::default()
    };
    assert_eq!(request, expected);
}

#[test]
fn the_other_keys_reach_the_plan() {
    let text = format!(
        "seed = 7\nlabels = {{ tp = 2 }}\ncache.shared_prefix = 64\ntokenizer = 'o200k_base'\nevent_times = true
        {ENDPOINT}limit_field = 'max_tokens'\nhttp2 = true\nconnection_lifetime = 0\nbackend_header = 'X-Pod'
        metrics_urls = 'http://127.0.0.1:1/metrics'\nquery.api-version = '1'\nregion.eu.model = 'eu'
        gpus = 8\ngpu_metrics_urls = ['http://127.0.0.1:2/metrics#gpu=0,1&UUID=GPU-1']
        [load]\nrate = 1\nrequests = 1e3\nburstiness = 0.5\nregion_weights.eu = 3
        [stop]\nerror_rate = '5%'\nerror_window = '1s'\non_spent_quota = false
        rejected_key_grace = 'never'\nno_workers_grace = '2s'
        [telemetry]\notlp_endpoint = 'http://127.0.0.1:4317'\notlp_protocol = 'grpc'\nspans_per_s = 3
        content = true\nprometheus = '0.0.0.0:9464'"
    );
    let plan = json!(plan(&text, &[]));
    for (pointer, expected) in [
        ("/seed", json!(7)),
        ("/labels/tp", json!("2")),
        ("/cache/shared_prefix", json!({ "tokens": 64, "groups": 1 })),
        ("/tokenizer/open_ai", json!("o200k_base")),
        ("/event_times", json!(true)),
        ("/endpoints/0/limit_field", json!("max_tokens")),
        ("/endpoints/0/connection/http2", json!(true)),
        ("/endpoints/0/connection/lifetime", json!(0)),
        ("/endpoints/0/backend_header", json!("X-Pod")),
        ("/endpoints/0/metrics_urls", json!(["http://127.0.0.1:1/metrics"])),
        ("/endpoints/0/gpus", json!(8)),
        ("/endpoints/0/gpu_metrics_urls", json!(["http://127.0.0.1:2/metrics#gpu=0,1&UUID=GPU-1"])),
        ("/endpoints/0/regional_targets/eu/url", json!("http://127.0.0.1:8000/v1?api-version=1")),
        ("/endpoints/0/regional_targets/eu/model", json!("eu")),
        ("/load/shape/requests", json!(1000)),
        ("/load/shape/pacing/arrivals/process/gamma/shape", json!(0.5)),
        ("/load/region_weights/eu", json!(3)),
        ("/stop_rules/error_rate", json!(50_000)),
        ("/stop_rules/error_window", json!(1_000_000)),
        ("/stop_rules/on_spent_quota", json!(false)),
        ("/stop_rules/rejected_key_grace", json!(null)),
        ("/stop_rules/no_workers_grace", json!(2_000_000)),
        ("/telemetry/otlp_endpoint", json!("http://127.0.0.1:4317")),
        ("/telemetry/otlp_protocol", json!("grpc")),
        ("/telemetry/spans_per_s", json!(3)),
        ("/telemetry/content", json!(true)),
        ("/telemetry/prometheus_listen", json!("0.0.0.0:9464")),
    ] {
        assert_eq!(plan.pointer(pointer), Some(&expected), "{pointer}");
    }
}
