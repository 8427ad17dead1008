//! `size`, vLLM's result file, and the figures from a server's own metrics.

use crate::harness::*;

#[test]
fn a_grid_has_an_answer_for_each_variant_and_a_vllm_result_for_each_step() {
    let (home, sim) = (Home::new(), Sim::start(""));
    let load =
        "--concurrencies 1,2 --lengths 20,40 --output-tokens 5 --requests 30 --slo e2e.p50=1m";
    let sweep = format!(
        "sweep --url {} --model sim --gpus 4 --price-per-hour 2 {load} --out out",
        sim.url()
    );
    home.spawn(&sweep).report().has(json!({"verdict": "pass"}));

    home.write(
        "prices.json",
        r#"{"m": {"input_cost_per_token": 0, "output_cost_per_token": 0.001}}"#,
    );
    for price in ["--price-input 0 --price-output 1000", "--price-file prices.json --price-model m"]
    {
        let size = home.spawn(&format!("size out --concurrency 10 --headroom 50% --json {price}"));
        let sizing: Value = serde_json::from_str(&size.exits(0).stdout()).unwrap();
        for (index, line) in ["input_tokens=20", "input_tokens=40"].into_iter().enumerate() {
            let answer = &sizing["answers"][index];
            let keys = ["variant", "replicas", "gpus", "usd_per_month"];
            assert_eq!(json!(keys.map(|key| &answer[key])), json!([line, 8, 32, 11_680.0]));
            assert_within(
                answer["by_token"][0]["usd_per_request"].as_f64().unwrap(),
                0.00499..0.00501,
            );
        }
    }
    home.spawn("size out --rate 600/min").exits(2).says("this run measured users");
    home.spawn("size out --concurrency 9 --headroom 0.3").exits(2).says("such as 30%");

    let printed = |format| home.spawn(&format!("report out --format {format}")).exits(0).stdout();
    let lines: Vec<Value> = printed("vllm").lines().map(|line| line.parse().unwrap()).collect();
    let keys = ["input_tokens", "max_concurrency", "total_output_tokens"];
    let found: Vec<_> = lines.iter().map(|line| keys.map(|key| &line[key])).collect();
    assert_eq!(json!(found), json!([[20, 1, 150], [20, 2, 150], [40, 1, 150], [40, 2, 150]]));
    assert_eq!(printed("vllm-sweep").parse::<Value>().unwrap(), json!(lines));
}

#[test]
fn a_servers_counters_reach_the_summary() {
    let sim = Sim::start("");
    let page = sim.url().replace("/v1", "/metrics");
    let rest = format!("metrics_urls = '{page}'\n[load]\nconcurrency = 1\nduration = '6s'");
    let report = run(&sim.profile(&rest), "");
    // The last second may come after the last reading, and the baseline's tokens are not in it.
    assert_within(report.number("overall.server.output_tokens_ratio"), 0.1..1.001);
}
