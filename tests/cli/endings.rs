//! What a run makes of replies that end oddly inside a 200.

use crate::harness::*;

const LOAD: &str = "[request]\ninput_tokens = 10\noutput_tokens = 2\n\
    [load]\nconcurrency = 1\nrequests = 60\n[slo]\ne2e.p50 = '60s'";

/// A run in which every other reply has this event after its text.
fn half_end_with(end: Value) -> Report {
    let mock = Mock::start(move |_, number| {
        let text = json!({"choices": [{"delta": {"content": "Hi"}}]});
        let events = format!("data: {text}\n\ndata: {end}\n\ndata: [DONE]\n\n");
        if number % 2 == 0 {
            chat_stream("Hi")
        } else {
            http("200 OK", "text/event-stream", &events)
        }
    });
    run(&profile(&mock.url, LOAD), COLD)
}

#[test]
fn a_known_reason_passes() {
    let report = half_end_with(json!({"choices": [{"finish_reason": "eos"}]}));
    report.has(json!({"verdict": "pass", "overall.requests.succeeded": 60}));
    assert!(!report.file("summary.json").contains("unconfirmed_end"));
}

#[test]
fn an_unknown_reason_is_named() {
    half_end_with(json!({"choices": [{"finish_reason": "preempted"}]}))
        .has(json!({"overall.requests.succeeded": 60}))
        .finds("unconfirmed_end")
        .says("no known finish reason (\"preempted\")");
}

#[test]
fn an_end_marker_alone_is_flagged() {
    half_end_with(json!({"choices": []})).finds("unconfirmed_end").says("with no finish reason");
}

#[test]
fn a_spent_budget_stops_the_run() {
    let error = json!({"error": {"message": "No money", "type": "budget_exceeded", "code": "400"}});
    let mock =
        Mock::start(move |_, _| http("200 OK", "text/event-stream", &format!("data: {error}\n\n")));
    run(&profile(&mock.url, ENDLESS), COLD).says("its quota is spent: No money");
}
