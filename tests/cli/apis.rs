//! Every API, and every way of connecting.

use crate::harness::*;

const LOAD: &str = "[load]\nconcurrency = 2\nrequests = 6";
const TYPES: &str = "[[request]]\nname = 'streamed'\ninput_tokens = 40\noutput_tokens = 16\n\
    [[request]]\nname = 'whole'\ninput_tokens = 40\noutput_tokens = 20\nstream = false";

fn counts_what_its_server_does(api: &str, path: &str) {
    let sim = Sim::start("--api-key let-me-in");
    let rest = format!("api = '{api}'\napi_key = 'let-me-in'\n{LOAD}\n{TYPES}");
    let report = run(&profile(&(sim.origin() + path), &rest), "");
    report.agrees_with(&sim).has(json!({
        "overall.requests.succeeded": 6, "overall.tokens.input": 240, "overall.tokens.output": 108,
        "by_request.whole.ttft_ms.count": 0,
    }));
    report.has_gaps_in_each_reply("by_request.streamed", 15);
}

#[test]
fn openai_chat_counts_what_its_server_does() {
    counts_what_its_server_does("openai-chat", "/v1");
}

#[test]
fn openai_completions_counts_what_its_server_does() {
    counts_what_its_server_does("openai-completions", "/v1");
}

#[test]
fn openai_responses_counts_what_its_server_does() {
    counts_what_its_server_does("openai-responses", "/v1");
}

#[test]
fn azure_openai_counts_what_its_server_does() {
    counts_what_its_server_does("azure-openai", "");
}

#[test]
fn anthropic_counts_what_its_server_does() {
    counts_what_its_server_does("anthropic", "");
}

#[test]
fn gemini_counts_what_its_server_does() {
    counts_what_its_server_does("gemini", "");
}

#[test]
fn ollama_counts_what_its_server_does() {
    counts_what_its_server_does("ollama", "");
}

#[test]
fn embeddings_have_no_output() {
    let sim = Sim::start("");
    let rest = format!(
        "api = 'openai-embeddings'\nprice.input = 1000\n{LOAD}\n[request]\ninput_tokens = 50"
    );
    run(&sim.profile(&rest), "--max-spend 9").agrees_with(&sim).has(json!({
        "verdict": "no_slo", "overall.tokens.input": 300, "overall.tokens.output": 0,
        "overall.ttft_ms.count": 0, "overall.requests.succeeded": 6, "overall.cost_usd": 0.3,
    }));
}

fn is_read_by_pointers(framing: &str) -> Report {
    let sim = Sim::start("");
    let custom = format!(
        "api = 'custom'\n[endpoint.custom]\nframing = '{framing}'\n\
         template = {{ question = '{{{{prompt}}}}', limit = '{{{{max_tokens}}}}' }}\n\
         text_pointer = '/answer'\ndone_pointer = '/done'\nerror_pointer = '/error'\n\
         input_tokens_pointer = '/usage/input'\noutput_tokens_pointer = '/usage/output'\n{LOAD}"
    );
    let report = run(&profile(&format!("{}/app/{framing}", sim.origin()), &custom), "");
    report.agrees_with(&sim).has(json!({"overall.tokens.output": 30}));
    report
}

#[test]
fn a_custom_endpoints_events_are_read_by_pointers() {
    is_read_by_pointers("sse").has_gaps_in_each_reply("overall", 4);
}

#[test]
fn a_custom_endpoints_lines_are_read_by_pointers() {
    is_read_by_pointers("ndjson").has_gaps_in_each_reply("overall", 4);
}

#[test]
fn a_custom_endpoints_whole_reply_is_read_by_pointers() {
    is_read_by_pointers("json").has(json!({"overall.ttft_ms.count": 0}));
}

#[test]
fn an_unknown_certificate_authority_is_named() {
    let sim = Sim::start("--tls");
    run(&sim.profile(LOAD), "").has(json!({"stop_reason": "probe"})).says("ca_file");
}

#[test]
fn https_trusts_the_profiles_authority() {
    let (home, sim) = (Home::new(), Sim::start("--tls"));
    home.write("ca.pem", sim.ca_pem().unwrap());
    let report = home.run(&sim.profile(&format!("ca_file = 'ca.pem'\n{LOAD}")), "").report();
    report.has(json!({"overall.requests.succeeded": 6})).agrees_with(&sim);
}

#[test]
fn twenty_streams_share_one_http2_connection() {
    let (cluster, sim) = (Cluster::new(), Sim::start("--tls --fault stall-after-text"));
    cluster.home.write("ca.pem", sim.ca_pem().unwrap());
    let rest = "ca_file = 'ca.pem'\nhttp2 = true\n[load]\nconcurrency = 20\nrequests = 20";
    let _processes =
        [cluster.run(&sim.profile(rest), &format!("1 {COLD}")), cluster.worker("solo")];
    sim.wait_for_in_flight(20);
    assert_eq!(sim.truth().connections, 1);
}

#[test]
fn results_are_split_by_backend() {
    let sim = Sim::start("--backend blue --backend green");
    let rest = format!("backend_header = 'x-backend'\nconnection_lifetime = 0\n{LOAD}");
    let report = run(&sim.profile(&rest), COLD);
    report.has(
        json!({"by_backend.blue.requests.succeeded": 3, "by_backend.green.requests.succeeded": 3}),
    );
    assert_eq!(sim.truth().connections, 6);
}
