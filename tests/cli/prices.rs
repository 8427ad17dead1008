//! What a reply says it was billed as counts.

use crate::harness::*;

const LOAD: &str = "[load]\nconcurrency = 1\nrequests = 20\n[request]\noutput_tokens = 16";
const STATED: &str = "price = { input = 1000, output = 4000 }";
/// Of one reply below, at the standard rates.
const USD: f64 = 0.014;

/// Serves at the priority tier, unasked, from its `first` request on.
fn priority_from(first: usize) -> Mock {
    Mock::start(move |_, number| {
        let reply = json!({
            "service_tier": if number >= first { "priority" } else { "default" },
            "choices": [{"delta": {"content": "Hi"}, "finish_reason": "stop"}],
            "usage": {"prompt_tokens": 10, "completion_tokens": 1},
        });
        http("200 OK", "text/event-stream", &format!("data: {reply}\n\ndata: [DONE]\n\n"))
    })
}

#[test]
fn a_reply_with_no_rate_stops_the_run_at_once_and_names_the_rate() {
    for first in [0, 12] {
        let mock = priority_from(first);
        let report = run(&profile(&mock.url, &format!("{STATED}\n{LOAD}")), "--max-spend 100");
        report.has(json!({"verdict": "inconclusive", "stop_reason": "price"}));
        report.says("price.multipliers.priority");
        assert_eq!(mock.seen().len(), first + 1);
    }
}

#[test]
fn a_reply_is_billed_at_the_tier_that_it_names() {
    let mock = priority_from(12);
    let price = "price = { input = 1000, output = 4000, multipliers.priority = 2 }";
    let report = run(&profile(&mock.url, &format!("{price}\n{LOAD}")), "--max-spend 100");
    let bill = USD * (12 + 2 * (mock.seen().len() - 12)) as f64;
    report.has(json!({"stop_reason": "completed", "spend_usd": bill}));
}
