//! Every API, and every way of connecting.

use crate::harness::*;

scenarios!(
    every_api_counts_what_its_server_does,
    embeddings_have_no_output,
    a_custom_endpoint_is_read_by_pointers,
    https_needs_its_private_authority,
    http2_shares_connections,
    results_are_split_by_backend,
);

const LOAD: &str = "[load]\nconcurrency = 2\nrequests = 6";
const TYPES: &str = "[[request]]\nname = 'streamed'\ninput_tokens = 40\noutput_tokens = 16\n\
    [[request]]\nname = 'whole'\ninput_tokens = 40\noutput_tokens = 20\nstream = false";

fn every_api_counts_what_its_server_does() {
    let apis = [
        ("openai-chat", "/v1"),
        ("openai-completions", "/v1"),
        ("openai-responses", "/v1"),
        ("azure-openai", ""),
        ("anthropic", ""),
        ("gemini", ""),
        ("ollama", ""),
    ];
    let sim = Sim::start("--api-key let-me-in");
    let endpoints = apis.map(|(api, path)| {
        let url = sim.origin() + path;
        format!("[[endpoint]]\nname = '{api}'\napi = '{api}'\nurl = '{url}'\nmodel = 'sim'\napi_key = 'let-me-in'\n")
    });
    let report = run(&format!("{}{LOAD}\n{TYPES}", endpoints.concat()), "");
    for (api, _) in apis {
        report.has(json!({
            format!("by_endpoint.{api}.requests.succeeded"): 6,
            format!("by_endpoint.{api}.tokens.input"): 240,
            format!("by_endpoint.{api}.tokens.output"): 108,
            format!("by_endpoint.{api}.ttft_ms.count"): 3,
            format!("by_endpoint.{api}.itl_ms.count"): 45,
        }));
    }
    report.agrees_with(&sim);
}

fn embeddings_have_no_output() {
    let sim = Sim::start("");
    let rest = format!(
        "api = 'openai-embeddings'\nprice.input = 1000\n{LOAD}\n[request]\ninput_tokens = 50"
    );
    run(&sim.profile(&rest), "--max-spend 9").agrees_with(&sim).has(json!({
        "verdict": "no_slo", "overall.tokens.input": 300, "overall.tokens.output": 0,
        "overall.ttft_ms.count": 0, "overall.e2e_ms.count": 6, "overall.cost_usd": 0.3,
    }));
}

fn a_custom_endpoint_is_read_by_pointers() {
    for (framing, first_tokens) in [("sse", 6), ("ndjson", 6), ("json", 0)] {
        let sim = Sim::start("");
        let custom = format!(
            "api = 'custom'\n[endpoint.custom]\nframing = '{framing}'\n\
             template = {{ question = '{{{{prompt}}}}', limit = '{{{{max_tokens}}}}' }}\n\
             text_pointer = '/answer'\ndone_pointer = '/done'\nerror_pointer = '/error'\n\
             input_tokens_pointer = '/usage/input'\noutput_tokens_pointer = '/usage/output'\n{LOAD}"
        );
        let report = run(&profile(&format!("{}/app/{framing}", sim.origin()), &custom), "");
        report.agrees_with(&sim);
        report.has(json!({"overall.tokens.output": 30, "overall.ttft_ms.count": first_tokens}));
    }
}

fn https_needs_its_private_authority() {
    let (home, sim) = (Home::new(), Sim::start("--tls"));
    run(&sim.profile(LOAD), "").has(json!({"stop_reason": "probe"})).says("ca_file");
    home.write("ca.pem", sim.ca_pem().unwrap());
    let report = home.run(&sim.profile(&format!("ca_file = 'ca.pem'\n{LOAD}")), "").report();
    report.has(json!({"overall.requests.succeeded": 6})).agrees_with(&sim);
}

fn http2_shares_connections() {
    let (home, sim) = (Home::new(), Sim::start("--tls --ttft 1s"));
    home.write("ca.pem", sim.ca_pem().unwrap());
    let rest = "ca_file = 'ca.pem'\nhttp2 = true\n[load]\nconcurrency = 20\nrequests = 20";
    let report = home.run(&sim.profile(rest), "").report();
    report.has(json!({"overall.requests.succeeded": 20})).agrees_with(&sim);
    assert_within(sim.truth().connections, ..10);
}

fn results_are_split_by_backend() {
    let sim = Sim::start("--backend blue --backend green");
    let rest = format!("backend_header = 'x-backend'\nconnection_lifetime = 0\n{LOAD}");
    let report = run(&sim.profile(&rest), "--set cold_start=true");
    report.has(
        json!({"by_backend.blue.requests.succeeded": 3, "by_backend.green.requests.succeeded": 3}),
    );
    assert_eq!(sim.truth().connections, 6);
}
