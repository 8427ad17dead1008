//! A region with an SLO of its own.

use super::*;

/// `eu` is region 0 and starts in 60 ms; `us` is region 1 and starts in 400 ms.
fn two_regions(general: &str, of_us: &str) -> Outcome {
    let load = "[load]\nrate = 20\narrivals = 'constant'\nduration = '20s'";
    let profile = format!("region.us.slo.ttft.p95 = '{of_us}'\n{load}\n{general}");
    let answer = |request: &Request| Answer::after_ms(if request.region.0 == 1 { 400 } else { 60 });
    Setup::new(&profile).workers_in(&["eu", "us"]).answering(answer).run()
}

#[test]
fn a_far_region_is_held_to_its_own_limit_and_kept_out_of_the_pool() {
    let outcome = two_regions("[slo]\nttft.p95 = '100ms'\ngoodput = '99%'", "500ms");
    outcome.has(json!({"verdict": "pass", "overall.goodput": 1}));
}

#[test]
fn its_own_limit_can_fail_the_run_and_so_can_the_pool_s() {
    for (general, of_us, reason) in
        [("", "300ms", "us: ttft.p95 is 400"), ("ttft.p95 = '50ms'", "500ms", "is 60.0 ms")]
    {
        let outcome = two_regions(&format!("[slo]\nbaseline = false\n{general}"), of_us);
        outcome.has(json!({"verdict": "fail"}));
        assert!(
            outcome.at("reason").as_str().unwrap().contains(reason),
            "{}",
            outcome.at("reason")
        );
    }
}
